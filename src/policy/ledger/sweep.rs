//! A sweep drops the notes that no change can need any more. It goes through a table a page at a time,
//! because the table's writers wait for each page.

use crate::model::{Key, Millis};
use crate::policy::shaping::RuleBook;

/// A page of this many notes holds writers up for some tens of milliseconds.
pub const SWEEP_PAGE_NOTES: usize = 20_000;

#[derive(Clone, Debug, PartialEq)]
pub struct SweepPage {
    /// The table's name in the catalog.
    pub table: String,
    /// `None` for the first page, and then the last page's [`Swept::resume_after`].
    pub after: Option<Key>,
    /// How many notes to look at.
    pub max_notes: usize,
    /// How long a note is kept once every partition is complete past it.
    pub grace_ms: Millis,
    /// These two say which of a journal's rows have expired.
    pub rules: RuleBook,
    pub now: Millis,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Swept {
    pub dropped: usize,
    /// `None` if there is no more to do in this table for now.
    pub resume_after: Option<Key>,
}
