//! Each decoder, the fold and the COPY encoder by themselves: `cargo bench --features internals --bench parts`.
#![allow(clippy::unwrap_used)]

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use freshet::internals::{Decoding, Tablets};

const RECORDS: u64 = 10_000;
const AVRO_SCHEMA: &str = r#"{"type":"record","name":"r","fields":[{"name":"id","type":"long"},{"name":"status","type":"string"},{"name":"weight","type":"double"}]}"#;
const ROW_SCHEMA: &str = r#"[{"type":"int64","field":"id"},{"type":"string","field":"status"},{"type":"double","field":"weight"}]"#;
const FORMATS: [&str; 7] =
    ["debezium", "debezium with schema", "flattened", "canal", "maxwell", "json", "avro"];

/// `id` must be below 8,192, which is two bytes of Avro.
fn message(format: &str, id: u64) -> Vec<u8> {
    let row = format!(r#"{{"id":{id},"status":"packed","weight":2.25}}"#);
    let envelope = format!(
        r#"{{"before":null,"after":{row},"source":{{"db":"s","schema":"p","table":"t","ts_ms":1,"lsn":{id}}},"op":"u"}}"#
    );
    match format {
        "debezium" => envelope,
        "debezium with schema" => format!(
            r#"{{"schema":{{"type":"struct","name":"s.p.t.Envelope","fields":[{{"type":"struct","field":"before","fields":{ROW_SCHEMA}}},{{"type":"struct","field":"after","fields":{ROW_SCHEMA}}}]}},"payload":{envelope}}}"#
        ),
        "flattened" => row.replace('}', r#","__op":"u","__deleted":"false"}"#),
        "canal" => format!(
            r#"{{"database":"s","table":"t","pkNames":["id"],"isDdl":false,"type":"INSERT","es":1,"ts":1,"mysqlType":{{"id":"bigint","status":"text","weight":"double"}},"data":[{{"id":"{id}","status":"packed","weight":"2.25"}}]}}"#
        ),
        "maxwell" => format!(r#"{{"database":"s","table":"t","type":"insert","ts":1,"data":{row}}}"#),
        "json" => row,
        _ => {
            let id = [(id << 1) as u8 | 0x80, (id >> 6) as u8];
            return [b"\0\0\0\0\x01", &id[..], b"\x0cpacked", &2.25f64.to_le_bytes()].concat();
        }
    }
    .into_bytes()
}

fn decoder(format: &str) -> impl FnMut() -> Tablets {
    let mut random = fastrand::Rng::with_seed(1);
    let messages: Vec<_> = (0..RECORDS).map(|_| message(format, random.u64(..RECORDS / 4))).collect();
    let mut decoding = Decoding::new(&["table.key=id"], &[AVRO_SCHEMA.into()]).unwrap();
    move || {
        assert!(messages.iter().all(|message| decoding.feed(b"", message)));
        decoding.take()
    }
}

fn parts(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("records");
    group.throughput(Throughput::Elements(RECORDS));
    for format in FORMATS {
        group.bench_function(format!("decode {format}"), |bencher| bencher.iter(decoder(format)));
    }
    let tablets = decoder("debezium with schema")();
    group.bench_function("fold", |bencher| bencher.iter(|| tablets.fold()));
    group.bench_function("encode for COPY", |bencher| bencher.iter(|| tablets.encode_copy()));
}

criterion_group!(benches, parts);
criterion_main!(benches);
