//! PostgreSQL.

mod connection;
mod dialect;
mod errors;
mod pooler;
mod system_catalog;
mod tls;
pub mod wire;

pub use self::connection::Postgres;
pub use self::dialect::PostgresDialect;
