//! The one rule for failures that pass by themselves: when to try again, and when to say so.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::model::Error;

/// An activity that keeps failing, or that fails on and off, is logged this often.
const LOG_INTERVAL: Duration = Duration::from_secs(30);

/// The pauses between tries. Each is twice as long as the one before, up to the longest.
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// Its pauses are short, because every second between an outage's end and the next try is a second of lag.
    pub const USUAL: Self = Self { first: Duration::from_millis(50), longest: Duration::from_secs(2) };

    /// How long to wait after so many failures in a row.
    pub fn pause_after(&self, failures: u32) -> Duration {
        self.first.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(self.longest)
    }
}

/// The activities that are failing at the moment.
///
/// Each has a backoff of its own, and only its own success ends its outage. So a write that cannot get
/// a lock stays listed although checkpoints succeed.
#[derive(Debug)]
pub struct Outages<A> {
    current: BTreeMap<A, Outage>,
    /// Outlives the outage, so that one which comes and goes does not flood the log.
    logged_at: BTreeMap<A, Instant>,
}

#[derive(Debug)]
struct Outage {
    error: Error,
    failures: u32,
    retry_at: Instant,
    was_logged: bool,
}

impl<A> Default for Outages<A> {
    fn default() -> Self {
        Self { current: BTreeMap::new(), logged_at: BTreeMap::new() }
    }
}

impl<A: Copy + Ord> Outages<A> {
    /// Counts a failure, and returns whether to log it.
    pub fn record(&mut self, activity: A, error: &Error, now: Instant) -> bool {
        let is_said = self.iter().any(|(other, known)| other < activity && known == error);
        let is_due = self.logged_at.get(&activity).is_none_or(|at| now >= *at + LOG_INTERVAL);
        let should_log = is_due && !is_said;
        if should_log {
            self.logged_at.insert(activity, now);
        }
        let earlier = self.current.remove(&activity);
        let failures = earlier.as_ref().map_or(1, |outage| outage.failures.saturating_add(1));
        let outage = Outage {
            error: error.clone(),
            failures,
            retry_at: now + Backoff::USUAL.pause_after(failures),
            was_logged: should_log || earlier.is_some_and(|outage| outage.was_logged),
        };
        self.current.insert(activity, outage);
        should_log
    }

    /// Counts a success, and returns whether to log that an outage has ended.
    pub fn end(&mut self, activity: A) -> bool {
        self.current.remove(&activity).is_some_and(|outage| outage.was_logged)
    }

    /// Forgets the outages of activities that will not be tried again.
    pub fn retain(&mut self, is_wanted: impl Fn(A) -> bool) {
        self.current.retain(|activity, _| is_wanted(*activity));
    }

    /// `None` unless the activity is failing.
    pub fn retry_at(&self, activity: A) -> Option<Instant> {
        self.current.get(&activity).map(|outage| outage.retry_at)
    }

    /// How many times in a row the activity has failed.
    pub fn failures(&self, activity: A) -> u32 {
        self.current.get(&activity).map_or(0, |outage| outage.failures)
    }

    pub fn error(&self, activity: A) -> Option<&Error> {
        self.current.get(&activity).map(|outage| &outage.error)
    }

    pub fn iter(&self) -> impl Iterator<Item = (A, &Error)> {
        self.current.iter().map(|(activity, outage)| (*activity, &outage.error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn away() -> Error {
        Error::outage("away", "Wait")
    }

    #[test]
    fn the_pause_doubles_up_to_a_limit_and_starts_again_after_a_success() {
        let now = Instant::now();
        let mut outages = Outages::default();
        let fail = |outages: &mut Outages<char>| {
            outages.record('a', &away(), now);
            (outages.retry_at('a').unwrap() - now).as_millis()
        };
        let pauses: Vec<u128> = (0..8).map(|_| fail(&mut outages)).collect();
        assert_eq!(pauses, [50, 100, 200, 400, 800, 1600, 2000, 2000]);
        assert!(!outages.end('b'));
        assert_eq!(outages.failures('a'), 8);
        assert!(outages.end('a'));
        assert_eq!(fail(&mut outages), 50);
    }

    #[test]
    fn an_outage_that_comes_and_goes_is_logged_twice_a_minute() {
        let start = Instant::now();
        let mut outages = Outages::default();
        let mut logged = Vec::new();
        for second in 0..70 {
            let began = outages.record('a', &away(), start + Duration::from_secs(second));
            assert_eq!(outages.end('a'), began);
            if began {
                logged.push(second);
            }
        }
        assert_eq!(logged, [0, 30, 60]);
    }
}
