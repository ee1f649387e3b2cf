//! The producers' message formats. Each has a file that recognises its messages and turns them into
//! events, and `parser` chooses among them.

mod canal;
pub mod ddl;
pub mod debezium;
pub mod flat;
pub mod lookalikes;
mod maxwell;
pub mod mysql;
mod parser;

pub use self::parser::Parser;
