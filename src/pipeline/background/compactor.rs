//! The thread that compacts the archive.

use crate::archive::{Archive, Compaction};
use crate::pipeline::shared::Board;
use crate::pipeline::topic::Activity;
use crate::telemetry::metrics::ARCHIVE_FAILURES;
use crate::telemetry::now_ms;

/// One controller compacts for all: the running one with the lowest id.
pub fn run(board: &Board, archive: &Archive) {
    while board.rest(board.config.settings.compaction_interval, |_| false) {
        let snapshot = board.lock().snapshot.clone().unwrap_or_default();
        if snapshot.controllers.keys().any(|id| *id < board.id && snapshot.is_live(id, now_ms())) {
            continue;
        }
        let mut index = board.index();
        let result =
            archive.attach(&mut index, &board.id).and_then(|()| archive.compact(&mut index, None, false));
        match &result {
            Ok(done) if *done == Compaction::default() => {}
            Ok(Compaction { merged, dropped_changes, swept_files }) => {
                tracing::info!(merged, dropped_changes, swept_files, "compacted")
            }
            Err(error) => {
                ARCHIVE_FAILURES.add([], 1);
                tracing::warn!("will try compacting again: {error}");
            }
        }
        for topic in board.lock().topics.values_mut() {
            match &result {
                Ok(_) => topic.retrying.remove(&Activity::Compact),
                Err(error) => topic.retrying.insert(Activity::Compact, format!("compacting: {error}")),
            };
        }
    }
}
