//! Structured logs on stderr, as text or JSON.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::filter::{FilterExt, Targets, filter_fn};
use tracing_subscriber::prelude::*;

/// Sends logs to stderr. `level` is for Freshet's own lines, and its libraries log at most warnings and errors.
pub fn install(level: Level, json: bool) {
    let filter = Targets::new().with_default(level.min(Level::WARN)).with_target("freshet", level);
    // OpenTelemetry would log every export that fails. Freshet logs those itself, with the cause, and less often.
    let filter = filter.and(filter_fn(|line| !line.name().starts_with("Export.Failed")));
    let lines =
        tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    let lines = if json {
        lines.json().flatten_event(true).boxed()
    } else {
        lines.with_ansi(stderr().is_terminal()).boxed()
    };
    // A program that embeds Freshet may have a subscriber of its own already.
    let _ = tracing_subscriber::registry().with(lines.with_filter(filter)).try_init();
}
