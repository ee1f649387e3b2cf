//! Sends one parcel of documents while it reads the next. Parcels are sent one at a time, in the order of their versions.

use std::collections::VecDeque;
use std::panic::resume_unwind;

use super::batches::{Batch, Batches};
use super::intake::Intake;
use super::parcel::Parcel;
use super::refusals::Refusals;
use super::round::{Achievement, Round};
use super::route::Route;
use super::scan::Scan;
use super::target::Outcome;
use crate::index::{Document, Index, Join};
use crate::model::{Key, Result};
use crate::policy::follow::{Entry, FollowerSettings, Queue, Watch};
use crate::telemetry::metrics::FOLLOWER_DOCUMENTS;
use crate::telemetry::now_ms;

pub struct Delivery {
    intake: Intake,
    scan: Scan,
    refusals: Refusals,
    batches: Batches,
    /// Chosen, and not read yet.
    rounds: VecDeque<Round>,
    /// Read, and the next to be sent.
    ahead: Option<Parcel>,
}

impl Delivery {
    pub fn new(index: &mut Index, settings: &FollowerSettings) -> Result<Self> {
        Ok(Self {
            intake: Intake::default(),
            scan: Scan::default(),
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
        if self.rounds.is_empty() {
            self.rounds.extend(self.intake.next(route.index, route.lease, join)?);
            if let Some(next) = &route.lease.state.next {
                self.rounds.extend(self.scan.next(route.index, join, next)?);
            }
            self.rounds.extend(self.refusals.next_retry());
        }
        let Some(first) = self.rounds.front_mut() else { return Ok(None) };
        let version = route.lease.next_version(route.index)?;
        let claim = &route.lease.claim;
        let batch = self.batches.read(route.index, join, &first.keys, |tx| claim.check(tx).map(drop))?;
        let count = match &batch {
            Batch::Documents(documents) => documents.len(),
            Batch::TooLarge(_) => 1,
        };
        let round =
            if count < first.keys.len() { Some(first.split_first(count)) } else { self.rounds.pop_front() };
        Ok(round.map(|round| Parcel { round, batch, join: join.clone(), version }))
    }

    /// Adds to `sent` the entries that are done with. After an error, what is left to send is read afresh.
    pub fn send(
        &mut self,
        route: &mut Route<'_>,
        join: &Join,
        mut parcel: Parcel,
        sent: &mut Vec<Entry>,
    ) -> Result<()> {
        let (target, state, pass) = (&**route.target, route.lease.state.clone(), route.lease.pass);
        let (outcomes, ahead) = std::thread::scope(|scope| {
            let sending = scope.spawn(|| parcel.send(target, &state, pass));
            let ahead = self.next_parcel(route, join);
            (sending.join().unwrap_or_else(|panic| resume_unwind(panic)), ahead)
        });
        if let Err(error) = self.take_in(route, &mut parcel, outcomes) {
            for unsent in ahead.into_iter().flatten().chain([parcel]) {
                self.rounds.push_front(unsent.round);
            }
            return Err(error);
        }
        match (parcel.round.achieves, &mut route.lease.state.next) {
            (Some(Achievement::Entries(entries)), _) => sent.extend(entries),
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
        outcomes: Result<Vec<Outcome>>,
    ) -> Result<()> {
        if outcomes.is_err() {
            route.lease.doubt();
            route.lease.pass = route.lease.next_version(route.index)?;
        }
        let outcomes = outcomes?;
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
