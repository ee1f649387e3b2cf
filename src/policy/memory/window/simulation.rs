//! This scan window beside TiCDC's older one, which reset the window at every release.
//!
//! A backlog holds 1 MiB for each second of commit time. Each second, the lanes read one window of it, as
//! far as a buffer of 96 MiB has room, and the index drains what it can. A release empties the buffer.

use std::collections::VecDeque;
use std::fmt::Write;

use super::tests::starting_at;
use super::{FLOOR, ScanWindow};

const CAPACITY: f64 = 96.0;
const SECONDS: usize = 600;
const FIRST_WINDOW: f64 = 20.0;

struct Scenario {
    name: &'static str,
    /// MiB in a second.
    drain: fn(usize) -> f64,
    release_every: usize,
    feedback_delay: usize,
}

fn alternating(second: usize) -> f64 {
    if (second / 15).is_multiple_of(2) { 24.0 } else { 12.0 }
}

const SCENARIOS: [Scenario; 4] = [
    Scenario { name: "Alternating drain", drain: alternating, release_every: usize::MAX, feedback_delay: 0 },
    Scenario { name: "Release pulses", drain: |_| 18.0, release_every: 150, feedback_delay: 0 },
    Scenario {
        name: "Step change",
        drain: |second| if (200..400).contains(&second) { 10.0 } else { 24.0 },
        release_every: usize::MAX,
        feedback_delay: 0,
    },
    Scenario { name: "Feedback 8 s late", drain: alternating, release_every: usize::MAX, feedback_delay: 8 },
];

trait Policy {
    /// Returns the window in seconds.
    fn step(&mut self, usage: f64, has_released: bool, second: usize) -> f64;
}

impl Policy for ScanWindow {
    fn step(&mut self, usage: f64, has_released: bool, second: usize) -> f64 {
        self.report(usage, has_released.into(), second as i64 * 1000);
        self.ms as f64 / 1000.0
    }
}

struct Older {
    window: f64,
    history: VecDeque<f64>,
    adjusted_at: usize,
}

impl Policy for Older {
    fn step(&mut self, usage: f64, has_released: bool, second: usize) -> f64 {
        if has_released {
            *self = Self { window: 5.0, history: VecDeque::new(), adjusted_at: second };
        }
        self.history.push_back(usage);
        self.history.drain(..self.history.len().saturating_sub(31));
        let (most, quiet) = (self.history.iter().copied().fold(0.0, f64::max), second - self.adjusted_at);
        let may_grow = quiet >= 30 && self.history.len() >= 25;
        let factor = match most {
            0.90.. => 0.25,
            0.70.. => 0.5,
            _ if usage > 0.30 && self.history.len() >= 4 && usage > self.history[0] + 0.02 && quiet >= 5 => {
                0.9
            }
            ..0.10 if may_grow => 1.5,
            ..0.20 if may_grow => 1.25,
            _ => return self.window,
        };
        (self.window, self.adjusted_at) = ((self.window * factor).clamp(1.0, 1800.0), second);
        self.window
    }
}

/// Each second's window and throughput.
fn run(scenario: &Scenario, mut policy: impl Policy) -> (Vec<f64>, Vec<f64>) {
    let (mut window, mut held) = (FIRST_WINDOW, 0.0);
    let mut reports = VecDeque::from(vec![0.0; scenario.feedback_delay]);
    let mut step = |second: usize| {
        let has_released = (second + 1).is_multiple_of(scenario.release_every);
        held = if has_released { 0.0 } else { held };
        held = CAPACITY.min(held + window);
        let drained = held.min((scenario.drain)(second));
        held -= drained;
        reports.push_back(held / CAPACITY);
        window = policy.step(reports.pop_front().unwrap(), has_released, second);
        (window, drained)
    };
    (0..SECONDS).map(&mut step).unzip()
}

fn both(scenario: &Scenario) -> [(Vec<f64>, Vec<f64>); 2] {
    [
        run(scenario, starting_at(FIRST_WINDOW)),
        run(scenario, Older { window: FIRST_WINDOW, history: VecDeque::new(), adjusted_at: 0 }),
    ]
}

/// The mean, and the coefficient of variation.
fn summary(values: &[f64]) -> (f64, f64) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    (
        mean,
        (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64).sqrt() / mean,
    )
}

#[test]
fn it_never_collapses_and_is_steadier_and_as_fast() {
    for scenario in &SCENARIOS {
        let [(windows, ours), (_, older)] = both(scenario);
        let ((mean, variation), (older_mean, older_variation)) = (summary(&ours), summary(&older));
        let least = windows.iter().copied().fold(f64::MAX, f64::min);
        let figures = format!(
            "{}: {mean} and {older_mean}, varying by {variation} and {older_variation}; down to {least}",
            scenario.name
        );
        assert!(least > FLOOR as f64 / 1000.0 && mean >= 0.99 * older_mean, "{figures}");
        assert!(scenario.release_every > SECONDS || variation <= older_variation / 2.0, "{figures}");
    }
}

#[test]
fn the_manual_shows_this_plot() {
    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 680 560' font-family='sans-serif' font-size='12'>\n\
         <rect width='680' height='560' fill='white'/>\n<text x='50' y='550'>Throughput in MiB/s, over ten minutes: \
         <tspan fill='#0b6bcb'>Freshet's window</tspan>, <tspan fill='#c2410c'>reset on release</tspan></text>\n",
    );
    for (scenario, top) in SCENARIOS.iter().zip((25..).step_by(132)) {
        let (runs, bottom) = (both(scenario), top + 100);
        let [ours, older] = runs.each_ref().map(|(_, throughput)| summary(throughput));
        let heading = format!(
            "{}: mean {:.1} against {:.1}, variation {:.2} against {:.2}",
            scenario.name, ours.0, older.0, ours.1, older.1
        );
        writeln!(
            svg,
            "<text x='50' y='{}'>{heading}</text><path d='M50 {top}v100h600' fill='none' stroke='gray'/>",
            top - 8
        )
        .unwrap();
        writeln!(svg, "<text x='28' y='{}'>25</text><text x='35' y='{bottom}'>0</text>", top + 8).unwrap();
        for ((_, throughput), colour) in runs.iter().zip(["#0b6bcb", "#c2410c"]).rev() {
            let points = throughput
                .iter()
                .zip(50..)
                .map(|(rate, x)| format!("{x},{:.0} ", f64::from(bottom) - 4.0 * rate));
            writeln!(svg, "<polyline fill='none' stroke='{colour}' points='{}'/>", String::from_iter(points))
                .unwrap();
        }
    }
    svg += "</svg>\n";
    assert!(
        svg == include_str!("../../../../docs/scan-window.svg"),
        "docs/scan-window.svg should hold:\n{svg}"
    );
}
