//! Keeps two indexes from sharing one consumer group, where each would get only some of the partitions.
//!
//! Each controller tags its committed offsets with its index's id. One that finds a fresh tag of another
//! index stays out of the group, and fails once that tag is renewed. If both have partitions, the one that
//! started later fails. Describing the group would be more direct, but librdkafka 2.16 aborts the process
//! if a broker goes down during that request.

use serde::{Deserialize, Serialize};

use crate::model::{Error, Millis, Result};

/// A tag that is older than this was left by a controller that has gone.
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
    /// The time on the other index's tag when it was first seen.
    first_seen_ms: Option<Millis>,
}

impl GroupGuard {
    pub fn new(index: &str, started_ms: Millis, controller: &str) -> Self {
        let own = CommitTag { index: index.into(), started_ms, controller: controller.into(), at_ms: 0 };
        Self { own, first_seen_ms: None }
    }

    /// The metadata for this controller's commits.
    pub fn tag(&self, at_ms: Millis) -> String {
        serde_json::to_string(&CommitTag { at_ms, ..self.own.clone() }).unwrap_or_default()
    }

    /// Whether another index seems to use the group. While one does, this controller stays out of the group.
    pub fn is_contested(&self) -> bool {
        self.first_seen_ms.is_some()
    }

    /// Fails once a controller of another index has written a second tag, and so is certainly running.
    pub fn observe(&mut self, tags: &[String], owns_any: bool, now_ms: Millis) -> Result<()> {
        let own = &self.own;
        let goes_first =
            |tag: &CommitTag| !owns_any || (tag.started_ms, &tag.index) < (own.started_ms, &own.index);
        let newest = tags
            .iter()
            .filter_map(|tag| serde_json::from_str::<CommitTag>(tag).ok())
            .filter(|tag| tag.index != own.index && now_ms - tag.at_ms < FRESH_MS && goes_first(tag))
            .max_by_key(|tag| tag.at_ms);
        match (newest, self.first_seen_ms) {
            (None, _) => self.first_seen_ms = None,
            (Some(other), None) => {
                tracing::warn!(
                    other = other.controller,
                    "the group was just used with another index; waiting to see whether it still is"
                );
                self.first_seen_ms = Some(other.at_ms);
            }
            (Some(other), Some(first_seen_ms)) if other.at_ms > first_seen_ms => {
                return Err(Error::usage(
                    format!(
                        "controller {} of this group writes to another index, and each would get only some partitions",
                        other.controller
                    ),
                    "Give both the same index.url, or give this one its own stream.kafka.group.id",
                ));
            }
            (Some(_), Some(_)) => {}
        }
        Ok(())
    }
}
