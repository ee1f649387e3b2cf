//! Which lanes are fetched at the moment: none that must wait for room, that the scan window holds, or that
//! would starve others.

use std::collections::BTreeMap;
use std::time::Instant;

use super::lanes::Lanes;
use crate::kafka::{Fetcher, Partition};
use crate::model::Result;
use crate::pipeline::shared::State;
use crate::pipeline::topic::Topic;
use crate::policy::memory::fairness::{LaneUse, must_give_way};
use crate::policy::memory::window::base_ms;

impl Lanes {
    /// Has the consumer fetch exactly the lanes that should be reading, each from where it stands.
    pub fn steer(&mut self, fetcher: &mut Fetcher) -> Result<()> {
        let (mut starting, mut stopping, now) = (Vec::new(), Vec::new(), Instant::now());
        // A wait may be for a record that was taken but not read. Only a stop makes the consumer give it again.
        let has_stopped = self.lanes.values().all(|lane| !lane.is_fetching);
        self.waits_until.take_if(|until| has_stopped && *until <= now);
        for (&partition, lane) in &mut self.lanes {
            let should_fetch = self.may_read
                && self.waits_until.is_none()
                && !lane.is_done()
                && !lane.gives_way
                && !lane.is_held;
            match (std::mem::replace(&mut lane.is_fetching, should_fetch), should_fetch) {
                (false, true) => {
                    starting.push((partition, lane.next()));
                    lane.moved.1 = now;
                }
                (true, false) => stopping.push(partition),
                _ => {}
            }
        }
        fetcher.stop(&self.topic, stopping)?;
        fetcher.start(&self.topic, starting)
    }

    /// For head lanes. A lane that has been fetched for a while in vain is stale until it moves.
    pub fn apply_window(&mut self, topic: &mut Topic) {
        // Lanes that are about to end must leave no time behind, which would hold the other readers' for good.
        let is_current = topic.head.generation == self.generation;
        let (Some(rules), now) = (topic.settings.window.filter(|_| is_current), Instant::now()) else {
            return;
        };
        for (partition, lane) in &mut self.lanes {
            let is_behind = topic.ends.get(partition).is_some_and(|end| end.stable > lane.next());
            if lane.next() != lane.moved.0 || !is_behind {
                (lane.moved, lane.is_stale) = ((lane.next(), now), false);
            }
            lane.is_stale |= lane.is_fetching && now - lane.moved.1 >= rules.stale_after;
            lane.time.is_live = is_behind && !lane.is_stale;
        }
        let own_ms = base_ms(self.lanes.values().map(|lane| lane.time));
        topic.scanning.by_reader.insert(self.post.number, (own_ms, 0));
        let (base_ms, window_ms) = (topic.scanning.base_ms(), topic.window_ms());
        for lane in self.lanes.values_mut() {
            lane.is_held = window_ms.is_some_and(|window_ms| lane.time.is_held(base_ms, window_ms));
        }
        let held = self.lanes.values().filter(|lane| lane.is_held).count();
        topic.scanning.by_reader.insert(self.post.number, (own_ms, held));
    }
}

/// Marks the lanes that must stop for a moment so that others get a fetch, by how far each has come
/// since the last look. While the consumer `is_idle`, none starves another.
pub fn share_fetches(topics: &mut BTreeMap<String, Lanes>, state: &State, is_idle: bool) {
    let mut uses = Vec::new();
    for (topic, lanes) in topics.iter_mut().filter(|_| !is_idle) {
        let ends = state.topics.get(topic).map(|topic| &topic.ends);
        for (&partition, lane) in lanes.lanes.iter_mut().filter(|(_, lane)| lane.is_fetching) {
            let (next, end) =
                (lane.next(), ends.and_then(|ends| ends.get(&partition)).map_or(0, |end| end.stable));
            let read = next - std::mem::replace(&mut lane.compared_at, next);
            uses.push(LaneUse { topic, partition, read, unread: end.min(lane.end) - next });
        }
    }
    let hogs: Vec<Partition> =
        must_give_way(&uses).iter().map(|lane| (lane.topic.to_owned(), lane.partition)).collect();
    for (topic, lanes) in topics {
        for (partition, lane) in &mut lanes.lanes {
            lane.gives_way = hogs.iter().any(|hog| (&hog.0, &hog.1) == (topic, partition));
        }
    }
}
