//! Turns entries for parents that have very many dependants into entries for those, on a thread of its own.
//!
//! Dependants are found when an entry is taken, not when the parent is written. So a row that gets this parent at the
//! same moment is either found here, or is read after its own entry with the parent as it is now.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::lease::{Claim, Lease};
use super::snapshot::read_joined;
use crate::index::{Index, Join};
use crate::model::{Error, Key, Result};
use crate::policy::follow::{Entry, Watch};
use crate::threads;

const KEYS_PER_COMMIT: usize = 20_000;
/// How many entries are expanded together, so that a parent which is in several of them counts once.
const MAX_ENTRIES: usize = 100;
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Dependants {
    /// Those that wait, and those that are being expanded.
    pub entries: HashSet<Entry>,
    running: Option<(Vec<Entry>, JoinHandle<Result<()>>)>,
    /// Why the last expansion has failed, if it has, and when.
    failure: Option<(Error, Instant)>,
    is_turn_of_oldest: bool,
    is_abandoned: Arc<AtomicBool>,
}

/// What the thread works with. The entries share a role and a queue, and the oldest is first.
struct Expansion {
    claim: Claim,
    join: Join,
    entries: Vec<Entry>,
    is_abandoned: Arc<AtomicBool>,
}

impl Dependants {
    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref().map(|(error, _)| error)
    }

    /// Takes in an expansion that has ended, and starts the next. One that has failed is tried again.
    pub fn advance(&mut self, index: &Index, lease: &Lease, join: &Join) -> Result<()> {
        if let Some((entries, thread)) = self.running.take_if(|(_, thread)| thread.is_finished()) {
            let outcome = threads::returned(thread.join());
            self.entries.retain(|entry| outcome.is_err() || !entries.contains(entry));
            self.failure = outcome.err().map(|error| (error, Instant::now()));
        }
        if self.failure.as_ref().is_some_and(|(_, at)| at.elapsed() < RETRY_AFTER) {
            return Ok(());
        }
        // While much is left to send, a parent's changes wait and fold, and do not fill the outbox.
        let waiting: i64 = self.entries.iter().map(|entry| entry.key_count as i64).sum();
        if self.running.is_some() || lease.state.outbox_keys - waiting > lease.max_outbox_keys / 4 {
            return Ok(());
        }
        let Some(entries) = self.choose() else { return Ok(()) };
        let expansion = Expansion {
            claim: lease.claim.clone(),
            join: join.clone(),
            entries: entries.clone(),
            is_abandoned: self.is_abandoned.clone(),
        };
        let mut reader = index.another();
        let mut writer = index.another();
        let thread = threads::spawn("dependants", move || expansion.run(&mut reader, &mut writer))?;
        self.running = Some((entries, thread));
        Ok(())
    }

    /// Entries that share a role and a queue, with the oldest first. The newest of the head and the oldest of all take turns
    /// to be among them, so that a parent which keeps changing holds up no other.
    fn choose(&mut self) -> Option<Vec<Entry>> {
        let all = self.entries.iter();
        let lead = if self.is_turn_of_oldest {
            all.min_by_key(|entry| entry.written_us)?
        } else {
            all.min_by_key(|entry| (entry.queue as u8, Reverse(entry.written_us)))?
        };
        self.is_turn_of_oldest = !self.is_turn_of_oldest;
        let alike =
            self.entries.iter().filter(|it| (it.queue, &it.role) == (lead.queue, &lead.role) && *it != lead);
        let oldest = alike.k_smallest_by_key(MAX_ENTRIES, |entry| entry.written_us);
        Some(oldest.chain([lead]).cloned().sorted_by_key(|entry| entry.written_us).collect())
    }
}

/// The thread holds locks on the tables, which a rebuild needs in order to begin.
impl Drop for Dependants {
    fn drop(&mut self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
        let _ = self.running.take().map(|(_, thread)| thread.join());
    }
}

impl Expansion {
    fn run(&self, reader: &mut Index, writer: &mut Index) -> Result<()> {
        let mut found: Vec<Key> = Vec::new();
        let mut appended = Ok(());
        let flow = read_joined(reader, &self.join, |tx| {
            let mut parents = BTreeSet::new();
            for entry in &self.entries {
                parents.extend(tx.ledger().outbox(&self.claim.follower).keys(entry)?);
            }
            let parents = parents.into_iter().collect_vec();
            tx.documents().each_concerned(&self.join, &self.entries[0].role, &parents, None, &mut |key| {
                found.push(key);
                if found.len() == KEYS_PER_COMMIT {
                    appended = self.append(writer, &std::mem::take(&mut found), &[]);
                }
                let goes_on = appended.is_ok() && !self.is_abandoned.load(Ordering::Relaxed);
                if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })
        })?;
        if flow.is_break() {
            return appended;
        }
        self.append(writer, &found, &self.entries)
    }

    /// The new entries have the time of the oldest, so whoever waits for any of the old ones waits for them.
    fn append(&self, writer: &mut Index, keys: &[Key], replaced: &[Entry]) -> Result<()> {
        let Entry { queue, written_us, .. } = self.entries[0];
        writer.transact(|tx| {
            self.claim.hold(tx)?;
            let mut outbox = tx.ledger().outbox(&self.claim.follower);
            outbox.append(queue, written_us, Watch::ROOT, keys)?;
            outbox.remove(replaced)
        })
    }
}
