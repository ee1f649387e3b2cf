//! The `freshet` command. Results go to stdout; logs and progress go to stderr.

mod archive;
mod args;
mod check;
mod dead_letters;
mod explain;
mod extras;
mod import;
mod load;
mod output;
mod run;
mod search;
mod status;
mod table;
mod topic;
mod verify;

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use itertools::Itertools;

use self::args::{Args, Command, LogFormat, WaitArgs};
use self::output::say;
use crate::config::Config;
use crate::demo::Demo;
use crate::index::Index;
use crate::model::{ErrorKind, Result};
use crate::telemetry::{logs, now_ms};
use crate::wait::{Request, Waiter};

/// Runs the command line. Exits with 0 if all is well, 1 on a failure, and 2 on bad usage or configuration.
pub fn main() -> ExitCode {
    let args = Args::read();
    let is_json = args.log_format == LogFormat::Json;
    // The demo tells its own story, which log lines would interrupt.
    let default_level = if matches!(args.command, Command::Demo { .. }) {
        tracing::Level::WARN
    } else {
        tracing::Level::INFO
    };
    logs::install(args.log_level.unwrap_or(default_level), is_json);
    let Err(error) = dispatch(args) else { return ExitCode::SUCCESS };
    if is_json {
        tracing::error!("{error}");
    } else {
        let text = error.to_string().lines().map(output::printable).join("\n");
        let _ = writeln!(std::io::stderr(), "error: {text}");
    }
    ExitCode::from(if error.kind == ErrorKind::Usage { 2 } else { 1 })
}

fn dispatch(args: Args) -> Result<()> {
    let config = Arc::new(Config::load(args.config.as_deref(), &args.properties)?);
    match args.command {
        Command::Run { until_caught_up } => run::run(config, until_caught_up),
        Command::Check => check::check(&config),
        Command::ImportConnector { file, into } => import::import(&file, &into),
        Command::Migrate => {
            let made = Index::for_command(&config).migrate(now_ms())?;
            say(&format!("the ledger is up to date, after {made} migrations"));
            Ok(())
        }
        Command::Status(args) => status::status(&config, &args),
        Command::Wait(WaitArgs { topics, offset, source_position, no_search, timeout }) => {
            let request = Request::new(topics, offset, source_position.as_deref(), timeout)?;
            Waiter::new(&config).wait_by_deadline(Request { covers_search: !no_search, ..request })
        }
        Command::Explain(args) => explain::explain(&config, &args),
        Command::Load { files, topic } => load::load(&config, &files, topic.as_deref()),
        Command::Verify(args) => verify::verify(&config, &args),
        Command::Table { command } => table::table(&config, command),
        Command::Search { command } => search::search(&config, command),
        Command::Compact { topic, start_over } => archive::compact(&config, topic.as_deref(), start_over),
        Command::Baseline { topic } => archive::baseline(&config, topic.as_deref()),
        Command::Completions { shell } => {
            say(&Args::completions(shell));
            Ok(())
        }
        Command::Rebuild(args) => archive::rebuild(&config, &args),
        Command::DeadLetters { command } => dead_letters::dead_letters(&config, command),
        Command::Topic { timeout, command } => topic::topic(&config, command, timeout),
        Command::Demo { brokers, changes, keep_running } => {
            let mut demo = Demo::new(brokers.as_deref(), &args.properties, say)?;
            demo.tell(changes)?;
            if keep_running { demo.keep_running(|config| run::run(config, false)) } else { Ok(()) }
        }
    }
}
