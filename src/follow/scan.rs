//! Goes through the root table's keys, to fill an edition.

use itertools::Itertools;

use super::editions::has_changed;
use super::round::{Achievement, ROUND_KEYS, Round};
use crate::index::{Index, Join, Page};
use crate::model::Result;
use crate::policy::follow::Edition;

#[derive(Default)]
pub enum Scan {
    #[default]
    NotBegun,
    Going {
        after: Option<String>,
        /// The highest key that the table had once the edition was made. A row with a higher one comes by the outbox, so a
        /// table that is still being loaded is not sent twice.
        up_to: String,
    },
    Over,
}

impl Scan {
    /// `None` unless the edition is being filled.
    pub fn next(&mut self, index: &mut Index, join: &Join, edition: &Edition) -> Result<Option<Round>> {
        if !edition.is_made || edition.is_filled {
            return Ok(None);
        }
        let (after, up_to) = match self {
            Self::Over => return Ok(None),
            Self::Going { after, up_to } => (after.clone(), Some(up_to.clone())),
            Self::NotBegun => {
                let highest = Page { rows: 1, is_descending: true, ..Page::default() };
                (edition.filled_to.clone(), index.read(|tx| tx.documents().page(join, highest))?.1)
            }
        };
        let page = Page { up_to: up_to.as_deref(), ..Page::after(after.as_deref(), *ROUND_KEYS) };
        let (keys, end) = if up_to.is_some() {
            index.read(|tx| tx.documents().page(join, page))?
        } else {
            (Vec::new(), None)
        };
        if !index.read(|tx| tx.documents().is_current(join))? {
            return Err(has_changed());
        }
        *self = match up_to {
            Some(up_to) if end.is_some() => Self::Going { after: end.clone(), up_to },
            _ => Self::Over,
        };
        let achieves = Some(Achievement::Page { rows: keys.len(), end });
        Ok(Some(Round { keys: keys.into_iter().unique().collect(), is_from_scan: true, achieves }))
    }
}
