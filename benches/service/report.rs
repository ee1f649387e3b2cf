//! The command line's flags, and results as Markdown tables or as lines of JSON.

use itertools::Itertools;
use serde_json::{Map, Value};

pub struct Report {
    benchmark: &'static str,
    headings: Vec<&'static str>,
}

fn has_flag(flag: &str) -> bool {
    std::env::args().any(|word| word == flag)
}

pub fn is_quick() -> bool {
    has_flag("--quick")
}

pub fn has_peer() -> bool {
    !has_flag("--no-peer")
}

pub fn has_released() -> bool {
    has_flag("--with-released")
}

/// A workload's size, or a tenth of it in quick mode.
pub fn scaled(size: usize) -> usize {
    if is_quick() { size / 10 } else { size }
}

/// How often a measurement is made, for a median.
pub fn rounds() -> usize {
    if is_quick() { 1 } else { 3 }
}

/// Runs `measure` once for each of the [`rounds`].
pub fn repeat<T>(measure: impl FnMut() -> T) -> Vec<T> {
    std::iter::repeat_with(measure).take(rounds()).collect()
}

/// Rounds to three significant digits. Runs differ from each other by more than that.
pub fn figure(value: f64) -> Value {
    let rounded: f64 = format!("{value:.2e}").parse().unwrap();
    if rounded.abs() >= 100.0 { (rounded as i64).into() } else { rounded.into() }
}

impl Report {
    pub fn new(benchmark: &'static str) -> Self {
        Self { benchmark, headings: Vec::new() }
    }

    pub fn row(&mut self, cells: &[(&'static str, Value)]) {
        if has_flag("--json") {
            let mut row: Map<_, _> =
                cells.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
            row.insert("benchmark".into(), self.benchmark.into());
            println!("{}", Value::Object(row));
            return;
        }
        let headings: Vec<&str> = cells.iter().map(|(heading, _)| *heading).collect();
        if self.headings.is_empty() {
            println!("\n## {}", self.benchmark);
        }
        if headings != self.headings {
            println!("\n| {} |\n|{}", headings.join(" | "), "---|".repeat(headings.len()));
            self.headings = headings;
        }
        let text = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        println!("| {} |", cells.iter().map(|(_, value)| text(value)).join(" | "));
    }
}
