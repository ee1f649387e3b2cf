//! PostgreSQL.

mod connection;
mod copy;
mod dialect;
mod direct;
mod errors;
mod guesses;
mod pooler;
mod system_catalog;
mod tls;
pub mod wire;

pub use self::connection::Postgres;
pub use self::dialect::PostgresDialect;
