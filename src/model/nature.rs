//! What sets a column apart from others of its type, when a query compares or sorts it. This is a stored format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Nature {
    /// Text whose spaces at the end do not count.
    Padded,
    /// Text that sorts in the order of these labels. `name` is that of its type in the index.
    Enum { name: String, labels: Vec<String> },
    /// A decimal that SQLite holds as a number.
    Number,
}

impl Nature {
    /// Columns that begin with the same labels share a type, and so can be compared with each other.
    pub fn of_labels(labels: Vec<String>) -> Self {
        let hash = twox_hash::XxHash64::oneshot(0, labels.join("\0").as_bytes());
        Self::Enum { name: format!("_freshet_enum_{hash:016x}"), labels }
    }
}
