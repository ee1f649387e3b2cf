//! What a history holds. This is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::{Alteration, AlterationKind, Version};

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
    /// In a shared target, each source table's tag with a column that others have gained and it has yet to.
    pub awaited: BTreeSet<(u32, String)>,
}

impl History {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub alteration: Alteration,
    /// Where the same statement first came, if the producer has sent it again.
    pub repeats: Option<Version>,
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
