//! What each database must provide: a [`Connection`] that runs statements, and a [`Dialect`] that words them.
//!
//! SQL that both databases read alike stands where it is used, as does that for PostgreSQL's enums and concurrent
//! builds. Everything else is in a database's own folder.

mod columns;
mod connection;
mod dialect;
pub mod postgres;
mod remedies;
mod session;
pub mod sqlite;
mod system_catalog;

pub use self::columns::{Columns, FoundColumn};
pub use self::connection::{
    Access, Bulk, Connection, Guess, Lock, NextCheckpoint, Parameter, ReadCell, Row, ValueAt,
};
pub use self::dialect::{Dialect, TimeSpelling};
pub use self::postgres::PostgresReader;
pub use self::remedies::{DEPENDENT_REMEDY, FOREIGN_KEY_REMEDY};
pub use self::session::Session;
pub use self::system_catalog::{Constraint, Filled, Relation, SystemCatalogSql};
