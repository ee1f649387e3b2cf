//! Reads envelopes through the stencils of earlier ones.

use std::ops::Range;

use super::envelope::Envelope;
use super::holes::{Hole, Holes, Part, Parts};
use crate::decode::wire::stencil::{Misses, Stencil, offset_in};
use crate::decode::wire::token::{Fields, Token};

const MAX_STENCILS: usize = 4;

#[derive(Default)]
pub struct Stencils {
    /// Most recently used first.
    recent: Vec<EnvelopeStencil>,
    misses: Misses,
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
    Other(Part),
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
        if self.misses.count()
            && let Some(stencil) = EnvelopeStencil::of(json)
        {
            self.recent.insert(0, stencil);
            self.recent.truncate(MAX_STENCILS);
        }
    }
}

impl EnvelopeStencil {
    fn of(json: &str) -> Option<Self> {
        let Holes { values, has_row, .. } = Holes::of(json)?;
        let mut roles = Vec::new();
        let mut columns = 0;
        let mut lead_start = 0;
        for (value, hole) in values {
            let role = match hole {
                Hole::Column(name) => {
                    columns += 1;
                    // A name with escapes is a copy and has no place in `json`, so no stencil is cut.
                    let start = offset_in(json.as_bytes(), &name)? - lead_start;
                    Role::Column(start..start + name.len())
                }
                Hole::Naming(part) | Hole::Other(part) => Role::Other(part),
            };
            roles.push((value, role));
            lead_start = offset_in(json.as_bytes(), value)? + value.len();
        }
        Some(Self { stencil: Stencil::cut(json, roles)?, columns: has_row.then_some(columns) })
    }

    #[inline]
    fn read<'a>(&self, json: &'a str) -> Option<Envelope<'a>> {
        let mut parts = Parts::default();
        let mut after = Vec::with_capacity(self.columns.unwrap_or(0));
        self.stencil.read(json, |role, lead, value| {
            match role {
                Role::Column(name) => after.push((lead[name.clone()].into(), Token::of_json(value))),
                Role::Other(part) => parts.set(*part, Token::of_json(value)),
            }
            Some(())
        })?;
        let envelope = parts.into_envelope(self.columns.is_some().then_some(Fields(after)));
        if envelope.is_genuine() { Some(envelope) } else { None }
    }
}
