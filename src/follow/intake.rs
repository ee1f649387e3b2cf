//! Chooses the entries of the outbox whose documents are sent next.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;

use super::dependants::Dependants;
use super::editions::has_changed;
use super::lease::Lease;
use super::round::{Achievement, ROUND_KEYS, Round};
use crate::index::{Index, Join, Transaction};
use crate::model::{Key, Result};
use crate::policy::follow::{Entry, Queue, choose};
use crate::telemetry::now_us;

/// How many entries of each queue are looked at for one round.
const ROUND_ENTRIES: usize = 200;

#[derive(Default)]
pub struct Intake {
    /// Entries that have been put in a round. They leave the outbox once their documents are readable.
    pub taken: HashSet<Entry>,
    /// Entries that concern too many documents for a round.
    large: Dependants,
}

impl Intake {
    /// `None` if the outbox has nothing to send now.
    pub fn next(&mut self, index: &mut Index, lease: &Lease, join: &Join) -> Result<Option<Round>> {
        self.large.advance(index, lease, join)?;
        let follower = &lease.claim.follower;
        let mut keys = BTreeSet::new();
        let mut taken = Vec::new();
        let mut large = Vec::new();
        index.read(|tx| {
            for entry in self.choose(tx, follower)? {
                // Parents can concern many more documents than they have keys.
                if keys.len() >= 2 * *ROUND_KEYS {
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
        if !index.read(|tx| tx.documents().is_current(join))? {
            return Err(has_changed());
        }
        self.taken.extend(taken.iter().cloned());
        let achieves = Some(Achievement::Entries(taken));
        Ok(Some(Round { keys: keys.into_iter().collect(), is_from_scan: false, achieves }))
    }

    fn choose(&self, tx: &mut Transaction<'_>, follower: &str) -> Result<Vec<Entry>> {
        let mut outbox = tx.ledger().outbox(follower);
        let count = ROUND_ENTRIES + self.taken.len() + self.large.entries.len();
        let mut newest = outbox.newest(Queue::Head, count)?;
        let mut oldest =
            if newest.len() < count { newest.clone() } else { outbox.oldest(Queue::Head, count)? };
        oldest.extend(outbox.oldest(Queue::Backlog, count)?);
        oldest
            .extend(outbox.oldest(Queue::Repeats, count)?.into_iter().filter(|it| it.written_us <= now_us()));
        oldest.sort_by_key(|entry| entry.written_us);
        for entries in [&mut newest, &mut oldest] {
            entries.retain(|entry| !self.taken.contains(entry) && !self.large.entries.contains(entry));
            entries.truncate(ROUND_ENTRIES);
        }
        Ok(choose(newest, oldest, *ROUND_KEYS))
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
        tx.documents().each_concerned(join, &entry.role, &entered, Some(*ROUND_KEYS + 1), &mut |key| {
            found.push(key);
            if found.len() > *ROUND_KEYS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
    Ok(flow.is_continue().then_some(found))
}
