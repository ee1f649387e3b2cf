//! Whether a new edition must be filled.

use super::layout::{Layout, LayoutChange};
use super::state::FollowerEntry;
use crate::model::{Error, Result};

/// What the tables and the outbox say.
pub struct Findings<'a> {
    pub layout: &'a Layout,
    /// Whether each table has just the watches that the documents need.
    pub is_watched: bool,
    pub has_everything_changed: bool,
}

pub struct Rebuild {
    /// For the log, after "since".
    pub reason: &'static str,
    /// The outbox no longer speaks for the tables, so they must be watched afresh.
    pub is_outbox_void: bool,
    /// See [`Edition::is_forced`](super::Edition::is_forced).
    pub is_forced: bool,
}

impl Rebuild {
    /// `None` if the newest edition will do. It fails if documents would lose what a mistaken name has hidden.
    pub fn needed(entry: &FollowerEntry, findings: &Findings<'_>) -> Result<Option<Self>> {
        let (state, layout) = (&entry.state, findings.layout);
        let is_forced = entry.last_forced > state.rebuilds_begun;
        let Some(newest) = state.editions().last().map(|edition| &edition.layout) else {
            return Ok(Some(Self { reason: "there is none", is_outbox_void: true, is_forced }));
        };
        if let Some(lost) = newest.lost_in(layout).filter(|_| !is_forced) {
            return Err(Error::conflict(
                format!("documents would lose fields, since there is no {lost}. So readers get no changes"),
                "Correct the search index's properties. To do without those fields, run `freshet search rebuild --force`",
            ));
        }
        let is_redefined = newest.definition != layout.definition;
        let void_since = match newest.change_to(layout) {
            _ if !findings.is_watched => Some("a table is new, or other columns of it are wanted"),
            _ if findings.has_everything_changed => Some("too many rows have changed to list them"),
            LayoutChange::Broken => Some("the documents' fields or joins have changed"),
            _ if state.is_behind && state.next.is_none() => Some("the last rebuild did not end"),
            _ => None,
        };
        let reason = void_since
            .or(is_redefined.then_some("the properties have changed"))
            .or((entry.rebuilds_asked > state.rebuilds_begun).then_some("an operator has asked for it"));
        let is_outbox_void = void_since.is_some();
        Ok(reason.map(|reason| Self { reason, is_outbox_void, is_forced }))
    }
}
