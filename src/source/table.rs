//! A source's tables, as its own catalog describes them.

use std::fmt;

use crate::model::{ColumnType, Error, Origin, Value};

pub struct Description {
    pub tables: Vec<SourceTable>,
    /// The settings of the whole database that keep some changes from being captured.
    pub hazards: Vec<Error>,
    /// A replica's rows may be older than the changes that have been captured.
    pub is_replica: bool,
}

#[derive(Clone, Default)]
pub struct SourceTable {
    pub database: String,
    /// Empty on MySQL.
    pub schema: String,
    pub name: String,
    /// What follows `FROM`.
    pub(super) from: String,
    pub columns: Vec<SourceColumn>,
    /// Positions in `columns`. Any primary key comes first.
    pub unique_keys: Vec<Vec<usize>>,
    pub(super) has_primary_key: bool,
    pub estimated_rows: u64,
    pub is_partitioned: bool,
    /// Whether a connector that captured it would have sent changes under its own name.
    pub expects_topic: bool,
    /// The table's settings that keep some changes from being captured.
    pub hazards: Vec<Error>,
}

#[derive(Clone)]
pub struct SourceColumn {
    pub name: String,
    pub sql_type: String,
    /// The type that its values are read as. `Err` says why they are not read.
    pub ty: Result<ColumnType, &'static str>,
    /// Endings that make no difference to a value, such as a `char(n)`'s spaces.
    pub ignored_endings: &'static [&'static str],
    /// Debezium sends NULL for an unchanged large value in this column, unless the table's replica identity is full.
    pub loses_large_values: bool,
    /// MySQL can hold a date that no calendar has, which is NULL in the index.
    pub(super) has_zero_dates: bool,
    /// In a required column, Debezium sends the start of 1970 for such a date.
    pub has_epoch_for_null: bool,
    pub(super) quoted: String,
    /// The SQL expression whose result [`Self::read`] takes.
    pub(super) as_value: String,
    /// The expression that a lookup compares with a key's value.
    pub(super) as_key: String,
    /// An expression that gives the value as the text of a SQL literal, after which the next page can start.
    pub(super) as_literal: String,
}

impl SourceTable {
    /// Whether an origin names this table. Producers put their own name for the server first, or nothing.
    pub fn is_named_by(&self, origin: &Origin) -> bool {
        let ends_with = |text: &str, end: &str| text == end || text.ends_with(&format!(".{end}"));
        if !origin.is_flat {
            return ends_with(&origin.source, &self.path());
        }
        // A flat row may name its table, and otherwise its topic does.
        let own = self.to_string();
        match origin.table_names().first() {
            Some(named) => ends_with(&own, named) && (named.contains('.') || ends_with(&origin.topic, &own)),
            None => ends_with(&origin.topic, &own),
        }
    }

    pub fn primary_key(&self) -> Option<&[usize]> {
        self.has_primary_key.then(|| self.unique_keys[0].as_slice())
    }

    /// The table's full name, which begins with its database.
    pub fn path(&self) -> String {
        if self.schema.is_empty() { self.to_string() } else { format!("{}.{self}", self.database) }
    }

    /// Adds a unique key, if it is on plain columns alone.
    pub(super) fn add_key<'a>(&mut self, names: impl Iterator<Item = &'a str>, is_primary: bool) {
        let position = |name: &str| self.columns.iter().position(|column| column.name == name);
        if let Some(key) = names.map(position).collect::<Option<Vec<usize>>>() {
            self.unique_keys.insert(if is_primary { 0 } else { self.unique_keys.len() }, key);
            self.has_primary_key |= is_primary;
        }
    }
}

/// Shows `schema.table`, or `database.table` on MySQL.
impl fmt::Display for SourceTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", if self.schema.is_empty() { &self.database } else { &self.schema }, self.name)
    }
}

impl SourceColumn {
    /// `None` if a cell is not what the column's expression should give.
    pub(super) fn read(&self, cell: Value<'static>) -> Option<Value<'static>> {
        let ty = self.ty.as_ref().ok()?;
        let text = match cell {
            Value::Bytes(bytes) if *ty != ColumnType::Bytes => {
                String::from_utf8(bytes.into_owned()).ok()?.into()
            }
            Value::Text(text) => text,
            typed => return Some(typed),
        };
        match ty {
            ColumnType::Text | ColumnType::Json => Some(Value::Text(text)),
            _ => ty.parse(&text).or(self.has_zero_dates.then_some(Value::Null)),
        }
    }
}
