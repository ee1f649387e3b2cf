//! How long to wait before trying again.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(50);
/// Short, because every second between an outage's end and the next try is a second of lag.
const MAX_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// A controller that is stopping does not wait out an outage.
    pub fn has_outlasted_a_stop(&self) -> bool {
        self.failures() >= 3
    }

    /// Notes a failure and returns the wait.
    pub fn fail(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        (FIRST * (1 << (self.failures - 1).min(16))).min(MAX_PAUSE)
    }

    pub fn failures(self) -> u32 {
        self.failures
    }

    /// True for the first failure and then about twice a minute, so an outage does not flood the log.
    pub fn is_worth_logging(self) -> bool {
        self.failures % 15 == 1
    }

    /// Notes a success, and returns whether it ended a run of failures.
    pub fn succeed(&mut self) -> bool {
        std::mem::take(&mut self.failures) > 0
    }
}
