//! What a run has found.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::fleet::Fleet;
use crate::plan::Plan;

/// What the controllers' logs say when a fault has had its effect. One that had none would prove nothing.
const EFFECTS: [(&str, &str); 3] = [
    ("writes fenced", "fenced: "),
    ("sessions evicted", "ended the blocking session"),
    ("warnings of a full store", "No space left"),
];

#[derive(Default)]
pub struct Verdict {
    pub violations: Vec<String>,
    /// How much was checked, and how much there was to go wrong. Names of maxima begin with `most`.
    pub figures: BTreeMap<&'static str, u64>,
}

impl Verdict {
    /// Plays a run. If that finds anything or panics, the schedule and the controllers' logs are kept in a file.
    pub fn of(plan: &Plan, fleet: &Fleet<'_>, play: impl FnOnce(&mut Self)) -> Self {
        let mut verdict = Self::default();
        let played = catch_unwind(AssertUnwindSafe(|| play(&mut verdict)));
        verdict.require(played.is_ok(), || "the run did not get to its end".into());
        fleet.terminate();
        let logs = fleet.logs.lock().join("\n----\n");
        for (name, text) in EFFECTS {
            verdict.count(name, logs.matches(text).count() as u64);
        }
        verdict.count("commit replies lost", fleet.cluster.take_lost_commits());
        verdict.require(!logs.contains("panicked at"), || "a controller has panicked".into());
        if !verdict.violations.is_empty() {
            let path = format!("{}/chaos-{}-{}.log", env!("CARGO_TARGET_TMPDIR"), plan.scene.name, plan.seed);
            let parts = [verdict.violations.join("\n"), fleet.events.lock().join("\n"), logs];
            std::fs::write(&path, parts.join("\n\n")).unwrap();
            println!("the schedule and the controllers' logs are in {path}");
        }
        verdict
    }

    pub fn require(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds {
            self.violations.push(violation());
        }
    }

    /// Runs a command of Freshet's, which must exit with 0.
    pub fn require_success(&mut self, fleet: &Fleet<'_>, words: &[&str]) {
        let output = fleet.command(words).finish();
        self.require(output.code == Some(0), || format!("{words:?}: {}{}", output.stdout, output.stderr));
    }

    pub fn require_clean_stop(&mut self, fleet: &Fleet<'_>) {
        let statuses = fleet.terminate();
        let is_clean = statuses.iter().all(|status| *status == Some(0));
        self.require(is_clean, || format!("the controllers exited with {statuses:?}"));
    }

    pub fn count(&mut self, name: &'static str, count: u64) {
        let figure = self.figures.entry(name).or_default();
        *figure = if name.starts_with("most") { count.max(*figure) } else { count + *figure };
    }

    /// Takes in what a reader on another thread has found. It must have checked something.
    pub fn add(&mut self, reader: &str, found: Self) {
        self.require(!found.figures.is_empty(), || format!("{reader}: nothing was checked"));
        self.violations.extend(found.violations.iter().map(|violation| format!("{reader}: {violation}")));
        for (name, figure) in found.figures {
            self.count(name, figure);
        }
    }
}
