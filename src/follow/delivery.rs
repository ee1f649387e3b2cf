//! Sends one parcel of documents while it reads the next. Parcels are sent one at a time, in the order of their versions.

use std::collections::VecDeque;

use super::batches::{Batch, Batches};
use super::intake::Intake;
use super::parcel::{Parcel, Receipt};
use super::publisher::Publisher;
use super::refusals::Refusals;
use super::round::{Achievement, Round, take_first};
use super::route::Route;
use super::scan::Scan;
use super::target::Outcome;
use crate::index::{Document, Index, Join};
use crate::model::{Error, Key, Result};
use crate::policy::follow::{Entry, FollowerSettings, Queue, Watch};
use crate::telemetry::metrics::FOLLOWER_DOCUMENTS;
use crate::telemetry::now_ms;
use crate::threads::returned;

pub struct Delivery {
    intake: Intake,
    /// `None` unless an edition is to be filled.
    scan: Option<Scan>,
    refusals: Refusals,
    batches: Batches,
    /// Chosen, and not read yet.
    rounds: VecDeque<Round>,
    /// Read, and the next to be sent.
    ahead: Option<Parcel>,
}

impl Delivery {
    pub fn new(index: &mut Index, settings: &FollowerSettings, scan: Option<Scan>) -> Result<Self> {
        Ok(Self {
            intake: Intake::default(),
            scan,
            refusals: Refusals::read(index, &settings.name)?,
            batches: Batches::new(settings),
            rounds: VecDeque::new(),
            ahead: None,
        })
    }

    /// `None` if there is nothing to send now.
    pub fn next_parcel(&mut self, route: &mut Route<'_>, join: &Join) -> Result<Option<Parcel>> {
        if self.ahead.is_some() {
            return Ok(self.ahead.take());
        }
        // Those of an edition that has been given up would go nowhere, and count as sent.
        self.rounds.retain(|round| !round.is_from_scan || route.lease.state.next_to_feed().is_some());
        if self.rounds.is_empty() {
            self.rounds.extend(self.intake.next(route.index, route.lease, join)?);
            if let Some(scan) = &mut self.scan
                && route.lease.state.next_to_feed().is_some()
            {
                self.rounds.extend(scan.next(route.index, join, self.intake.backlog_share())?);
            }
            self.rounds.extend(self.refusals.next_retry());
        }
        let Some(first) = self.rounds.front() else { return Ok(None) };
        let version = route.lease.next_version(route.index)?;
        let claim = &route.lease.claim;
        let batch = self.batches.read(route.index, join, &first.keys, |tx| claim.check(tx).map(drop))?;
        let count = match &batch {
            Batch::Documents(documents) => documents.len(),
            Batch::TooLarge(_) => 1,
        };
        Ok(take_first(&mut self.rounds, count).map(|round| Parcel {
            round,
            batch,
            join: join.clone(),
            version,
        }))
    }

    /// Tells the publisher what is sent. After an error, what is left to send is read afresh.
    pub fn send(
        &mut self,
        route: &mut Route<'_>,
        join: &Join,
        mut parcel: Parcel,
        publisher: &mut Publisher,
    ) -> Result<()> {
        let target = route.target;
        let state = route.lease.state.clone();
        let pass = route.lease.pass;
        // Even a request that fails may deliver some of its documents.
        publisher.note_sent(Vec::new());
        let (receipt, ahead) = std::thread::scope(|scope| {
            let sending = scope.spawn(|| parcel.send(target, &state, pass));
            // A document that goes alone may be very large, and there is no room for two of those.
            let ahead = if parcel.round.keys.len() > 1 { self.next_parcel(route, join) } else { Ok(None) };
            (returned(sending.join()), ahead)
        });
        if let Err(error) = self.take_in(route, &mut parcel, receipt) {
            if let Ok(Some(ahead)) = ahead {
                self.rounds.push_front(ahead.round);
            }
            self.rounds.push_front(parcel.round);
            return Err(error);
        }
        match (parcel.round.achieves, &mut route.lease.state.next) {
            (Some(Achievement::Entries(entries)), _) => publisher.note_sent(entries),
            (Some(Achievement::Page { rows, end }), Some(next)) => {
                next.filled_rows += rows as u64;
                next.is_filled = end.is_none();
                next.filled_to = end;
            }
            _ => {}
        }
        self.ahead = ahead?;
        Ok(())
    }

    /// Why some parents' changes are not getting on, though others are.
    pub fn obstacle(&self) -> Option<&Error> {
        self.intake.large.failure()
    }

    /// For entries that have left the outbox.
    pub fn forget(&mut self, entries: &[Entry]) {
        for entry in entries {
            self.intake.taken.remove(entry);
        }
    }

    /// Takes the keys that are done with out of the parcel, and fails unless that is all of them.
    fn take_in(
        &mut self,
        route: &mut Route<'_>,
        parcel: &mut Parcel,
        receipt: Result<Receipt>,
    ) -> Result<()> {
        if receipt.is_err() {
            route.lease.doubt();
            route.lease.pass = route.lease.next_version(route.index)?;
        }
        let Receipt { outcomes, is_live_wrong } = receipt?;
        route.lease.state.is_behind |= is_live_wrong;
        repeat_deletes(route, parcel.documents())?;
        count(&route.lease.claim.follower, parcel.documents(), &outcomes);
        self.refusals.note(route, parcel, &outcomes)?;
        let mut failure = None;
        let mut outcomes = outcomes.into_iter();
        parcel.round.keys.retain(|_| match outcomes.next() {
            Some(Outcome::Again(error)) => {
                failure = Some(error);
                true
            }
            _ => false,
        });
        failure.map_or(Ok(()), Err)
    }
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
