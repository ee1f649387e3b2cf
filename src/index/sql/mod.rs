//! The sql part.

pub mod connection;
pub mod dialect;
pub mod postgres;
pub mod sqlite;
