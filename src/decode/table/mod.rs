//! Finds each change's target table, and collects the changes as tablets.
//!
//! A *source table* is what a message names, and a *target* is what `table.name` makes of that. A *layout*
//! holds one source table's columns as they are known so far, and the tablet that is being filled.

mod columns;
mod declared;
mod fills;
pub mod guards;
mod key_column;
mod layout;
mod renames;
mod source;
mod tables;
mod targets;
pub mod tombstone;

pub use self::fills::added_column;
pub use self::layout::{DecodedRow, Layout};
pub use self::source::SourceTable;
pub use self::tables::Tables;
