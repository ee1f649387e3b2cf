//! Reads envelopes through the stencils of earlier ones.

use std::ops::Range;

use super::envelope::{Envelope, SourceBlock, SourceField, TransactionBlock};
use crate::decode::wire::stencil::Stencil;
use crate::decode::wire::token::{Fields, Members, Str, Token};

const MAX_STENCILS: usize = 4;
/// Each of the first misses cuts a stencil. One is not enough: the first message of a schema is seen with
/// Connect's frame still around it, and no stencil can be cut from that.
const EARLY_MISSES: u32 = 4;
/// Cutting a stencil costs several parses, which a topic of many tables must not pay for each message.
const MISSES_PER_CUT: u32 = 32;

#[derive(Default)]
pub struct Stencils {
    /// Most recently used first.
    recent: Vec<EnvelopeStencil>,
    misses: u32,
}

struct EnvelopeStencil {
    stencil: Stencil<Role>,
    /// How many columns `after` has, if it is an object.
    columns: Option<usize>,
}

/// What the value in one of a stencil's holes is.
enum Role {
    /// A column of `after`. The range finds its name in the text that leads up to the hole.
    Column(Range<usize>),
    Source(SourceField),
    Before,
    Op,
    SentMs,
    TransactionId,
    TransactionNumber,
    Unused,
}

impl Stencils {
    /// `None` if no stencil matches, which says nothing about whether the message is good.
    #[inline]
    pub fn read<'a>(&mut self, json: &'a str) -> Option<Envelope<'a>> {
        let (at, envelope) =
            self.recent.iter().enumerate().find_map(|(at, cut)| Some((at, cut.read(json)?)))?;
        self.recent[..=at].rotate_right(1);
        Some(envelope)
    }

    /// Counts a miss, and now and then cuts a stencil. `json` must be an envelope that the full parser has accepted.
    pub fn learn(&mut self, json: &str) {
        if self.misses < EARLY_MISSES || self.misses.is_multiple_of(MISSES_PER_CUT) {
            self.recent.splice(..0, EnvelopeStencil::of(json));
            self.recent.truncate(MAX_STENCILS);
        }
        self.misses = self.misses.wrapping_add(1);
    }
}

impl EnvelopeStencil {
    fn of(json: &str) -> Option<Self> {
        let members = |json| serde_json::from_str::<Members<'_, &serde_json::value::RawValue>>(json).ok();
        let place = |part: &str| json.as_bytes().element_offset(part.as_bytes().first()?);
        let mut holes: Vec<(&str, Role)> = Vec::new();
        let mut columns = None;
        let mut has_source = false;
        for (name, value) in members(json)?.0 {
            match (&*name, value.get()) {
                ("after", "null") => {}
                ("after", row) => {
                    let row = members(row)?.0;
                    columns = Some(row.len());
                    for (name, value) in row {
                        let lead_start = match holes.last() {
                            Some((previous, _)) => place(previous)? + previous.len(),
                            None => 0,
                        };
                        // A name with escapes is a copy and has no place in `json`, so no stencil is cut.
                        let start = place(&name)? - lead_start;
                        holes.push((value.get(), Role::Column(start..start + name.len())));
                    }
                }
                ("source", source) => {
                    has_source = true;
                    let role = |name: &str| SourceBlock::field(name).map_or(Role::Unused, Role::Source);
                    holes.extend(members(source)?.0.iter().map(|(name, value)| (value.get(), role(name))));
                }
                ("transaction", "null") => {}
                ("transaction", block) => {
                    let role = |name: &str| match name {
                        TransactionBlock::ID => Role::TransactionId,
                        TransactionBlock::NUMBER => Role::TransactionNumber,
                        _ => Role::Unused,
                    };
                    holes.extend(members(block)?.0.iter().map(|(name, value)| (value.get(), role(name))));
                }
                ("before", value) => holes.push((value, Role::Before)),
                ("op", value) => holes.push((value, Role::Op)),
                ("ts_ms", value) => holes.push((value, Role::SentMs)),
                (_, value) => holes.push((value, Role::Unused)),
            }
        }
        if !has_source {
            return None;
        }
        Some(Self { stencil: Stencil::cut(json, holes)?, columns })
    }

    #[inline]
    fn read<'a>(&self, json: &'a str) -> Option<Envelope<'a>> {
        let mut envelope = Envelope::default();
        let mut source = SourceBlock::default();
        let mut after = Vec::with_capacity(self.columns.unwrap_or(0));
        let mut id = Token::Null;
        let mut number = Token::Null;
        self.stencil.read(json, |role, lead, value| match role {
            Role::Column(name) => after.push((lead[name.clone()].into(), Token::of_json(value))),
            Role::Source(field) => *field(&mut source) = Token::of_json(value),
            Role::Before => envelope.before = Token::of_json(value),
            Role::Op => envelope.op = Token::of_json(value).text().map(Str),
            Role::SentMs => envelope.ts_ms = Token::of_json(value),
            Role::TransactionId => id = Token::of_json(value),
            Role::TransactionNumber => number = Token::of_json(value),
            Role::Unused => {}
        })?;
        envelope.source = Some(source);
        envelope.transaction = TransactionBlock::Opened { id, number };
        if self.columns.is_some() {
            envelope.after = Some(Fields(after));
        }
        if envelope.is_genuine() { Some(envelope) } else { None }
    }
}
