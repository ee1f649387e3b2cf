//! Being the one owner of a follower.
//!
//! A document is sent under a version that was taken before it was read, and it is read in a snapshot that shows this
//! owner's epoch. A later owner starts above every version that this one may take. So a higher version always holds a
//! later state of the tables, whoever has sent it.

use crate::index::{Index, Transaction};
use crate::model::{Epoch, Error, Result};
use crate::policy::follow::{FollowerEntry, FollowerSettings, FollowerState, Micros};
use crate::policy::ledger::view::Presence;
use crate::telemetry::{now_ms, now_us};

/// Versions follow the clock, since a database that fails over can lose commits. This much is reserved at a time.
const RESERVED_US: Micros = 5_000_000;

#[derive(Clone)]
pub struct Owner {
    pub id: String,
    /// No other controller can be running, so there is no need to wait for one to fall silent.
    pub is_alone: bool,
}

/// What a transaction needs to show that it is the owner's.
#[derive(Clone)]
pub struct Claim {
    pub follower: String,
    owner: String,
    epoch: Epoch,
}

pub struct Lease {
    pub claim: Claim,
    /// What is changed here is stored with the next commit.
    pub state: FollowerState,
    /// See [`Arrangement::pass`](super::Arrangement::pass).
    pub pass: i64,
    version: i64,
    pub max_outbox_keys: i64,
    late_request_ms: i64,
}

impl Claim {
    pub fn check(&self, tx: &mut Transaction<'_>) -> Result<FollowerEntry> {
        let entry = tx.ledger().followers().get(&self.follower)?;
        let is_own =
            |state: &FollowerState| state.epoch == self.epoch && state.owner.as_ref() == Some(&self.owner);
        entry
            .filter(|entry| is_own(&entry.state))
            .ok_or_else(|| Error::fenced("another controller has taken over"))
    }

    /// The same for a transaction that writes.
    pub fn hold(&self, tx: &mut Transaction<'_>) -> Result<FollowerEntry> {
        tx.ledger().followers().lock(&self.follower, false)?;
        self.check(tx)
    }
}

impl Lease {
    /// `None` while another controller that is running has it.
    pub fn take(index: &mut Index, settings: &FollowerSettings, owner: &Owner) -> Result<Option<Self>> {
        let name = &settings.name;
        if !index.read(|tx| is_free(tx, name, owner))? {
            return Ok(None);
        }
        index.transact(|tx| {
            let known = tx.ledger().followers().lock(name, true)?.unwrap_or_default().state;
            if !is_free(tx, name, owner)? {
                return Ok(None);
            }
            let epoch = known.epoch.next();
            let version = now_us().max(known.version_limit + 1);
            let was_left_open = known.owner.is_some();
            let mut lease = Self {
                claim: Claim { follower: name.clone(), owner: owner.id.clone(), epoch },
                state: FollowerState {
                    owner: Some(owner.id.clone()),
                    epoch,
                    checked: String::new(),
                    tables: settings.documents.table_names(),
                    trouble: None,
                    first_stored_ms: if known.revision == 0 { now_ms() } else { known.first_stored_ms },
                    ..known
                },
                pass: version,
                version,
                max_outbox_keys: settings.max_outbox_keys,
                late_request_ms: settings.late_request_time.as_millis() as i64,
            };
            if was_left_open {
                lease.doubt();
            }
            lease.state = lease.store(tx, lease.state.clone())?;
            Ok(Some(lease))
        })
    }

    /// Makes a change to the ledger and to the state, or to neither.
    pub fn commit(
        &mut self,
        index: &mut Index,
        change: impl FnOnce(&mut Transaction<'_>, &mut FollowerState) -> Result<()>,
    ) -> Result<()> {
        self.state = index.transact(|tx| {
            if self.claim.hold(tx)?.state.revision != self.state.revision {
                return Err(Error::fenced("the ledger is not as this controller left it"));
            }
            let mut state = self.state.clone();
            change(tx, &mut state)?;
            self.store(tx, state)
        })?;
        Ok(())
    }

    fn store(&self, tx: &mut Transaction<'_>, mut state: FollowerState) -> Result<FollowerState> {
        state.revision += 1;
        state.stored_ms = now_ms();
        state.version_limit = (now_us() + RESERVED_US).max(self.version + 1000).max(state.version_limit);
        state.outbox_keys = tx.ledger().outbox(&self.claim.follower).size()?.1;
        tx.ledger().followers().store(&self.claim.follower, &state, self.max_outbox_keys)?;
        Ok(state)
    }

    /// The last that was taken.
    pub fn version(&self) -> i64 {
        self.version
    }

    /// Higher than any before it, this owner's or an earlier one's.
    pub fn next_version(&mut self, index: &mut Index) -> Result<i64> {
        self.version = now_us().max(self.version + 1);
        if self.version > self.state.version_limit {
            self.commit(index, |_, _| Ok(()))?;
        }
        Ok(self.version)
    }

    /// A request has got no answer, and may yet take effect.
    pub fn doubt(&mut self) {
        self.state.doubt_until_ms = now_ms().saturating_add(self.late_request_ms);
    }

    /// Lets another controller take over at once.
    pub fn give_up(mut self, index: &mut Index) -> Result<()> {
        self.commit(index, |_, state| {
            state.owner = None;
            state.checked.clear();
            Ok(())
        })
    }
}

fn is_free(tx: &mut Transaction<'_>, name: &str, candidate: &Owner) -> Result<bool> {
    let state = tx.ledger().followers().get(name)?.unwrap_or_default().state;
    let Some(owner) = state.owner.filter(|owner| *owner != candidate.id && !candidate.is_alone) else {
        return Ok(true);
    };
    // An owner that is no controller, such as `freshet search rebuild`, shows that it is there only by storing the state.
    let by_state = Presence { seen_ms: state.stored_ms, ..Presence::default() };
    Ok(!tx.ledger().controllers().all()?.get(&owner).unwrap_or(&by_state).is_live(now_ms()))
}
