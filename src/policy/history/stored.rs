//! What a history holds. This is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::edits::{Edit, EditKind};
use crate::model::{Alteration, AlterationKind, Mask, Millis, Offset, Version};
use crate::policy::shaping::Applied;

/// Stored as JSON, in the ledger and in the manifest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    /// In the order of their versions.
    pub entries: Vec<Entry>,
    /// The newest truncate of each source table that was truncated while it shared the table with another.
    pub source_floors: Vec<Version>,
    /// A column's name has come in another case than the table has it in.
    pub ignores_case: bool,
    /// For each decimal column of the key, by its position within the key.
    pub key_scales: BTreeMap<usize, KeyScale>,
    pub paddings: Vec<Padding>,
    /// The columns that have had values converted from another type.
    pub converted: BTreeSet<String>,
    /// Where several source tables fill the table: a source's tag, with a column that only the others have gained so far.
    pub awaited: BTreeSet<(u32, String)>,
    /// Oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<Edit>,
    /// The table's columns that its topic's lists now leave out. What the archive has for them is not used.
    pub excluded: BTreeSet<String>,
    /// The rules under which each topic fills the table, unless they are the defaults. The empty name stands for loads.
    pub rules: BTreeMap<String, Applied>,
    /// A journal keeps no change from before this time.
    pub expired_ms: Millis,
}

impl History {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// In the order of their versions.
    pub(super) fn alterations(&self) -> impl DoubleEndedIterator<Item = &Alteration> {
        self.entries.iter().map(|entry| &entry.alteration)
    }

    pub fn rules_of(&self, topic: &str) -> Applied {
        self.rules.get(topic).cloned().unwrap_or_default()
    }

    pub fn has_soft_deletes(&self) -> bool {
        self.rules.values().any(|rules| rules.has_soft_deletes)
    }

    pub fn is_masked(&self, column: &str) -> bool {
        self.rules.values().any(|rules| self.mask_of(rules, column).is_some())
    }

    /// The mask that these rules give to one of the table's columns, under any name that changes bring it by.
    pub fn mask_of<'r>(&self, rules: &'r Applied, column: &str) -> Option<&'r Mask> {
        self.names_of(column).into_iter().find_map(|name| rules.shaping.mask_of(name))
    }

    /// The name that the rules want a column to have in the index.
    pub fn stored_name<'a>(&'a self, column: &'a str) -> &'a str {
        self.rules.values().find_map(|rules| rules.renames.get(column)).map_or(column, String::as_str)
    }

    pub fn edit(&mut self, kind: EditKind, now: Millis) {
        self.edits.push(Edit { kind, made_ms: now, until: None, shown_from: None });
    }

    /// Restated rows have the table's present shape, however they are dated. So those from this offset on already show
    /// every alteration and edit that the history has now, and must not go through them again.
    pub fn mark_shown(&mut self, first: Offset) {
        let of_entries = self.entries.iter_mut().map(|entry| &mut entry.shown_from);
        for mark in of_entries.chain(self.edits.iter_mut().map(|edit| &mut edit.shown_from)) {
            *mark = Some(mark.map_or(first, |known| known.min(first)));
        }
    }

    pub fn has_been_rekeyed(&self) -> bool {
        self.edits.iter().any(|edit| matches!(edit.kind, EditKind::Rekeyed { .. }))
    }

    /// For a new journal, whose changes have the same old shapes as its table's.
    pub fn take_column_edits_of(&mut self, table: &Self) {
        use EditKind::*;
        let is_of_column = |edit: &Edit| {
            matches!(edit.kind, Renamed { .. } | Dropped { .. } | Displaced { .. } | Retyped { .. })
        };
        self.edits.retain(|edit| !is_of_column(edit));
        self.edits.extend(table.edits.iter().filter(|edit| is_of_column(edit)).cloned());
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub alteration: Alteration,
    /// Where the same statement first came, if the producer has sent it again.
    pub repeats: Option<Version>,
    /// See [`History::mark_shown`].
    pub shown_from: Option<Offset>,
}

impl Entry {
    /// Whether it is the addition of a column that older changes may have had too.
    pub fn is_from_schema(&self) -> bool {
        matches!(self.alteration.kind, AlterationKind::Added { is_stated: false, .. })
    }
}

/// How many digits a decimal column of the key has had after its point.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyScale {
    /// Equal numbers are equal text, so keys stay as they come.
    Always(usize),
    /// Every key is stored without the zeros at its end.
    Mixed,
}

/// A column is a `BINARY(N)`. Its older values may be shorter: it had another length, or release 0.1 stored them
/// without the zeros at their end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Padding {
    pub column: String,
    pub length: usize,
    /// A change that had this length.
    pub at: Version,
}
