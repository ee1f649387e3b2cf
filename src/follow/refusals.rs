//! Keeps the list of the documents that are set aside.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::parcel::Parcel;
use super::round::Round;
use super::route::Route;
use super::target::Outcome;
use crate::index::{Index, Transaction};
use crate::model::{Error, Key, Result};
use crate::policy::follow::{FollowerState, Queue, SetAside, Watch};
use crate::telemetry::now_us;

/// With more than this, something is wrong with all of them, and the follower waits for a person.
const MAX_SET_ASIDE: usize = 1000;
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

pub struct Refusals {
    /// As the ledger has them.
    set_aside: HashMap<Key, SetAside>,
    retry_at: Instant,
}

impl Refusals {
    pub fn read(index: &mut Index, follower: &str) -> Result<Self> {
        let set_aside = index.read(|tx| tx.ledger().followers().set_aside(follower))?;
        let set_aside = set_aside.into_iter().map(|document| (document.key.clone(), document)).collect();
        Ok(Self { set_aside, retry_at: Instant::now() })
    }

    /// Now and then, a round that tries again all that is set aside.
    pub fn next_retry(&mut self) -> Option<Round> {
        if Instant::now() < self.retry_at {
            return None;
        }
        self.retry_at = Instant::now() + RETRY_INTERVAL;
        let keys: Vec<Key> = self.set_aside.keys().cloned().collect();
        (!keys.is_empty()).then_some(Round { keys, is_from_scan: false, achieves: None })
    }

    /// Sets aside the documents that are refused, and takes back those that no longer are.
    pub fn note(&mut self, route: &mut Route<'_>, parcel: &Parcel, outcomes: &[Outcome]) -> Result<()> {
        let is_news = |(key, outcome): &(&Key, &Outcome)| match (outcome, self.set_aside.get(*key)) {
            (Outcome::Refused(cause), known) => known.is_none_or(|known| known.cause != *cause),
            (Outcome::Done, known) => known.is_some(),
            (Outcome::Again(_), _) => false,
        };
        let news: Vec<(&Key, &Outcome)> = parcel.round.keys.iter().zip(outcomes).filter(is_news).collect();
        if news.is_empty() {
            return Ok(());
        }
        let name = route.lease.claim.follower.clone();
        let mut all = self.set_aside.clone();
        let mut unlisted = None;
        route.lease.commit(route.index, |tx, state| {
            for (key, outcome) in news {
                let label = route.target.label(&parcel.join, key);
                match outcome {
                    Outcome::Refused(cause) if all.len() >= MAX_SET_ASIDE && !all.contains_key(key) => {
                        unlisted = Some(format!("{label}: {cause}"));
                    }
                    Outcome::Refused(cause) => {
                        let document = SetAside { key: key.clone(), label, cause: cause.clone() };
                        tx.ledger().followers().put_aside(&name, &document)?;
                        all.insert(key.clone(), document);
                    }
                    Outcome::Done | Outcome::Again(_) => {
                        tx.ledger().followers().take_back(&name, &label)?;
                        all.remove(key);
                    }
                }
            }
            let first = all.values().min_by_key(|document| &document.label);
            state.set_aside = all.len() as i64;
            state.set_aside_example = first.map(|first| format!("{}: {}", first.label, first.cause));
            Ok(())
        })?;
        if all.len() > self.set_aside.len() {
            let example = route.lease.state.set_aside_example.as_deref();
            tracing::warn!(follower = name, count = all.len(), example, "documents are set aside");
        }
        self.set_aside = all;
        unlisted.map_or(Ok(()), |unlisted| self.overflow(route, &unlisted))
    }

    /// It always fails, so that what is not listed is not taken for sent. A rebuild that is the cause is given up, and
    /// readers then go on getting changes.
    fn overflow(&mut self, route: &mut Route<'_>, unlisted: &str) -> Result<()> {
        let name = route.lease.claim.follower.clone();
        let state = &route.lease.state;
        if state.live.is_some() && state.next_to_feed().is_some() {
            let cause = format!(
                "the new index refuses over {MAX_SET_ASIDE} documents, so readers keep the old one. One is {unlisted}"
            );
            let keys: Vec<Key> = self.set_aside.keys().cloned().collect();
            route.lease.commit(route.index, |tx, state| {
                if let Some(next) = &mut state.next {
                    next.given_up = Some(cause);
                }
                // Their changes may have been withheld from the readers' edition.
                tx.ledger().outbox(&name).append(Queue::Backlog, now_us(), Watch::ROOT, &keys)?;
                forget_set_aside(tx, &name, state)
            })?;
            self.set_aside.clear();
        }
        Err(Error::conflict(
            format!("{MAX_SET_ASIDE} documents are set aside, and so no more are. The next is {unlisted}"),
            "Correct the mapping or the rows",
        ))
    }
}

/// Empties the ledger's list, and the state's summary of it.
pub fn forget_set_aside(tx: &mut Transaction<'_>, follower: &str, state: &mut FollowerState) -> Result<()> {
    state.set_aside = 0;
    state.set_aside_example = None;
    tx.ledger().followers().forget_set_aside(follower)
}
