//! A thread that runs head lanes, or backfill lanes, on its own pool of consumers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::fetch_troubles::FetchTroubles;
use super::topic_lanes::{Blocked, TopicLanes};
use crate::decode::Registry;
use crate::kafka::{Fetched, FetcherPool, Partition};
use crate::model::{Anchor, Error, LaneKind, Record, Response, Result, Tablet};
use crate::pipeline::bell::Bell;
use crate::pipeline::shared::Shared;
use crate::policy::ledger::topic::recreated;
use crate::policy::memory::fairness::{LaneUse, must_yield};
use crate::policy::memory::fetch_order::FetchOrder;
use crate::scheduler::{Activity, Chunk, Event, ReaderId, Thread};
use crate::status::LOST_REMEDY;

/// How long a quiet topic's records wait while another topic keeps the consumer busy.
const LINGER: Duration = Duration::from_millis(50);
/// Reading the clock for each record would cost as much as a small record's decoding.
const POLLS_PER_CLOCK_READ: u64 = 256;
/// How long a reader whose topics are all full waits for room, before it pauses the lanes and so drops their prefetch.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often it is decided anew which lanes to fetch, and so the longest that one yields.
const SHARING_INTERVAL: Duration = Duration::from_millis(250);
const IDLE_POLL: Duration = Duration::from_millis(25);
const IDLE_WAIT: Duration = Duration::from_secs(1);
const REGISTRY_RETRY: Duration = Duration::from_millis(500);

struct Reader<'a> {
    shared: &'a Shared,
    id: ReaderId,
    bell: &'a Bell,
    registry: &'a Registry,
    topics: BTreeMap<String, TopicLanes>,
    /// The topics whose lanes may differ from what the consumer is assigned.
    unsynced: BTreeSet<String>,
    troubles: FetchTroubles,
    order: FetchOrder,
    /// Since when some records have been waiting to go into a chunk.
    open_since: Option<Instant>,
    /// Some records have waited long enough, and still wait for the other half of a key change.
    has_waiting_chunk: bool,
    share_at: Instant,
    has_yielding_lanes: bool,
    is_gated: bool,
    should_stop: bool,
}

/// What to do after a poll, once the message that it gave is no longer borrowed.
enum Then {
    PollAgain,
    Flush(String),
    Halt(String, Error),
    Relocate(Partition),
}

pub fn run(shared: &Shared, id: ReaderId, mut fetchers: FetcherPool, registry: &Registry) {
    let mut reader = Reader {
        shared,
        id,
        bell: shared.bell(Thread::Reader(id)),
        registry,
        topics: BTreeMap::new(),
        unsynced: BTreeSet::new(),
        troubles: FetchTroubles::default(),
        order: FetchOrder::default(),
        open_since: None,
        has_waiting_chunk: false,
        share_at: Instant::now(),
        has_yielding_lanes: false,
        is_gated: false,
        should_stop: false,
    };
    // An error here is librdkafka refusing a valid call, after which its positions cannot be trusted.
    if let Err(error) = reader.run(&mut fetchers) {
        shared.fail(error);
    }
    // Closing a consumer has no deadline, and there is nothing to wait for.
    std::thread::spawn(move || drop(fetchers));
}

impl Reader<'_> {
    fn run(&mut self, fetchers: &mut FetcherPool) -> Result<()> {
        for polls in 0u64.. {
            // A gated reader does not poll. What librdkafka has prefetched stays in its queue, and it fetches no
            // more once that is full.
            let is_waiting = self.is_gated || (self.topics.is_empty() && self.unsynced.is_empty());
            if self.bell.hear()
                || (is_waiting && !self.should_stop && self.bell.wait_until(Instant::now() + IDLE_WAIT))
            {
                self.take_news(fetchers)?;
            }
            if self.should_stop {
                break;
            }
            self.sync_assignment(fetchers)?;
            if self.is_gated {
                fetchers.read_logs();
                continue;
            }
            let may_wait = self.open_since.is_none() && !self.topics.is_empty();
            let timeout = if may_wait { IDLE_POLL } else { Duration::ZERO };
            match fetchers.poll(timeout, |fetched| self.take(fetched)) {
                Some(Then::PollAgain) => {
                    if polls % POLLS_PER_CLOCK_READ == 0
                        && self.open_since.is_some_and(|since| since.elapsed() >= LINGER)
                    {
                        self.flush_open(fetchers, true)?;
                        self.share_fetches(fetchers, false)?;
                    }
                }
                // The prefetch has run dry, so this is as large as the chunks will get.
                None => {
                    self.flush_open(fetchers, self.id.lane == LaneKind::Backfill)?;
                    self.share_fetches(fetchers, may_wait)?;
                }
                Some(Then::Flush(topic)) => self.flush(fetchers, &topic, None)?,
                Some(Then::Halt(topic, error)) => self.flush(fetchers, &topic, Some(error))?,
                Some(Then::Relocate((topic, partition))) => self.relocate(fetchers, &topic, partition)?,
            }
        }
        self.flush_open(fetchers, false)
    }

    #[inline]
    fn take(&mut self, fetched: Fetched<'_>) -> Then {
        match fetched {
            Fetched::Record(topic, record, anchor) => return self.take_record(topic, &record, anchor),
            Fetched::End((topic, partition), offset) => {
                self.fetch_worked(&topic, partition);
                if let Some(lane) =
                    self.topics.get_mut(&topic).and_then(|lanes| lanes.lanes.get_mut(&partition))
                {
                    lane.pass_to(offset);
                    self.open_since.get_or_insert_with(Instant::now);
                }
            }
            Fetched::OutOfRange(partition) => return Then::Relocate(partition),
            Fetched::Unreadable(topic, error) => return Then::Halt(topic, error),
            Fetched::Trouble(Some((topic, partition)), error)
            | Fetched::Denied(Some((topic, partition)), error) => {
                self.troubles.begin(&topic, partition, error);
                self.report_fetches(&topic);
            }
            // Discovery meets the same trouble with the cluster, and reports it.
            Fetched::Trouble(None, error) | Fetched::Denied(None, error) => {
                tracing::debug!(lane = self.id.lane.name(), "{error}");
            }
            Fetched::Nothing => {}
        }
        Then::PollAgain
    }

    #[inline]
    fn take_record(&mut self, topic: &str, record: &Record<'_>, anchor: Option<Anchor>) -> Then {
        self.open_since.get_or_insert_with(Instant::now);
        self.fetch_worked(topic, record.partition);
        let Some(lanes) = self.topics.get_mut(topic) else { return Then::PollAgain };
        let Record { partition, offset, .. } = *record;
        let reserve = |generation| {
            self.shared.call(|scheduler, _| {
                scheduler.reserve_dead_letter(topic, self.id.lane, generation, (partition, offset))
            })
        };
        match lanes.read(record, anchor, reserve) {
            Ok(false) => Then::PollAgain,
            Ok(true) => Then::Flush(topic.to_owned()),
            // The record needs a schema that the registry has not given. Only its own topic waits.
            Err(error) if error.response() == Response::Retry => {
                lanes.blocked =
                    Some(Blocked { partition, offset, until: Some(Instant::now() + REGISTRY_RETRY) });
                self.shared.tried_for(topic, Activity::AskRegistry(self.id), Err(error));
                Then::Flush(topic.to_owned())
            }
            Err(error) => Then::Halt(topic.to_owned(), error),
        }
    }

    #[inline]
    fn fetch_worked(&mut self, topic: &str, partition: i32) {
        if self.troubles.end(topic, partition) {
            self.report_fetches(topic);
        }
    }

    fn report_fetches(&self, topic: &str) {
        let Some(lanes) = self.topics.get(topic) else { return };
        let has_lane = |partition| lanes.lanes.get(&partition).is_some_and(|lane| !lane.is_done());
        let result = self.troubles.error(topic, has_lane).cloned().map_or(Ok(()), Err);
        self.shared.tried_for(topic, Activity::Fetch(self.id), result);
    }

    /// Makes and ends lanes as the scheduler says.
    fn take_news(&mut self, fetchers: &mut FetcherPool) -> Result<()> {
        let news = self.shared.call(|scheduler, _| scheduler.take_news(self.id));
        self.is_gated = news.is_gated;
        self.should_stop = news.should_stop;
        for (name, plan) in news.plans {
            let generation = plan.as_ref().map(|plan| plan.generation);
            if self.topics.get(&name).is_some_and(|lanes| Some(lanes.generation) != generation) {
                self.end_lanes(fetchers, &name)?;
            }
            let Some(plan) = plan else { continue };
            if plan.needs_marks {
                fetchers.keep_in_step();
            }
            let new = || TopicLanes::new(&name, self.id.lane, &plan, self.registry);
            let ended = self.topics.entry(name.clone()).or_insert_with(new).follow(&plan);
            fetchers.stop(&name, ended)?;
            self.unsynced.insert(name);
        }
        Ok(())
    }

    fn end_lanes(&mut self, fetchers: &mut FetcherPool, name: &str) -> Result<()> {
        let Some(lanes) = self.topics.remove(name) else { return Ok(()) };
        if lanes.blocked.is_some() {
            self.shared.tried_for(name, Activity::AskRegistry(self.id), Ok(()));
        }
        lanes.end(fetchers)
    }

    #[inline]
    fn sync_assignment(&mut self, fetchers: &mut FetcherPool) -> Result<()> {
        while let Some(name) = self.unsynced.pop_first() {
            if let Some(lanes) = self.topics.get_mut(&name) {
                lanes.sync_assignment(fetchers)?;
            }
        }
        Ok(())
    }

    /// Decides anew which lanes yield so that others get a fetch, and tries again those that are in trouble.
    /// While the consumer `is_idle`, no lane starves another.
    fn share_fetches(&mut self, fetchers: &mut FetcherPool, is_idle: bool) -> Result<()> {
        if Instant::now() < self.share_at && !(is_idle && self.has_yielding_lanes) {
            return Ok(());
        }
        self.share_at = Instant::now() + SHARING_INTERVAL;
        let yielding = if is_idle { BTreeSet::new() } else { self.lanes_to_yield(fetchers) };
        self.has_yielding_lanes = !yielding.is_empty();
        for (name, lanes) in &mut self.topics {
            let mut has_changed = lanes.blocked.is_some();
            for (&partition, lane) in &mut lanes.lanes {
                let is_yielding = self.has_yielding_lanes && yielding.contains(&(name.clone(), partition));
                has_changed |= lane.is_yielding != is_yielding;
                lane.is_yielding = is_yielding;
                lane.compared_at = lane.next();
            }
            if has_changed {
                self.unsynced.insert(name.clone());
            }
        }
        for (name, partitions) in self.troubles.take_due() {
            self.report_fetches(&name);
            for partition in partitions {
                self.stop_lane(fetchers, &name, partition)?;
            }
        }
        Ok(())
    }

    fn choose_order(&mut self, fetchers: &mut FetcherPool, chunk: &Chunk) {
        if !self.order.count(chunk.tablets.iter().map(Tablet::rows).sum(), chunk.inserts) {
            return;
        }
        let backlogs = self.lane_uses().iter().filter(|lane| lane.has_backlog()).count();
        if let Some(spread) = self.order.choose(backlogs / fetchers.brokers()) {
            fetchers.set_spread(spread);
        }
    }

    /// The lanes that starve others. Lanes are compared only with those that share their fetches.
    fn lanes_to_yield(&self, fetchers: &FetcherPool) -> BTreeSet<Partition> {
        let by_place = self.lane_uses().into_iter().into_group_map_by(|lane| fetchers.place_of(lane.topic));
        let yielding = by_place.values().flat_map(|uses| must_yield(uses));
        yielding.map(|lane| (lane.topic.to_owned(), lane.partition)).collect()
    }

    /// How much each lane that is being fetched has lately read, and has left to read.
    fn lane_uses(&self) -> Vec<LaneUse<'_>> {
        let mut uses = Vec::new();
        self.shared.view(|view| {
            for (topic, lanes) in &self.topics {
                for (&partition, lane) in lanes.lanes.iter().filter(|(_, lane)| lane.is_fetching) {
                    let end = view.stable_end(topic, partition).unwrap_or(lane.next()).min(lane.end);
                    uses.push(LaneUse {
                        topic,
                        partition,
                        read: lane.next() - lane.compared_at,
                        unread: end - lane.next(),
                    });
                }
            }
        });
        uses
    }

    /// Takes a lane off the consumer, so that the next sync starts it anew. Returns whether it was on.
    fn stop_lane(&mut self, fetchers: &mut FetcherPool, name: &str, partition: i32) -> Result<bool> {
        let lane = self.topics.get_mut(name).and_then(|lanes| lanes.lanes.get_mut(&partition));
        let Some(lane) = lane.filter(|lane| lane.is_fetching) else { return Ok(false) };
        lane.is_fetching = false;
        self.unsynced.insert(name.to_owned());
        fetchers.stop(name, [partition])?;
        Ok(true)
    }

    /// Hands in a chunk for each topic that has read something. `has_more` says that the lanes are behind, so that
    /// a chunk can wait for the other half of a key change at no cost to freshness. It waits for a bounded number
    /// of calls.
    fn flush_open(&mut self, fetchers: &mut FetcherPool, has_more: bool) -> Result<()> {
        if self.open_since.take().is_none() && !self.has_waiting_chunk {
            return Ok(());
        }
        self.has_waiting_chunk = false;
        let mut open = Vec::new();
        for (name, lanes) in self.topics.iter_mut().filter(|(_, lanes)| lanes.has_read()) {
            if has_more && lanes.awaits_half() {
                self.has_waiting_chunk = true;
            } else {
                open.push(name.clone());
            }
        }
        for name in open {
            self.flush(fetchers, &name, None)?;
        }
        Ok(())
    }

    /// Hands a chunk to the scheduler, and with it the error that stops the topic, if there is one.
    fn flush(&mut self, fetchers: &mut FetcherPool, name: &str, halt: Option<Error>) -> Result<()> {
        let Some(lanes) = self.topics.get_mut(name) else { return Ok(()) };
        let chunk = lanes.take_chunk(&self.shared.config.settings.kafka.group, Instant::now());
        let generation = lanes.generation;
        if lanes.take_unblocked() {
            self.shared.tried_for(name, Activity::AskRegistry(self.id), Ok(()));
        }
        if let Some(chunk) = &chunk {
            self.choose_order(fetchers, chunk);
        }
        let halts = halt.is_some();
        self.shared.step(Event::Read { topic: name.to_owned(), lane: self.id.lane, generation, chunk, halt });
        if halts {
            return self.end_lanes(fetchers, name);
        }
        self.unsynced.insert(name.to_owned());
        if self.bell.hear() {
            self.take_news(fetchers)?;
        }
        // Pausing a lane throws its prefetch away, so it is better to wait if no other topic would suffer.
        let deadline = Instant::now() + PATIENCE;
        while self.has_no_room() && self.bell.wait_until(deadline) {
            self.take_news(fetchers)?;
        }
        Ok(())
    }

    fn has_no_room(&self) -> bool {
        !self.should_stop && !self.topics.is_empty() && self.topics.values().all(|lanes| !lanes.has_room)
    }

    /// The broker has no such offset. Either retention has overtaken the lane, or the topic was made again.
    fn relocate(&mut self, fetchers: &mut FetcherPool, name: &str, partition: i32) -> Result<()> {
        if !self.stop_lane(fetchers, name, partition)? {
            return Ok(());
        }
        // With no answer, the lane starts again where it was, and comes back here.
        let Ok(extent) = fetchers.extent(name, partition) else { return Ok(()) };
        let Some(lanes) = self.topics.get_mut(name) else { return Ok(()) };
        let next = lanes.lanes[&partition].next();
        let mut halt = None;
        if next > extent.to {
            let evidence = format!("partition {partition} was read to {next} and now ends at {}", extent.to);
            halt = Some(recreated(name, &evidence));
        } else if let Some(lost) = lanes.lose(partition, extent.from) {
            tracing::error!(
                topic = name,
                partition,
                "offsets {lost} were deleted before they were read. {LOST_REMEDY}."
            );
        }
        self.flush(fetchers, name, halt)
    }
}
