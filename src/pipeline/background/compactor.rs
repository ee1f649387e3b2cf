//! The thread that compacts the archive.

use crate::archive::{Archive, Compaction};
use crate::model::Result;
use crate::pipeline::shared::Shared;
use crate::scheduler::Activity;
use crate::telemetry::metrics::ARCHIVE_FAILURES;
use crate::telemetry::now_ms;

/// One controller compacts for all.
pub fn run(shared: &Shared, archive: &Archive) {
    while shared.pause(shared.config.settings.compaction_interval) {
        let is_own_work = shared.view(|view| view.is_first_controller(now_ms()));
        let result = if is_own_work { compact(shared, archive) } else { Ok(()) };
        if result.is_err() {
            ARCHIVE_FAILURES.add([], 1);
        }
        shared.tried(Activity::Compact, result);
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
