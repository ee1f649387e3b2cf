//! Reads the bytes of a key or a value, in JSON or Avro, as tokens and a schema.

pub mod avro;
pub mod connect;
pub mod key;
pub mod limits;
pub mod schema;
pub mod serializers;
pub mod stencil;
pub mod surrogates;
pub mod token;
