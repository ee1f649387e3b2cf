//! A reader's fetchers: one, or several if it has very many topics.
//!
//! librdkafka finds each topic of a reply by walking a list of all its topics, even if the reply is empty. With
//! 2,000 topics in one consumer that takes some 40 ms for each fetch, which a busy topic must wait out and an
//! idle controller pays all day. So no fetcher is given more than [`TOPICS_PER_FETCHER`].

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use super::clients::Clients;
use super::fetch_client::{FETCH_WAIT, Limits};
use super::fetched::Fetched;
use super::fetcher::Fetcher;
use super::positions::Start;
use crate::model::{OffsetRange, Result};

const TOPICS_PER_FETCHER: usize = 400;
/// A pool of more than [`FEW_FETCHERS`] asks less often whether its quiet topics are still quiet.
const LONG_FETCH_WAIT: Duration = Duration::from_millis(500);
const FEW_FETCHERS: usize = 2;

/// It is used like one [`Fetcher`]. A poll that looks topics up can overrun its timeout once for each fetcher.
pub struct FetcherPool {
    clients: Clients,
    /// The bytes that all the fetchers may hold together. They have equal shares.
    prefetch: usize,
    is_in_step: bool,
    /// How many partitions share one fetch, unless they are in step.
    spread: usize,
    /// Never empty, and never shrinks.
    fetchers: Vec<Fetcher>,
    /// Each topic's place, which is a position in `fetchers`. A topic keeps it while it is stopped, since its
    /// fetcher has learned how well it compresses.
    places: HashMap<String, usize>,
    /// The place of the fetcher that was polled last. They take turns, so that none starves another.
    turn: usize,
    /// Each fetcher signals here when something arrives in its empty queue.
    arrivals: Receiver<()>,
    on_arrival: SyncSender<()>,
}

impl Clients {
    pub fn fetcher_pool(&self, prefetch: usize) -> Result<FetcherPool> {
        let (on_arrival, arrivals) = sync_channel(1);
        let mut pool = FetcherPool {
            clients: self.clone(),
            prefetch,
            is_in_step: false,
            spread: 1,
            fetchers: Vec::new(),
            places: HashMap::new(),
            turn: 0,
            arrivals,
            on_arrival,
        };
        pool.add_fetcher()?;
        Ok(pool)
    }
}

impl FetcherPool {
    pub fn resume(&mut self, topic: &str, topic_id: Option<&str>, starts: &[Start]) -> Result<()> {
        if starts.is_empty() {
            return Ok(());
        }
        let place = match self.place_of(topic) {
            Some(place) => place,
            None => self.add_topic(topic)?,
        };
        self.fetchers[place].resume(topic, topic_id, starts)
    }

    pub fn stop(&mut self, topic: &str, partitions: impl IntoIterator<Item = i32>) -> Result<()> {
        match self.place_of(topic) {
            Some(place) => self.fetchers[place].stop(topic, partitions),
            None => Ok(()),
        }
    }

    pub fn extent(&self, topic: &str, partition: i32) -> Result<OffsetRange> {
        self.fetchers[self.place_of(topic).unwrap_or_default()].extent(topic, partition)
    }

    /// Topics with the same place share their fetches. `None` for a topic that has never been started.
    pub fn place_of(&self, topic: &str) -> Option<usize> {
        self.places.get(topic).copied()
    }

    #[inline]
    pub fn poll<T>(&mut self, timeout: Duration, mut handle: impl FnMut(Fetched<'_>) -> T) -> Option<T> {
        if let [only] = self.fetchers.as_mut_slice() {
            return only.poll(timeout, handle);
        }
        let mut deadline = None;
        loop {
            for _ in 0..self.fetchers.len() {
                self.turn = (self.turn + 1) % self.fetchers.len();
                if let Some(handled) = self.fetchers[self.turn].poll(Duration::ZERO, &mut handle) {
                    return Some(handled);
                }
            }
            // A signal may be for something that has been taken since, so there can be several waits.
            let now = Instant::now();
            let deadline = *deadline.get_or_insert(now + timeout);
            self.arrivals.recv_timeout(deadline.saturating_duration_since(now)).ok()?;
        }
    }

    /// A caller that does not poll must call this now and then, or the consumers' logs pile up.
    pub fn read_logs(&mut self) {
        self.fetchers.iter_mut().for_each(Fetcher::read_log);
    }

    /// Returns the topic's place.
    fn add_topic(&mut self, topic: &str) -> Result<usize> {
        let place = self.places.len() / TOPICS_PER_FETCHER;
        if place == self.fetchers.len() {
            self.add_fetcher()?;
        }
        self.places.insert(topic.to_owned(), place);
        Ok(place)
    }

    /// From now on, partitions are fetched so that they can advance together.
    pub fn keep_in_step(&mut self) {
        self.is_in_step = true;
        self.apply_limits();
    }

    /// Has this many partitions share each fetch. A change replaces every consumer.
    pub fn set_spread(&mut self, spread: usize) {
        self.spread = spread;
        self.apply_limits();
    }

    /// How many brokers the fetches go to, as far as that is known.
    pub fn brokers(&self) -> usize {
        self.clients.known_brokers.count().unwrap_or(1)
    }

    fn apply_limits(&mut self) {
        let limits = self.limits(self.fetchers.len());
        self.fetchers.iter_mut().for_each(|fetcher| fetcher.set_limits(limits));
    }

    /// Those of each of this many fetchers.
    fn limits(&self, count: usize) -> Limits {
        let fetch_wait = if count > FEW_FETCHERS { LONG_FETCH_WAIT } else { FETCH_WAIT };
        let limits = Limits::of_prefetch(self.prefetch / count, fetch_wait);
        if self.is_in_step { limits.in_step() } else { limits.with_spread(self.spread) }
    }

    /// The others give up some of their prefetch to the new fetcher.
    fn add_fetcher(&mut self) -> Result<()> {
        let limits = self.limits(self.fetchers.len() + 1);
        self.fetchers.push(Fetcher::new(&self.clients, limits, Some(self.on_arrival.clone()))?);
        self.apply_limits();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use rdkafka::ClientConfig;
    use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

    use super::*;
    use crate::kafka::demo::InProcessCluster;
    use crate::model::Offset;

    const PATIENCE: Duration = Duration::from_secs(60);
    const FIRST: [Start; 1] = [Start::at(0, Offset::ZERO)];

    struct Quiet {
        _kafka: InProcessCluster,
        producer: BaseProducer,
        pool: FetcherPool,
    }

    /// A pool that has read the first partition of the topics `t0` to `t999` to its end.
    fn a_thousand_quiet_topics() -> Quiet {
        let names: Vec<String> = (0..1000).map(|number| format!("t{number}")).collect();
        // On a busy machine the mock takes up to a second for each topic that it is told to create, but none
        // for those that a producer's request creates.
        let kafka = InProcessCluster::start(&[]).unwrap();
        let producer: BaseProducer =
            ClientConfig::new().set("bootstrap.servers", kafka.brokers()).create().unwrap();
        for name in &names {
            producer.client().fetch_metadata(Some(name), PATIENCE).unwrap();
        }
        let mut pool = Clients::of_brokers(&kafka.brokers()).fetcher_pool(18 << 20).unwrap();

        // The first topic keeps a fetch waiting at the broker while the others are started. If each of them
        // were looked up in a request of its own, and so waited for a fetch, the deadline would pass.
        let deadline = Instant::now() + PATIENCE;
        for group in [&names[..1], &names[1..]] {
            for name in group {
                pool.resume(name, None, &FIRST).unwrap();
            }
            let mut waiting: HashSet<&String> = group.iter().collect();
            while !waiting.is_empty() {
                assert!(Instant::now() < deadline, "{} topics were not read to their end", waiting.len());
                pool.poll(Duration::from_millis(20), |fetched| {
                    if let Fetched::End((topic, _), _) = fetched {
                        waiting.remove(&topic);
                    }
                });
            }
        }
        Quiet { _kafka: kafka, producer, pool }
    }

    impl Quiet {
        fn send(&self, topic: &str) {
            self.producer.send(BaseRecord::to(topic).partition(0).key("key").payload("value")).unwrap();
        }

        /// Each poll must be woken by an arrival, since its timeout fails the test.
        fn next_record(&mut self) -> (String, Offset) {
            loop {
                let record = self.pool.poll(PATIENCE, |fetched| match fetched {
                    Fetched::Record(topic, record, _) => Some((topic.to_owned(), record.offset)),
                    _ => None,
                });
                if let Some(record) = record.expect("nothing arrived") {
                    return record;
                }
            }
        }
    }

    #[test]
    fn many_topics_are_spread_over_fetchers_that_share_the_prefetch() {
        let mut quiet = a_thousand_quiet_topics();
        let pool = &mut quiet.pool;
        let places =
            ["t0", "t399", "t400", "t799", "t800", "t999"].map(|topic| pool.place_of(topic).unwrap());
        assert_eq!(places, [0, 0, 1, 1, 2, 2]);
        for fetcher in &pool.fetchers {
            assert_eq!(fetcher.limits_in_force(), Some(Limits::of_prefetch(6 << 20, LONG_FETCH_WAIT)));
        }

        // A topic that is stopped may come back, so its place is not given away.
        pool.stop("t0", [0]).unwrap();
        pool.resume("new", None, &FIRST).unwrap();
        assert_eq!(pool.place_of("new"), Some(2));
    }

    #[test]
    fn a_change_of_spread_loses_and_repeats_no_record() {
        let kafka = InProcessCluster::start(&[("a", 1)]).unwrap();
        let producer = ClientConfig::new().set("bootstrap.servers", kafka.brokers()).create().unwrap();
        let pool = Clients::of_brokers(&kafka.brokers()).fetcher_pool(18 << 20).unwrap();
        let mut quiet = Quiet { _kafka: kafka, producer, pool };
        (0..3).for_each(|_| quiet.send("a"));
        quiet.pool.resume("a", None, &FIRST).unwrap();
        for (offset, spread) in (0..).zip([1, 8, 1]) {
            quiet.pool.set_spread(spread);
            assert_eq!(quiet.next_record(), ("a".to_owned(), Offset(offset)));
            let limits = Limits::of_prefetch(18 << 20, FETCH_WAIT).with_spread(spread);
            assert_eq!(quiet.pool.fetchers[0].limits_in_force(), Some(limits));
        }
    }

    #[test]
    fn a_record_for_any_fetcher_wakes_a_poll_unless_its_topic_is_stopped() {
        let mut quiet = a_thousand_quiet_topics();
        quiet.pool.stop("t501", [0]).unwrap();
        quiet.send("t501");
        for topic in ["t999", "t500", "t0"] {
            quiet.send(topic);
            assert_eq!(quiet.next_record(), (topic.to_owned(), Offset::ZERO));
        }
        quiet.pool.resume("t501", None, &FIRST).unwrap();
        assert_eq!(quiet.next_record(), ("t501".to_owned(), Offset::ZERO));
    }
}
