#![no_main]

libfuzzer_sys::fuzz_target!(|dump: &[u8]| freshet_fuzz::decode("decode.format=canal-json", dump));
