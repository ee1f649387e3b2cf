//! The time, as the scheduler is told it.

use std::time::Instant;

use crate::model::Millis;

/// One moment on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For deadlines, since it never steps back.
    pub at: Instant,
    /// For what is stored, or compared with the timestamps of records.
    pub ms: Millis,
}
