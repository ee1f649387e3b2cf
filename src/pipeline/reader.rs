//! The thread that runs all head lanes, or all backfill lanes, on one consumer.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::board::{Board, Phase, State};
use super::lanes::{Lane, Lanes};
use crate::decode::Registry;
use crate::kafka::{Fetched, Fetcher, Partition};
use crate::model::{Error, LaneKind, Response, Result};
use crate::policy::fairness::{LaneUse, must_give_way};
use crate::policy::topic::recreated;
use crate::telemetry::status::LOST_REMEDY;

/// How long a quiet topic's records wait while another topic keeps the consumer busy.
const LINGER: Duration = Duration::from_millis(50);
/// How long a reader with one topic waits for room, before it gives up what was prefetched.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often lanes are compared for fairness, and how long one then gives way at most.
const FAIRNESS_INTERVAL: Duration = Duration::from_millis(250);
const IDLE_POLL: Duration = Duration::from_millis(25);
const REGISTRY_RETRY: Duration = Duration::from_millis(500);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

struct Reader<'a> {
    board: &'a Board,
    kind: LaneKind,
    fetcher: &'a Fetcher,
    registry: &'a Registry,
    topics: BTreeMap<String, Lanes>,
    /// Since when some records have been waiting to go into a chunk.
    open_since: Option<Instant>,
    warned_at: Option<Instant>,
    compare_at: Instant,
    is_giving_way: bool,
}

/// What the last poll calls for, once the message that it gave has been let go.
enum Next {
    Poll,
    Flush(String),
    Halt(String, Error),
    Relocate(String, i32),
}

pub fn run(board: &Board, kind: LaneKind, fetcher: Fetcher, registry: &Registry) {
    let mut reader = Reader {
        board,
        kind,
        fetcher: &fetcher,
        registry,
        topics: BTreeMap::new(),
        open_since: None,
        warned_at: None,
        compare_at: Instant::now(),
        is_giving_way: false,
    };
    if let Err(error) = reader.run() {
        board.fail(error);
    }
    // Closing a consumer has no deadline, and there is nothing to wait for.
    std::thread::spawn(move || drop(fetcher));
}

impl Reader<'_> {
    /// An error here is librdkafka refusing a valid call, after which its positions cannot be trusted.
    fn run(&mut self) -> Result<()> {
        for polls in 0u64.. {
            if self.board.take_news(self.kind) && !self.follow_board()? {
                break;
            }
            if self.topics.is_empty() {
                self.board.rest(Duration::from_secs(1), |state| {
                    !state.changed_topics[self.kind as usize].is_empty()
                });
            }
            let timeout =
                if self.open_since.is_some() || self.topics.is_empty() { Duration::ZERO } else { IDLE_POLL };
            match self.fetcher.poll(timeout, |fetched| self.take(fetched)) {
                Some(Next::Poll)
                    if polls % 256 != 0 || self.open_since.is_none_or(|since| since.elapsed() < LINGER) => {}
                // The prefetch has run dry, so this is as large as the chunks will get.
                None => {
                    self.flush_all()?;
                    self.resume_waiting()?;
                    if timeout == IDLE_POLL { self.give_way(&[]) } else { self.compare_lanes() }?;
                }
                Some(Next::Poll) => {
                    self.flush_all()?;
                    self.resume_waiting()?;
                    self.compare_lanes()?;
                }
                Some(Next::Flush(topic)) => self.flush(&topic, None)?,
                Some(Next::Halt(topic, error)) if error.response() == Response::Retry => {
                    self.wait_out(&topic, &error)?
                }
                Some(Next::Halt(topic, error)) => self.flush(&topic, Some(error))?,
                Some(Next::Relocate(topic, partition)) => self.relocate(&topic, partition)?,
            }
        }
        self.flush_all()
    }

    #[inline]
    fn take(&mut self, fetched: Fetched<'_>) -> Next {
        match fetched {
            Fetched::Record(topic, record) => {
                self.open_since.get_or_insert_with(Instant::now);
                match self.topics.get_mut(topic).map(|lanes| lanes.read(&record)) {
                    None | Some(Ok(false)) => Next::Poll,
                    Some(Ok(true)) => Next::Flush(topic.to_owned()),
                    Some(Err(error)) => Next::Halt(topic.to_owned(), error),
                }
            }
            Fetched::End((topic, partition), offset) => {
                if let Some(lane) =
                    self.topics.get_mut(&topic).and_then(|lanes| lanes.lanes.get_mut(&partition))
                {
                    lane.pass_to(offset);
                    self.open_since.get_or_insert_with(Instant::now);
                }
                Next::Poll
            }
            Fetched::OutOfRange((topic, partition)) => Next::Relocate(topic, partition),
            Fetched::Unreadable(topic, error) => Next::Halt(topic, error),
            Fetched::Trouble(error) | Fetched::Denied(error) => {
                self.warn(&error);
                Next::Poll
            }
            Fetched::Nothing => Next::Poll,
        }
    }

    fn warn(&mut self, error: &Error) {
        if !self.topics.is_empty() && self.warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
            self.warned_at = Some(Instant::now());
            tracing::warn!(lane = self.kind.name(), "will try again: {error}");
        }
    }

    /// A record needs a schema that the registry has not given. Only its own topic waits.
    fn wait_out(&mut self, name: &str, error: &Error) -> Result<()> {
        self.warn(error);
        self.topics
            .get_mut(name)
            .into_iter()
            .for_each(|lanes| lanes.waits_until = Some(Instant::now() + REGISTRY_RETRY));
        self.flush(name, None)?;
        if let Some(topic) = self.board.lock().topics.get_mut(name) {
            topic.retrying.insert(self.kind.name(), error.to_string());
        }
        Ok(())
    }

    fn resume_waiting(&mut self) -> Result<()> {
        let now = Instant::now();
        let mut due = self
            .topics
            .values_mut()
            .filter_map(|lanes| lanes.waits_until.take_if(|until| *until <= now).and(Some(lanes)));
        due.try_for_each(|lanes| steer(self.fetcher, lanes))
    }

    /// Starts and stops lanes as the board says. Returns false when reading is to end.
    fn follow_board(&mut self) -> Result<bool> {
        let mut state = self.board.lock();
        if state.phase >= Phase::StopReading {
            return Ok(false);
        }
        let limit = self.board.queue_limit(&state);
        let mut changed = std::mem::take(&mut state.changed_topics[self.kind as usize]);
        // A share grows when other queues empty, which is no news about the topic that waits for it.
        changed.extend(self.topics.values().filter(|lanes| !lanes.may_read).map(|lanes| lanes.topic.clone()));
        let (mut ended, mut moved) = (Vec::new(), Vec::new());
        for name in &changed {
            let topic = state.topics.get(name);
            let wanted = topic.map_or(Vec::new(), |topic| topic.lanes(self.kind));
            let generation =
                topic.filter(|_| !wanted.is_empty()).map(|topic| topic.queue(self.kind).generation);
            if self.topics.get(name).is_some_and(|lanes| Some(lanes.generation) != generation) {
                ended.extend(self.topics.remove(name));
            }
            let Some(topic) = topic.filter(|_| !wanted.is_empty()) else { continue };
            // An empty queue always takes one chunk, so one from each topic must fit too.
            let chunk_bytes = self.board.config.settings.memory_limit / 4 / state.topics.len().max(8);
            let lanes = self
                .topics
                .entry(name.clone())
                .or_insert_with(|| Lanes::new(name, topic, self.kind, chunk_bytes, self.registry));
            lanes.count_dead_letters(topic);
            lanes.may_read |= !topic.queue(self.kind).is_full(limit);
            for (partition, from, end) in wanted {
                // A lane that has filled its gap goes on to the next once the ledger has caught up with it.
                let lane = lanes.lanes.entry(partition).or_insert_with(|| Lane::new(partition, from, end));
                if lane.end != end {
                    moved.extend(lane.is_fetching.then_some((name, partition)));
                    *lane = Lane::new(partition, from, end);
                }
            }
        }
        drop(state);
        moved.into_iter().try_for_each(|(name, partition)| self.fetcher.stop(name, [partition]))?;
        for mut lanes in ended {
            lanes.may_read = false;
            steer(self.fetcher, &mut lanes)?;
        }
        for name in &changed {
            self.topics.get_mut(name).map_or(Ok(()), |lanes| steer(self.fetcher, lanes))?;
        }
        Ok(true)
    }

    fn compare_lanes(&mut self) -> Result<()> {
        if Instant::now() < self.compare_at {
            return Ok(());
        }
        self.compare_at = Instant::now() + FAIRNESS_INTERVAL;
        let state = self.board.lock();
        let mut uses = Vec::new();
        for (topic, lanes) in &mut self.topics {
            let ends = state.topics.get(topic).map(|topic| &topic.ends);
            for (&partition, lane) in lanes.lanes.iter_mut().filter(|(_, lane)| lane.is_fetching) {
                let (next, end) =
                    (lane.next(), ends.and_then(|ends| ends.get(&partition)).map_or(0, |end| end.stable));
                let read = next - std::mem::replace(&mut lane.compared_at, next);
                uses.push(LaneUse { topic, partition, read, unread: end.min(lane.end) - next });
            }
        }
        drop(state);
        let hogs =
            Vec::from_iter(must_give_way(&uses).iter().map(|lane| (lane.topic.to_owned(), lane.partition)));
        self.give_way(&hogs)
    }

    /// Stops these lanes, and lets those that gave way before read again.
    fn give_way(&mut self, hogs: &[Partition]) -> Result<()> {
        if !std::mem::replace(&mut self.is_giving_way, !hogs.is_empty()) && hogs.is_empty() {
            return Ok(());
        }
        for lanes in self.topics.values_mut() {
            for (partition, lane) in &mut lanes.lanes {
                lane.gives_way = hogs.iter().any(|hog| (&hog.0, &hog.1) == (&lanes.topic, partition));
            }
            steer(self.fetcher, lanes)?;
        }
        Ok(())
    }

    fn flush_all(&mut self) -> Result<()> {
        if self.open_since.take().is_some() {
            let open = self.topics.values().filter(|lanes| lanes.is_open()).map(|lanes| lanes.topic.clone());
            Vec::from_iter(open).iter().try_for_each(|topic| self.flush(topic, None))?;
        }
        Ok(())
    }

    /// Hands a chunk to the board, and with it the error that stops the topic, if there is one.
    fn flush(&mut self, name: &str, halt: Option<Error>) -> Result<()> {
        let is_alone = self.topics.len() == 1;
        let Some(lanes) = self.topics.get_mut(name) else { return Ok(()) };
        let chunk = lanes.chunk(&self.board.config.settings.kafka.group);
        let (kind, generation) = (self.kind, lanes.generation);
        let mut state = self.board.lock();
        let halts = halt.is_some();
        if let Some(topic) =
            state.topics.get_mut(name).filter(|topic| topic.queue(kind).generation == generation)
        {
            if let Some(chunk) = chunk {
                topic.retrying.remove(kind.name());
                topic.queue_mut(kind).push(chunk);
            }
            topic.halt = topic.halt.take().or(halt);
        }
        self.board.work.notify_one();
        let is_full = |state: &State| {
            let queue = state.topics.get(name).map(|topic| topic.queue(kind));
            queue.is_some_and(|queue| {
                queue.generation == generation && queue.is_full(self.board.queue_limit(state))
            })
        };
        // Stopping a lane throws its prefetch away, so it is better to wait if nobody else would suffer.
        if is_alone && !halts {
            let others_want_in = |state: &State| {
                let mut others = state.changed_topics[kind as usize].iter().filter(|other| *other != name);
                state.phase > Phase::Run
                    || others.any(|other| {
                        state.topics.get(other).is_some_and(|other| !other.lanes(kind).is_empty())
                    })
            };
            self.board.changed.wait_while_for(
                &mut state,
                |state| is_full(state) && !others_want_in(state),
                PATIENCE,
            );
        }
        lanes.may_read = !is_full(&state) && !halts;
        if halts {
            self.board.announce(&mut state, name);
        }
        drop(state);
        steer(self.fetcher, lanes)?;
        if halts {
            self.topics.remove(name);
        }
        Ok(())
    }

    /// The broker has no such offset. Either retention has overtaken the lane, or this is another log.
    fn relocate(&mut self, name: &str, partition: i32) -> Result<()> {
        let Some(lanes) = self.topics.get_mut(name) else { return Ok(()) };
        let Some(lane) = lanes.lanes.get_mut(&partition).filter(|lane| lane.is_fetching) else {
            return Ok(());
        };
        self.fetcher.stop(name, [partition])?;
        lane.is_fetching = false;
        let next = lane.next();
        let mut halt = None;
        // With no answer, the lane starts again where it was, and comes back here.
        if let Ok(held) = self.fetcher.extent(name, partition) {
            if next > held.to {
                halt = Some(recreated(
                    name,
                    &format!("partition {partition} was read to {next} and now ends at {}", held.to),
                ));
            } else if let Some(lost) = lanes.lose(partition, held.from) {
                tracing::error!(
                    topic = name,
                    partition,
                    "offsets {lost} were deleted before they were read. {LOST_REMEDY}."
                );
            }
        }
        self.flush(name, halt)
    }
}

/// Has the consumer fetch exactly the lanes that should be reading, each from where it stands.
fn steer(fetcher: &Fetcher, lanes: &mut Lanes) -> Result<()> {
    let (mut starting, mut stopping) = (Vec::new(), Vec::new());
    for (&partition, lane) in &mut lanes.lanes {
        let should_fetch =
            lanes.may_read && lanes.waits_until.is_none() && !lane.is_done() && !lane.gives_way;
        match (std::mem::replace(&mut lane.is_fetching, should_fetch), should_fetch) {
            (false, true) => starting.push((partition, lane.next())),
            (true, false) => stopping.push(partition),
            _ => {}
        }
    }
    fetcher.stop(&lanes.topic, stopping)?;
    fetcher.start(&lanes.topic, starting)
}
