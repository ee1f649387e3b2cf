//! Reads a round's documents and sends them, and keeps the list of those that are set aside.

use std::collections::HashMap;

use super::batches::{Batch, Batches};
use super::intake::{Purpose, Round};
use super::lease::Lease;
use super::target::{Outcome, Target};
use crate::index::{Document, Index, Join};
use crate::model::{Error, Key, Result};
use crate::policy::follow::{FollowerSettings, Queue, SetAside, Watch};
use crate::telemetry::metrics::FOLLOWER_DOCUMENTS;
use crate::telemetry::now_ms;

/// With more than this, something is wrong with all of them, and the follower waits for a person.
const MAX_SET_ASIDE: usize = 1000;

pub struct Delivery {
    batches: Batches,
    /// As the ledger has them.
    set_aside: HashMap<Key, SetAside>,
}

/// What one delivery works with.
pub struct Route<'a> {
    pub index: &'a mut Index,
    pub lease: &'a mut Lease,
    pub target: &'a mut dyn Target,
    pub join: &'a Join,
}

impl Delivery {
    pub fn new(index: &mut Index, settings: &FollowerSettings) -> Result<Self> {
        let set_aside = index.read(|tx| tx.ledger().followers().set_aside(&settings.name))?;
        let set_aside = set_aside.into_iter().map(|document| (document.key.clone(), document)).collect();
        Ok(Self { batches: Batches::new(settings), set_aside })
    }

    /// A round that tries again all that is set aside.
    pub fn retries(&self) -> Option<Round> {
        let keys: Vec<Key> = self.set_aside.keys().cloned().collect();
        (!keys.is_empty()).then(|| Round { keys, purpose: Purpose::Entries(Vec::new()) })
    }

    /// Sends one batch, and takes the keys that are done with out of the round. The others are read afresh next time.
    pub fn send_some(&mut self, route: &mut Route<'_>, round: &mut Round) -> Result<()> {
        let version = route.lease.next_version(route.index)?;
        let claim = &route.lease.claim;
        let outcomes =
            match self.batches.read(route.index, route.join, &round.keys, |tx| claim.check(tx).map(drop))? {
                Batch::TooLarge(cause) => vec![Outcome::Refused(cause)],
                Batch::Documents(documents) => {
                    let outcomes = send(route, &round.purpose, &documents, version)?;
                    repeat_deletes(route, &documents)?;
                    count(&route.lease.claim.follower, &documents, &outcomes);
                    outcomes
                }
            };
        self.note_refusals(route, &round.keys, &outcomes)?;
        let mut failure = None;
        let mut outcomes = outcomes.into_iter();
        round.keys.retain(|_| match outcomes.next() {
            Some(Outcome::Done | Outcome::Refused(_)) => false,
            Some(Outcome::Again(error)) => {
                failure = Some(error);
                true
            }
            None => true,
        });
        failure.map_or(Ok(()), Err)
    }

    fn note_refusals(&mut self, route: &mut Route<'_>, keys: &[Key], outcomes: &[Outcome]) -> Result<()> {
        let is_news = |(key, outcome): &(&Key, &Outcome)| match (outcome, self.set_aside.get(*key)) {
            (Outcome::Refused(cause), known) => known.is_none_or(|known| known.cause != *cause),
            (Outcome::Done, known) => known.is_some(),
            (Outcome::Again(_), _) => false,
        };
        let news: Vec<(&Key, &Outcome)> = keys.iter().zip(outcomes).filter(is_news).collect();
        if news.is_empty() {
            return Ok(());
        }
        let name = route.lease.claim.follower.clone();
        let mut all = self.set_aside.clone();
        let mut unlisted = None;
        route.lease.commit(route.index, |tx, state| {
            for (key, outcome) in news {
                let label = route.target.label(route.join, key);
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
        unlisted.map_or(Ok(()), |unlisted| {
            Err(Error::conflict(
                format!(
                    "{MAX_SET_ASIDE} documents are set aside, and so no more are. The next is {unlisted}"
                ),
                "Correct the properties, or ask for a rebuild",
            ))
        })
    }
}

/// Sends to each edition that the round is for. A document is done with only if it is in all of them.
fn send(
    route: &mut Route<'_>,
    purpose: &Purpose,
    documents: &[Document],
    version: i64,
) -> Result<Vec<Outcome>> {
    let state = &route.lease.state;
    let key = route.join.describe_key();
    let live =
        state.live.as_ref().filter(|live| matches!(purpose, Purpose::Entries(_)) && live.layout.key == key);
    let next = state.next.as_ref().filter(|next| next.is_made);
    // An edition that is known to be wrong, and is being replaced, may well refuse today's documents.
    let editions = [live.map(|live| (live.number, state.is_behind)), next.map(|next| (next.number, false))];
    let mut outcomes = vec![Outcome::Done; documents.len()];
    for (edition, may_refuse) in editions.into_iter().flatten() {
        let own = match route.target.send(edition, route.lease.pass, route.join, documents, version) {
            Ok(own) => own,
            Err(error) => {
                route.lease.doubt();
                route.lease.pass = route.lease.next_version(route.index)?;
                return Err(error);
            }
        };
        for (outcome, own) in outcomes.iter_mut().zip(own) {
            match own {
                Outcome::Again(_) => *outcome = own,
                Outcome::Refused(_) if !may_refuse && *outcome == Outcome::Done => *outcome = own,
                Outcome::Refused(_) | Outcome::Done => {}
            }
        }
    }
    Ok(outcomes)
}

/// A system may forget that it has deleted a document, and a late request would then bring that back. So while one may
/// still arrive, each delete is put down to be sent again afterwards.
fn repeat_deletes(route: &mut Route<'_>, documents: &[Document]) -> Result<()> {
    let until_ms = route.lease.state.doubt_until_ms;
    let deleted = documents.iter().filter(|document| document.contents.is_none());
    let keys: Vec<Key> = deleted.map(|document| document.key.clone()).collect();
    if keys.is_empty() || now_ms() >= until_ms {
        return Ok(());
    }
    let name = route.lease.claim.follower.clone();
    route.lease.commit(route.index, |tx, _| {
        tx.ledger().outbox(&name).append(Queue::Repeats, until_ms.saturating_mul(1000), Watch::ROOT, &keys)
    })
}

fn count(follower: &str, documents: &[Document], outcomes: &[Outcome]) {
    let done = documents.iter().zip(outcomes).filter(|(_, outcome)| **outcome == Outcome::Done);
    let deleted = done.clone().filter(|(document, _)| document.contents.is_none()).count();
    FOLLOWER_DOCUMENTS.add([follower, "index"], (done.count() - deleted) as u64);
    FOLLOWER_DOCUMENTS.add([follower, "delete"], deleted as u64);
}
