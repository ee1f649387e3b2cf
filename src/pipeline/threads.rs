//! Starts a controller's threads, and stops them in order.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::background::{
    archiver, checkpointer, compactor, followers, index_builder, lag_sampler, ledger_poll, reloader,
    search_sampler,
};
use super::cluster::{Membership, dead_letter_sender, discovery, peeker};
use super::read::reader;
use super::shared::Shared;
use super::spools::Spools;
use super::write::{KafkaLog, Writer};
use crate::archive::Archive;
use crate::config::IndexUrl;
use crate::decode::Registry;
use crate::index::Identity;
use crate::kafka::Clients;
use crate::model::Result;
use crate::scheduler::{Event, PEEKERS, Phase, ReaderId, Worker, not_drained};
use crate::telemetry::Exporters;
use crate::threads;

const TICK: Duration = Duration::from_millis(250);

pub struct Pipeline {
    shared: Arc<Shared>,
    /// The threads that a stop waits for, each with the phase in which it ends.
    awaited: Vec<(Phase, JoinHandle<()>)>,
}

impl Pipeline {
    /// Lag is sampled from the first moment, before Kafka or the index has answered.
    pub fn new(shared: Arc<Shared>, exporters: Option<Arc<Exporters>>) -> Result<Self> {
        let mut pipeline = Self { shared, awaited: Vec::new() };
        if let Some(exporters) = exporters {
            pipeline.spawn("sampler", None, move |shared| lag_sampler::run(shared, &exporters))?;
            pipeline.spawn("search-sampler", None, search_sampler::run)?;
        }
        pipeline.spawn("reloader", None, reloader::run)?;
        Ok(pipeline)
    }

    pub fn start(&mut self, clients: &Clients, identity: &Identity, archive: Option<Archive>) -> Result<()> {
        let config = self.shared.config.clone();
        let settings = &config.settings;
        let registry = Registry::for_lanes(settings.registry.as_ref())?;
        self.spawn("ledger-poll", Some(Phase::Close), ledger_poll::run)?;
        self.start_cluster_threads(clients, identity)?;
        for id in ReaderId::all(settings.readers) {
            let fetchers = clients.fetcher_pool(settings.budget.prefetch / settings.readers)?;
            let registry = registry.clone();
            let read = move |shared: &Shared| reader::run(shared, id, fetchers, &registry);
            self.spawn(id.lane.name(), Some(Phase::StopReading), read)?;
        }
        let spools = archive.map(|archive| Arc::new(Spools::new(archive.into(), settings.spool_bytes)));
        if let Some(spools) = spools.clone() {
            let archive = spools.archive.clone();
            self.spawn("compactor", None, move |shared| compactor::run(shared, &archive))?;
            self.spawn("archiver", Some(Phase::Archive), move |shared| archiver::run(shared, &spools))?;
        }
        let writer = Arc::new(Writer::new(config.clone(), &self.shared.id, spools));
        for _ in 0..settings.writers {
            let writer = writer.clone();
            let clients = clients.clone();
            self.spawn("writer", Some(Phase::Drain), move |shared| {
                let mut index = shared.index().with_cache(shared.config.settings.budget);
                shared.work(Worker::Writer, |job| {
                    writer.perform(&mut index, job, &mut KafkaLog::new(&clients, &shared.config.settings))
                });
            })?;
        }
        if matches!(settings.index_url, IndexUrl::Sqlite(_)) {
            self.spawn("checkpointer", None, checkpointer::run)?;
        }
        self.spawn("index-builder", None, index_builder::run)?;
        let identity = identity.clone();
        self.spawn("followers", Some(Phase::Close), move |shared| followers::run(shared, &identity))?;
        self.spawn("ticker", None, |shared| {
            while shared.pause(TICK) {
                shared.step(Event::Tick);
            }
        })
    }

    fn start_cluster_threads(&mut self, clients: &Clients, identity: &Identity) -> Result<()> {
        let cluster = clients.cluster()?;
        let own = clients.clone();
        self.spawn("discovery", None, move |shared| discovery::run(shared, &own, &cluster))?;
        let membership = Membership::new(&self.shared, clients, identity)?;
        self.spawn("member", Some(Phase::Close), move |shared| membership.run(shared))?;
        for _ in 0..PEEKERS {
            let own = clients.clone();
            self.spawn("peeker", None, move |shared| peeker::run(shared, &own))?;
        }
        let own = clients.clone();
        self.spawn("dead-letters", None, move |shared| dead_letter_sender::run(shared, &own))
    }

    fn spawn(
        &mut self,
        name: &str,
        ends_in: Option<Phase>,
        work: impl FnOnce(&Shared) + Send + 'static,
    ) -> Result<()> {
        let shared = self.shared.clone();
        let thread = threads::spawn(name, move || work(&shared))?;
        if let Some(phase) = ends_in {
            self.awaited.push((phase, thread));
        }
        Ok(())
    }

    /// Stops reading, writes what has been read, seals and archives segments, and leaves the group. What is
    /// not done by the deadline is done at the next start. Archiving does not count while `is_patient`.
    pub fn drain(self, mut deadline: Instant, is_patient: impl Fn() -> bool) -> Result<()> {
        for phase in [Phase::StopReading, Phase::Drain, Phase::Archive, Phase::Close] {
            self.shared.enter(phase);
            while !self.has_ended(phase) && Instant::now() < deadline {
                let before = Instant::now();
                std::thread::sleep(Duration::from_millis(2));
                if phase == Phase::Archive && is_patient() {
                    deadline += before.elapsed();
                }
            }
        }
        self.shared.view(|view| view.check_drained())?;
        // The archiver's last act, writing the manifest, is no job of the scheduler's.
        if self.has_ended(Phase::Archive) { Ok(()) } else { Err(not_drained()) }
    }

    fn has_ended(&self, phase: Phase) -> bool {
        self.awaited.iter().all(|(ends_in, thread)| *ends_in != phase || thread.is_finished())
    }
}
