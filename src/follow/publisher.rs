//! Makes what has been sent readable. That can take as long as the sending, so for a backlog it is done on a thread of its own.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::target::Target;
use crate::model::Result;
use crate::policy::follow::Entry;
use crate::telemetry::now_us;
use crate::threads;

#[derive(Default)]
pub struct Publisher {
    /// The entries that have been sent since the last start. `None` if not even a part of one has.
    unpublished: Option<Vec<Entry>>,
    running: Option<(Vec<Entry>, JoinHandle<Result<Duration>>)>,
    /// Those that may leave the outbox.
    pub published: Vec<Entry>,
    started_at: Option<Instant>,
    /// How long the last one took that succeeded.
    pub took: Duration,
    /// Whether the last try has failed.
    pub is_failing: bool,
}

impl Publisher {
    /// Some documents have been sent, or may have been. These entries are done with by that.
    pub fn note_sent(&mut self, entries: Vec<Entry>) {
        self.unpublished.get_or_insert_default().extend(entries);
    }

    /// Whether anyone gains by having soon what has been sent.
    pub fn has_fresh_change(&self) -> bool {
        self.unpublished.iter().flatten().any(|entry| now_us() < entry.fresh_until_us())
    }

    pub fn is_due(&self, interval: Duration) -> bool {
        self.started_at.is_none_or(|at| at.elapsed() >= interval)
    }

    /// Takes in a publication that has ended, and starts the next if one is due.
    pub fn advance(
        &mut self,
        target: &Arc<dyn Target>,
        editions: Vec<i64>,
        interval: Duration,
    ) -> Result<()> {
        if self.running.as_ref().is_some_and(|(_, thread)| thread.is_finished()) {
            self.finish()?;
        }
        if self.is_due(interval) && self.running.is_none() && self.unpublished.is_some() {
            self.start(target, editions)?;
        }
        Ok(())
    }

    /// Returns once all that has been sent is readable.
    pub fn publish_all(&mut self, target: &Arc<dyn Target>, editions: Vec<i64>) -> Result<()> {
        self.finish()?;
        self.start(target, editions)?;
        self.finish()
    }

    fn start(&mut self, target: &Arc<dyn Target>, editions: Vec<i64>) -> Result<()> {
        let target = target.clone();
        let publish = move || {
            let began = Instant::now();
            editions.into_iter().try_for_each(|edition| target.publish(edition))?;
            Ok(began.elapsed())
        };
        let thread = threads::spawn("publisher", publish)?;
        self.running = Some((self.unpublished.take().unwrap_or_default(), thread));
        self.started_at = Some(Instant::now());
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let Some((entries, thread)) = self.running.take() else { return Ok(()) };
        let outcome = threads::returned(thread.join());
        self.is_failing = outcome.is_err();
        if self.is_failing {
            self.note_sent(entries);
        } else {
            self.published.extend(entries);
        }
        self.took = outcome?;
        Ok(())
    }
}
