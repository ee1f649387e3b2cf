//! Everything outside the controllers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::group::Group;
use super::log::Log;
use crate::index::Index;
use crate::model::Millis;
use crate::scheduler::Now;

const START_MS: Millis = 1_700_000_000_000;

/// How often each rare thing has happened.
pub type Tally = BTreeMap<&'static str, u64>;

pub struct World {
    pub random: Rng,
    pub now: Now,
    pub index: Index,
    pub logs: BTreeMap<String, Log>,
    pub group: Group,
    pub index_back_at: Instant,
    pub kafka_back_at: Instant,
    /// While it is set, transactions are slow, fail or lose their replies now and then.
    pub is_flaky: bool,
    pub tally: Tally,
    /// Every job and fault, with its time.
    pub trace: Vec<String>,
    origin: Instant,
    is_printing: bool,
}

impl World {
    pub fn new(random: Rng, index: Index, logs: BTreeMap<String, Log>) -> Self {
        // Only differences between instants matter, so this one's value changes nothing.
        let origin = Instant::now();
        Self {
            random,
            now: Now { at: origin, ms: START_MS },
            index,
            logs,
            group: Group::default(),
            index_back_at: origin,
            kafka_back_at: origin,
            is_flaky: true,
            tally: Tally::new(),
            trace: Vec::new(),
            origin,
            is_printing: std::env::var_os("FRESHET_TRACE").is_some(),
        }
    }

    pub fn advance_to(&mut self, at: Instant) {
        let at = at.max(self.now.at);
        self.now = Now { at, ms: START_MS + (at - self.origin).as_millis() as Millis };
    }

    /// A random time, up to `max_ms` from now.
    pub fn within(&mut self, max_ms: u64) -> Instant {
        self.now.at + Duration::from_millis(self.random.u64(..=max_ms))
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.random.u32(..times) == 0
    }

    pub fn is_index_away(&self) -> bool {
        self.now.at < self.index_back_at
    }

    pub fn is_kafka_away(&self) -> bool {
        self.now.at < self.kafka_back_at
    }

    pub fn count(&mut self, mark: &'static str, times: usize) {
        *self.tally.entry(mark).or_default() += times as u64;
    }

    pub fn record(&mut self, what: std::fmt::Arguments<'_>) {
        let line = format!("{:>6} {what}", self.now.ms - START_MS);
        if self.is_printing {
            println!("{line}");
        }
        self.trace.push(line);
    }
}
