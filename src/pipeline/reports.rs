//! Turns the scheduler's reports into log lines and counts.

use crate::scheduler::{Activity, JobKind, Report};
use crate::telemetry::metrics::{ARCHIVE_FAILURES, BAND_CROSSINGS, FAILURES, RELEASES, WINDOW_ADJUSTMENTS};

pub fn emit(report: &Report) {
    match report {
        // The reloader logs each of its outcomes itself.
        Report::Failing { activity: Activity::Reload, .. }
        | Report::Recovered { activity: Activity::Reload, .. } => {}
        Report::Failing { topic, activity, error } => {
            tracing::warn!(topic, activity = activity.name(), "will try again: {error}");
        }
        Report::Recovered { topic, activity } => {
            tracing::info!(topic, activity = activity.name(), "the outage has ended");
        }
        Report::JobFailed { kind: JobKind::Archive, .. } => ARCHIVE_FAILURES.add([], 1),
        Report::JobFailed { topic, will_retry, .. } => {
            FAILURES.add([topic, if *will_retry { "outage" } else { "refused" }], 1);
        }
        Report::Fenced { topic, error } => {
            tracing::warn!(topic, "fenced: {error}");
            FAILURES.add([topic, "fenced"], 1);
        }
        Report::WentBack { topic } => {
            tracing::warn!(
                topic,
                "the ledger has gone back, as after a failover or a restore; starting over from it"
            );
        }
        Report::MemoryReleased { topic } => RELEASES.add([topic], 1),
        Report::WindowReacted { topic, reaction } => {
            if let Some(reason) = reaction.reason {
                WINDOW_ADJUSTMENTS.add([topic, reason.name()], 1);
            }
            if reaction.crossed_band {
                BAND_CROSSINGS.add([topic], 1);
            }
        }
        // The lag sampler ends its series.
        Report::Departed { .. } => {}
    }
}
