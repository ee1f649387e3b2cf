//! The thread that reads the properties again: at once after SIGHUP, and otherwise when they have changed.
//!
//! It reads the files themselves, and does not watch for events, so it sees a change however it was made.
//! Kubernetes, for one, changes files by swapping a symbolic link to their folder.

use std::time::{Duration, Instant};

use crate::config::Config;
use crate::kafka::Clients;
use crate::model::{Error, Result};
use crate::pipeline::shared::Shared;
use crate::scheduler::{Activity, Event};
use crate::search;
use crate::telemetry::metrics::RELOAD_FAILED;

const INTERVAL: Duration = Duration::from_secs(1);
/// The next reading waits this many times as long as the last took, so that very many files are read less often.
const REST: u32 = 200;
const MAX_INTERVAL: Duration = Duration::from_secs(10);

pub fn run(shared: &Shared) {
    // What was last acted on. At first that is what the controller was started with.
    let mut taken: Option<Result<Config>> = None;
    let mut previous: Option<Result<Config>> = None;
    let mut interval = INTERVAL;
    RELOAD_FAILED.set([], 0.0);
    while shared.pause(Duration::ZERO) {
        let is_asked = shared.hangup.wait_until(Instant::now() + interval);
        let began = Instant::now();
        let read = shared.config.load_again();
        interval = (REST * began.elapsed()).clamp(INTERVAL, MAX_INTERVAL);
        let is_old = match (&taken, &read) {
            (Some(taken), read) => is_same(taken, read),
            (None, read) => read.as_ref().is_ok_and(|read| read.has_read_same(&shared.config)),
        };
        // A file that is being written may look whole and lack a filter, so a change must be seen twice.
        let has_settled = previous.take().is_some_and(|previous| is_same(&previous, &read));
        if is_asked || (has_settled && !is_old) {
            let result = take_on(shared, &read).inspect_err(|error| tracing::warn!("{error}"));
            RELOAD_FAILED.set([], result.is_err().into());
            shared.tried(Activity::Reload, result);
            taken = Some(read);
        } else if !is_old {
            previous = Some(read);
        }
    }
}

fn is_same(one: &Result<Config>, other: &Result<Config>) -> bool {
    match (one, other) {
        (Ok(one), Ok(other)) => one.has_read_same(other),
        _ => one.as_ref().err() == other.as_ref().err(),
    }
}

/// The properties that were read, unless they or the files that they name have a mistake.
fn check(read: &Result<Config>) -> Result<&Config> {
    let config = read.as_ref().map_err(Error::clone)?;
    Clients::new(&config.settings.kafka)?.check_credentials()?;
    search::check_files(config)?;
    Ok(config)
}

fn take_on(shared: &Shared, read: &Result<Config>) -> Result<()> {
    let config =
        check(read).map_err(|error| error.at("the old properties stay, since the new have a mistake"))?;
    let stuck = shared.config.take_on(config);
    shared.step(Event::Reloaded);
    tracing::info!("reloaded the properties");
    if stuck.is_empty() {
        return Ok(());
    }
    Err(Error::conflict(
        format!("only a restart can change {}", stuck.join(", ")),
        "Restart the controller, or undo the change. The other properties have been reloaded",
    ))
}
