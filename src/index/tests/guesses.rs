//! PostgreSQL's cheaper statements write just what the upsert would, and give way to it where they cannot.

use std::sync::Arc;

use super::{Scratch, write};
use crate::index::Index;
use crate::index::sql::ReadCell;
use crate::model::temporal::{INFINITY, NEG_INFINITY};
use crate::model::{
    Change, Column, ColumnType, Op, Origin, Result, Shape, Tablet, TabletBuilder, TopicNumber, Value, Version,
};

/// A change for each value, with the keys from `first` on.
fn tablet(
    table: &str,
    ty: &ColumnType,
    op: Op,
    first: i64,
    offset: u64,
    values: &[Value<'_>],
) -> Vec<Tablet> {
    let columns = vec![Column::new("id", ColumnType::Int64), Column::new("value", ty.clone())];
    let origin = Origin { topic: "topic".into(), source: table.into(), ..Origin::default() };
    let shape = Shape { table: table.into(), origin, columns, key: vec![0], ..Shape::default() };
    let mut builder = TabletBuilder::new(Arc::new(shape));
    for (id, value) in (first..).zip(values) {
        let version = Version { timestamp_ms: 1, log: TopicNumber(2), offset, ..Version::OLDEST };
        builder.push(&Change {
            op,
            version,
            values: &[id.into(), value.borrowed()],
            missing: &[],
            link: None,
        });
    }
    builder.finish().into_iter().collect()
}

fn write_numbers(index: &mut Index, op: Op, first: i64, offset: u64, numbers: &[i64]) -> Result<()> {
    let values: Vec<Value<'_>> = numbers.iter().map(|&number| number.into()).collect();
    write(index, &tablet("t", &ColumnType::Int64, op, first, offset, &values))
}

fn ask(index: &mut Index, sql: &str) -> String {
    index.transact(|tx| tx.query(sql, &[])).unwrap().first().map_or("", |row| row.text(0)).to_owned()
}

fn values(index: &mut Index, table: &str) -> String {
    ask(index, &format!("SELECT string_agg(quote_nullable(value::text), ' ' ORDER BY id) FROM {table}"))
}

/// A copy has a savepoint's transaction id, which the row that is always upserted has not.
fn was_copied(index: &mut Index, table: &str) -> bool {
    ask(index, &format!("SELECT count(DISTINCT xmin::text)::text FROM {table}")) == "2"
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_type_is_copied_as_it_is_upserted() {
    use ColumnType::*;
    let texts = |texts: &[&'static str]| texts.iter().map(|text| Value::from(*text)).collect::<Vec<_>>();
    let ints = |ints: &[i64]| ints.iter().map(|int| Value::Int(*int)).collect::<Vec<_>>();
    let floats = |floats: &[f64]| floats.iter().map(|float| Value::Float(*float)).collect::<Vec<_>>();
    let decimals =
        ["0", "0.00", "-0.001", "7.90", "10000", "9999.99990", "-123456789012345678901234567890.123456789"];
    // Each type has its values, and whether they can be copied.
    let cases = [
        (Int16, ints(&[-32768, 32767]), true),
        (Int32, ints(&[i32::MIN.into(), i32::MAX.into()]), true),
        (Int64, ints(&[i64::MIN, i64::MAX]), true),
        (Float32, floats(&[5.17, -0.0, 1e-45, 3.4e38, f64::NAN, f64::INFINITY]), true),
        (Float64, floats(&[0.1, f64::MAX, f64::NEG_INFINITY]), true),
        (Boolean, vec![Value::Bool(true), Value::Bool(false)], true),
        (Decimal, texts(&decimals), true),
        (Decimal, texts(&["1.5", "NaN"]), false),
        (Text, texts(&["", "a\0b", "é\\N"]), true),
        (Bytes, vec![[0u8, 255][..].into()], true),
        (Uuid, texts(&["3e11fa47-71ca-11e1-9e33-c80aa9429562"]), true),
        (Json, texts(&[r#"{"b": 1.50, "a": "\u0000"}"#, "null"]), true),
        (Date, ints(&[0, -800_000, INFINITY]), true),
        (Timestamp, ints(&[-1, NEG_INFINITY]), true),
        (TimestampTz, ints(&[1_750_000_000_000_001]), true),
        (Time, texts(&["04:05:06.1"]), false),
    ];
    let scratch = Scratch::postgres();
    let mut index = scratch.open();
    for (number, (ty, cells, is_copied)) in cases.into_iter().enumerate() {
        let cells = [&[Value::Null, Value::Null][..], &cells].concat();
        let [copied, upserted] = [(Op::Create, "copied"), (Op::Update, "upserted")].map(|(op, name)| {
            let table = format!("{name}{number}");
            write(&mut index, &tablet(&table, &ty, op, 0, 0, &cells)).unwrap();
            (values(&mut index, &table), was_copied(&mut index, &table))
        });
        assert_eq!((copied, upserted.1), ((upserted.0, is_copied), false), "{ty}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_wrong_guess_leaves_the_newer_row() {
    let scratch = Scratch::postgres();
    write_numbers(&mut scratch.open(), Op::Create, 0, 5, &[1, 1, 1]).unwrap();
    write_numbers(&mut scratch.open(), Op::Update, 0, 6, &[2, 2, 2]).unwrap();
    // Only an upsert locks a row before it replaces it.
    let updated = "SELECT count(*)::text FROM t WHERE xmax = 0 AND value = 2";
    assert_eq!(ask(&mut scratch.open(), updated), "2");

    write_numbers(&mut scratch.open(), Op::Create, 0, 4, &[3, 3, 3, 3]).unwrap();
    assert_eq!(values(&mut scratch.open(), "t"), "'2' '2' '2' '3'");
    write_numbers(&mut scratch.open(), Op::Update, 1, 5, &[4, 4, 4, 4]).unwrap();
    assert_eq!(values(&mut scratch.open(), "t"), "'2' '2' '2' '4' '4'");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_a_user_does_to_the_table_counts_as_it_does_for_the_upsert() {
    let after = |statements: &[&str], op: Op| {
        let scratch = Scratch::postgres();
        let mut index = scratch.open();
        write_numbers(&mut index, Op::Create, 0, 1, &[1, 1]).unwrap();
        statements.iter().for_each(|sql| drop(ask(&mut index, sql)));
        let first = if op == Op::Create { 2 } else { 0 };
        write_numbers(&mut index, op, first, 2, &[2, 2]).map(|()| values(&mut index, "t"))
    };
    assert_eq!(after(&["ALTER TABLE t ALTER value TYPE float8"], Op::Create).unwrap(), "'1' '1' '2' '2'");
    assert!(after(&["ALTER TABLE t DROP CONSTRAINT t_pkey"], Op::Create).is_err());
    let trigger = [
        "CREATE FUNCTION twice() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.value = 2 * NEW.value; RETURN NEW; END'",
        "CREATE TRIGGER twice BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION twice()",
    ];
    assert_eq!(after(&trigger, Op::Update).unwrap(), "'4' '4'");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_may_refer_to_one_that_its_batch_creates() {
    let scratch = Scratch::postgres();
    let mut index = scratch.open();
    write_numbers(&mut index, Op::Create, 0, 1, &[0, 0]).unwrap();
    ask(&mut index, "ALTER TABLE t ADD FOREIGN KEY (value) REFERENCES t");
    let updates = tablet("t", &ColumnType::Int64, Op::Update, 0, 2, &[2.into(), 2.into()]);
    let create = tablet("t", &ColumnType::Int64, Op::Create, 2, 3, &[0.into()]);
    write(&mut index, &[updates, create].concat()).unwrap();
    assert_eq!(values(&mut index, "t"), "'2' '2' '0'");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rows_go_in_under_row_level_security_that_lets_them() {
    let scratch = Scratch::postgres();
    let mut index = scratch.open();
    write_numbers(&mut index, Op::Create, 0, 1, &[1]).unwrap();
    ask(&mut index, "ALTER TABLE t ENABLE ROW LEVEL SECURITY");
    ask(&mut index, "CREATE POLICY freshet ON t USING (true)");
    // The tests' own user is exempt from it.
    let role = format!("test_{:016x}", fastrand::u64(..));
    ask(&mut index, &format!("CREATE ROLE {role} IN ROLE pg_read_all_data, pg_write_all_data"));
    let creates = tablet("t", &ColumnType::Int64, Op::Create, 1, 2, &[2.into(), 2.into(), 2.into()]);
    let written = index.transact(|tx| {
        tx.query(&format!("SET LOCAL ROLE {role}"), &[])?;
        tx.rows().write(&creates)
    });
    ask(&mut index, &format!("DROP ROLE {role}"));
    assert_eq!((written, values(&mut index, "t")), (Ok(()), "'1' '2' '2' '2'".to_owned()));
}
