//! What was done to changes as they were decoded, and the columns that Freshet adds for that. These are stored formats.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// When a row was deleted, under `table.deletes=soft`.
pub const DELETED_AT: &str = "_freshet_deleted_at";
/// The key of a journal, and of a table whose source has none: the change's place in the log.
pub const ROW_ID: &str = "_freshet_id";
/// A hash of a row's values, by which a table with no key finds the rows that equal a deleted one.
pub const DIGEST: &str = "_freshet_digest";

/// The filter and the masks that some changes have been through. Each shape and each segment file records this, so
/// that no value is masked twice, or not at all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shaping {
    /// The condition, normalised so that two can be compared as text.
    pub filter: Option<String>,
    /// By the columns' names in the messages, in lower case.
    pub masks: BTreeMap<String, Mask>,
    pub has_journal: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mask {
    Null,
    Redact,
    /// The string is a fingerprint of the secret, by which a change of secret is noticed.
    Hash(String),
    Last(usize),
}

impl Shaping {
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    pub fn mask_of(&self, column: &str) -> Option<&Mask> {
        if self.masks.is_empty() { None } else { self.masks.get(&column.to_lowercase()) }
    }
}
