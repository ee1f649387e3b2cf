//! What Freshet tells its operators: logs and metrics.

mod export;
pub mod logs;
pub mod metrics;
mod otlp;
mod recorder;
mod topic_gauges;

use std::time::{SystemTime, UNIX_EPOCH};

pub use self::export::Exporters;
pub use self::topic_gauges::TopicGauges;
use crate::model::Millis;

/// The wall clock. Pure code does not call this, and is given the time as an argument.
pub fn now_ms() -> Millis {
    now_us() / 1000
}

/// The same in microseconds.
pub fn now_us() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}
