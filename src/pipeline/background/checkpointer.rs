//! The thread that copies SQLite's log into its database as the log grows. Otherwise the commit that sets off a
//! checkpoint waits for all of that, and for the disk, and every change behind that commit waits too.

use std::time::Duration;

use crate::index::NextCheckpoint;
use crate::pipeline::shared::Shared;

const INTERVAL: Duration = Duration::from_millis(200);
const SHORT_INTERVAL: Duration = Duration::from_millis(20);

pub fn run(shared: &Shared) {
    let mut index = shared.index();
    let mut next = NextCheckpoint::Later;
    while shared.pause(if next == NextCheckpoint::Soon { SHORT_INTERVAL } else { INTERVAL }) {
        next = index.checkpoint().unwrap_or_else(|error| {
            // The writer meets the same trouble, and reports it.
            tracing::debug!("SQLite's log cannot be copied to its database: {error}");
            NextCheckpoint::Later
        });
    }
}
