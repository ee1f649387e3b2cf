//! Lanes, ownership and shutdown.
//!
//! A few threads, however many topics and partitions there are, meet at one [`board::Board`]:
//!
//! | Thread | Takes from the board | Puts on it |
//! |---|---|---|
//! | `member` | which topics to subscribe to | the group's assignment |
//! | `survey` | which topics to ask about | end offsets, new topics and partitions |
//! | `reader`, for head or backfill lanes | where each lane starts | decoded chunks |
//! | `writer`, one for each connection | one topic's next job | the ledger as committed |
//! | `watcher` | | the whole ledger, as other controllers left it |
//! | `archiver`, `compactor` | which topics have sealed segments | outages of the store |
//! | `indexer` | which topics may lack secondary indexes | how their builds went |
//! | `sampler` | watermarks, and what the queues hold | recent lags, and each scan window |
//!
//! The ledger is the truth, so whenever anything is in doubt a topic's lanes simply start again from it.

mod background;
mod cluster;
mod job;
mod memory;
mod outcome;
mod post;
mod queue;
mod read;
mod report;
mod schedule;
mod shared;
mod spools;
mod topic;
mod write;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use self::background::{archiver, compactor, index_builder, lag_sampler, ledger_poll};
use self::cluster::{discovery, membership};
use self::read::reader;
pub use self::shared::Board;
use self::shared::Phase;
use self::write::{jump, parallel, writer};
use crate::archive::Archive;
use crate::decode::Registry;
use crate::index::Identity;
use crate::kafka::{Clients, DeadLetterTopic};
use crate::model::{Error, Result};
use crate::policy::ledger::topic::TopicMetadata;
use crate::telemetry::Exporters;

/// Asks for a topic to be entered in the ledger. The answer comes back through [`Board::bootstrapped`].
pub type AskToBootstrap = Box<dyn Fn(&str, TopicMetadata) -> bool + Send>;

pub struct Pipeline {
    board: Arc<Board>,
    readers: Vec<JoinHandle<()>>,
    writers: Vec<JoinHandle<()>>,
    archivers: Vec<JoinHandle<()>>,
    /// These have last words for Kafka or the ledger.
    closers: Vec<JoinHandle<()>>,
}

impl Pipeline {
    /// Lag is sampled from the first moment, before Kafka or the index has answered.
    pub fn new(board: Arc<Board>, exporters: Option<Arc<Exporters>>) -> Result<Self> {
        let pipeline = Self {
            board,
            readers: Vec::new(),
            writers: Vec::new(),
            archivers: Vec::new(),
            closers: Vec::new(),
        };
        if let Some(exporters) = exporters {
            pipeline.spawn("sampler", move |board| lag_sampler::run(board, &exporters))?;
        }
        Ok(pipeline)
    }

    pub fn start(
        &mut self,
        clients: &Clients,
        identity: &Identity,
        archive: Option<Archive>,
        bootstrap: AskToBootstrap,
    ) -> Result<()> {
        let settings = &self.board.config.settings;
        let registry = Registry::for_lanes(settings.registry.as_ref())?;
        let watcher = self.spawn("watcher", ledger_poll::run)?;
        let (cluster, own_clients) = (clients.cluster()?, clients.clone());
        self.spawn("survey", move |board| discovery::run(board, &own_clients, &cluster, &bootstrap))?;
        self.spawn("indexer", index_builder::run)?;
        let membership = membership::Membership::new(&self.board, clients, identity)?;
        let member = self.spawn("member", move |board| membership.run(board))?;
        self.closers = vec![watcher, member];
        for post in post::Post::all(settings.readers) {
            let (fetcher, registry) =
                (clients.fetcher(settings.budget.prefetch / settings.readers)?, registry.clone());
            self.readers.push(
                self.spawn(post.kind.name(), move |board| reader::run(board, post, fetcher, &registry))?,
            );
        }
        let spools =
            archive.map(|archive| Arc::new(spools::Spools::new(archive.into(), settings.spool_bytes)));
        if let Some(spools) = spools.clone() {
            let archive = spools.archive.clone();
            self.spawn("compactor", move |board| compactor::run(board, &archive))?;
            self.archivers.push(self.spawn("archiver", move |board| archiver::run(board, &spools))?);
        }
        let helpers = Arc::new(writer::Helpers {
            spools,
            spread: parallel::Spread::new(&self.board),
            reviewer: jump::Reviewer::new(clients),
            dead_letters: DeadLetterTopic::new(clients, &settings.dead_letter_topic),
        });
        for _ in 0..settings.writers {
            let helpers = helpers.clone();
            self.writers.push(self.spawn("writer", move |board| writer::run(board, &helpers))?);
        }
        Ok(())
    }

    fn spawn(
        &self,
        name: &'static str,
        work: impl FnOnce(&Board) + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let board = self.board.clone();
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || work(&board));
        thread.map_err(|error| Error::outage(error, "Raise the limit on threads"))
    }

    /// Stops reading, writes what has been read, seals and archives segments, and leaves the group. What is
    /// not done by the deadline is done at the next start. Archiving does not count while `is_patient`.
    pub fn drain(self, mut deadline: Instant, is_patient: impl Fn() -> bool) -> Result<()> {
        const TICK: Duration = Duration::from_millis(2);
        let stages = [
            (Phase::StopReading, &self.readers),
            (Phase::Drain, &self.writers),
            (Phase::Archive, &self.archivers),
            (Phase::Close, &self.closers),
        ];
        for (phase, threads) in stages {
            self.board.enter(phase);
            while !threads.iter().all(JoinHandle::is_finished) && Instant::now() < deadline {
                let before = Instant::now();
                std::thread::sleep(TICK);
                if phase == Phase::Archive && is_patient() {
                    deadline += before.elapsed();
                }
            }
        }
        let state = self.board.lock();
        let is_done = self.archivers.iter().all(JoinHandle::is_finished)
            && state.topics.values().all(|topic| topic.owned.is_empty() || topic.is_released);
        let is_archived =
            self.archivers.is_empty() || state.topics.values().all(|topic| !topic.archiving.is_wanted);
        match state.failure.clone().or(state.archive_error.clone()) {
            Some(error) => Err(error),
            None if is_done && is_archived => Ok(()),
            None => Err(Error::outage(
                "the segments could not all be sealed and archived",
                "Check the index and the store, and run again",
            )),
        }
    }
}
