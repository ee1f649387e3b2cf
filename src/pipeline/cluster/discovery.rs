//! The thread that keeps asking Kafka what there is: topics, their ids, partitions and end offsets.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::pipeline::shared::Board;
use crate::pipeline::topic::{Bootstrap, End};

use crate::kafka::{Bound, Clients, Cluster, Partition, TopicInfo};
use crate::model::{Response, Result};
use crate::policy::ledger::topic::{TopicLedger, TopicMetadata};
use crate::policy::ledger::watermark::{EndOffset, MAX_LISTING_MS};
use crate::policy::retry::Backoff;
use crate::telemetry::now_ms;

/// An idle partition's lag swings by this much above the timestamp buffer.
const ENDS_INTERVAL: Duration = Duration::from_millis(250);
const TOPICS_INTERVAL: Duration = Duration::from_secs(1);
/// Many partitions are asked about less often, up to a point, so that an idle controller stays idle.
const PARTITION_SPACING: Duration = Duration::from_millis(1);
const MAX_INTERVAL: Duration = Duration::from_secs(2);

struct Survey<'a> {
    board: &'a Board,
    clients: &'a Clients,
    cluster: &'a Cluster,
    bootstrap: &'a crate::pipeline::AskToBootstrap,
    /// The topics that this controller reads and that Kafka has, with their ids.
    topics: BTreeMap<String, (TopicInfo, Option<String>)>,
    missing: BTreeSet<String>,
}

pub fn run(board: &Board, clients: &Clients, cluster: &Cluster, bootstrap: &crate::pipeline::AskToBootstrap) {
    let mut survey =
        Survey { board, clients, cluster, bootstrap, topics: BTreeMap::new(), missing: BTreeSet::new() };
    let mut backoff = Backoff::default();
    let mut list_at = Instant::now();
    // Until the ledger has been read, it is not known which topics have been added or removed.
    while board.rest(Duration::from_secs(1), |state| state.snapshot.is_some())
        && board.lock().snapshot.is_none()
    {}
    loop {
        let began = Instant::now();
        let is_news = std::mem::take(&mut board.lock().wants_survey);
        let partitions: usize = survey.topics.values().map(|(info, _)| info.led.len()).sum();
        let interval = (PARTITION_SPACING * partitions as u32).clamp(ENDS_INTERVAL, MAX_INTERVAL);
        let mut listed = Ok(());
        if is_news || began >= list_at {
            listed = survey.list_topics();
            list_at = began
                + TOPICS_INTERVAL
                    .max(3 * interval)
                    .max(20 * began.elapsed())
                    .min(Duration::from_millis(MAX_LISTING_MS as u64));
        }
        let pause = match listed.and_then(|()| survey.sight_ends()) {
            Ok(()) => {
                if backoff.succeed() {
                    tracing::info!("Kafka is answering again");
                }
                interval
            }
            Err(error) => {
                list_at = began;
                let pause = backoff.fail();
                if backoff.is_worth_logging() {
                    tracing::warn!("will try again: {error}");
                }
                pause
            }
        };
        // A burst of news, such as many topics starting, is taken in at once.
        std::thread::sleep(pause / 25);
        if !board.rest(pause, |state| state.wants_survey) {
            return;
        }
    }
}

impl Survey<'_> {
    fn list_topics(&mut self) -> Result<()> {
        let mut found = self.cluster.topics()?;
        let selected = Vec::from_iter(found.keys().filter(|name| self.board.config.selects(name)));
        let mut state = self.board.lock();
        for name in selected {
            if state.snapshot.as_ref().is_some_and(|snapshot| !snapshot.topics.contains_key(name)) {
                self.board.adopt_locked(&mut state, name, &TopicLedger::default());
            }
        }
        found.retain(|name, _| state.topics.contains_key(name));
        for (name, topic) in &mut state.topics {
            topic.in_kafka = found.contains_key(name);
            if topic.in_kafka {
                self.missing.remove(name);
            } else if self.missing.insert(name.clone()) {
                tracing::warn!(
                    topic = name,
                    "Kafka has no such topic, or this user may not see it; waiting for it"
                );
            }
        }
        state.has_surveyed = true;
        drop(state);
        let mut ids = self.cluster.topic_ids(&Vec::from_iter(found.keys().map(String::as_str)))?;
        let described = found.into_iter().filter_map(|(name, info)| Some((ids.remove(&name)?, name, info)));
        self.topics =
            described.map(|(id, name, info)| (name, (info, Some(id).filter(|id| !id.is_empty())))).collect();
        self.bootstrap_topics()
    }

    /// Has the ledger take in what is new: a topic, more partitions, or another topic under an old name.
    fn bootstrap_topics(&self) -> Result<()> {
        let state = self.board.lock();
        let due = Vec::from_iter(self.topics.iter().filter_map(|(name, (info, id))| {
            let topic = state.topics.get(name)?;
            let ledger = &topic.ledger;
            let differs = ledger.log.is_none()
                || info.partitions > ledger.partitions
                || ledger.check_identity(name, id.as_deref(), info.partitions).is_err();
            let is_first = topic.bootstrap == Bootstrap::First;
            let is_due =
                is_first || (topic.bootstrap == Bootstrap::Done && differs && ledger.failure.is_none());
            let start_from = (ledger.log.is_none()).then(|| topic.settings.start_from.clone());
            is_due.then_some((name.as_str(), info, id, is_first, start_from, ledger.partitions))
        }));
        drop(state);
        let led =
            || due.iter().flat_map(|(name, info, ..)| info.led.iter().map(|partition| (*name, *partition)));
        let (starts, ends) =
            (self.cluster.offsets(led(), Bound::Start)?, self.cluster.offsets(led(), Bound::StableEnd)?);
        for &(name, info, id, is_first, ref start_from, known) in &due {
            let of_all = |offsets| of_all(offsets, name, known, info.partitions);
            let (mut offsets, mut refusal) = (of_all(&starts).zip(of_all(&ends)), None);
            if let Some(((starts, ends), from)) = offsets.as_mut().zip(start_from.as_ref()) {
                let held = Vec::from_iter(starts.iter().zip(&*ends).map(|(start, end)| *start..*end));
                match self.clients.starts(self.cluster, name, &held, from) {
                    Ok(chosen) => *starts = chosen,
                    Err(error) if error.response() == Response::Retry => {
                        tracing::warn!(topic = name, "will try again: {error}");
                        offsets = None;
                    }
                    Err(error) => refusal = Some(error),
                }
            }
            let sighted = TopicMetadata {
                kafka_id: id.clone(),
                partitions: info.partitions,
                offsets,
                refusal,
                is_first,
            };
            // Marked first, since the answer may come at once.
            let mark = |from: Option<Bootstrap>, to: Bootstrap| {
                let mut state = self.board.lock();
                let topic = state
                    .topics
                    .get_mut(name)
                    .filter(|topic| from.is_none_or(|from| topic.bootstrap == from));
                topic.into_iter().for_each(|topic| topic.bootstrap = to);
            };
            if is_first {
                mark(None, Bootstrap::Asked);
            }
            if !(self.bootstrap)(name, sighted) {
                mark(Some(Bootstrap::Asked), Bootstrap::First);
            }
        }
        Ok(())
    }

    fn sight_ends(&self) -> Result<()> {
        let asked_ms = now_ms();
        let led = self
            .topics
            .iter()
            .flat_map(|(name, (info, _))| info.led.iter().map(|partition| (name.as_str(), *partition)));
        let ends = self.cluster.offsets(led, Bound::End)?;
        // Where the end has not moved and nothing was held back, the stable end is known already.
        let state = self.board.lock();
        let has_moved = |((name, partition), end): &(&Partition, &i64)| {
            state
                .topics
                .get(name)
                .and_then(|topic| topic.ends.get(partition))
                .is_none_or(|known| known.stable != **end)
        };
        let moved: HashMap<&Partition, &i64> = ends.iter().filter(has_moved).collect();
        drop(state);
        let stable = self
            .cluster
            .offsets(moved.keys().map(|(name, partition)| (name.as_str(), *partition)), Bound::StableEnd)?;

        let mut state = self.board.lock();
        for (place @ (name, partition), &end) in &ends {
            let Some(topic) = state.topics.get_mut(name) else { continue };
            let (info, id) = &self.topics[name];
            let stable = if moved.contains_key(place) { stable.get(place).copied() } else { Some(end) };
            if let Some(stable) =
                stable.filter(|_| topic.ledger.check_identity(name, id.as_deref(), info.partitions).is_ok())
            {
                topic.sight(
                    *partition,
                    End { sighting: EndOffset { asked_ms, end }, stable: stable.min(end) },
                    asked_ms,
                );
            }
        }
        Ok(())
    }
}

/// The offsets of all `partitions`, of which the ledger has `known`. An added one is owed from 0 whatever it says, so
/// its silence holds nothing up. Meanwhile no lag would be reported for the others that were added with it.
fn of_all(offsets: &HashMap<Partition, i64>, topic: &str, known: i32, partitions: i32) -> Option<Vec<i64>> {
    let of = |partition: i32| {
        let is_added = known > 0 && partition >= known;
        offsets.get(&(topic.to_owned(), partition)).copied().or(is_added.then_some(0))
    };
    (0..partitions).map(of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_added_partition_may_be_without_a_leader() {
        let offsets = HashMap::from([(("t".to_owned(), 0), 7), (("t".to_owned(), 1), 8)]);
        assert_eq!([0, 2, 3].map(|known| of_all(&offsets, "t", known, 3)), [None, Some(vec![7, 8, 0]), None]);
    }
}
