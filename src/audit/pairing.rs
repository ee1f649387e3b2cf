//! A table of the index with the source tables that fill it, column by column.

use std::hash::Hasher;
use std::sync::Arc;

use itertools::Itertools;

use super::likeness::{Likeness, digest};
use crate::index::Transaction;
use crate::model::{Column, DELETED_AT, Error, Key, Mask, Origin, Result, Value, table_command};
use crate::policy::archive::manifest::{Manifest, TableManifest};
use crate::policy::ledger::partition::PartitionLedger;
use crate::policy::shaping::{Predicate, Rules, Verdict};
use crate::source::{Reading, SourceTable};

pub struct Pairing {
    /// Its position among the report's tables.
    pub number: usize,
    pub table: TableManifest,
    pub rules: Arc<Rules>,
    /// The columns that are compared, with the key's first. A *row* here has a value for each of these, of the type
    /// that the index has.
    pub columns: Vec<Compared>,
    /// The positions in the table of the columns that the source has, and that cannot be compared.
    pub unread: Vec<usize>,
    /// The positions of the columns that the properties exclude, and of those that
    /// the source lacks or hides from this user.
    pub left_out: Vec<usize>,
    pub parts: Vec<Part>,
    /// False if some of its rows may be from another database.
    pub has_every_source: bool,
    /// Whether one of its source tables has been dropped or renamed, or else is hidden from this user.
    pub has_unseen_source: bool,
}

pub struct Compared {
    /// Its position in the table.
    pub at: usize,
    pub name: String,
    pub likeness: Likeness,
    pub mask: Option<Mask>,
}

/// One source table.
pub struct Part {
    pub source: SourceTable,
    pub origin: Origin,
    /// For each compared column, and then for each that the filter reads, its position in the source table.
    pub columns: Vec<usize>,
    /// The table's filter, which takes the values that follow the compared columns.
    pub filter: Option<Predicate>,
}

impl Pairing {
    pub fn estimated_rows(&self) -> u64 {
        self.parts.iter().map(|part| part.source.estimated_rows).sum()
    }

    /// The ledger of each partition of the topics that fill the table.
    pub fn partitions<'a>(&self, manifest: &'a Manifest) -> impl Iterator<Item = &'a PartitionLedger> {
        let topics = self.table.topics().filter_map(|name| manifest.topics.get(name));
        topics.flat_map(|topic| topic.partitions.values())
    }

    pub fn has_gap(&self, manifest: &Manifest) -> bool {
        self.partitions(manifest).any(|ledger| !ledger.gaps.is_empty())
    }

    /// Fails unless the table's columns are still those that were paired.
    pub fn check_unaltered(&self, tx: &mut Transaction<'_>) -> Result<()> {
        let now = tx.ledger().catalog().existing(&self.table.name)?.manifest();
        let was = &self.table;
        // A repair may give a type to a column that has had only NULLs.
        let is_same = |(at, (now, was)): (usize, (&Column, &Column))| {
            let paired =
                self.columns.iter().find(|column| column.at == at).map(|column| &column.likeness.ours);
            now.name == was.name && (now.ty == was.ty || paired == Some(&now.ty))
        };
        if now.key == was.key
            && now.history.rules == was.history.rules
            && now.history.entries.len() == was.history.entries.len()
            && now.history.edits.len() == was.history.edits.len()
            && now.columns.len() == was.columns.len()
            && now.columns.iter().zip(&was.columns).enumerate().all(is_same)
        {
            return Ok(());
        }
        Err(Error::outage("it has been altered since the comparison began", "Run the command again"))
    }

    /// Whether the source's updates may still wipe a large value of this column.
    pub fn loses_large_values(&self, name: &str) -> bool {
        let Some(at) = self.columns.iter().position(|column| column.name == name) else { return false };
        self.parts.iter().any(|part| part.source.columns[part.columns[at]].loses_large_values)
    }

    pub fn key_columns(&self) -> &[Compared] {
        &self.columns[..self.table.key.len()]
    }

    pub fn reading<'a>(&self, part: &'a Part) -> Reading<'a> {
        Reading { table: &part.source, columns: &part.columns, key: self.table.key.len() }
    }

    pub fn has_masked_key(&self) -> bool {
        self.key_columns().iter().any(|column| column.mask.is_some())
    }

    /// The position of the column that marks a softly deleted row, if the table has one.
    pub fn deleted_at(&self) -> Option<usize> {
        self.table.columns.iter().position(|column| column.name == DELETED_AT)
    }

    /// Whether the filter lets in these values of a [reading](Self::reading).
    pub fn keeps(&self, part: &Part, values: &[Value<'_>]) -> bool {
        let value =
            |at: usize| Some(values.get(self.columns.len() + at).map_or(Value::Null, Value::borrowed));
        part.filter.as_ref().is_none_or(|filter| filter.judge(&value) == Verdict::Matches)
    }

    /// Makes a row of the values of a [reading](Self::reading), by masking them or casting them to the index's types.
    pub fn row_of(&self, part: &Part, mut values: Vec<Value<'static>>) -> Result<Vec<Value<'static>>> {
        values.truncate(self.columns.len());
        for ((value, column), &at) in values.iter_mut().zip(&self.columns).zip(&part.columns) {
            let source = &part.source.columns[at];
            let Ok(theirs) = &source.ty else { continue };
            let ours = &column.likeness.ours;
            if let Some(mask) = &column.mask {
                *value = self.rules.masker.apply(mask, theirs, std::mem::replace(value, Value::Null));
            } else if theirs != ours {
                *value = ours.cast(theirs, std::mem::replace(value, Value::Null)).ok_or_else(|| {
                    let name = &column.name;
                    let retype = table_command("retype", &[&self.table.name, name, &theirs.to_string()]);
                    let cause = format!(
                        "column {name} is {ours}, which cannot hold a value that the source has as {}",
                        source.sql_type
                    );
                    Error::conflict(cause, format!("Run {retype}"))
                })?;
            }
        }
        Ok(values)
    }

    /// A key of the index as a source table would have it. `None` if it could not.
    pub fn key_at_source(&self, part: &Part, key: &Key) -> Option<Vec<Value<'static>>> {
        let cast = |((value, column), &at): ((Value<'static>, &Compared), &usize)| {
            part.source.columns[at].ty.as_ref().ok()?.cast(&column.likeness.ours, value)
        };
        key.values().zip(self.key_columns()).zip(&part.columns).map(cast).collect()
    }

    /// A row's key, spelled as the row has it.
    pub fn key_of(&self, row: &[Value<'_>]) -> Key {
        Key::of(row[..self.table.key.len()].iter().map(Value::borrowed))
    }

    /// The plain form of a key, which is the same for all of its spellings.
    pub fn plain_form(&self, key: &Key) -> Key {
        self.plain_key(&key.values().collect::<Vec<_>>())
    }

    /// The [plain form](Self::plain_form) of a row's key.
    pub fn plain_key(&self, row: &[Value<'_>]) -> Key {
        let plain = |(column, value): (&Compared, &'_ Value<'_>)| match value {
            // The index keeps a NUL in a key, so it tells two keys apart.
            Value::Text(text) if text.contains('\0') => value.clone().into_owned(),
            _ => column.likeness.plain(value).into_owned(),
        };
        Key::of(self.key_columns().iter().zip(row).map(plain))
    }

    /// A hash of the columns outside the key. Two rows that are not alike get the same hash one time in 2^64.
    pub fn digest(&self, row: &[Value<'_>]) -> u64 {
        let mut hasher = twox_hash::XxHash64::default();
        for (column, value) in self.columns.iter().zip(row).skip(self.table.key.len()) {
            digest(&mut hasher, &column.likeness.plain(value));
        }
        hasher.finish()
    }

    pub fn show_key(&self, key: &Key) -> String {
        key.values()
            .zip(self.key_columns())
            .map(|(value, column)| column.likeness.ours.show(&value))
            .join(", ")
    }
}
