//! When a topic's secondary indexes are built. An index costs far less to build after a load than to keep up with one.
//!
//! A load is the backlog that a controller finds when it first sees the topic, or a snapshot that is still coming in.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::policy::shaping::Indexing;

/// Indexes wait no longer than this for a snapshot, since some producers mark every row as part of one.
const MAX_SNAPSHOT_WAIT: Duration = Duration::from_secs(3600);

pub struct Indexes {
    /// The topic's tables, properties or partitions have changed since the last `BuildIndexes` job.
    pub are_unchecked: bool,
    /// The last `BuildIndexes` job built nothing, and only recorded that the indexes wait for a load.
    are_deferred: bool,
    /// From the first row of the latest snapshot, until that is taken to be over unless more of its rows come.
    snapshot: Range<Instant>,
}

impl Indexes {
    pub fn new(now: Instant) -> Self {
        Self { are_unchecked: true, are_deferred: false, snapshot: now..now }
    }

    /// A head lane has read rows of a snapshot, which is over once none has come for `pause`.
    pub fn hear_snapshot(&mut self, now: Instant, pause: Duration) {
        let start = if now < self.snapshot.end { self.snapshot.start } else { now };
        self.snapshot = start..now + pause;
    }

    pub fn snapshot_wait_ends_at(&self) -> Instant {
        self.snapshot.end.min(self.snapshot.start + MAX_SNAPSHOT_WAIT)
    }

    pub fn begin_job(&mut self, indexing: Indexing) {
        self.are_unchecked = false;
        self.are_deferred = indexing == Indexing::AfterLoad;
    }

    pub fn need_job(&self, has_first_backlog: impl FnOnce() -> bool) -> bool {
        self.are_unchecked || (self.are_deferred && !has_first_backlog())
    }

    /// When the next `BuildIndexes` job is due. While the indexes are unchecked it does not wait for a snapshot,
    /// since it must at least tell `status` that they are deferred.
    pub fn due_at(&self, needed_since: Instant) -> Instant {
        if self.are_unchecked { needed_since } else { needed_since.max(self.snapshot_wait_ends_at()) }
    }
}
