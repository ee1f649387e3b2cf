//! The thread that compacts the archive.

use std::time::Duration;

use crate::archive::{Archive, Compaction};
use crate::model::{Response, Result};
use crate::pipeline::shared::Shared;
use crate::policy::retry::Backoff;
use crate::scheduler::Activity;
use crate::telemetry::metrics::ARCHIVE_FAILURES;
use crate::telemetry::now_ms;

/// Long enough for two controllers that each think they should compact to see each other in the ledger.
const FIRST_RETRY_PAUSE: Duration = Duration::from_secs(5);

/// One controller compacts for all.
pub fn run(shared: &Shared, archive: &Archive) {
    let interval = shared.config.settings.compaction_interval;
    // How many tries in a row have failed in a way that may pass.
    let mut failures = 0;
    while shared.pause(pause_after(failures, interval)) {
        let is_own_work = shared.view(|view| view.is_first_controller(now_ms()));
        let result = if is_own_work { compact(shared, archive) } else { Ok(()) };
        if result.is_err() {
            ARCHIVE_FAILURES.add([], 1);
        }
        let may_pass = result.as_ref().is_err_and(|error| error.response() == Response::Retry);
        failures = if may_pass { failures.saturating_add(1) } else { 0 };
        match result {
            // Another compaction, or a table command, may just have been quicker. That needs no person.
            Err(error) if failures == 1 => tracing::info!("will compact again: {}", error.cause),
            result => _ = shared.tried(Activity::Compact, result),
        }
    }
}

/// A failure is tried again early, so that `status` does not show it long after it has passed. The pause doubles up to
/// the interval, since each try may rewrite many files.
fn pause_after(failures: u32, interval: Duration) -> Duration {
    let backoff = Backoff { first: FIRST_RETRY_PAUSE, longest: interval };
    if failures == 0 { interval } else { backoff.pause_after(failures) }
}

fn compact(shared: &Shared, archive: &Archive) -> Result<()> {
    let mut index = shared.index();
    archive.attach(&mut index, &shared.id)?;
    let done = archive.compact(&mut index, None, false)?;
    if done != Compaction::default() {
        let Compaction { merged, dropped_changes, swept_files } = done;
        tracing::info!(merged, dropped_changes, swept_files, "compacted");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_after_a_failure_is_short_and_doubles_up_to_the_interval() {
        let seconds_after = |failures| pause_after(failures, Duration::from_secs(300)).as_secs();
        assert_eq!([0, 1, 2, 6, 7, u32::MAX].map(seconds_after), [300, 5, 10, 160, 300, 300]);
    }
}
