//! The input is the value of each property that has a syntax of its own. If that is valid, a row is decoded under it.
#![no_main]

use freshet::internals::Decoding;

const PROPERTIES: [&str; 6] = [
    "table.filter",
    "table.index.i",
    "table.column.a.mask",
    "table.column.a.type",
    "table.name",
    "index.url",
];
const ROW: &[u8] = br#"{"id":1,"a":"text","b":2.50,"c":true,"d":null,"e":"2024-01-01T00:00:00Z"}"#;

libfuzzer_sys::fuzz_target!(|value: &str| {
    for name in PROPERTIES {
        if let Some(mut decoding) =
            Decoding::new(&["table.mask.secret=a long enough secret", &format!("{name}={value}")], &[])
        {
            decoding.feed(br#"{"id":1}"#, ROW);
            decoding.take().render();
        }
    }
});
