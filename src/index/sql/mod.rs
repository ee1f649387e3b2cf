//! What each database must provide: a [`Connection`] that runs statements, and a [`Dialect`] that words them.
//!
//! SQL that both databases read alike stands where it is used. Everything else is in a database's own folder.

mod connection;
mod dialect;
pub mod postgres;
mod remedies;
mod session;
pub mod sqlite;

pub use self::connection::{Access, Bulk, Connection, Lock, Parameter, ReadCell, Row};
pub use self::dialect::{ConcurrentIndexes, Constraint, Dialect, Precision, Relation, index_definition};
pub use self::session::Session;
