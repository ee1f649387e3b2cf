//! The thread that builds secondary indexes, so that no writer waits for a build.

use std::time::Duration;

use crate::pipeline::shared::{Shared, Waited};
use crate::scheduler::{Outcome, Worker};

/// Builds are rare, so the connection is given back after this long without one.
const IDLE: Duration = Duration::from_millis(250);

pub fn run(shared: &Shared) {
    let mut index = shared.index();
    loop {
        let waited = shared.work_once(Worker::IndexBuilder, IDLE, |job| {
            index.build_indexes(&job.topic, &job.settings.table, job.indexing)?;
            Ok(Outcome::default())
        });
        match waited {
            Waited::Worked => {}
            Waited::Idle => index.disconnect(),
            Waited::Done => return,
        }
    }
}
