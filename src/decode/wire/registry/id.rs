//! The id by which a record names its schema in a registry.

use std::fmt;

use uuid::Uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SchemaId {
    /// Confluent's two kinds.
    Number(u32),
    Guid(Uuid),
    /// Apicurio's two, which count apart: one for each version, and one for each distinct text.
    Global(u64),
    Content(u64),
}

impl SchemaId {
    /// Reads Confluent's wire format: a 0 and a big-endian number, or a 1 and a GUID. Returns the id and the
    /// bytes after it.
    pub fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        match bytes.split_first()? {
            (0, rest) => {
                let (number, rest) = rest.split_first_chunk()?;
                Some((Self::Number(u32::from_be_bytes(*number)), rest))
            }
            (1, rest) => {
                let (guid, rest) = rest.split_first_chunk()?;
                Some((Self::Guid(Uuid::from_bytes(*guid)), rest))
            }
            _ => None,
        }
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "schema {number}"),
            Self::Guid(guid) => write!(f, "schema {guid}"),
            Self::Global(number) => write!(f, "the schema with global id {number}"),
            Self::Content(number) => write!(f, "the schema with content id {number}"),
        }
    }
}
