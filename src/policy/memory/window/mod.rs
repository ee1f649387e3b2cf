//! The scan window: how far in commit time a topic's head lanes may read past its slowest.
//!
//! The byte budget decides how much a topic holds. When that is scarce, the window gives it to the lanes
//! that are furthest behind. The rules and constants are those of TiCDC's event service, with a way back
//! up after a single peak.

mod lanes;

use std::collections::VecDeque;

pub use self::lanes::{LaneTime, base_ms};
use crate::model::Millis;

const MIN_MS: Millis = 1000;
/// Only the emergency brake goes below this.
const FLOOR_MS: Millis = 5000;
const MAX_MS: Millis = 30 * 60_000;
const HISTORY_MS: Millis = 30_000;
const COOLDOWN_MS: Millis = 10_000;
/// The usage at which a topic is best. It only feeds metrics.
const BAND: std::ops::RangeInclusive<f64> = 0.30..=0.50;
const NEVER: Millis = Millis::MIN / 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    CriticalBrake,
    HighPressure,
    SustainedPressure,
    LowRecovery,
    VeryLowRecovery,
    PeakRecovery,
}

#[derive(Clone, Debug)]
pub struct ScanWindow {
    pub ms: Millis,
    pub usage: Usage,
    pub score: f64,
    history: VecDeque<(Millis, f64)>,
    /// The window before the run of decreases that it has not yet recovered from.
    before_decreases: Millis,
    adjusted_at: Millis,
    decreased_at: Millis,
    braked_at: Millis,
}

/// How much of its memory a topic uses, from 0 to 1. `average` and `max` cover the last [`HISTORY_MS`], and `fast` and
/// `slow` are moving averages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub latest: f64,
    pub average: f64,
    pub max: f64,
    pub fast: f64,
    pub slow: f64,
}

/// What one report has done.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reaction {
    /// Set if the window changed.
    pub reason: Option<Reason>,
    /// The fast average went into the band or out of it.
    pub crossed_band: bool,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::CriticalBrake => "critical_brake",
            Self::HighPressure => "high_pressure",
            Self::SustainedPressure => "sustained_pressure",
            Self::LowRecovery => "low_recovery",
            Self::VeryLowRecovery => "very_low_recovery",
            Self::PeakRecovery => "peak_recovery",
        }
    }
}

impl ScanWindow {
    pub fn new(now: Millis) -> Self {
        Self {
            ms: FLOOR_MS,
            usage: Usage::default(),
            score: 0.0,
            history: VecDeque::new(),
            before_decreases: 0,
            adjusted_at: now,
            decreased_at: NEVER,
            braked_at: NEVER,
        }
    }

    pub fn is_in_band(&self) -> bool {
        BAND.contains(&self.usage.fast)
    }

    /// Takes one report, of which there is one a second. `releases` is how often the topic has had to give
    /// its memory up since the last: that relieves the score, and never resets the window.
    pub fn report(&mut self, usage: f64, releases: u32, now: Millis) -> Reaction {
        let is_first = self.history.is_empty();
        let was_in_band = self.is_in_band();
        self.observe(if usage.is_nan() { 0.0 } else { usage.clamp(0.0, 1.0) }, now);
        let before = self.ms;
        let mut reason = self.brake(now);
        if reason.is_none() {
            self.score = (self.scored() - 2.0 * f64::from(releases)).max(0.0);
            reason = self.step_down(now).or_else(|| self.step_up(now));
        }
        Reaction {
            reason: if self.ms == before { None } else { reason },
            crossed_band: !is_first && was_in_band != self.is_in_band(),
        }
    }

    fn observe(&mut self, latest: f64, now: Millis) {
        let is_first = self.history.is_empty();
        let fast = if is_first { latest } else { self.usage.fast };
        let slow = if is_first { latest } else { self.usage.slow };
        // The second test is for a clock that has stepped back.
        self.history.retain(|(at, _)| now - at <= HISTORY_MS && *at <= now);
        self.history.push_back((now, latest));
        let all = self.history.iter().map(|(_, usage)| *usage);
        self.usage = Usage {
            latest,
            average: all.clone().sum::<f64>() / self.history.len() as f64,
            max: all.fold(0.0, f64::max),
            fast: fast + 0.4 * (latest - fast),
            slow: slow + 0.2 * (latest - slow),
        };
    }

    /// Narrows the window sharply when memory is nearly full. Of two windows, the wider never ends up the narrower.
    fn brake(&mut self, now: Millis) -> Option<Reason> {
        if self.usage.latest <= 0.90 || now - self.braked_at < COOLDOWN_MS {
            return None;
        }
        self.braked_at = now;
        let is_emergency = self.usage.latest > 0.98;
        let is_lasting =
            is_emergency && self.ms <= FLOOR_MS && self.history.len() >= 3 && self.usage.fast >= 0.90;
        let wanted = if is_emergency { (self.ms / 4).max((self.ms / 2).min(15_000)) } else { self.ms / 2 };
        self.decrease(wanted.max(if is_lasting { MIN_MS } else { FLOOR_MS }), now);
        Some(Reason::CriticalBrake)
    }

    fn is_high(&self) -> bool {
        self.usage.fast.max(self.usage.slow) >= 0.75 || self.usage.latest >= 0.70
    }

    fn is_raised(&self) -> bool {
        self.usage.fast.max(self.usage.slow).max(self.usage.average) >= 0.55
    }

    fn scored(&self) -> f64 {
        let Usage { latest, fast, slow, .. } = self.usage;
        let change = if self.is_high() {
            2.0
        } else if self.is_raised() {
            1.0
        } else if fast < 0.30 && slow < 0.25 && latest < 0.30 {
            -1.5
        } else {
            -0.5
        };
        (self.score + change).clamp(0.0, 8.0)
    }

    fn step_down(&mut self, now: Millis) -> Option<Reason> {
        if now - self.decreased_at < COOLDOWN_MS {
            return None;
        }
        let (percent, reason) = if self.is_high() {
            (75, Reason::HighPressure)
        } else if self.score >= 3.0 && self.is_raised() {
            (90, Reason::SustainedPressure)
        } else {
            return None;
        };
        self.decrease((self.ms * percent / 100).max(FLOOR_MS), now);
        Some(reason)
    }

    fn decrease(&mut self, to: Millis, now: Millis) {
        self.before_decreases = self.before_decreases.max(self.ms);
        self.ms = self.ms.min(to);
        self.adjusted_at = now;
        self.decreased_at = now;
    }

    fn step_up(&mut self, now: Millis) -> Option<Reason> {
        let Usage { latest, average, max, fast, slow } = self.usage;
        let since_adjusted = now - self.adjusted_at;
        let since_decreased = now - self.decreased_at;
        let span = self.history.front().map_or(0, |(first, _)| now - first);
        let is_calm =
            since_adjusted >= HISTORY_MS && self.history.len() >= 10 && span >= 24_000 && self.score < 1.0;
        let is_low_on_floor = self.ms <= FLOOR_MS
            && self.history.len() >= 3
            && latest < 0.35
            && average < 0.55
            && fast < 0.45
            && slow < 0.40;
        // This goes by the averages that forget fastest, since the peak is still in the history.
        let is_past_peak = self.ms < self.before_decreases
            && latest.max(fast).max(slow) < 0.50
            && self.score < 1.0
            && since_adjusted >= COOLDOWN_MS;
        let by_size = |percents: [Millis; 3]| self.ms * percents[(self.ms / 60_000).min(2) as usize] / 100;
        let (wanted, reason) = if is_low_on_floor && self.score < 1.5 && since_adjusted >= 5000 {
            (self.ms * 5 / 4, Reason::LowRecovery)
        } else if is_calm && max.max(fast).max(slow) < 0.10 && since_decreased >= 90_000 {
            (by_size([150, 120, 110]), Reason::VeryLowRecovery)
        } else if is_past_peak {
            ((self.ms * 5 / 4).min(self.before_decreases), Reason::PeakRecovery)
        } else if is_calm && max < 0.20 && fast < 0.23 && slow < 0.22 {
            (by_size([125, 110, 105]), Reason::LowRecovery)
        } else {
            return None;
        };
        self.ms = wanted.min(MAX_MS);
        self.adjusted_at = now;
        Some(reason)
    }
}

#[cfg(test)]
mod tests;
