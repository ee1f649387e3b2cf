//! Makes what has been sent readable. That can take as long as the sending, so it is done on a thread of its own.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::target::Target;
use crate::model::{Error, Result};
use crate::policy::follow::Entry;

#[derive(Default)]
pub struct Publisher {
    /// The entries that have been sent since the last start. `None` if not even a part of one has.
    unpublished: Option<Vec<Entry>>,
    running: Option<(Vec<Entry>, JoinHandle<Result<()>>)>,
    /// Those that may leave the outbox.
    pub published: Vec<Entry>,
    started_at: Option<Instant>,
    /// Whether the last try has failed.
    pub is_failing: bool,
}

impl Publisher {
    /// Call it before sending anything, and add the entries that are then done with.
    pub fn unpublished(&mut self) -> &mut Vec<Entry> {
        self.unpublished.get_or_insert_default()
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
        let is_due = self.started_at.is_none_or(|at| at.elapsed() >= interval);
        if is_due && self.running.is_none() && self.unpublished.is_some() {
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
        let publish = move || editions.into_iter().try_for_each(|edition| target.publish(edition));
        let thread = std::thread::Builder::new().name("publisher".into()).spawn(publish);
        let thread = thread.map_err(|error| Error::outage(error, "Raise the limit on threads"))?;
        self.running = Some((self.unpublished.take().unwrap_or_default(), thread));
        self.started_at = Some(Instant::now());
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let Some((entries, thread)) = self.running.take() else { return Ok(()) };
        let outcome = thread.join().unwrap_or_else(|panic| resume_unwind(panic));
        self.is_failing = outcome.is_err();
        if self.is_failing { self.unpublished() } else { &mut self.published }.extend(entries);
        outcome
    }
}
