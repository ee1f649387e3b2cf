//! The input is a schema on the first line, and then a datum, which serves as key and as value.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (schema, datum) = input.split_at(input.iter().position(|&byte| byte == b'\n').map_or(0, |at| at + 1));
    let schemas = [String::from_utf8_lossy(schema).into_owned()];
    let framed = [&[0, 0, 0, 0, 1], datum].concat();
    for properties in [&[][..], &["table.key=id"]] {
        if let Some(mut decoding) = freshet::internals::Decoding::new(properties, &schemas) {
            decoding.feed(&framed, &framed);
            decoding.feed(&framed, b"");
            decoding.take().render();
        }
    }
});
