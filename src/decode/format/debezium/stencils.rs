//! Reads envelopes through the stencils of earlier ones.

use std::ops::Range;

use super::{Envelope, SourceBlock, SourceField};
use crate::decode::wire::stencil::Stencil;
use crate::decode::wire::token::{Fields, Members, Str, Token};

const MAX_STENCILS: usize = 4;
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

enum Role {
    /// With the place of its name in the text before it.
    Column(Range<usize>),
    Source(SourceField),
    Before,
    Op,
    SentMs,
    Unused,
}

impl Stencils {
    #[inline]
    pub fn read<'a>(&mut self, json: &'a str) -> Option<Envelope<'a>> {
        let (at, envelope) =
            self.recent.iter().enumerate().find_map(|(at, cut)| Some((at, cut.read(json)?)))?;
        self.recent[..=at].rotate_right(1);
        Some(envelope)
    }

    /// `json` is one that `read` missed, and that the full parser took for an envelope.
    pub fn learn(&mut self, json: &str) {
        // The first of a schema still has its frame, which no stencil is cut from.
        if self.misses < 4 || self.misses.is_multiple_of(MISSES_PER_CUT) {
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
        let (mut holes, mut columns, mut has_source) = (Vec::<(&str, Role)>::new(), None, false);
        for (name, value) in members(json)?.0 {
            match (&*name, value.get()) {
                ("after", "null") => {}
                ("after", row) => {
                    for (name, value) in members(row).inspect(|row| columns = Some(row.0.len()))?.0 {
                        let lead =
                            holes.last().map_or(Some(0), |(last, _)| Some(place(last)? + last.len()))?;
                        // A name with escapes has no place, since it is a copy.
                        let start = place(&name)? - lead;
                        holes.push((value.get(), Role::Column(start..start + name.len())));
                    }
                }
                ("source", source) => {
                    has_source = true;
                    let role = |name: &str| SourceBlock::field(name).map_or(Role::Unused, Role::Source);
                    holes.extend(members(source)?.0.iter().map(|(name, value)| (value.get(), role(name))));
                }
                ("before", value) => holes.push((value, Role::Before)),
                ("op", value) => holes.push((value, Role::Op)),
                ("ts_ms", value) => holes.push((value, Role::SentMs)),
                (_, value) => holes.push((value, Role::Unused)),
            }
        }
        Some(Self { stencil: Stencil::cut(json, holes).filter(|_| has_source)?, columns })
    }

    #[inline]
    fn read<'a>(&self, json: &'a str) -> Option<Envelope<'a>> {
        let (mut envelope, mut source) = (Envelope::default(), SourceBlock::default());
        let mut after = Vec::with_capacity(self.columns.unwrap_or(0));
        self.stencil.read(json, |role, lead, value| match role {
            Role::Column(name) => after.push((lead[name.clone()].into(), Token::of_json(value))),
            Role::Source(field) => *field(&mut source) = Token::of_json(value),
            Role::Before => envelope.before = Token::of_json(value),
            Role::Op => envelope.op = Token::of_json(value).text().map(Str),
            Role::SentMs => envelope.ts_ms = Token::of_json(value),
            Role::Unused => {}
        })?;
        (envelope.source, envelope.after) = (Some(source), self.columns.map(|_| Fields(after)));
        Some(envelope).filter(Envelope::is_one)
    }
}
