#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    freshet::internals::is_source_position(text);
});
