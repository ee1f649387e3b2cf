//! The ids that a consumer fetches its topics by.
//!
//! librdkafka goes on at the same offset when a topic is deleted and made again, and says so only in its debug log. That line is
//! written before any record is fetched by the new id.

use std::collections::HashMap;
use std::time::Duration;

use super::ffi::{NO_ID, Queue};

/// librdkafka's `debug` context that has the line.
pub const DEBUG_CONTEXT: &str = "metadata";

pub struct TopicIds {
    /// The consumer's log. It grows with every refresh of its metadata, so it must be read even while no record is.
    log: Queue,
    /// Whether the user has asked for that log too.
    is_log_wanted: bool,
    fetched: HashMap<String, String>,
}

impl TopicIds {
    pub fn new(log: Queue, is_log_wanted: bool) -> Self {
        Self { log, is_log_wanted, fetched: HashMap::new() }
    }

    /// Reads the log to its end, and passes each topic that has a new id to `on_change`.
    #[inline]
    pub fn read_log(&mut self, mut on_change: impl FnMut(&str)) {
        while !self.log.is_empty()
            && let Some(event) = self.log.poll(Duration::ZERO)
        {
            let line = event.log_line().unwrap_or_default();
            if self.is_log_wanted {
                tracing::debug!("librdkafka: {line}");
            }
            if let Some((topic, id)) = read_change(line) {
                self.fetched.insert(topic.to_owned(), id.to_owned());
                on_change(topic);
            }
        }
    }

    /// `None` until the log has named one.
    pub fn of(&self, topic: &str) -> Option<&str> {
        self.fetched.get(topic).map(String::as_str)
    }
}

/// The topic and its new id, if that is what a line is about.
fn read_change(line: &str) -> Option<(&str, &str)> {
    let (before, ids) = line.split_once(" changed id from ")?;
    let (_, topic) = before.rsplit_once("Topic ")?;
    let (_, id) = ids.split_once(" to ")?;
    (id != NO_ID).then_some((topic, id))
}
