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
mod stored;

pub use self::conform::Conformer;
pub use self::floors::Floors;
pub use self::keys::scale_of;
pub use self::stored::{Entry, History, KeyScale, Padding};

/// MongoDB's name for a document's key, and Debezium's name for it in a record's key.
pub const DOCUMENT_KEY: &str = "_id";
pub const DOCUMENT_KEY_IN_RECORD: &str = "id";
