//! The values in which one of a table's envelopes differs from the next, and what each of them is.

use serde_json::value::RawValue;

use super::envelope::{Envelope, SourceBlock, SourceField, TransactionBlock};
use crate::decode::wire::token::{Members, Str, Token};

pub enum Hole<'a> {
    /// A column of `after`, by its name.
    Column(Str<'a>),
    /// One of the fields of `source` that are the same for all of a table's changes.
    Naming(Part),
    Before(Part),
    Other(Part),
}

/// A value of an envelope that is no column.
#[derive(Clone, Copy)]
pub struct Part(Field);

#[derive(Clone, Copy)]
enum Field {
    Source(SourceField),
    Before,
    Op,
    SentMs,
    TransactionId,
    TransactionNumber,
    Unused,
}

pub struct Holes<'a> {
    /// Each with its value's text, in order.
    pub values: Vec<(&'a str, Hole<'a>)>,
    /// Whether `after` is an object.
    pub has_row: bool,
}

/// An envelope without its row, as it is put together from its parts.
#[derive(Default)]
pub struct Parts<'a> {
    pub source: SourceBlock<'a>,
    pub before: Token<'a>,
    pub op: Token<'a>,
    pub sent_ms: Token<'a>,
    pub transaction_id: Token<'a>,
    pub number: Token<'a>,
}

const NAMING: [&str; 7] = ["connector", "name", "db", "keyspace", "schema", "table", "value_capture_type"];

impl<'a> Holes<'a> {
    /// `json` must be an envelope that the full parser has accepted. `None` if it has no `source`.
    pub fn of(json: &'a str) -> Option<Self> {
        let members = |json| Some(serde_json::from_str::<Members<'a, &RawValue>>(json).ok()?.0);
        let other = |field| Hole::Other(Part(field));
        let mut values = Vec::new();
        let mut has_row = false;
        let mut has_source = false;
        for (name, value) in members(json)? {
            match (&*name, value.get()) {
                ("after" | "transaction", "null") => {}
                ("after", row) => {
                    has_row = true;
                    values.extend(
                        members(row)?.into_iter().map(|(name, value)| (value.get(), Hole::Column(name))),
                    );
                }
                ("source", source) => {
                    has_source = true;
                    for (name, value) in members(source)? {
                        let part = Part(SourceBlock::field(&name).map_or(Field::Unused, Field::Source));
                        let hole =
                            if NAMING.contains(&&*name) { Hole::Naming(part) } else { Hole::Other(part) };
                        values.push((value.get(), hole));
                    }
                }
                ("transaction", block) => {
                    let field = |name: &str| match name {
                        TransactionBlock::ID => Field::TransactionId,
                        TransactionBlock::NUMBER => Field::TransactionNumber,
                        _ => Field::Unused,
                    };
                    values.extend(
                        members(block)?.iter().map(|(name, value)| (value.get(), other(field(name)))),
                    );
                }
                ("before", value) => values.push((value, Hole::Before(Part(Field::Before)))),
                ("op", value) => values.push((value, other(Field::Op))),
                ("ts_ms", value) => values.push((value, other(Field::SentMs))),
                (_, value) => values.push((value, other(Field::Unused))),
            }
        }
        has_source.then_some(Self { values, has_row })
    }
}

impl Part {
    pub const UNUSED: Self = Self(Field::Unused);
}

impl<'a> Parts<'a> {
    #[inline]
    pub fn set(&mut self, Part(field): Part, json: &'a str) {
        let place = match field {
            Field::Source(field) => field(&mut self.source),
            Field::Before => &mut self.before,
            Field::Op => &mut self.op,
            Field::SentMs => &mut self.sent_ms,
            Field::TransactionId => &mut self.transaction_id,
            Field::TransactionNumber => &mut self.number,
            Field::Unused => return,
        };
        *place = Token::of_json(json);
    }

    #[inline]
    pub(super) fn into_envelope(self) -> Envelope<'a> {
        let mut envelope = Envelope::default();
        envelope.source = Some(self.source);
        envelope.before = self.before;
        envelope.op = self.op.text().map(Str);
        envelope.ts_ms = self.sent_ms;
        envelope.transaction = TransactionBlock::Opened { id: self.transaction_id, number: self.number };
        envelope
    }
}
