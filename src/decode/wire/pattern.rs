//! A stencil of either encoding, with the schema that it holds for.

use std::sync::Arc;

use itertools::Itertools;
use serde_json::value::RawValue;

use super::avro::{AvroStencil, Slot};
use super::registry::SchemaId;
use super::schema::Schema;
use super::stencil::Stencil;
use super::token::{Members, Str, Token};

/// `R` says what the value in a hole is for.
pub enum Pattern<R> {
    Json { schema: Option<Arc<Schema>>, stencil: Stencil<R> },
    Avro { id: SchemaId, stencil: AvroStencil<R> },
}

/// A key or a value that has yet to be read.
#[derive(Clone, Copy)]
pub enum Payload<'a> {
    /// Connect's frame has been taken off if there is a schema.
    Json {
        schema: Option<&'a Arc<Schema>>,
        text: &'a str,
    },
    Framed {
        id: SchemaId,
        datum: &'a [u8],
    },
}

/// A value within the message that a stencil is to be cut from.
pub trait Cuttable<'a>: Copy {
    fn is_null(self) -> bool;

    /// `None` unless it is an object or a record.
    fn members(self) -> Option<Vec<(Str<'a>, Self)>>;

    /// The same, if no name comes twice. Which of two would count is left to the full parser.
    fn distinct_members(self) -> Option<Vec<(Str<'a>, Self)>> {
        self.members().filter(|members| members.iter().map(|(name, _)| &**name).all_unique())
    }
}

impl<R> Pattern<R> {
    #[inline]
    pub fn has_schema_of(&self, payload: Payload<'_>) -> bool {
        match (self, payload) {
            // Schemas are cached, so the same schema is the same allocation.
            (Self::Json { schema: own, .. }, Payload::Json { schema, .. }) => {
                own.as_ref().map(Arc::as_ptr) == schema.map(Arc::as_ptr)
            }
            (Self::Avro { id: own, .. }, Payload::Framed { id, .. }) => *own == id,
            _ => false,
        }
    }

    /// Hands `fill` each hole's role and its value. `None` unless all of the payload matches, and `fill` takes every
    /// value. The payload must have passed [`Self::has_schema_of`].
    #[inline]
    pub fn read<'a>(
        &'a self,
        payload: Payload<'a>,
        mut fill: impl FnMut(&R, Token<'a>) -> Option<()>,
    ) -> Option<()> {
        match (self, payload) {
            (Self::Json { stencil, .. }, Payload::Json { text, .. }) => {
                stencil.read(text, |role, _, value| fill(role, Token::of_json(value)))
            }
            (Self::Avro { stencil, .. }, Payload::Framed { datum, .. }) => {
                stencil.read(datum, |role, value| fill(role, value.into()))
            }
            _ => None,
        }
    }
}

/// The text of a JSON value.
impl<'a> Cuttable<'a> for &'a str {
    fn is_null(self) -> bool {
        self == "null"
    }

    fn members(self) -> Option<Vec<(Str<'a>, Self)>> {
        let members = serde_json::from_str::<Members<'a, &RawValue>>(self).ok()?.0;
        Some(members.into_iter().map(|(name, value)| (name, value.get())).collect())
    }
}

impl<'a> Cuttable<'a> for Slot<'a> {
    fn is_null(self) -> bool {
        Slot::is_null(self)
    }

    fn members(self) -> Option<Vec<(Str<'a>, Self)>> {
        Some(self.fields()?.into_iter().map(|(name, slot)| (name.into(), slot)).collect())
    }
}
