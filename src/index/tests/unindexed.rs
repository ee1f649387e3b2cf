//! SQLite's update that spares the indexes leaves just what the upsert would.

use std::sync::Arc;

use super::{Scratch, write};
use crate::index::Index;
use crate::index::sql::ReadCell;
use crate::model::{
    Change, Column, ColumnType, Op, Origin, Shape, TabletBuilder, TopicNumber, Value, Version,
};

const INDEX: &str = "CREATE INDEX by_value ON t (value)";

/// The table `t`. Its key has four columns, the fewest for which SQLite weighs other indexes against it. Beside `value`
/// it has a column that each change sets to its offset.
struct Sample {
    index: Index,
    ty: ColumnType,
    _scratch: Scratch,
}

impl Sample {
    /// It has had these values created, and then these statements run.
    fn new(ty: &ColumnType, values: &[Value<'_>], statements: &[&str]) -> Self {
        let scratch = Scratch::sqlite();
        let mut sample = Self { index: scratch.open(), ty: ty.clone(), _scratch: scratch };
        sample.write(Op::Create, 0, 5, values);
        statements.iter().for_each(|sql| drop(sample.ask(sql)));
        sample
    }

    /// A change for each value, with the ids from `first` on.
    fn write(&mut self, op: Op, first: i64, offset: u64, values: &[Value<'_>]) {
        let numbers = ["a", "b", "c", "id", "last_offset"].map(|name| Column::new(name, ColumnType::Int64));
        let columns = numbers.into_iter().chain([Column::new("value", self.ty.clone())]).collect();
        let origin = Origin { topic: "topic".into(), source: "t".into(), ..Origin::default() };
        let shape = Shape { table: "t".into(), origin, columns, key: vec![0, 1, 2, 3], ..Shape::default() };
        let mut builder = TabletBuilder::new(Arc::new(shape));
        let version = Version { timestamp_ms: 1, log: TopicNumber(2), offset, ..Version::OLDEST };
        for (id, value) in (first..).zip(values) {
            let numbers = [0, 0, 0, id, offset as i64].map(Value::Int);
            let values = &[&numbers[..], &[value.borrowed()]].concat();
            builder.push(&Change { op, version, values, missing: &[], link: None });
        }
        write(&mut self.index, builder.finish().as_slice()).unwrap();
    }

    fn ask(&mut self, sql: &str) -> String {
        self.index.transact(|tx| tx.query(sql, &[])).unwrap().first().map_or("", |row| row.text(0)).to_owned()
    }

    fn rows(&mut self) -> String {
        self.ask(
            "SELECT group_concat(concat_ws(' ', id, last_offset, typeof(value), hex(value), hex(_freshet_version)), ', '
             ORDER BY id) FROM t",
        )
    }
}

#[test]
fn the_rows_are_the_same_with_an_index_as_without() {
    use ColumnType::*;
    let padded = ["ALTER TABLE t DROP value", "ALTER TABLE t ADD value TEXT COLLATE RTRIM"];
    let widened = ["ALTER TABLE t DROP value", "ALTER TABLE t ADD value DEFAULT 1"];
    let cases: [(_, Vec<Value<'_>>, &[&str]); 4] = [
        (Int64, vec![Value::Null, 0.into(), 1.into()], &[]),
        (Text, vec![Value::Null, "a".into(), "A".into(), "a ".into(), "a\0b".into()], &padded),
        (Decimal, vec!["1.0".into(), "1.00".into()], &[]),
        (Float64, vec![Value::Float(1.0), Value::Float(f64::NAN)], &widened),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (ty, choices, statements) in cases {
        let nulls = vec![Value::Null; 100];
        let mut both = [&[][..], &[INDEX]].map(|more| Sample::new(&ty, &nulls, &[statements, more].concat()));
        for _ in 0..30 {
            let values: Vec<_> =
                (0..random.usize(..300)).map(|_| random.choice(&choices).unwrap().clone()).collect();
            let first = random.i64(0..50);
            let offset = random.u64(..30);
            let [plain, indexed] = both.each_mut().map(|sample| {
                sample.write(Op::Update, first, offset, &values);
                sample.rows()
            });
            assert_eq!(indexed, plain, "{ty}");
        }
        assert_eq!(both[1].ask("PRAGMA integrity_check"), "ok");
    }
}

#[test]
fn an_index_whose_columns_are_unchanged_is_neither_searched_nor_written() {
    // The index lacks all but the first row. A search would miss the others, and a write would fail or add them.
    // The statistics make it seem far better than the key.
    let statements = [
        "CREATE INDEX by_value ON t (value) WHERE id = 0",
        "ANALYZE t",
        "UPDATE sqlite_stat1 SET stat = iif(idx = 'by_value', '1000 1', '1000 1000 1000 1000 1000')",
        "PRAGMA writable_schema = ON",
        &format!("UPDATE sqlite_master SET sql = '{INDEX}' WHERE name = 'by_value'"),
        "PRAGMA writable_schema = RESET",
    ];
    let sevens = vec![Value::Int(7); 3];
    let mut sample = Sample::new(&ColumnType::Int64, &sevens, &statements);
    sample.write(Op::Update, 0, 6, &sevens);
    assert_eq!(sample.ask("SELECT group_concat(last_offset) FROM t NOT INDEXED"), "6,6,6");
    assert_eq!(sample.ask("SELECT group_concat(id) FROM t INDEXED BY by_value WHERE value = 7"), "0");
}

#[test]
fn a_users_trigger_fires_as_it_does_for_the_upsert() {
    let statements = [
        INDEX,
        "CREATE TABLE seen (id)",
        "CREATE TRIGGER see AFTER UPDATE OF value ON t BEGIN INSERT INTO seen VALUES (new.id); END",
    ];
    let sevens = vec![Value::Int(7); 3];
    let mut sample = Sample::new(&ColumnType::Int64, &sevens, &statements);
    sample.write(Op::Update, 0, 6, &sevens);
    assert_eq!(sample.ask("SELECT group_concat(id) FROM seen"), "0,1,2");
}
