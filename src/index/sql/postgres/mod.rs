//! PostgreSQL.

mod client;
mod connection;
mod copy;
mod dialect;
mod direct;
mod errors;
mod guesses;
mod pooler;
mod reader;
mod system_catalog;
mod tls;
pub mod wire;

pub use self::connection::Postgres;
pub use self::dialect::PostgresDialect;
pub use self::reader::PostgresReader;
pub use self::system_catalog::MAY_CREATE_TABLES;
