//! Chooses the entries of the outbox whose documents are sent next.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;

use super::dependants::Dependants;
use super::lease::Lease;
use super::round::{Achievement, HURRIED_KEYS, ROUND_KEYS, Round};
use super::snapshot::read_joined;
use crate::index::{Index, Join, Transaction};
use crate::model::{Key, Result};
use crate::policy::follow::{Entry, Micros, Queue, choose, share_of_newest};
use crate::telemetry::now_us;

/// How many entries of each queue are looked at for one round.
const ROUND_ENTRIES: usize = 200;

#[derive(Default)]
pub struct Intake {
    /// Entries that have been put in a round. They leave the outbox once their documents are readable.
    pub taken: HashSet<Entry>,
    /// Entries that concern too many documents for a round.
    pub large: Dependants,
    /// Until then, new changes count as coming.
    hurried_until_us: Micros,
}

impl Intake {
    /// `None` if the outbox has nothing to send now.
    pub fn next(&mut self, index: &mut Index, lease: &Lease, join: &Join) -> Result<Option<Round>> {
        self.large.advance(index, lease, join)?;
        let follower = &lease.claim.follower;
        let entries = index.read(|tx| self.next_entries(tx, follower))?;
        if entries.is_empty() {
            return Ok(None);
        }
        let mut keys = BTreeSet::new();
        let mut taken = Vec::new();
        let mut large = Vec::new();
        read_joined(index, join, |tx| {
            // Parents can concern many more documents than they have keys. Each kind gets one more share of a round.
            let mut head_room = ROUND_KEYS;
            let mut backlog_room = self.backlog_share();
            for entry in entries {
                let room = match entry.queue {
                    _ if !join.is_parent(&entry.role) => None,
                    Queue::Head => Some(&mut head_room),
                    _ => Some(&mut backlog_room),
                };
                match concerned(tx, follower, join, &entry, room)? {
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
        self.taken.extend(taken.iter().cloned());
        let achieves = Some(Achievement::Entries(taken));
        Ok(Some(Round { keys: keys.into_iter().collect(), is_from_scan: false, achieves }))
    }

    /// How many keys of a backlog, or of a scan, a round may have now.
    pub fn backlog_share(&self) -> usize {
        if now_us() < self.hurried_until_us { HURRIED_KEYS } else { ROUND_KEYS }
    }

    fn next_entries(&mut self, tx: &mut Transaction<'_>, follower: &str) -> Result<Vec<Entry>> {
        let mut outbox = tx.ledger().outbox(follower);
        let count = ROUND_ENTRIES + self.taken.len() + self.large.entries.len();
        let mut newest = outbox.newest(Queue::Head, count)?;
        self.hurried_until_us = newest.first().map_or(0, Entry::fresh_until_us).max(self.hurried_until_us);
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
        let share = share_of_newest(&newest, now_us()).min(ROUND_KEYS / 2);
        Ok(choose((newest, share), (oldest, self.backlog_share())))
    }
}

/// The keys of the documents that an entry concerns. If they must fit in some `room`, it is lessened by them, and the answer
/// is `None` once there is none left.
fn concerned(
    tx: &mut Transaction<'_>,
    follower: &str,
    join: &Join,
    entry: &Entry,
    room: Option<&mut usize>,
) -> Result<Option<Vec<Key>>> {
    let limit = room.as_deref().copied();
    if limit == Some(0) {
        return Ok(None);
    }
    let entered = tx.ledger().outbox(follower).keys(entry)?;
    let mut found = Vec::new();
    let flow = tx.documents().each_concerned(join, &entry.role, &entered, limit, &mut |key| {
        found.push(key);
        if Some(found.len()) == limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    if let Some(room) = room {
        *room -= found.len();
    }
    Ok(flow.is_continue().then_some(found))
}
