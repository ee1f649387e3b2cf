//! One ownership of a follower: reviewing the editions, sending documents, and making them readable.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::delivery::Delivery;
use super::editions::{Editions, Reviewed};
use super::lease::Lease;
use super::publisher::Publisher;
use super::route::Route;
use super::scan::Scan;
use super::target::Target;
use crate::index::Index;
use crate::model::{Offset, Result};
use crate::policy::follow::{FollowerSettings, Micros, Queue, Trouble};
use crate::policy::ledger::watermark::{EndOffset, Watermark};
use crate::telemetry::now_ms;

/// How often the editions are reviewed and the state is stored, if nothing calls for it sooner.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// Publishing costs the other system much of its speed, so a backlog alone is published this many times less often.
const BACKLOG_INTERVALS: u32 = 4;

pub struct Term {
    pub lease: Lease,
    settings: FollowerSettings,
    target: Arc<dyn Target>,
    /// With when. `None` after any failure.
    reviewed: Option<(Instant, Reviewed)>,
    /// `None` before the first review, and once a rebuild has made it void.
    work: Option<Work>,
    /// Its offsets are the times of the outbox's entries.
    watermark: Watermark,
    stored_at: Instant,
}

struct Work {
    delivery: Delivery,
    publisher: Publisher,
}

impl Term {
    pub fn new(lease: Lease, settings: FollowerSettings, target: Arc<dyn Target>) -> Self {
        let watermark = Watermark::resume(lease.state.watermark_ms);
        Self { lease, settings, target, reviewed: None, work: None, watermark, stored_at: Instant::now() }
    }

    /// Does a little of each job. Returns whether there was anything to send.
    pub fn step(&mut self, index: &mut Index) -> Result<bool> {
        let outcome = self.try_step(index);
        if outcome.is_err() {
            self.reviewed = None;
        }
        outcome
    }

    /// What is wrong, though the last step has succeeded.
    pub fn trouble(&self) -> Option<Trouble> {
        let of_edition = self.reviewed.as_ref()?.1.obstacle.as_ref();
        let of_changes = self.work.as_ref().and_then(|work| work.delivery.obstacle());
        of_changes
            .map(Trouble::of)
            .or(of_edition.map(|it| Trouble { lets_changes_pass: true, ..Trouble::of(it) }))
    }

    /// Returns once all that has been sent is readable. Readers then get the next edition, if it is ready.
    pub fn publish_all(&mut self, index: &mut Index) -> Result<()> {
        let editions = self.editions_to_publish();
        let Some(work) = &mut self.work else { return Ok(()) };
        work.publisher.publish_all(&self.target, editions)?;
        Editions { settings: &self.settings, index, lease: &mut self.lease, target: &*self.target }
            .promote()?;
        self.store(index)
    }

    fn try_step(&mut self, index: &mut Index) -> Result<bool> {
        if self.reviewed.as_ref().is_none_or(|(at, _)| at.elapsed() >= HEARTBEAT) {
            self.review(index)?;
        }
        let is_busy = self.send_some(index)?;
        self.publish(index, is_busy)?;
        Ok(is_busy)
    }

    fn review(&mut self, index: &mut Index) -> Result<()> {
        let mut editions =
            Editions { settings: &self.settings, index, lease: &mut self.lease, target: &*self.target };
        let mut reviewed = editions.review(&mut || self.work = None)?;
        if self.work.is_none() {
            let unfilled = self.lease.state.next.as_ref().filter(|next| !next.is_filled);
            let resumed = unfilled.map(|next| Scan::new(next.filled_to.clone(), self.settings.batch_bytes));
            let delivery = Delivery::new(index, &self.settings, reviewed.scan.take().or(resumed))?;
            self.work = Some(Work { delivery, publisher: Publisher::default() });
        }
        self.reviewed = Some((Instant::now(), reviewed));
        Ok(())
    }

    fn send_some(&mut self, index: &mut Index) -> Result<bool> {
        let (Some((_, Reviewed { join, .. })), Some(work)) = (&self.reviewed, &mut self.work) else {
            return Ok(false);
        };
        let mut route = Route { index, lease: &mut self.lease, target: &*self.target };
        let Some(parcel) = work.delivery.next_parcel(&mut route, join)? else { return Ok(false) };
        work.delivery.send(&mut route, join, parcel, &mut work.publisher)?;
        Ok(true)
    }

    fn publish(&mut self, index: &mut Index, is_busy: bool) -> Result<()> {
        let editions = self.editions_to_publish();
        let Some(Work { publisher, .. }) = &mut self.work else { return Ok(()) };
        let interval = self.settings.publish_interval;
        // A new change is readable sooner if nothing is sent meanwhile. But very slow publications would leave no time to send.
        let is_slow = publisher.took > interval * BACKLOG_INTERVALS;
        let is_urgent = publisher.has_fresh_change() && publisher.is_due(interval) && !is_slow;
        // Readers must not step back when they are turned to a new edition.
        let is_turning = self.lease.state.may_promote();
        // One that keeps failing must fail every step, or it would never count as trouble.
        if is_urgent || is_turning || publisher.is_failing {
            return self.publish_all(index);
        }
        let intervals = if is_busy && !publisher.has_fresh_change() { BACKLOG_INTERVALS } else { 1 };
        publisher.advance(&self.target, editions, interval * intervals)?;
        if !publisher.published.is_empty() || self.stored_at.elapsed() >= HEARTBEAT {
            self.store(index)?;
        }
        Ok(())
    }

    /// An edition that is being filled has no readers, unless it is the only one.
    fn editions_to_publish(&self) -> Vec<i64> {
        let state = &self.lease.state;
        let next = state.next.iter().filter(|next| next.is_made && (next.is_filled || state.live.is_none()));
        state.live.iter().chain(next).map(|edition| edition.number).collect()
    }

    /// Stores the state, with how far readers have got. The entries that are readable leave the outbox.
    fn store(&mut self, index: &mut Index) -> Result<()> {
        let name = self.lease.claim.follower.clone();
        let published = self.work.iter().flat_map(|work| &work.publisher.published);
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
            outbox.remove(published)?;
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
        if let Some(Work { delivery, publisher }) = &mut self.work {
            delivery.forget(&std::mem::take(&mut publisher.published));
        }
        Ok(())
    }
}
