//! One `freshet run`: the pipeline and control, started together and stopped together.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::archive::Archive;
use crate::control::{Control, Listener};
use crate::index::{Identity, lock_for_controller};
use crate::kafka::Clients;
use crate::model::{Response, Result};
use crate::pipeline::{Pipeline, Shared};
use crate::policy::ledger::topic::TopicLedger;
use crate::scheduler::{Activity, Event};
use crate::search;
use crate::telemetry::{Exporters, now_ms};
use crate::wait::SearchGoals;

const TICK: Duration = Duration::from_millis(10);
/// The longest that data waits for the commands that were sent while no controller ran.
const CONTROL_PATIENCE: Duration = Duration::from_secs(5);

pub struct Controller<'a> {
    shared: &'a Arc<Shared>,
    clients: Clients,
    _sole_writer: Option<File>,
}

impl<'a> Controller<'a> {
    /// Refuses whatever can be seen to be wrong without a connection.
    pub fn new(shared: &'a Arc<Shared>) -> Result<Self> {
        let settings = &shared.config.settings;
        search::check_files(&shared.config)?;
        Ok(Self {
            shared,
            clients: Clients::new(&settings.kafka)?,
            _sole_writer: lock_for_controller(&settings.index_url)?,
        })
    }

    /// Runs until `should_stop`, or with `until_caught_up` until the ends seen at the start are applied.
    pub fn run(
        self,
        exporters: Option<Arc<Exporters>>,
        until_caught_up: bool,
        should_stop: &dyn Fn() -> bool,
    ) -> Result<()> {
        let Self { shared, clients, .. } = &self;
        let config = &shared.config;
        let mut pipeline = Pipeline::new(Arc::clone(shared), exporters)?;
        let Some(identity) = open_index(shared, should_stop)? else { return Ok(()) };
        tracing::info!(controller = shared.id, group = config.settings.kafka.group, "starting");

        let archive = Archive::of(config, &identity)?;
        // A store that is only away is waited for later, while the index is kept fresh.
        if let Some(archive) = &archive
            && let Err(error) = archive.attach(&mut shared.index(), &shared.id)
            && error.response() != Response::Retry
        {
            return Err(error);
        }
        if !config.has_topics() {
            tracing::warn!(
                "the properties select no topic, so only those from `freshet topic add` are read; see stream.kafka.topic.name"
            );
        }

        let control = Control::start(config, &shared.id, &identity, clients, Arc::<Shared>::clone(shared))?;
        let began = Instant::now();
        while !control.has_read_backlog() && began.elapsed() < CONTROL_PATIENCE && !should_stop() {
            std::thread::sleep(TICK / 5);
        }
        if until_caught_up {
            shared.step(Event::StopsWhenCaughtUp);
        }
        pipeline.start(clients, &identity, archive)?;

        let outcome = match wait_for_end(shared, until_caught_up, should_stop) {
            Some(Ok(())) => wait_for_search(shared, should_stop),
            other => other,
        };
        let deadline = Instant::now() + config.settings.shutdown_timeout;
        control.close(Instant::now() + config.settings.shutdown_timeout / 4);
        let drained = pipeline.drain(deadline, || {
            outcome.is_some() && shared.view(|view| view.failure()).is_none() && !should_stop()
        });
        match (outcome, drained) {
            (Some(outcome), drained) => return outcome.and(drained),
            (None, Ok(())) => tracing::info!("stopped"),
            (None, Err(error)) => tracing::info!(
                "stopped before draining, so the rest is read again at the next start: {error}"
            ),
        }
        Ok(())
    }
}

/// Waits out an outage. `None` if told to stop meanwhile.
fn open_index(shared: &Shared, should_stop: &dyn Fn() -> bool) -> Result<Option<Identity>> {
    let mut index = shared.index();
    let mut try_at = Instant::now();
    while !should_stop() {
        if Instant::now() < try_at {
            std::thread::sleep(TICK);
            continue;
        }
        match index.initialise(now_ms()) {
            Err(error) if error.response() == Response::Retry => {
                try_at = shared.tried(Activity::ReadLedger, Err(error)).unwrap_or(try_at);
            }
            result => return result.map(Some),
        }
    }
    Ok(None)
}

/// Waits until the controller fails, or with `until_caught_up` has caught up. `None` if told to stop meanwhile.
fn wait_for_end(
    shared: &Shared,
    until_caught_up: bool,
    should_stop: &dyn Fn() -> bool,
) -> Option<Result<()>> {
    loop {
        let outcome = shared.view(|view| match view.failure() {
            Some(failure) => Some(Err(failure)),
            None if until_caught_up => view.caught_up(now_ms()),
            None => None,
        });
        if outcome.is_some() || should_stop() {
            return outcome;
        }
        std::thread::sleep(if until_caught_up { TICK } else { 5 * TICK });
    }
}

/// Waits until the search indexes have all that the tables have. `None` if told to stop meanwhile.
fn wait_for_search(shared: &Shared, should_stop: &dyn Fn() -> bool) -> Option<Result<()>> {
    let mut index = shared.index();
    let mut goals: Option<SearchGoals> = None;
    while !should_stop() {
        let awaited = match (shared.view(|view| view.failure()), &mut goals) {
            (Some(failure), _) => Err(failure),
            (None, Some(goals)) => goals.awaited(&mut index),
            (None, unset) => SearchGoals::as_described(&mut index, &shared.config)
                .and_then(|goals| unset.insert(goals).awaited(&mut index)),
        };
        match awaited {
            Ok(None) => return Some(Ok(())),
            Err(error) if error.response() != Response::Retry => return Some(Err(error)),
            Ok(Some(_)) | Err(_) => std::thread::sleep(5 * TICK),
        }
    }
    None
}

impl Listener for Shared {
    fn changed(&self, topic: &str, ledger: TopicLedger) {
        self.step(Event::TopicChanged { topic: topic.to_owned(), ledger: Box::new(ledger) });
    }

    fn tried(&self, activity: Activity, result: Result<()>) -> Option<Instant> {
        Shared::tried(self, activity, result)
    }
}
