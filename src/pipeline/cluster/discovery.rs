//! The thread that keeps asking Kafka what there is: topics, their ids, partitions and end offsets.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use crate::config::NO_MATCH;
use crate::kafka::{Bound, Clients, Cluster, Partition};
use crate::model::{Offset, OffsetRange, Response, Result};
use crate::pipeline::shared::Shared;
use crate::policy::ledger::topic::TopicMetadata;
use crate::policy::ledger::watermark::{EndOffset, MAX_LISTING_MS};
use crate::scheduler::{Activity, End, Event, KafkaTopic, Phase, Thread, Unregistered};
use crate::telemetry::now_ms;

/// An idle partition's lag swings by this much above the timestamp buffer.
const ENDS_INTERVAL: Duration = Duration::from_millis(250);
const TOPICS_INTERVAL: Duration = Duration::from_secs(1);
/// Many partitions are asked about less often, up to a point, so that an idle controller stays idle.
const PARTITION_SPACING: Duration = Duration::from_millis(1);
const MAX_ENDS_INTERVAL: Duration = Duration::from_secs(2);

struct Discovery<'a> {
    shared: &'a Shared,
    clients: &'a Clients,
    cluster: &'a Cluster,
    /// The topics that this controller reads and that Kafka has described.
    topics: BTreeMap<String, Described>,
    /// The last stable offset of each partition, as of the last round.
    stable_ends: HashMap<Partition, Offset>,
    has_listed: bool,
}

struct Described {
    kafka: KafkaTopic,
    /// The partitions that have a leader.
    led: Vec<i32>,
}

pub fn run(shared: &Shared, clients: &Clients, cluster: &Cluster) {
    let mut discovery = Discovery {
        shared,
        clients,
        cluster,
        topics: BTreeMap::new(),
        stable_ends: HashMap::new(),
        has_listed: false,
    };
    let bell = shared.bell(Thread::Discovery);
    let mut list_at = Instant::now();
    while shared.view(|view| view.phase() < Phase::Close) {
        // Until the ledger has been read, it is not known which topics have been added or removed.
        if !shared.view(|view| view.has_read_ledger()) {
            bell.wait_until(Instant::now() + TOPICS_INTERVAL);
            continue;
        }
        let began = Instant::now();
        let interval = discovery.ends_interval();
        let mut listed = Ok(());
        if began >= list_at {
            listed = discovery.list_topics();
            let max_interval = Duration::from_millis(MAX_LISTING_MS as u64);
            list_at = began + TOPICS_INTERVAL.max(3 * interval).max(20 * began.elapsed()).min(max_interval);
        }
        let retry_at = shared.tried(Activity::ReachKafka, listed.and_then(|()| discovery.ask_ends()));
        let next_at = retry_at.unwrap_or(Instant::now() + interval);
        // A burst of news, such as many topics being added, is taken in by one listing.
        std::thread::sleep(next_at.saturating_duration_since(Instant::now()) / 25);
        if bell.wait_until(next_at) || retry_at.is_some() {
            list_at = began;
        }
    }
}

impl Discovery<'_> {
    fn ends_interval(&self) -> Duration {
        let partitions: usize = self.topics.values().map(|topic| topic.led.len()).sum();
        (PARTITION_SPACING * partitions as u32).clamp(ENDS_INTERVAL, MAX_ENDS_INTERVAL)
    }

    fn list_topics(&mut self) -> Result<()> {
        let mut found = self.cluster.topics()?;
        // The patterns are matched before the scheduler's lock is taken.
        let is_selected: Vec<(&String, bool)> =
            found.keys().map(|name| (name, self.shared.config.selects(name))).collect();
        let names: Vec<String> = self.shared.view(|view| {
            let wanted = is_selected.iter().filter(|(name, is_selected)| *is_selected || view.wants(name));
            wanted.map(|(name, _)| (*name).clone()).collect()
        });
        let config = &self.shared.config;
        if !self.has_listed && names.is_empty() && config.has_topics() && config.named_topics().is_empty() {
            tracing::warn!("{NO_MATCH}");
        }
        self.has_listed = true;
        let mut ids = self.cluster.topic_ids(&names.iter().map(String::as_str).collect::<Vec<_>>())?;
        self.topics.clear();
        let mut listed = BTreeMap::new();
        for name in names {
            let Some((info, id)) = found.remove(&name).zip(ids.remove(&name)) else {
                listed.insert(name, None);
                continue;
            };
            let id = if id.is_empty() { None } else { Some(id) };
            let kafka = KafkaTopic { id, partitions: info.partitions };
            listed.insert(name.clone(), Some(kafka.clone()));
            self.topics.insert(name, Described { kafka, led: info.led });
        }
        self.shared.step(Event::TopicsListed { asked: listed, others: found.into_keys().collect() });
        self.shared.view(|view| self.topics.retain(|name, _| view.wants(name)));
        self.measure_unregistered()
    }

    /// Gets the offsets that the ledger needs to take in what is new: a topic, or more partitions.
    fn measure_unregistered(&self) -> Result<()> {
        let mut due = self.shared.view(|view| view.unregistered());
        due.retain(|due| self.topics.contains_key(&due.topic));
        let led = || due.iter().flat_map(|due| self.led(&due.topic));
        let starts = self.cluster.offsets(led(), Bound::Start)?;
        let ends = self.cluster.offsets(led(), Bound::StableEnd)?;
        for due in &due {
            let kafka = &self.topics[&due.topic].kafka;
            let mut metadata = TopicMetadata {
                kafka_id: kafka.id.clone(),
                partitions: kafka.partitions,
                known_partitions: due.known_partitions,
                offsets: extents(&starts, &ends, due, kafka.partitions),
                refusal: None,
                is_first: false,
            };
            let chosen = self.choose_starts(due, &mut metadata);
            self.shared.tried_for(&due.topic, Activity::FindStart, chosen);
            self.shared.step(Event::TopicMeasured { topic: due.topic.clone(), metadata });
        }
        Ok(())
    }

    /// Moves a new topic's starts to where its properties say. An outage leaves it with no offsets.
    fn choose_starts(&self, due: &Unregistered, metadata: &mut TopicMetadata) -> Result<()> {
        let Some(from) = &due.start_from else { return Ok(()) };
        let Some(mut offsets) = metadata.offsets.take() else { return Ok(()) };
        match self.clients.starts(self.cluster, &due.topic, &offsets, from) {
            Ok(starts) => {
                for (offsets, start) in offsets.iter_mut().zip(starts) {
                    offsets.from = start;
                }
            }
            Err(error) if error.response() == Response::Retry => return Err(error),
            Err(error) => metadata.refusal = Some(error),
        }
        metadata.offsets = Some(offsets);
        Ok(())
    }

    fn led<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = (&'a str, i32)> {
        self.topics[topic].led.iter().map(move |partition| (topic, *partition))
    }

    fn ask_ends(&mut self) -> Result<()> {
        let asked_ms = now_ms();
        let ends = self.cluster.offsets(self.topics.keys().flat_map(|name| self.led(name)), Bound::End)?;
        // Where the end is still the stable end of the last round, no transaction is open.
        let mut moved = Vec::new();
        let mut stable_ends = HashMap::new();
        for (place @ (name, partition), end) in &ends {
            if self.stable_ends.get(place) == Some(end) {
                stable_ends.insert(place.clone(), *end);
            } else {
                moved.push((name.as_str(), *partition));
            }
        }
        stable_ends.extend(self.cluster.offsets(moved, Bound::StableEnd)?);
        self.stable_ends = stable_ends;

        let mut seen: BTreeMap<String, BTreeMap<i32, End>> = BTreeMap::new();
        for (place, end) in ends {
            let Some(&stable) = self.stable_ends.get(&place) else { continue };
            let (name, partition) = place;
            let end = End { seen: EndOffset { asked_ms, end }, stable: stable.min(end) };
            seen.entry(name).or_default().insert(partition, end);
        }
        self.shared.step(Event::EndsSeen(seen));
        Ok(())
    }
}

/// Each partition's offsets, or `None` if one that matters gave no answer. An added partition is read from 0
/// whatever it says, so it need not answer. Waiting for it would hide the lag of those added with it.
fn extents(
    starts: &HashMap<Partition, Offset>,
    ends: &HashMap<Partition, Offset>,
    due: &Unregistered,
    partitions: i32,
) -> Option<Vec<OffsetRange>> {
    let of_partition = |partition: i32| {
        let place = (due.topic.clone(), partition);
        let is_added = due.known_partitions > 0 && partition >= due.known_partitions;
        match starts.get(&place).zip(ends.get(&place)) {
            Some((&start, &end)) => Some(OffsetRange::new(start, end)),
            None if is_added => Some(OffsetRange::default()),
            None => None,
        }
    };
    (0..partitions).map(of_partition).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_added_partition_may_be_without_a_leader() {
        let offsets = HashMap::from([(("t".to_owned(), 0), Offset(7)), (("t".to_owned(), 1), Offset(8))]);
        let ends = |known_partitions| {
            let due = Unregistered { topic: "t".into(), known_partitions, start_from: None };
            Some(extents(&offsets, &offsets, &due, 3)?.iter().map(|offsets| offsets.to.0).collect())
        };
        assert_eq!([0, 2, 3].map(ends), [None, Some(vec![7, 8, 0]), None]);
    }
}
