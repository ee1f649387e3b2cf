//! Where the scheduler's time comes from.

use std::time::Instant;

use crate::scheduler::Now;
use crate::telemetry::now_ms;

pub fn now() -> Now {
    Now { at: Instant::now(), ms: now_ms() }
}
