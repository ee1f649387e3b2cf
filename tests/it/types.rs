//! Every built-in type that Debezium's PostgreSQL connector supports, at its extremes, in a snapshot and
//! in the stream, before and after an `ALTER TABLE`.

use crate::support::db::Db;
use crate::support::services::Private;
use crate::support::{World, connect, env};

/// A type, and some values of it.
const TYPES: &[(&str, &[&str])] = &[
    ("boolean", &["true", "false"]),
    ("smallint", &["-32768", "32767"]),
    ("integer", &["-2147483648", "2147483647"]),
    ("bigint", &["-9223372036854775808", "9223372036854775807"]),
    ("oid", &["0", "4294967295"]),
    ("real", &["3.4028235e38", "1e-45", "NaN", "-Infinity"]),
    ("double precision", &["1.7976931348623157e308", "5e-324", "NaN", "Infinity"]),
    ("numeric(60,20)", &["-9999999999999999999999999999999999999999.99999999999999999999", "1e-20", "0"]),
    ("numeric", &["1e300", "-1e-300", "1.500"]),
    ("money", &["-92233720368547758.08", "92233720368547758.07"]),
    ("char(5)", &["", "é"]),
    ("varchar(9)", &["", "NULL"]),
    ("text", &["''\"\\ \t\n\u{1f30a}", "\u{ffff}"]),
    ("bytea", &["", r"\x00ff"]),
    ("bit(1)", &["0", "1"]),
    (
        "bit(70)",
        &[
            "1000000000000000000000000000000000000000000000000000000000000000000001",
            "0000000000000000000000000000000000000000000000000000000000000000000000",
        ],
    ),
    ("varbit", &["10", "100000000"]),
    ("date", &["0001-01-01", "9999-12-31", "infinity", "-infinity"]),
    ("time(3)", &["00:00", "23:59:59.999"]),
    ("time", &["23:59:59.999999", "24:00"]),
    ("timetz", &["00:00+00", "23:59:59.999999+00"]),
    ("timestamp(3)", &["0001-01-01", "9999-12-31 23:59:59.999", "infinity", "-infinity"]),
    ("timestamp", &["0001-01-01", "1969-12-31 23:59:59.999999", "infinity", "-infinity"]),
    ("timestamptz", &["1900-01-01 00:00+14", "9999-12-31 23:59:59.999999+00", "infinity", "-infinity"]),
    ("interval", &["178000000 years", "-1 year -2 months 3 days -04:05:06.000007", "0"]),
    ("uuid", &["ffffffff-ffff-ffff-ffff-ffffffffffff"]),
    ("json", &["null", r#"{"a": [1e400, "\u00e9"]}"#]),
    ("jsonb", &["0.10000000000000000000001", "\"x\""]),
    ("xml", &["<a>é</a>"]),
    ("inet", &["::1/64", "255.255.255.254/31"]),
    ("cidr", &["10.0.0.0/8"]),
    ("macaddr", &["ff:ff:ff:ff:ff:ff"]),
    ("macaddr8", &["00:01:02:03:04:05:06:07"]),
    ("tsvector", &["a:1 b:2"]),
    ("int4range", &["empty", "[1,)"]),
    ("int8range", &["(,9223372036854775807)"]),
    ("numrange", &["[0.1,0.2]"]),
    ("daterange", &["[2024-01-01,infinity)"]),
    ("tsrange", &["[2024-01-01 10:00,)"]),
    ("tstzrange", &["[2024-01-01 10:00+00,)"]),
    ("point", &["(1.5,-1e300)"]),
    ("mood", &["it''s fine"]),
    ("boolean[]", &["{t,NULL}", "{}"]),
    ("smallint[]", &["{-32768}"]),
    ("bigint[]", &["{-9223372036854775808,NULL}"]),
    ("real[]", &["{1.1,NaN}"]),
    ("double precision[]", &["{-Infinity,5e-324}"]),
    ("numeric(9,2)[]", &["{-0.01,NULL}"]),
    ("text[]", &[r#"{"NULL",NULL,"a\"b,\\{}",""}"#]),
    ("bytea[]", &[r#"{"\\x00ff"}"#]),
    ("uuid[]", &["{00000000-0000-0000-0000-000000000001}"]),
    ("jsonb[]", &[r#"{"{\"a\": 1}"}"#]),
    ("inet[]", &["{10.0.0.1/8}"]),
    ("date[]", &["{0001-01-01,2024-02-29}"]),
    ("time[]", &["{23:59:59.999999}"]),
    ("timestamp[]", &["{\"2024-02-29 23:59:59.999999\"}"]),
    ("timestamptz[]", &["{\"2024-02-29 23:59:59.999999+02\"}"]),
];

fn insert(source: &Db, first_id: usize) {
    for row in 0..5 {
        let values = TYPES
            .iter()
            .map(|(_, values)| values.get(row).map_or("NULL".into(), |value| format!("'{value}'")));
        source.run(&format!(
            "INSERT INTO types VALUES ({}, {})",
            first_id + row,
            values.collect::<Vec<_>>().join(", ")
        ));
    }
}

/// Each column as the source's type prints it, which for most is also the mirror's own.
fn compare(source: &Db, mirror: &Db, prefix: &str) {
    let marks = |table: &str| format!("SELECT id, grows FROM {table} ORDER BY id");
    mirror.wait_for_rows(&marks(&format!("{prefix}_types")), || source.rows(&marks("types")));
    let mut differences = Vec::new();
    for (at, (ty, _)) in TYPES.iter().enumerate() {
        let (theirs, ours) = match *ty {
            "point" => {
                (format!("c{at}[0], c{at}[1]"), format!("(c{at}->>'x')::float8, (c{at}->>'y')::float8"))
            }
            "bit(1)" => (format!("c{at}::int"), format!("c{at}::int")),
            "json" => (format!("c{at}::jsonb"), format!("c{at}")),
            // Debezium itself drops the trailing zeros.
            "numeric" => (format!("trim_scale(c{at})"), format!("c{at}")),
            "money" => (format!("c{at}::numeric"), format!("c{at}")),
            _ => (format!("c{at}"), format!("c{at}")),
        };
        let expected = source.rows(&format!("SELECT {theirs} FROM types ORDER BY id"));
        let found = mirror.rows(&format!("SELECT {ours} FROM {prefix}_types ORDER BY id"));
        differences.extend(
            expected.into_iter().zip(found).filter(|(a, b)| a != b).map(|pair| format!("{ty}: {pair:?}")),
        );
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
#[ignore = "needs Kafka, Debezium and PostgreSQL"]
fn sql_finds_no_difference_from_the_source() {
    let server = Private::postgres();
    let world = World::on(Some(&env("FRESHET_TEST_BROKERS")), Some(server.address()));
    let source = Db::create(Some(server.address()), "source", world.dir.path());
    let columns: String = TYPES.iter().enumerate().map(|(at, (ty, _))| format!(", c{at} {ty}")).collect();
    source.run(&format!("CREATE TYPE mood AS ENUM ('it''s fine'); CREATE TABLE types (id int PRIMARY KEY{columns}, grows int, goes int)"));
    insert(&source, 0);

    let name = world.name.clone();
    let flatten = "transforms=flat\ntransforms.flat.type=io.debezium.transforms.ExtractNewRecordState\ntransforms.flat.add.fields=op,lsn";
    let connectors = [("whole", ""), ("flat", flatten)].map(|(kind, more)| {
        world.file(
            &format!("config/topics/{kind}.properties"),
            &format!("stream.kafka.topic.name={name}{kind}.public.types\ntable.name={kind}_types"),
        );
        // The default turns months into days.
        connect::postgres(&format!("{name}{kind}"), &source) + "interval.handling.mode=string\n" + more
    });
    let _connect = connect::start(&world, &connectors);
    let _freshet = crate::support::process::Process::spawn(world.command(&["run", "--config", "config"]));
    for kind in ["whole", "flat"] {
        compare(&source, &world.db, kind);
    }

    insert(&source, 10);
    source.run("UPDATE types SET grows = id, goes = id; DELETE FROM types WHERE id = 4");
    source.run("ALTER TABLE types ALTER grows TYPE bigint, DROP goes, ADD comes numeric(4,1)");
    source.run("UPDATE types SET grows = 1e15, comes = 0.5, id = id + 100 WHERE id IN (1, 11)");
    for kind in ["whole", "flat"] {
        let sql = |table: &str| format!("SELECT id, grows, comes FROM {table} ORDER BY id");
        world.db.wait_for_rows(&sql(&format!("{kind}_types")), || source.rows(&sql("types")));
        compare(&source, &world.db, kind);
    }
    assert_eq!(world.db.rows("SELECT count(goes) FROM whole_types WHERE id > 100"), ["0"]);
}
