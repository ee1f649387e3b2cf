//! Keeps a backlog from using up every fetch.
//!
//! A fetch is filled from its first partition on. librdkafka rotates them, but starts again from the
//! same one whenever its prefetch queue has been full. So while decoding is the bottleneck, it reads one
//! partition to its end before any other.

/// A lane that moves this far between two looks has a backlog, and one with less to go is nearly live.
const BACKLOG_OFFSETS: i64 = 1000;

#[derive(Clone, Copy, Debug)]
pub struct LaneUse<'a> {
    pub topic: &'a str,
    pub partition: i32,
    /// Offsets read since the last look.
    pub read: i64,
    /// Offsets known to lie ahead.
    pub unread: i64,
}

impl LaneUse<'_> {
    pub fn has_backlog(&self) -> bool {
        self.unread >= BACKLOG_OFFSETS
    }
}

/// The lanes that should stop for a moment. Stopping wastes their prefetch, so one topic's backlogs
/// do not yield to each other.
pub fn must_yield<'a>(lanes: &[LaneUse<'a>]) -> Vec<LaneUse<'a>> {
    let hogs: Vec<&str> =
        lanes.iter().filter(|lane| lane.read >= BACKLOG_OFFSETS).map(|lane| lane.topic).collect();
    if hogs.is_empty() {
        return Vec::new();
    }
    let mut starved = lanes.iter().filter(|lane| lane.read == 0 && lane.unread > 0);
    // Every backlog that could take a hog's place must stop with it.
    let backlogs = lanes.iter().filter(|lane| lane.has_backlog()).copied();
    if starved.clone().any(|lane| !lane.has_backlog()) {
        backlogs.collect()
    } else if starved.any(|lane| !hogs.contains(&lane.topic)) {
        backlogs.filter(|lane| hogs.contains(&lane.topic)).collect()
    } else {
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_yields_to_another_topic_or_to_a_nearly_live_lane() {
        let hog = LaneUse { topic: "a", partition: 0, read: 100_000, unread: 1_000_000 };
        let yields = |topic, read, unread| {
            !must_yield(&[hog, LaneUse { topic, partition: 1, read, unread }]).is_empty()
        };
        assert!(yields("b", 0, 1_000_000) && yields("a", 0, 3));
        assert!(!yields("a", 0, 1_000_000) && !yields("b", 0, 0) && !yields("b", 2, 3));
        let next_in_line = LaneUse { partition: 1, read: 0, ..hog };
        assert_eq!(
            must_yield(&[hog, next_in_line, LaneUse { topic: "b", unread: 1, ..next_in_line }]).len(),
            2
        );
    }
}
