//! The thread that copies SQLite's log into its database as the log grows. Otherwise the commit that sets off a
//! checkpoint waits for all of that, and for the disk, and every change behind that commit waits too.

use std::time::Duration;

use crate::pipeline::shared::Shared;

const INTERVAL: Duration = Duration::from_millis(200);

pub fn run(shared: &Shared) {
    let mut index = shared.index();
    while shared.pause(INTERVAL) {
        // The writer meets the same trouble, and reports it.
        if let Err(error) = index.checkpoint() {
            tracing::debug!("SQLite's log cannot be copied to its database: {error}");
        }
    }
}
