//! A table's history: what has happened to its shape, so that a change from any time can be put in today's.
//!
//! Changes are decoded and archived as they were sent. On their way into the table, or into `verify`, they are
//! *conformed* by its history. When the history grows, the index makes the same change to the rows that it has.
//! So it does not matter whether a change comes before or after the statement that alters it.

mod conform;
mod entries;
mod floors;
mod keys;
mod recipe;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::conform::Conformer;
pub use self::entries::Entry;
pub use self::floors::Floors;
pub use self::keys::{KeyScale, Padding, scale_of};
use crate::model::Version;

/// MongoDB's name for a document's key, and Debezium's name for it in a record's key.
pub const DOCUMENT_KEY: &str = "_id";
pub const DOCUMENT_KEY_IN_RECORD: &str = "id";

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
