//! The thread that compacts the archive.

use std::time::{Duration, Instant};

use crate::archive::{Archive, Compaction};
use crate::model::{Response, Result};
use crate::pipeline::shared::Shared;
use crate::scheduler::Activity;
use crate::telemetry::metrics::ARCHIVE_FAILURES;
use crate::telemetry::now_ms;

/// Long enough for two controllers that both took the work for their own to learn of each other from the ledger.
const MIN_RETRY_PAUSE: Duration = Duration::from_secs(5);

/// One controller compacts for all.
pub fn run(shared: &Shared, archive: &Archive) {
    let interval = shared.config.settings.compaction_interval;
    let mut pause = interval;
    let mut has_failed_before = false;
    while shared.pause(pause) {
        let began = Instant::now();
        let is_own_work = shared.view(|view| view.is_first_controller(now_ms()));
        let result = if is_own_work { compact(shared, archive) } else { Ok(()) };
        pause = pause_after(&result, began.elapsed(), interval);
        let has_failed = result.is_err();
        if has_failed {
            ARCHIVE_FAILURES.add([], 1);
        }
        match result {
            // Another compaction, or a table command, may just have been quicker. That needs no person.
            Err(error) if error.response() == Response::Retry && !has_failed_before => {
                tracing::info!("will compact again: {}", error.cause);
            }
            result => _ = shared.tried(Activity::Compact, result),
        }
        has_failed_before = has_failed;
    }
}

/// A failure that may pass is tried again early, so that `status` does not show it long after it has. Such tries are
/// held to a tenth of the time, since each may rewrite many files.
fn pause_after(result: &Result<()>, took: Duration, interval: Duration) -> Duration {
    match result {
        Err(error) if error.response() == Response::Retry => interval.min(MIN_RETRY_PAUSE.max(10 * took)),
        _ => interval,
    }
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
    use crate::model::Error;

    #[test]
    fn only_a_failure_that_may_pass_is_tried_again_early_and_the_later_the_longer_it_took() {
        let seconds_after = |result: Result<()>, took| {
            pause_after(&result, Duration::from_secs(took), Duration::from_secs(300)).as_secs()
        };
        let outage = || Err(Error::outage("the store is away", "Wait"));
        assert_eq!([0, 2, 60].map(|took| seconds_after(outage(), took)), [5, 20, 300]);
        assert_eq!(seconds_after(Ok(()), 0), 300);
        assert_eq!(seconds_after(Err(Error::conflict("no rights", "Grant them")), 0), 300);
    }
}
