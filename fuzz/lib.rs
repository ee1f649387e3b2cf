//! Each target's input is a dump, so that one decoder sees several records.

use freshet::internals::Decoding;

const DECLARED: [&str; 8] = [
    "table.key=id",
    "table.column.a.type=decimal(9,2)",
    "table.column.b.type=timestamp(ns)",
    "table.column.c.type=interval(ms)",
    "table.column.d.type=date[]",
    "table.column.e.type=bytes(hex)",
    "table.column.f.type=timestamptz",
    "table.column.g.type=json",
];

/// Decodes the dump with and without a declared key and types. `format` is a `decode.format` property.
pub fn decode(format: &str, dump: &[u8]) {
    for declared in [&[][..], &DECLARED] {
        let mut decoding = Decoding::new(&[&[format], declared].concat(), &[]).expect("valid properties");
        decoding.feed_dump(dump);
        decoding.take().render();
    }
}
