//! The circuit breakers: the reasons for which a jump is refused.

use serde::{Deserialize, Serialize};

/// The names are stored in the ledger, and label a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Breaker {
    Paused,
    MaxSegments,
    MaxConcurrent,
    Collisions,
    Retention,
}

impl Breaker {
    pub const ALL: [Self; 5] =
        [Self::Paused, Self::MaxSegments, Self::MaxConcurrent, Self::Collisions, Self::Retention];

    pub fn name(self) -> &'static str {
        match self {
            Self::Paused => "paused",
            Self::MaxSegments => "max_segments",
            Self::MaxConcurrent => "max_concurrent",
            Self::Collisions => "collisions",
            Self::Retention => "retention",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::Paused => {
                "Clear realtime.segment.offsetAutoReset.pause, or run `freshet topic rearm` after an auto-pause"
            }
            Self::MaxSegments => "Raise realtime.segment.offsetAutoReset.maxSegmentsBeforeBackfillSkip",
            Self::MaxConcurrent => {
                "Wait for another topic's backfill to end, or raise \
                 controller.realtime.offsetAutoReset.maxConcurrentBackfillsPerController"
            }
            Self::Collisions => "Find out why the head keeps falling behind, then run `freshet topic rearm`",
            Self::Retention => {
                "Raise the topic's retention.ms, retention.bytes or delete.retention.ms, and let Freshet \
                 describe its configuration"
            }
        }
    }
}
