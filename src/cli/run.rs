//! `freshet run`: a controller, with its signals, its exporters and its HTTP server.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::controller::Controller;
use crate::http;
use crate::model::{Error, Result};
use crate::pipeline::Shared;
use crate::telemetry::Exporters;

/// How long a stop waits for the collector to take the last metrics.
const LAST_EXPORT: Duration = Duration::from_secs(2);

pub fn run(config: Arc<Config>, until_caught_up: bool) -> Result<()> {
    exit_on_panic();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .map_err(no_resources)?;
    let shared = Shared::new(config);
    let should_stop = watch_signals(&runtime, &shared).map_err(no_resources)?;
    let exporters = Arc::new(Exporters::start(&shared.id, runtime.handle())?);
    let result = Controller::new(&shared).and_then(|controller| {
        if let Some(address) = &shared.config.settings.http_listen {
            http::serve(address, &shared, &exporters, &runtime)?;
        }
        controller.run(Some(exporters.clone()), until_caught_up, &|| should_stop.load(Ordering::Relaxed))
    });

    let (exported, has_exported) = mpsc::channel();
    std::thread::spawn(move || {
        exporters.shut_down();
        exported.send(())
    });
    let _ = has_exported.recv_timeout(LAST_EXPORT);
    runtime.shutdown_background();
    result
}

/// A thread that dies takes the controller with it, rather than leave it running in part.
fn exit_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let thread = std::thread::current();
        tracing::error!(thread = thread.name(), "{panic}. Report this as a bug; a restart loses nothing.");
        std::process::exit(1);
    }));
}

/// SIGHUP reloads the properties. SIGTERM and SIGINT set the returned flag, which tells the controller to stop.
fn watch_signals(runtime: &Runtime, shared: &Arc<Shared>) -> std::io::Result<Arc<AtomicBool>> {
    let _context = runtime.enter();
    let mut hangups = signal(SignalKind::hangup())?;
    let shared = shared.clone();
    runtime.spawn(async move {
        while hangups.recv().await.is_some() {
            shared.ask_to_reload();
        }
    });
    let should_stop = Arc::new(AtomicBool::new(false));
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let mut signals = signal(kind)?;
        let should_stop = should_stop.clone();
        runtime.spawn(async move {
            signals.recv().await;
            tracing::info!("draining");
            should_stop.store(true, Ordering::Relaxed);
        });
    }
    Ok(should_stop)
}

fn no_resources(error: std::io::Error) -> Error {
    Error::outage(error, "Raise the limits on threads and open files")
}
