//! Avro in a schema registry's framing.
//!
//! `apache-avro` is not used here: it decodes into a tree of values, and its schema parser drops the
//! `connect.name` that says what a number means.

mod client;
mod datum;
mod frame;
mod id;
mod registry;
mod schema;

pub use self::datum::{AvroValue, Datum};
pub use self::frame::{AvroFrame, KEY_SCHEMA_HEADER, VALUE_SCHEMA_HEADER};
pub use self::registry::Registry;
