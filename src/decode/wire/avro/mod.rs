//! Avro's schemas and its binary encoding.
//!
//! `apache-avro` is not used here: it decodes into a tree of values, and its schema parser drops the
//! `connect.name` that says what a number means.

mod datum;
mod schema;
mod stencil;

pub use self::datum::{AvroValue, Datum, read};
pub use self::schema::WriterSchema;
pub use self::stencil::{AvroStencil, Slot};
