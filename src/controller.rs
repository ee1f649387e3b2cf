//! One `freshet run`: the pipeline and control, started together and stopped together.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::archive::Archive;
use crate::control::{Control, Listener};
use crate::index::{Identity, lock_for_controller};
use crate::kafka::Clients;
use crate::model::{Error, Response, Result};
use crate::pipeline::{Board, Pipeline};
use crate::policy::ledger::topic::TopicLedger;
use crate::policy::retry::Backoff;
use crate::telemetry::{Exporters, now_ms};

const TICK: Duration = Duration::from_millis(10);
/// The longest that data waits for the commands that were sent while no controller ran.
const CONTROL_PATIENCE: Duration = Duration::from_secs(5);

pub struct Controller<'a> {
    board: &'a Arc<Board>,
    clients: Clients,
    _sole_writer: Option<File>,
}

impl<'a> Controller<'a> {
    /// Refuses whatever can be seen to be wrong without a connection.
    pub fn new(board: &'a Arc<Board>) -> Result<Self> {
        let settings = &board.config.settings;
        Ok(Self {
            board,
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
        let (board, config, clients) = (self.board, &self.board.config, &self.clients);
        let mut pipeline = Pipeline::new(board.clone(), exporters)?;
        let Some(identity) = open_index(board, should_stop)? else { return Ok(()) };
        tracing::info!(controller = board.id, group = config.settings.kafka.group, "starting");

        let archive = Archive::of(config, &identity)?;
        // A store that is only away is waited for later, while the index is kept fresh.
        let attached = archive.iter().try_for_each(|archive| archive.attach(&mut board.index(), &board.id));
        attached.or_else(|error| if error.response() == Response::Retry { Ok(()) } else { Err(error) })?;
        if !config.has_topics() {
            tracing::warn!(
                "the properties select no topic, so only those from `freshet topic add` are read; see stream.kafka.topic.name"
            );
        }

        let control = Arc::new(Control::start(config, &board.id, &identity, clients, board.clone())?);
        let began = Instant::now();
        while !control.has_read_backlog() && began.elapsed() < CONTROL_PATIENCE && !should_stop() {
            std::thread::sleep(TICK / 5);
        }
        let shards = control.clone();
        pipeline.start(
            clients,
            &identity,
            archive,
            Box::new(move |topic, sighted| shards.bootstrap(topic, sighted)),
        )?;

        let outcome = loop {
            let outcome =
                board.failure().map(Err).or_else(|| until_caught_up.then(|| board.caught_up()).flatten());
            if outcome.is_some() || should_stop() {
                break outcome;
            }
            std::thread::sleep(if until_caught_up { TICK } else { 5 * TICK });
        };
        let deadline = Instant::now() + config.settings.shutdown_timeout;
        control.close(Instant::now() + config.settings.shutdown_timeout / 4);
        let drained =
            pipeline.drain(deadline, || outcome.is_some() && board.failure().is_none() && !should_stop());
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
fn open_index(board: &Board, should_stop: &dyn Fn() -> bool) -> Result<Option<Identity>> {
    let mut index = board.index();
    let (mut backoff, mut try_at) = (Backoff::default(), Instant::now());
    while !should_stop() {
        if Instant::now() < try_at {
            std::thread::sleep(TICK);
            continue;
        }
        match index.initialise(now_ms()) {
            Err(error) if error.response() == Response::Retry => {
                try_at = Instant::now() + backoff.fail();
                if backoff.is_worth_logging() {
                    tracing::warn!("will try again: {error}");
                }
                board.set_index_error(Some(error));
            }
            result => return result.map(Some),
        }
    }
    Ok(None)
}

impl Listener for Board {
    fn changed(&self, topic: &str, ledger: TopicLedger) {
        self.adopt(topic, ledger);
    }

    fn bootstrapped(&self, topic: &str, ledger: TopicLedger) {
        Board::bootstrapped(self, topic, ledger);
    }

    fn trouble(&self, error: Option<&Error>) {
        self.set_control_error(error.map(Error::to_string));
    }
}
