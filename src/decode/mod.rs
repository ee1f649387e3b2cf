//! Turns Kafka records into tablets, without building a tree of values or parsing a schema twice.
//!
//! A record passes through these parts, and [`Decoder`] drives them:
//!
//! 1. `wire` reads JSON or Avro as tokens, which borrow from the record's bytes.
//! 2. `format` finds out which producer wrote the message, and makes an `event::ChangeEvent` of it.
//!    Only this step knows the producers' layouts, so a new format is added there.
//! 3. `to_rows` gives each of the event's rows its key and its version. `to_deletes` does the same for a tombstone,
//!    and `statements` for DDL.
//! 4. `table` finds the row's target table, reads each token through `value`, and fills the tablet.
//! 5. When the tablets are taken, `policy::shaping` filters and masks them.
//!
//! Most of Debezium's inserts and updates skip steps 2 and 3, by a `plan` that was compiled from an earlier one.
//!
//! For a topic that is applied in whole transactions, `marks` also reads which transaction each record belongs to.

mod decoder;
mod document_key;
mod event;
mod format;
mod key_fields;
mod keyless;
mod keys;
mod marks;
mod outcome;
mod plan;
mod plans;
mod source_name;
mod statements;
mod table;
mod to_deletes;
mod to_rows;
mod value;
mod versions;
mod wire;

pub use self::decoder::Decoder;
pub use self::outcome::{Decoded, Skip};
pub use self::wire::registry::Registry;

#[cfg(test)]
pub mod tests;
