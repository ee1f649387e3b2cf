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
    /// See [`Edition::may_lack_documents`](super::Edition::may_lack_documents).
    pub may_lack_documents: bool,
}

impl Rebuild {
    /// `None` if the newest edition will do. It fails if documents would lose what a mistaken name has hidden.
    pub fn needed(entry: &FollowerEntry, findings: &Findings<'_>) -> Result<Option<Self>> {
        let state = &entry.state;
        let layout = findings.layout;
        let is_forced = entry.last_forced > state.rebuilds_begun;
        let Some(newest) = state.editions().last().map(|edition| &edition.layout) else {
            return Ok(Some(Self {
                reason: "there is none",
                is_outbox_void: true,
                may_lack_documents: true,
            }));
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
        // New properties may be a mistake, so they begin with no leave to lack anything, whatever the tables have done.
        let had_leave = state.next.as_ref().is_some_and(|next| next.may_lack_documents);
        let may_lack_documents = is_forced || (!is_redefined && (is_outbox_void || had_leave));
        Ok(reason.map(|reason| Self { reason, is_outbox_void, may_lack_documents }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::follow::{Edition, FollowerState};

    fn edition(definition: &str) -> Edition {
        Edition {
            layout: Layout { definition: definition.into(), ..Layout::default() },
            ..Edition::default()
        }
    }

    #[test]
    fn only_an_operator_or_the_tables_let_a_rebuild_take_documents_from_readers() {
        let may_lack = |next: Option<Edition>, definition: &str, has_everything_changed, last_forced| {
            let state = FollowerState { live: Some(edition("old")), next, ..FollowerState::default() };
            let layout = &edition(definition).layout;
            let findings = Findings { layout, is_watched: true, has_everything_changed };
            let entry = FollowerEntry { state, rebuilds_asked: 1, last_forced };
            Rebuild::needed(&entry, &findings).unwrap().unwrap().may_lack_documents
        };
        let forced = Edition { may_lack_documents: true, ..edition("new") };
        assert!(!may_lack(None, "old", false, 0), "merely asked for");
        assert!(!may_lack(None, "new", false, 0), "new properties");
        assert!(may_lack(None, "new", false, 1), "forced");
        assert!(may_lack(None, "old", true, 0), "a large truncate");
        assert!(may_lack(Some(edition("new")), "new", true, 0), "the same while one is held back");
        assert!(may_lack(Some(forced.clone()), "new", false, 0), "a forced one that begins again");
        assert!(!may_lack(Some(forced), "newer", false, 0), "new properties during a forced one");
    }
}
