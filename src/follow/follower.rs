//! A follower's loop. It becomes the owner when it can, tries again whatever fails, and reports what keeps failing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::lease::{Lease, Owner};
use super::target::Target;
use super::term::{HEARTBEAT, Term};
use crate::index::Index;
use crate::model::{Error, ErrorKind, Result};
use crate::policy::follow::{FollowerSettings, Trouble};
use crate::policy::retry::Backoff;

/// How often an empty outbox is looked at.
const POLL: Duration = Duration::from_millis(40);
/// After this many failures in a row, which take about two seconds, the trouble is logged and shown.
const FAILURES_TO_REPORT: u32 = 6;

pub struct Follower {
    settings: FollowerSettings,
    owner: Owner,
    index: Index,
    target: Arc<dyn Target>,
    /// `None` while another controller is the owner.
    term: Option<Term>,
    failures: u32,
    reported: Option<Trouble>,
}

impl Follower {
    pub fn new(settings: FollowerSettings, owner: Owner, index: Index, target: Arc<dyn Target>) -> Self {
        Self { settings, owner, index, target, term: None, failures: 0, reported: None }
    }

    /// Does a little work, and returns how long to pause. Whatever fails is tried again, for ever.
    pub fn step(&mut self) -> Duration {
        match self.work() {
            Ok(pause) => {
                self.failures = 0;
                self.report(self.term.as_ref().and_then(Term::trouble));
                pause
            }
            Err(error) => {
                self.failures = self.failures.saturating_add(1);
                self.fail(&error);
                // Each try stores the state, which shows that the owner is still there.
                let pause = Backoff::USUAL.pause_after(self.failures).min(HEARTBEAT);
                if !self.lacks_root_table() {
                    return pause;
                }
                self.await_root_table(pause);
                Duration::ZERO
            }
        }
    }

    /// Lets another controller take over at once. If that fails, they do once this controller has stopped.
    pub fn stop(mut self) {
        let Some(mut term) = self.term.take() else { return };
        if self.failures == 0 {
            let _ = term.publish_all(&mut self.index);
        }
        let _ = term.lease.give_up(&mut self.index);
    }

    fn work(&mut self) -> Result<Duration> {
        let Some(term) = &mut self.term else {
            let lease = Lease::take(&mut self.index, &self.settings, &self.owner)?;
            self.term = lease.map(|lease| Term::new(lease, self.settings.clone(), self.target.clone()));
            return Ok(if self.term.is_some() { Duration::ZERO } else { HEARTBEAT });
        };
        // What this try stores must not speak of the last one's failure, which may be over.
        if self.failures > 0 {
            term.lease.state.trouble = None;
        }
        Ok(if term.step(&mut self.index)? { Duration::ZERO } else { POLL })
    }

    fn lacks_root_table(&mut self) -> bool {
        let name = &self.settings.documents.root.table;
        self.index.read(|tx| tx.documents().has_table(name)) == Ok(false)
    }

    /// Spends a pause looking for the table, since `scan` gains by having it while it is small.
    fn await_root_table(&mut self, pause: Duration) {
        let began = Instant::now();
        while began.elapsed() < pause && self.lacks_root_table() {
            std::thread::sleep(POLL);
        }
    }

    fn fail(&mut self, error: &Error) {
        if self.failures >= FAILURES_TO_REPORT {
            self.report(Some(Trouble::of(error)));
        }
        let Some(term) = &mut self.term else { return };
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
