//! What several fuzz targets share. A decoder's input is a dump, so that it sees several records.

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

/// Decodes the dump with and without a declared key and types, and for whole transactions. `format` is a `decode.format` property.
pub fn decode(format: &str, dump: &[u8]) {
    for (declared, reads_marks) in [(&[][..], false), (&DECLARED, false), (&[], true)] {
        let mut decoding = Decoding::new(&[&[format], declared].concat(), &[]).expect("valid properties");
        decoding.reads_marks = reads_marks;
        decoding.feed_dump(dump);
        decoding.take().render();
    }
}
