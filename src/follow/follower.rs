//! A follower's loop: review the editions, send some documents, and make them readable.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::delivery::{Delivery, Route};
use super::editions::{Editions, Reviewed};
use super::intake::{Intake, Purpose, Round, next_page};
use super::lease::{Lease, Owner};
use super::target::Target;
use crate::index::Index;
use crate::model::{Error, ErrorKind, Offset, Result};
use crate::policy::follow::{FollowerSettings, Micros, Queue, Trouble};
use crate::policy::ledger::watermark::{EndOffset, Watermark};
use crate::telemetry::now_ms;

/// How often an empty outbox is looked at.
const POLL: Duration = Duration::from_millis(40);
/// How often the editions are reviewed and the state is stored, if nothing calls for it sooner.
const HEARTBEAT: Duration = Duration::from_secs(1);
const RETRY_SET_ASIDE: Duration = Duration::from_secs(30);
/// After this many failures in a row, which take about two seconds, the trouble is logged and shown.
const FAILURES_TO_REPORT: u32 = 6;

pub struct Follower {
    settings: FollowerSettings,
    owner: Owner,
    index: Index,
    target: Box<dyn Target>,
    /// `None` while another controller is the owner.
    term: Option<Term>,
    failures: u32,
    reported: Option<Trouble>,
}

/// What is known during one ownership.
struct Term {
    lease: Lease,
    /// With when. `None` after any failure.
    reviewed: Option<(Instant, Reviewed)>,
    /// `None` before the first review, and once a rebuild has made it void.
    work: Option<Work>,
    /// Its offsets are the times of the outbox's entries.
    watermark: Watermark,
    stored_at: Instant,
    published_at: Option<Instant>,
}

struct Work {
    intake: Intake,
    delivery: Delivery,
    rounds: VecDeque<Round>,
    /// Some documents may have been sent that are not readable yet.
    is_unpublished: bool,
    retry_at: Instant,
}

impl Follower {
    pub fn new(settings: FollowerSettings, owner: Owner, index: Index, target: Box<dyn Target>) -> Self {
        Self { settings, owner, index, target, term: None, failures: 0, reported: None }
    }

    /// Does a little work, and returns how long to pause. Whatever fails is tried again, for ever.
    pub fn step(&mut self) -> Duration {
        match self.work() {
            Ok(pause) => {
                self.failures = 0;
                let reviewed = self.term.as_ref().and_then(|term| term.reviewed.as_ref());
                self.report(reviewed.and_then(|(_, reviewed)| reviewed.obstacle.as_ref().map(Trouble::of)));
                pause
            }
            Err(error) => {
                self.failures = self.failures.saturating_add(1);
                self.fail(&error);
                (POLL * (1 << (self.failures - 1).min(5))).min(HEARTBEAT)
            }
        }
    }

    /// Lets another controller take over at once. If that fails, they do once this one has fallen silent.
    pub fn stop(mut self) {
        let Some(mut term) = self.term.take() else { return };
        if self.failures == 0 {
            let _ = term.publish(&self.settings, &mut self.index, &mut *self.target);
        }
        let _ = term.lease.give_up(&mut self.index);
    }

    fn work(&mut self) -> Result<Duration> {
        let Self { settings, owner, index, target, term, failures, .. } = self;
        let Some(term) = term else {
            *term = Lease::take(index, settings, owner)?.map(Term::new);
            return Ok(if term.is_some() { Duration::ZERO } else { HEARTBEAT });
        };
        // What this try stores must not speak of the last one's failure, which may be over.
        if *failures > 0 {
            term.lease.state.trouble = None;
        }
        if term.reviewed.as_ref().is_none_or(|(at, _)| at.elapsed() >= HEARTBEAT) {
            term.review(settings, index, &mut **target)?;
        }
        let is_busy = term.send_some(index, &mut **target)?;
        let is_unpublished = term.work.as_ref().is_some_and(|work| work.is_unpublished);
        let is_due = term.published_at.is_none_or(|at| at.elapsed() >= settings.publish_interval);
        if is_unpublished && is_due {
            term.publish(settings, index, &mut **target)?;
        } else if term.stored_at.elapsed() >= HEARTBEAT {
            term.store(index, false)?;
        }
        Ok(if is_busy { Duration::ZERO } else { POLL })
    }

    fn fail(&mut self, error: &Error) {
        if self.failures >= FAILURES_TO_REPORT {
            self.report(Some(Trouble::of(error)));
        }
        let Some(term) = &mut self.term else { return };
        term.reviewed = None;
        // This stores the trouble, and finds out if its cause is that another controller has taken over.
        if let Err(error) = term.lease.commit(&mut self.index, |_, _| Ok(()))
            && error.kind == ErrorKind::Fenced
        {
            tracing::info!(follower = self.settings.name, "stopped following: {}", error.cause);
            self.term = None;
        }
    }

    fn report(&mut self, trouble: Option<Trouble>) {
        let follower = &self.settings.name;
        match (&self.reported, &trouble) {
            // A server's own words may differ each time.
            (old, Some(new)) if old.as_ref().is_none_or(|old| old.remedy != new.remedy) => {
                tracing::warn!(follower, "{}", new.text());
            }
            (Some(_), None) => tracing::info!(follower, "following again"),
            _ => {}
        }
        if let Some(term) = &mut self.term {
            term.lease.state.trouble.clone_from(&trouble);
        }
        self.reported = trouble;
    }
}

impl Term {
    fn new(lease: Lease) -> Self {
        let watermark = Watermark::resume(lease.state.watermark_ms);
        Self { lease, reviewed: None, work: None, watermark, stored_at: Instant::now(), published_at: None }
    }

    fn review(
        &mut self,
        settings: &FollowerSettings,
        index: &mut Index,
        target: &mut dyn Target,
    ) -> Result<()> {
        let mut editions = Editions { settings, index, lease: &mut self.lease, target };
        let reviewed = editions.review(&mut || self.work = None)?;
        self.reviewed = Some((Instant::now(), reviewed));
        if self.work.is_none() {
            self.work = Some(Work {
                intake: Intake::default(),
                delivery: Delivery::new(index, settings)?,
                rounds: VecDeque::new(),
                // An earlier owner may have sent the last page of a scan.
                is_unpublished: true,
                retry_at: Instant::now(),
            });
        }
        Ok(())
    }

    /// Returns whether there was anything to send.
    fn send_some(&mut self, index: &mut Index, target: &mut dyn Target) -> Result<bool> {
        let (Some((_, Reviewed { join, .. })), Some(work)) = (&self.reviewed, &mut self.work) else {
            return Ok(false);
        };
        let lease = &mut self.lease;
        if work.rounds.is_empty() {
            work.rounds.extend(work.intake.changes(index, lease, join)?);
            work.rounds.extend(next_page(index, lease, join)?);
            if Instant::now() >= work.retry_at {
                work.rounds.extend(work.delivery.retries());
                work.retry_at = Instant::now() + RETRY_SET_ASIDE;
            }
        }
        let Some(round) = work.rounds.front_mut() else { return Ok(false) };
        work.is_unpublished = true;
        if !round.keys.is_empty() {
            work.delivery.send_some(&mut Route { index, lease, target, join }, round)?;
        }
        match (
            work.rounds.pop_front_if(|round| round.keys.is_empty()).map(|round| round.purpose),
            &mut lease.state.next,
        ) {
            (Some(Purpose::Entries(entries)), _) => work.intake.sent.extend(entries),
            (Some(Purpose::Fill { rows, end }), Some(next)) => {
                next.filled_rows += rows as u64;
                next.is_filled = end.is_none();
                next.filled_to = end;
            }
            _ => {}
        }
        Ok(true)
    }

    fn publish(
        &mut self,
        settings: &FollowerSettings,
        index: &mut Index,
        target: &mut dyn Target,
    ) -> Result<()> {
        let began = Instant::now();
        for edition in self.lease.state.editions().filter(|edition| edition.is_made) {
            target.publish(edition.number)?;
        }
        Editions { settings, index, lease: &mut self.lease, target }.promote()?;
        self.store(index, true)?;
        self.published_at = Some(began);
        Ok(())
    }

    /// Stores the state, with how far readers have got. If all `is_published`, the entries that were sent leave the outbox.
    fn store(&mut self, index: &mut Index, is_published: bool) -> Result<()> {
        let name = self.lease.claim.follower.clone();
        let sent = self.work.iter().filter(|_| is_published).flat_map(|work| &work.intake.sent);
        let mut watermark = self.watermark.clone();
        self.lease.commit(index, |tx, state| {
            // The outbox is read after the tables' watermark, so it has all that is before that and still to be done.
            let topics = tx.documents().topics(&state.tables)?;
            let partitions = tx.ledger().partitions_of(&topics)?;
            let tables_ms = partitions.iter().map(|it| it.watermark_ms).min().unwrap_or_else(now_ms);
            // What backfill writes does not count towards the tables' lag either, until its gap has closed.
            let has_gap = partitions.iter().any(|it| !it.gaps.is_empty());
            let queues: &[Queue] = if has_gap { &[Queue::Head] } else { &[Queue::Head, Queue::Backlog] };
            let is_watched = tx.documents().unwatched(&name, &state.tables)?.is_empty();
            let mut outbox = tx.ledger().outbox(&name);
            outbox.remove(sent)?;
            let (oldest, newest) = outbox.span(queues)?.unwrap_or((Micros::MAX, 0));
            let is_whole = is_watched && !state.is_behind && outbox.oldest(Queue::Everything, 1)?.is_empty();
            if is_whole {
                watermark.sight(
                    EndOffset { asked_ms: tables_ms, end: Offset(newest + 1) },
                    Offset(oldest),
                    0,
                );
            }
            state.watermark_ms = watermark.ms();
            Ok(())
        })?;
        self.watermark = watermark;
        self.stored_at = Instant::now();
        if let Some(work) = self.work.as_mut().filter(|_| is_published) {
            work.intake.sent.clear();
            work.is_unpublished = false;
        }
        Ok(())
    }
}
