//! Reads the bytes of a key or a value, in JSON or Avro, as tokens and a schema.

pub mod avro;
pub mod connect;
pub mod json_schema;
pub mod key;
pub mod limits;
pub mod pattern;
pub mod registry;
pub mod schema;
pub mod serializers;
pub mod stencil;
pub mod surrogates;
pub mod token;
