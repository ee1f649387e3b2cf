//! The thread that reads the whole ledger, to learn what other controllers and commands have done, and that
//! tells them in turn that this controller is there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::config::TopicProperties;
use crate::index::Index;
use crate::model::{Millis, Result};
use crate::pipeline::shared::Shared;
use crate::policy::ledger::view::{PRESENCE_INTERVAL_MS, Presence, UnresolvedCounts};
use crate::scheduler::{Activity, Event};
use crate::telemetry::now_ms;

const INTERVAL: Duration = Duration::from_secs(1);
/// A ledger with more than [`MANY_TOPICS`] is read less often, so that an idle controller stays idle. The interval
/// must not exceed that of presence, since the same loop renews this controller's presence.
const LONG_INTERVAL: Duration = Duration::from_millis(PRESENCE_INTERVAL_MS as u64);
const MANY_TOPICS: usize = 1000;
/// A controller that has been silent for this long is dropped from the ledger.
const FORGET_MS: Millis = 3_600_000;
/// Counting unresolved values reads each of their notes, so the next count waits this many times as long as the
/// last took.
const COUNTING_REST: u32 = 100;
const MAX_COUNTING_REST: Duration = Duration::from_secs(300);

struct LedgerPoll<'a> {
    shared: &'a Shared,
    index: Index,
    interval: Duration,
    unresolved: UnresolvedCounts,
    count_at: Instant,
    stored: Presence,
    /// The properties that the ledger says that this controller runs.
    reported: Option<Arc<TopicProperties>>,
}

pub fn run(shared: &Shared) {
    let mut poll = LedgerPoll {
        shared,
        index: shared.index(),
        interval: INTERVAL,
        unresolved: UnresolvedCounts::new(),
        count_at: Instant::now(),
        stored: Presence::default(),
        reported: None,
    };
    loop {
        let result = poll.read_ledger().and_then(|()| poll.store_presence());
        shared.tried(Activity::ReadLedger, result);
        if !shared.pause(poll.interval) {
            break;
        }
    }
    // If this fails, the others see the controller's presence go stale instead.
    let _ = poll.store_presence();
}

impl LedgerPoll<'_> {
    fn read_ledger(&mut self) -> Result<()> {
        let began = Instant::now();
        let mut view = self.index.read(|tx| tx.ledger().view())?;
        self.interval = if view.topics.len() > MANY_TOPICS { LONG_INTERVAL } else { INTERVAL };
        self.count_unresolved()?;
        view.set_unresolved(&self.unresolved);
        self.shared.step(Event::LedgerRead { view: Arc::new(view), began });
        Ok(())
    }

    fn count_unresolved(&mut self) -> Result<()> {
        let began = Instant::now();
        if began >= self.count_at {
            self.unresolved = self.index.read(|tx| tx.ledger().unresolved_counts())?;
            self.count_at = began + (COUNTING_REST * began.elapsed()).min(MAX_COUNTING_REST);
        }
        Ok(())
    }

    fn store_presence(&mut self) -> Result<()> {
        let presence = self.shared.view(|view| view.presence(now_ms()));
        let is_fresh = presence.seen_ms - self.stored.seen_ms < PRESENCE_INTERVAL_MS;
        let properties = self.shared.config.topic_properties();
        // After a long silence, another controller may have dropped this one's properties from the ledger.
        let is_reported = self.reported.as_ref().is_some_and(|reported| Arc::ptr_eq(reported, &properties))
            && self.stored.is_live(presence.seen_ms);
        let unchanged =
            Presence { seen_ms: presence.seen_ms, rates: presence.rates.clone(), ..self.stored.clone() };
        if is_fresh && is_reported && presence == unchanged {
            return Ok(());
        }
        let forget_before_ms = presence.seen_ms - FORGET_MS;
        self.index.transact(|tx| {
            let mut controllers = tx.ledger().controllers();
            controllers.store(&self.shared.id, &presence, forget_before_ms)?;
            if !is_reported {
                controllers.store_properties(&self.shared.id, &properties.report())?;
            }
            Ok(())
        })?;
        self.reported = Some(properties);
        self.stored = presence;
        Ok(())
    }
}
