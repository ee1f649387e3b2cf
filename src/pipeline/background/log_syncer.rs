//! The thread that writes SQLite's log to disk as it grows. Otherwise the commit that sets off a checkpoint waits for
//! all of it at once, and every change behind that commit waits too.

use std::time::Duration;

use crate::pipeline::shared::Shared;

const INTERVAL: Duration = Duration::from_millis(200);

pub fn run(shared: &Shared) {
    let index = shared.index();
    while shared.pause(INTERVAL) {
        if let Err(error) = index.make_durable() {
            tracing::warn!("SQLite's log cannot be written to disk: {error}");
            return;
        }
    }
}
