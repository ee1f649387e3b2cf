//! A thread that runs head lanes, or backfill lanes, on one consumer.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::lanes::{Lane, Lanes};
use super::steering::share_fetches;
use crate::decode::Registry;
use crate::kafka::{Fetched, Fetcher};
use crate::model::{Error, LaneKind, Response, Result};
use crate::pipeline::post::Post;
use crate::pipeline::shared::{Board, Phase, State};
use crate::pipeline::topic::Activity;

use crate::policy::ledger::topic::recreated;
use crate::status::LOST_REMEDY;

/// How long a quiet topic's records wait while another topic keeps the consumer busy.
const LINGER: Duration = Duration::from_millis(50);
/// How long a reader with one topic waits for room, before it gives up what was prefetched.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often it is decided anew which lanes to fetch, and so how long one gives way at most.
const STEERING_INTERVAL: Duration = Duration::from_millis(250);
const IDLE_POLL: Duration = Duration::from_millis(25);
const REGISTRY_RETRY: Duration = Duration::from_millis(500);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

struct Reader<'a> {
    board: &'a Board,
    post: Post,
    fetcher: &'a RefCell<Fetcher>,
    registry: &'a Registry,
    topics: BTreeMap<String, Lanes>,
    /// Since when some records have been waiting to go into a chunk.
    open_since: Option<Instant>,
    warned_at: Option<Instant>,
    steer_at: Instant,
    /// The budget is spent, so no record is taken from the consumer.
    is_gated: bool,
}

/// What the last poll calls for, once the message that it gave has been let go.
enum Next {
    Poll,
    Flush(String),
    Halt(String, Error),
    Relocate(String, i32),
}

pub fn run(board: &Board, post: Post, fetcher: Fetcher, registry: &Registry) {
    let fetcher = RefCell::new(fetcher);
    let mut reader = Reader {
        board,
        post,
        fetcher: &fetcher,
        registry,
        topics: BTreeMap::new(),
        open_since: None,
        warned_at: None,
        steer_at: Instant::now(),
        is_gated: false,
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
            if self.board.take_news(self.post) && !self.follow_board()? {
                break;
            }
            if self.topics.is_empty() {
                self.board
                    .rest(Duration::from_secs(1), |state| !state.changed_topics[self.post.at()].is_empty());
            }
            if self.is_gated {
                self.wait_for_budget();
                continue;
            }
            let timeout =
                if self.open_since.is_some() || self.topics.is_empty() { Duration::ZERO } else { IDLE_POLL };
            let next = self.fetcher.borrow_mut().poll(timeout, |fetched| self.take(fetched));
            match next {
                Some(Next::Poll)
                    if polls % 256 != 0 || self.open_since.is_none_or(|since| since.elapsed() < LINGER) => {}
                // The prefetch has run dry, so this is as large as the chunks will get.
                None => {
                    self.flush_all()?;
                    self.steer_all(timeout == IDLE_POLL)?;
                }
                Some(Next::Poll) => {
                    self.flush_all()?;
                    self.steer_all(false)?;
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
            tracing::warn!(lane = self.post.kind.name(), "will try again: {error}");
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
            topic.retrying.insert(Activity::Read(self.post.at()), error.to_string());
        }
        Ok(())
    }

    /// The prefetch keeps meanwhile, and librdkafka fetches no more once its queue is full.
    fn wait_for_budget(&mut self) {
        let mut state = self.board.lock();
        let room = self.board.room(&state);
        self.is_gated = room.is_spent[self.post.kind as usize];
        if self.is_gated {
            self.board.release_stalled(&mut state, room);
            self.board.changed.wait_for(&mut state, IDLE_POLL);
        }
    }

    /// Starts and stops lanes as the board says. Returns false when reading is to end.
    fn follow_board(&mut self) -> Result<bool> {
        let mut state = self.board.lock();
        if state.phase >= Phase::StopReading {
            return Ok(false);
        }
        let room = self.board.room(&state);
        let mut changed = std::mem::take(&mut state.changed_topics[self.post.at()]);
        // A share grows when other queues empty, which is no news about the topic that waits for it.
        changed.extend(self.topics.values().filter(|lanes| !lanes.may_read).map(|lanes| lanes.topic.clone()));
        let (mut ended, mut moved) = (Vec::new(), Vec::new());
        for name in &changed {
            let topic = state.topics.get(name);
            let wanted = topic.map_or(Vec::new(), |topic| topic.lanes_at(self.post));
            let generation =
                topic.filter(|_| !wanted.is_empty()).map(|topic| topic.queue(self.post.kind).generation);
            if self.topics.get(name).is_some_and(|lanes| Some(lanes.generation) != generation) {
                ended.extend(self.topics.remove(name));
            }
            let Some(topic) = topic.filter(|_| !wanted.is_empty()) else { continue };
            let settings = &self.board.config.settings;
            let chunk_bytes = settings.budget.chunk(state.topics.len(), settings.readers);
            let lanes = self
                .topics
                .entry(name.clone())
                .or_insert_with(|| Lanes::new(name, topic, self.post, chunk_bytes, self.registry));
            topic.count_dead_letters();
            lanes.may_read |= !topic.is_full(self.post.kind, room);
            for (partition, from, end) in wanted {
                // A lane that has filled its gap goes on to the next once the ledger has caught up with it.
                let lane = lanes.lanes.entry(partition).or_insert_with(|| Lane::new(partition, from, end));
                if lane.end != end {
                    moved.extend(lane.is_fetching.then_some((name, partition)));
                    *lane = Lane::new(partition, from, end);
                }
            }
        }
        for lanes in &ended {
            state
                .topics
                .get_mut(&lanes.topic)
                .map(|topic| topic.retrying.remove(&Activity::Read(self.post.at())));
        }
        drop(state);
        moved
            .into_iter()
            .try_for_each(|(name, partition)| self.fetcher.borrow_mut().stop(name, [partition]))?;
        for mut lanes in ended {
            lanes.may_read = false;
            lanes.steer(&mut self.fetcher.borrow_mut())?;
        }
        for name in &changed {
            self.topics.get_mut(name).map_or(Ok(()), |lanes| lanes.steer(&mut self.fetcher.borrow_mut()))?;
        }
        Ok(true)
    }

    fn steer_all(&mut self, is_idle: bool) -> Result<()> {
        let mut all = self.topics.values().flat_map(|lanes| lanes.lanes.values());
        if Instant::now() < self.steer_at && !(is_idle && all.any(|lane| lane.gives_way)) {
            return Ok(());
        }
        self.steer_at = Instant::now() + STEERING_INTERVAL;
        let mut state = self.board.lock();
        share_fetches(&mut self.topics, &state, is_idle);
        for lanes in self.topics.values_mut().filter(|_| self.post.kind == LaneKind::Head) {
            state.topics.get_mut(&lanes.topic).into_iter().for_each(|topic| lanes.apply_window(topic));
        }
        drop(state);
        self.topics.values_mut().try_for_each(|lanes| lanes.steer(&mut self.fetcher.borrow_mut()))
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
        let (post @ Post { kind, .. }, generation) = (self.post, lanes.generation);
        let mut state = self.board.lock();
        let halts = halt.is_some();
        if let Some(topic) =
            state.topics.get_mut(name).filter(|topic| topic.queue(kind).generation == generation)
        {
            if let Some(chunk) = chunk {
                topic.retrying.remove(&Activity::Read(post.at()));
                topic.queue_mut(kind).push(chunk);
            }
            topic.halt = topic.halt.take().or(halt);
            if kind == LaneKind::Head && topic.window_ms().is_some() {
                lanes.apply_window(topic);
            }
        }
        self.board.work.notify_one();
        let is_full = |state: &State| {
            let topic = state.topics.get(name).filter(|topic| topic.queue(kind).generation == generation);
            topic.is_some_and(|topic| topic.is_full(kind, self.board.room(state)))
        };
        // Stopping a lane throws its prefetch away, so it is better to wait if nobody else would suffer.
        if is_alone && !halts {
            let others_want_in = |state: &State| {
                let mut others = state.changed_topics[post.at()].iter().filter(|other| *other != name);
                state.phase > Phase::Run
                    || others.any(|other| {
                        state.topics.get(other).is_some_and(|other| !other.lanes_at(post).is_empty())
                    })
            };
            self.board.changed.wait_while_for(
                &mut state,
                |state| is_full(state) && !others_want_in(state),
                PATIENCE,
            );
        }
        lanes.may_read = !is_full(&state) && !halts;
        self.is_gated = self.board.room(&state).is_spent[kind as usize];
        if halts {
            self.board.announce(&mut state, name);
        }
        drop(state);
        lanes.steer(&mut self.fetcher.borrow_mut())?;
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
        self.fetcher.borrow_mut().stop(name, [partition])?;
        lane.is_fetching = false;
        let next = lane.next();
        let mut halt = None;
        // With no answer, the lane starts again where it was, and comes back here.
        if let Ok(held) = self.fetcher.borrow().extent(name, partition) {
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
