#![no_main]

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    freshet::internals::is_connector(json);
});
