//! Whether what the tables had at some moment is readable in a follower's copy. It goes by the ledger alone.

use crate::index::Transaction;
use crate::model::{Error, Result};
use crate::policy::follow::{FollowerEntry, FollowerState, Micros, Queue, Trouble};

const AWAITED: [Queue; 2] = [Queue::Head, Queue::Backlog];

pub struct Goal {
    pub follower: String,
    /// The time of the newest entry that the outbox had.
    newest_us: Option<Micros>,
    revision: u64,
    /// If set, a running owner must also have brought the editions in line with this definition, and ended any rebuild.
    definition: Option<String>,
    pub allows_set_aside: bool,
}

impl Goal {
    /// For all that the tables have in this snapshot.
    pub fn set(tx: &mut Transaction<'_>, follower: &str, definition: Option<&str>) -> Result<Self> {
        Ok(Self {
            follower: follower.to_owned(),
            newest_us: tx.ledger().outbox(follower).span(&AWAITED)?.map(|(_, newest)| newest),
            revision: tx.ledger().followers().get(follower)?.map_or(0, |entry| entry.state.revision),
            definition: definition.map(String::from),
            allows_set_aside: false,
        })
    }

    /// What is still waited for, or `None` once it is reached. It fails if that takes a person.
    pub fn awaited(&self, tx: &mut Transaction<'_>) -> Result<Option<String>> {
        let Some(entry) = tx.ledger().followers().get(&self.follower)? else {
            return Ok(Some("no controller follows it yet".into()));
        };
        let state = &entry.state;
        let is_recent = self.is_recent(state);
        // Trouble with the next edition is nothing to one who waits only for changes, or once another has been asked for.
        let needs_only_changes = self.definition.is_none() && !state.is_behind;
        let is_beside_the_point = needs_only_changes || state.rebuilds_begun < entry.rebuilds_asked;
        let trouble =
            state.trouble.as_ref().filter(|trouble| !(trouble.lets_changes_pass && is_beside_the_point));
        Ok(match (self.obstacle(tx, &entry)?, trouble) {
            (Some(_), Some(Trouble { cause, remedy, needs_person: true, .. })) if is_recent => {
                return Err(Error::conflict(cause, remedy));
            }
            (Some(_), Some(trouble)) => Some(trouble.cause.clone()),
            (Some(obstacle), None) if state.owner.is_none() => Some(format!(
                "{obstacle}, and no controller follows it. If its properties are gone for good, run `freshet search drop {}`",
                self.follower
            )),
            (Some(obstacle), None) => Some(obstacle),
            (None, _) if state.set_aside == 0 || self.allows_set_aside => None,
            (None, _) if self.definition.is_some() && !is_recent => {
                Some("some documents are being tried again".into())
            }
            (None, _) => {
                let example = state.set_aside_example.as_deref().unwrap_or_default();
                let cause = format!("{} of its documents are set aside, such as {example}", state.set_aside);
                return Err(Error::conflict(cause, "See `freshet status`"));
            }
        })
    }

    /// What was stored before, or just as the goal was set, may speak of tables that were not there yet.
    pub fn is_recent(&self, state: &FollowerState) -> bool {
        state.revision >= self.revision + 2
    }

    /// Like [`Self::awaited`], but only for what has yet to be sent. It does not fail for what is set aside.
    pub fn unsent(&self, tx: &mut Transaction<'_>) -> Result<Option<String>> {
        let entry = tx.ledger().followers().get(&self.follower)?;
        self.obstacle(tx, &entry.unwrap_or_default())
    }

    fn obstacle(&self, tx: &mut Transaction<'_>, entry: &FollowerEntry) -> Result<Option<String>> {
        let FollowerEntry { state, rebuilds_asked, .. } = entry;
        let is_unchecked = |definition: &String| {
            state.checked != *definition || state.next.is_some() || state.rebuilds_begun < *rebuilds_asked
        };
        if state.live.is_none() || state.is_behind || self.definition.as_ref().is_some_and(is_unchecked) {
            return Ok(Some("it is being filled".into()));
        }
        if let Some(table) = tx.documents().unwatched(&self.follower, &state.tables)?.first() {
            return Ok(Some(format!("it has yet to follow table {table}")));
        }
        if !tx.ledger().outbox(&self.follower).oldest(Queue::Everything, 1)?.is_empty() {
            return Ok(Some("it must be rebuilt".into()));
        }
        let oldest_us = tx.ledger().outbox(&self.follower).span(&AWAITED)?.map(|(oldest, _)| oldest);
        let is_pending = oldest_us.zip(self.newest_us).is_some_and(|(oldest, newest)| oldest <= newest);
        Ok(is_pending.then(|| "its outbox has changes that are not readable yet".into()))
    }
}
