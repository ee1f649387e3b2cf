//! The ledger's entry for one follower.

use serde::{Deserialize, Serialize};

use super::layout::Layout;
use crate::model::{Epoch, Error, Key, Millis, Response, explain};
use crate::policy::unknown::UnknownFields;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FollowerEntry {
    pub state: FollowerState,
    /// How many rebuilds operators have asked for.
    pub rebuilds_asked: i64,
    /// The number of the last of those that may take documents or fields away from readers, or 0.
    pub last_forced: i64,
}

/// Stored as JSON, and written only by its owner.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FollowerState {
    pub owner: Option<String>,
    pub epoch: Epoch,
    /// Rises each time that this is stored, which an owner does every second or so.
    pub revision: u64,
    pub stored_ms: Millis,
    /// When it was first stored. Until anything is readable, lag counts from then.
    pub first_stored_ms: Millis,
    /// No document has been sent under a higher version. The next owner starts above it.
    pub version_limit: i64,
    /// Until then, a request whose answer never came may still take effect.
    pub doubt_until_ms: Millis,
    /// The definition against which the owner has checked the editions. Empty until it has.
    pub checked: String,
    /// The tables that its documents are made of.
    pub tables: Vec<String>,
    /// The edition that readers have.
    pub live: Option<Edition>,
    /// The edition that is being filled.
    pub next: Option<Edition>,
    /// Readers lack changes that the outbox does not hold, or that their edition has refused, and will until `next` is filled.
    pub is_behind: bool,
    pub rebuilds_begun: i64,
    /// What was produced before this time is readable, but for what is in a gap.
    pub watermark_ms: Millis,
    pub outbox_keys: i64,
    /// How many documents are set aside, and one of them with its cause.
    pub set_aside: i64,
    pub set_aside_example: Option<String>,
    pub trouble: Option<Trouble>,
    /// The tables and columns that the properties name, and that are not there.
    pub absent: Vec<String>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Edition {
    /// The follower's version when it was begun, so a later edition has a higher one.
    pub number: i64,
    pub layout: Layout,
    /// The other system has it. Nothing is sent to it before.
    pub is_made: bool,
    /// An operator has asked for it, so it may take the place of a copy that this index did not make.
    pub was_asked_for: bool,
    /// Readers are to get it even if it refuses some documents. An operator has said so, or the tables have changed in a way
    /// that the readers' edition cannot follow.
    pub may_lack_documents: bool,
    /// Why nothing more is sent to it, if it has refused too many documents to list. Only another rebuild replaces it.
    pub given_up: Option<String>,
    /// The last key that the scan of the root table has sent, as SQL spells it.
    pub filled_to: Option<String>,
    pub filled_rows: u64,
    pub is_filled: bool,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// Why a follower is not getting on. It tries again whatever the reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub cause: String,
    pub remedy: String,
    pub needs_person: bool,
    /// Changes reach the edition that readers have all the same.
    pub lets_changes_pass: bool,
}

/// A document that could not be sent. Whatever readers had for its key before is still there.
#[derive(Clone, Debug, PartialEq)]
pub struct SetAside {
    pub key: Key,
    /// What the other system calls the document.
    pub label: String,
    pub cause: String,
}

impl FollowerState {
    pub fn editions(&self) -> impl Iterator<Item = &Edition> {
        self.live.iter().chain(&self.next)
    }

    /// The next edition, if documents are sent to it.
    pub fn next_to_feed(&self) -> Option<&Edition> {
        self.next.as_ref().filter(|next| next.is_made && next.given_up.is_none())
    }

    /// Whether readers are to get the next edition even if it refuses some documents. Otherwise they keep a whole one.
    pub fn accepts_refusals(&self) -> bool {
        let Some((live, next)) = self.live.as_ref().zip(self.next.as_ref()) else { return true };
        next.may_lack_documents || !live.is_filled
    }

    /// Whether readers are to be turned to the next edition now.
    pub fn may_promote(&self) -> bool {
        self.next_to_feed().is_some_and(|next| next.is_filled)
            && (self.set_aside == 0 || self.accepts_refusals())
    }
}

impl Trouble {
    pub fn of(error: &Error) -> Self {
        Self {
            cause: error.cause.clone(),
            remedy: error.remedy.clone(),
            needs_person: error.response() != Response::Retry,
            lets_changes_pass: false,
        }
    }

    pub fn text(&self) -> String {
        explain(&self.cause, &self.remedy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_hold_back_only_an_edition_that_may_lack_nothing_and_would_replace_a_whole_one() {
        let whole = || Edition { is_made: true, is_filled: true, ..Edition::default() };
        let may_promote = |live, next| {
            FollowerState { live, next: Some(next), set_aside: 1, ..Default::default() }.may_promote()
        };
        assert!(!may_promote(Some(whole()), whole()));
        assert!(may_promote(Some(whole()), Edition { may_lack_documents: true, ..whole() }));
        assert!(may_promote(Some(Edition { is_filled: false, ..whole() }), whole()));
        assert!(may_promote(None, whole()));
    }
}
