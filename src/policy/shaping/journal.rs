//! The rows of `TABLE_history`: one for each change to the table. The code calls that table its *journal*, since a
//! table's *history* is that of its shape. Users query these names and words, so they are public.

use std::sync::Arc;

use itertools::Itertools;

use super::stamp::Stamp;
use crate::model::{
    Change, Column, ColumnType, Millis, Op, Origin, ROW_ID, Shape, Tablet, TabletBuilder, Value,
};

pub const OPERATION: &str = "_freshet_operation";
pub const TIME: &str = "_freshet_time";
pub const SOURCE_TIME: &str = "_freshet_source_time";
/// The names of the columns that the change left out, as a JSON array. Or [`ALL_BUT`] and those that it carried.
pub const LEFT_OUT: &str = "_freshet_left_out";
pub const ALL_BUT: &str = "all but ";

const SUFFIX: &str = "_history";

pub fn name_of(table: &str) -> String {
    format!("{table}{SUFFIX}")
}

/// The table whose journal would have this name.
pub fn subject_of(journal: &str) -> Option<&str> {
    journal.strip_suffix(SUFFIX)
}

pub fn operation(op: Op) -> &'static str {
    match op {
        Op::Create => "insert",
        Op::Update | Op::Alter => "update",
        Op::Amend => "amend",
        Op::Delete => "delete",
        Op::Evict => "filtered",
        Op::Truncate => "truncate",
    }
}

/// The least id that a row of this time can have.
pub fn first_id_at(time_ms: Millis) -> Value<'static> {
    Value::Bytes(time_ms.to_be_bytes().to_vec().into())
}

/// A statement that alters a table alters its journal too.
pub(super) fn statement(of_table: &Tablet) -> Option<Tablet> {
    let alterations = of_table.alterations().to_vec();
    let tablet = Tablet::of_table(bare_shape(of_table.shape()), Op::Alter, of_table.version(0));
    (!alterations.is_empty()).then(|| tablet.altering(alterations))
}

fn bare_shape(table: &Shape) -> Shape {
    Shape {
        table: name_of(&table.table),
        origin: Origin { is_journal: true, ..table.origin.clone() },
        ignores_case: table.ignores_case,
        shaping: table.shaping.clone(),
        ..Shape::default()
    }
}

/// The shape of the journal's rows for changes of this shape.
pub fn shape_of(table: &Shape) -> Shape {
    use ColumnType::{Bytes, Text, TimestampTz};
    let own = [
        (ROW_ID, Bytes),
        (OPERATION, Text),
        (TIME, TimestampTz),
        (SOURCE_TIME, TimestampTz),
        (LEFT_OUT, Text),
    ];
    Shape {
        fills: table.fills.iter().map(|(at, fill)| (own.len() + at, fill.clone())).collect(),
        columns: own
            .into_iter()
            .map(|(name, ty)| Column::new(name, ty))
            .chain(source_columns(table))
            .collect(),
        key: vec![0],
        ..bare_shape(table)
    }
}

fn source_columns(table: &Shape) -> Vec<Column> {
    table.columns.iter().filter(|column| !column.is_own()).cloned().collect()
}

pub(super) struct JournalBuilder {
    builder: TabletBuilder,
    /// The table's columns, less any id.
    columns: Vec<Column>,
}

impl JournalBuilder {
    pub fn new(table: &Shape) -> Self {
        Self { builder: TabletBuilder::new(Arc::new(shape_of(table))), columns: source_columns(table) }
    }

    /// `change` is of the table's shape.
    pub fn push(&mut self, change: &Change<'_>, stamp: &Stamp) {
        let instant = |ms: Millis| if ms > 0 { Value::Int(ms.saturating_mul(1000)) } else { Value::Null };
        let own = [
            stamp.id(change.version),
            operation(change.op).into(),
            instant(change.version.timestamp_ms),
            instant(stamp.source_ms),
            self.left_out(change.missing),
        ];
        let values = own
            .into_iter()
            .chain(change.values[..self.columns.len()].iter().map(Value::borrowed))
            .collect_vec();
        self.builder.push(&Change {
            op: Op::Create,
            version: change.version,
            values: &values,
            missing: &[],
            link: None,
        });
    }

    fn left_out(&self, missing: &[usize]) -> Value<'static> {
        if missing.is_empty() {
            return Value::Null;
        }
        let lists_carried = missing.contains(&self.columns.len());
        let listed = self
            .columns
            .iter()
            .enumerate()
            .filter(|(at, _)| missing.binary_search(at).is_ok() != lists_carried);
        let names: serde_json::Value = listed.map(|(_, column)| column.name.as_str()).collect();
        format!("{}{names}", if lists_carried { ALL_BUT } else { "" }).into()
    }

    pub fn finish(mut self) -> Option<Tablet> {
        self.builder.finish()
    }
}
