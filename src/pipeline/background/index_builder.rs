//! The thread that builds secondary indexes, so that no writer waits for a build.

use std::time::Duration;

use crate::pipeline::shared::{Shared, Waited};
use crate::scheduler::{Outcome, Worker};

/// Builds are rare, so the connection is given back after this long without one.
const IDLE: Duration = Duration::from_millis(250);

pub fn run(shared: &Shared) {
    let mut index = shared.index();
    loop {
        match shared.wait_for_job(Worker::IndexBuilder, IDLE) {
            Waited::Job(job) => {
                let result = index.build_indexes(&job.topic, &job.settings.table, job.indexing);
                shared.end_job(job, result.map(|()| Outcome::default()));
            }
            Waited::Idle => index.disconnect(),
            Waited::Done => return,
        }
    }
}
