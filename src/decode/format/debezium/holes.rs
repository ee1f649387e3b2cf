//! The values in which one of a table's envelopes differs from the next, and what each of them is.

use super::envelope::{Envelope, SourceBlock, SourceField, TRANSACTION_ID, TRANSACTION_NUMBER};
use crate::decode::wire::pattern::Cuttable;
use crate::decode::wire::token::{Fields, Str, Token};

pub enum Hole<'a> {
    /// A column of `after`, by its name.
    Column(Str<'a>),
    /// One of the fields of `source` that are the same for all of a table's changes.
    Naming(Part),
    Other(Part),
}

/// A value of an envelope that is no column.
#[derive(Clone, Copy)]
pub enum Part {
    Source(SourceField),
    Before,
    Op,
    SentMs,
    TransactionId,
    TransactionNumber,
    Unused,
}

pub struct Holes<'a, V> {
    /// The envelope's values in their order, each with what it is.
    pub values: Vec<(V, Hole<'a>)>,
    /// Whether `after` is an object.
    pub has_row: bool,
    /// It is from Spanner, whose updates must be checked value by value.
    pub has_capture_type: bool,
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

const NAMING: [&str; 6] = ["connector", "name", "db", "keyspace", "schema", "table"];

impl<'a, V: Cuttable<'a>> Holes<'a, V> {
    /// `envelope` must be one that the full parser has accepted. `None` if it has no `source`.
    pub fn of(envelope: V) -> Option<Self> {
        let mut holes = Self { values: Vec::new(), has_row: false, has_capture_type: false };
        let mut has_source = false;
        for (name, value) in envelope.distinct_members()? {
            match &*name {
                "after" | "transaction" if value.is_null() => {}
                "after" => {
                    holes.has_row = true;
                    let columns = value.distinct_members()?.into_iter();
                    holes.values.extend(columns.map(|(name, value)| (value, Hole::Column(name))));
                }
                "source" => {
                    has_source = true;
                    for (name, value) in value.distinct_members()? {
                        let part = SourceBlock::field(&name).map_or(Part::Unused, Part::Source);
                        let hole =
                            if NAMING.contains(&&*name) { Hole::Naming(part) } else { Hole::Other(part) };
                        holes.has_capture_type |= &*name == "value_capture_type";
                        holes.values.push((value, hole));
                    }
                }
                "transaction" => {
                    for (name, value) in value.distinct_members()? {
                        let part = match &*name {
                            TRANSACTION_ID => Part::TransactionId,
                            TRANSACTION_NUMBER => Part::TransactionNumber,
                            _ => Part::Unused,
                        };
                        holes.values.push((value, Hole::Other(part)));
                    }
                }
                "before" => holes.values.push((value, Hole::Other(Part::Before))),
                "op" => holes.values.push((value, Hole::Other(Part::Op))),
                "ts_ms" => holes.values.push((value, Hole::Other(Part::SentMs))),
                _ => holes.values.push((value, Hole::Other(Part::Unused))),
            }
        }
        has_source.then_some(holes)
    }
}

impl<'a> Parts<'a> {
    #[inline(always)]
    pub fn set(&mut self, part: Part, token: Token<'a>) {
        let place = match part {
            Part::Source(field) => field(&mut self.source),
            Part::Before => &mut self.before,
            Part::Op => &mut self.op,
            Part::SentMs => &mut self.sent_ms,
            Part::TransactionId => &mut self.transaction_id,
            Part::TransactionNumber => &mut self.number,
            Part::Unused => return,
        };
        *place = token;
    }

    #[inline]
    pub(super) fn into_envelope(self, after: Option<Fields<'a>>) -> Envelope<'a> {
        Envelope {
            source: Some(self.source),
            before: self.before,
            after,
            op: self.op.text().map(Str),
            ts_ms: self.sent_ms,
            transaction_id: self.transaction_id,
            number: self.number,
            ..Envelope::default()
        }
    }
}
