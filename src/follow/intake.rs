//! Chooses the keys whose documents are sent next: from the outbox, and from the scan that fills an edition.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;

use itertools::Itertools;

use super::dependants::Dependants;
use super::editions::has_changed;
use super::lease::Lease;
use crate::index::{Index, Join, Transaction};
use crate::model::{Key, Result};
use crate::policy::follow::{Entry, Queue, choose};
use crate::telemetry::now_us;

/// A new change waits for one round of each kind at most, and then for its own.
const ROUND_KEYS: usize = 4000;
/// How many entries of each queue are looked at for one round.
const ROUND_ENTRIES: usize = 200;

/// Keys that are sent together, and what is achieved once all of them are.
pub struct Round {
    pub keys: Vec<Key>,
    pub purpose: Purpose,
}

pub enum Purpose {
    Entries(Vec<Entry>),
    /// A page of the scan, for the next edition alone. `end` is `None` for the last.
    Fill {
        rows: usize,
        end: Option<String>,
    },
}

#[derive(Default)]
pub struct Intake {
    /// Entries that have been sent. They leave the outbox once that is readable.
    pub sent: HashSet<Entry>,
    /// Entries that concern too many documents for a round.
    large: Dependants,
}

impl Intake {
    /// `None` if the outbox has nothing to send now.
    pub fn changes(&mut self, index: &mut Index, lease: &Lease, join: &Join) -> Result<Option<Round>> {
        self.large.advance(index, lease, join)?;
        let follower = &lease.claim.follower;
        let mut keys = BTreeSet::new();
        let mut taken = Vec::new();
        let mut large = Vec::new();
        index.read(|tx| {
            for entry in self.choose(tx, follower)? {
                // Parents can concern many more documents than they have keys.
                if keys.len() >= 2 * ROUND_KEYS {
                    break;
                }
                match concerned(tx, follower, join, &entry)? {
                    Some(found) => {
                        keys.extend(found);
                        taken.push(entry);
                    }
                    None => large.push(entry),
                }
            }
            Ok(())
        })?;
        self.large.entries.extend(large);
        if taken.is_empty() {
            return Ok(None);
        }
        let round = Round { keys: keys.into_iter().collect(), purpose: Purpose::Entries(taken) };
        if index.read(|tx| tx.documents().is_current(join))? { Ok(Some(round)) } else { Err(has_changed()) }
    }

    fn choose(&self, tx: &mut Transaction<'_>, follower: &str) -> Result<Vec<Entry>> {
        let mut outbox = tx.ledger().outbox(follower);
        let count = ROUND_ENTRIES + self.sent.len() + self.large.entries.len();
        let mut newest = outbox.newest(Queue::Head, count)?;
        let mut oldest =
            if newest.len() < count { newest.clone() } else { outbox.oldest(Queue::Head, count)? };
        oldest.extend(outbox.oldest(Queue::Backlog, count)?);
        oldest
            .extend(outbox.oldest(Queue::Repeats, count)?.into_iter().filter(|it| it.written_us <= now_us()));
        oldest.sort_by_key(|entry| entry.written_us);
        for entries in [&mut newest, &mut oldest] {
            entries.retain(|entry| !self.sent.contains(entry) && !self.large.entries.contains(entry));
            entries.truncate(ROUND_ENTRIES);
        }
        Ok(choose(newest, oldest, ROUND_KEYS))
    }
}

/// The keys of the documents that an entry concerns. `None` if there are more than a round should have.
fn concerned(
    tx: &mut Transaction<'_>,
    follower: &str,
    join: &Join,
    entry: &Entry,
) -> Result<Option<Vec<Key>>> {
    let entered = tx.ledger().outbox(follower).keys(entry)?;
    let mut found = Vec::new();
    let flow =
        tx.documents().each_concerned(join, &entry.role, &entered, Some(ROUND_KEYS + 1), &mut |key| {
            found.push(key);
            if found.len() > ROUND_KEYS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
    Ok(flow.is_continue().then_some(found))
}

/// `None` unless an edition is being filled.
pub fn next_page(index: &mut Index, lease: &Lease, join: &Join) -> Result<Option<Round>> {
    let Some(next) = lease.state.next.as_ref().filter(|next| next.is_made && !next.is_filled) else {
        return Ok(None);
    };
    let (keys, end) = index.read(|tx| tx.documents().page(join, next.filled_to.as_deref(), ROUND_KEYS))?;
    let round =
        Round { purpose: Purpose::Fill { rows: keys.len(), end }, keys: keys.into_iter().unique().collect() };
    if index.read(|tx| tx.documents().is_current(join))? { Ok(Some(round)) } else { Err(has_changed()) }
}
