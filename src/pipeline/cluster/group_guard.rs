//! Two indexes that shared a group would each get only some of its partitions. Controllers find each
//! other out by the notes on their committed offsets, and the later one gives way.
//!
//! Describing the group would be more direct, but librdkafka 2.16 aborts the process if a broker goes
//! down during that request.

use serde::{Deserialize, Serialize};

use crate::model::{Error, Millis, Result};

/// A note that is older than this was left by a controller that has gone.
const FRESH_MS: Millis = 8000;

#[derive(Clone, Serialize, Deserialize)]
struct CommitTag {
    index: String,
    started_ms: Millis,
    controller: String,
    /// Zero once the controller has stopped.
    at_ms: Millis,
}

pub struct GroupGuard {
    own: CommitTag,
    /// The time on the rival's note when it was first seen.
    first_seen: Option<Millis>,
}

impl GroupGuard {
    pub fn new(index: &str, started_ms: Millis, controller: &str) -> Self {
        Self {
            own: CommitTag { index: index.into(), started_ms, controller: controller.into(), at_ms: 0 },
            first_seen: None,
        }
    }

    pub fn note(&self, at_ms: Millis) -> String {
        serde_json::to_string(&CommitTag { at_ms, ..self.own.clone() }).unwrap_or_default()
    }

    /// While it is, this controller stays out of the group.
    pub fn is_contested(&self) -> bool {
        self.first_seen.is_some()
    }

    /// Fails once a rival has written a second note, and so is certainly running.
    pub fn observe(&mut self, notes: &[String], owns_any: bool, now: Millis) -> Result<()> {
        let foreign = notes
            .iter()
            .filter_map(|note| serde_json::from_str::<CommitTag>(note).ok())
            .filter(|note| note.index != self.own.index);
        let prevails = |note: &CommitTag| {
            !owns_any || (note.started_ms, &note.index) < (self.own.started_ms, &self.own.index)
        };
        let Some(rival) = foreign
            .filter(|note| now - note.at_ms < FRESH_MS && prevails(note))
            .max_by_key(|note| note.at_ms)
        else {
            self.first_seen = None;
            return Ok(());
        };
        if self.first_seen.is_none() {
            tracing::warn!(
                rival = rival.controller,
                "the group was just used with another index; waiting to see whether it still is"
            );
        }
        if *self.first_seen.get_or_insert(rival.at_ms) >= rival.at_ms {
            return Ok(());
        }
        Err(Error::usage(
            format!(
                "controller {} of this group writes to another index, and each would get only some partitions",
                rival.controller
            ),
            "Give both the same index.url, or give this one its own stream.kafka.group.id",
        ))
    }
}
