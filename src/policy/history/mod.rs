//! A table's history: what has happened to its shape, so that a change from any time can be put in today's.
//!
//! Changes are decoded and archived as they were sent. On their way into the table, or into `verify`, they are
//! *conformed* by its history. When the history grows, the index makes the same change to the rows that it has.
//! So it does not matter whether a change comes before or after the statement that alters it.
//!
//! It grows in two ways: by the source's own alterations, and by an operator's edits. A change goes through the
//! first in the order of the log, and then through the second in the order that they were made.

mod conform;
mod edited;
mod edits;
mod entries;
mod floors;
mod keys;
mod names;
mod recipe;
mod stored;

pub use self::conform::Conformer;
pub use self::edits::{EditKind, PartitionEnd};
pub use self::floors::Floors;
pub use self::keys::scale_of;
pub use self::stored::{Entry, History, KeyScale, Padding};

/// MongoDB's name for a document's key, and Debezium's name for it in a record's key.
pub const DOCUMENT_KEY: &str = "_id";
pub const DOCUMENT_KEY_IN_RECORD: &str = "id";
