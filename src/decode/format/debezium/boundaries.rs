//! Reads the BEGIN and END messages of a transaction topic through the stencil of an earlier one.

use std::ops::Range;

use crate::decode::wire::pattern::Cuttable;
use crate::decode::wire::stencil::{Stencil, offset_in};
use crate::decode::wire::token::{Fields, Token};

/// Each hole's range finds its field's name in the text that leads up to it.
#[derive(Default)]
pub struct Boundaries(Option<Stencil<Range<usize>>>);

impl Boundaries {
    pub fn is_ready(&self) -> bool {
        self.0.is_some()
    }

    /// `None` if the stencil does not match, which says nothing about whether the message is good.
    #[inline]
    pub fn read<'a>(&self, json: &'a str) -> Option<Fields<'a>> {
        let mut fields = Fields(Vec::with_capacity(5));
        self.0.as_ref()?.read(json, |name, lead, value| {
            fields.0.push((lead[name.clone()].into(), Token::of_json(value)));
            Some(())
        })?;
        matches!(fields.token("status"), Token::Json(r#""BEGIN""# | r#""END""#)).then_some(fields)
    }

    /// `json` must be a BEGIN or an END that the full parser has accepted, with no frame around it.
    pub fn learn(&mut self, json: &str) {
        self.0 = stencil_of(json);
    }
}

fn stencil_of(json: &str) -> Option<Stencil<Range<usize>>> {
    let mut holes = Vec::new();
    let mut lead_start = 0;
    for (name, value) in json.members()? {
        let start = offset_in(json.as_bytes(), &name)? - lead_start;
        lead_start = offset_in(json.as_bytes(), value)? + value.len();
        holes.push((value, start..start + name.len()));
    }
    Stencil::cut(json, holes)
}
