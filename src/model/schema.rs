//! The shape of a table's changes: their columns, their key and where they come from.

use serde::{Deserialize, Serialize};

use super::alteration::Fill;
use super::column_type::{ColumnType, Nature, Unit};
use super::former::FormerColumns;
use super::shaping::Shaping;

/// The names of Freshet's own tables and columns begin with this, and a source's may not.
pub const RESERVED_PREFIX: &str = "_freshet";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub ty: ColumnType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nature: Option<Nature>,
    /// The unit in which messages give this column's times. Only a decoder sets this and the fields below.
    #[serde(skip)]
    pub unit: Option<Unit>,
    /// The length of a MySQL `BINARY(N)`.
    #[serde(skip)]
    pub fixed_length: Option<usize>,
    /// The type was inferred from values, so it may rest on one stray value.
    #[serde(skip)]
    pub is_inferred: bool,
    /// The properties exclude this column, and it is read only for the filter.
    #[serde(skip)]
    pub is_hidden: bool,
}

impl Column {
    pub fn new(name: &str, ty: ColumnType) -> Self {
        Self {
            name: name.to_owned(),
            ty,
            nature: None,
            unit: None,
            fixed_length: None,
            is_inferred: false,
            is_hidden: false,
        }
    }

    /// Whether the column is Freshet's own, and not the source's.
    pub fn is_own(&self) -> bool {
        self.name.starts_with(RESERVED_PREFIX)
    }
}

/// Where a table's changes come from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// Empty if the changes come from `freshet load`.
    pub topic: String,
    /// `server.database.schema.table` as far as the message says. Empty for a tombstone.
    pub source: String,
    /// The name of the key's schema, by which a tombstone finds its table.
    pub key_schema: Option<String>,
    /// The messages are flat: just rows, with no envelope.
    #[serde(default)]
    pub is_flat: bool,
    /// Some Kafka records have had another key than their rows. The catalog lists such an origin in addition to the
    /// same origin without this flag.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_other_keys: bool,
    /// The changes come as the rows of a journal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_journal: bool,
}

impl Origin {
    /// Each name by which a list of columns may mean the source table: `orders`, `public.orders`, and so on.
    pub fn table_names(&self) -> Vec<String> {
        if self.is_flat {
            let words_before_path = if self.topic.is_empty() { 2 } else { 3 };
            let path: Vec<&str> = self.source.split(' ').skip(words_before_path).collect();
            return suffixes(&path);
        }
        let parts: Vec<&str> = self.source.split('.').collect();
        let mut names = suffixes(&parts);
        if let [.., database, _schema, table] = parts[..] {
            names.push(format!("{database}.{table}"));
        }
        names
    }

    /// False if only tombstones have named the table.
    pub fn has_rows(&self) -> bool {
        !self.source.is_empty()
    }
}

fn suffixes(path: &[&str]) -> Vec<String> {
    (0..path.len()).map(|first| path[first..].join(".")).collect()
}

/// The target and the columns that a run of changes have in common.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    pub table: String,
    pub origin: Origin,
    pub columns: Vec<Column>,
    /// Positions in `columns`. Empty for truncates and statements, which have no columns either. Within a decoder
    /// it is also empty for rows that have no key, until they are given their ids.
    pub key: Vec<usize>,
    /// What a column would hold in the table's older rows, should it turn out to be new. It is listed, by its
    /// position, only if that is not simply NULL.
    pub fills: Vec<(usize, Fill)>,
    /// The same for the key's columns, which can be new only to a table that is given another key.
    pub key_fills: Vec<(usize, Fill)>,
    /// The source's column names ignore case, as MySQL's do.
    pub ignores_case: bool,
    /// The changes come from the archive, where a column that a change lacked is NULL.
    pub is_archived: bool,
    /// What the table was called before it was renamed. Only a shape from the catalog has these.
    pub former_names: Vec<String>,
    /// Only a shape from the catalog has these, or one that a decoder has made with the catalog's help.
    pub former_columns: FormerColumns,
    pub shaping: Shaping,
}

impl Shape {
    pub fn key_names(&self) -> impl Iterator<Item = &str> {
        self.key.iter().map(|&at| self.columns[at].name.as_str())
    }
}
