//! Commands and flags.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;

use super::extras::with_extras;
use crate::model::{ColumnType, Offset};
use crate::wait::{parse_offset, parse_timeout};

/// Keeps database tables and their secondary indexes fresh from CDC topics in Kafka.
#[derive(Parser)]
#[command(name = "freshet", version)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// A folder with freshet.properties and topics/*.properties
    #[arg(long, global = true, value_name = "DIR")]
    pub config: Option<PathBuf>,
    /// Every `-X`, in the order given.
    #[arg(skip)]
    pub properties: Vec<String>,
    /// The form of log lines
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// error, warn, info (the default) or debug
    #[arg(long, global = true, value_name = "LEVEL")]
    pub log_level: Option<tracing::Level>,
}

impl Args {
    pub fn completions(shell: Shell) -> String {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut with_extras(Self::command(), ""), "freshet", &mut script);
        String::from_utf8_lossy(&script).into_owned()
    }

    pub fn read() -> Self {
        let matches = with_extras(Self::command(), "").get_matches();
        let levels = std::iter::successors(Some(&matches), |matches| Some(matches.subcommand()?.1));
        let properties =
            levels.flat_map(|level| level.get_many::<String>("X").unwrap_or_default()).cloned().collect();
        Self { properties, ..Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()) }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Show only this topic, with its partitions, tables and indexes
    pub topic: Option<String>,
    /// Show only the topics that have this in their name, or in a table's
    #[arg(long, value_name = "TEXT")]
    pub filter: Option<String>,
    /// Show every topic's partitions, tables and indexes
    #[arg(long)]
    pub detail: bool,
    /// Exit with 1 if anything needs a person
    #[arg(long)]
    pub check: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct WaitArgs {
    /// Only these topics
    #[arg(value_name = "TOPIC")]
    pub topics: Vec<String>,
    /// Wait for this record of the topic, and all before it in its partition
    #[arg(long, value_name = "PARTITION:OFFSET", value_parser = parse_offset)]
    pub offset: Vec<(i32, Offset)>,
    /// Wait for the source's transactions up to this LSN, GTID, binlog position or TiDB timestamp
    #[arg(long, value_name = "POSITION", conflicts_with = "offset")]
    pub source_position: Option<String>,
    /// Do not wait for search indexes
    #[arg(long)]
    pub no_search: bool,
    /// Exit with 1 if it takes longer than this
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_timeout)]
    pub timeout: Duration,
}

#[derive(clap::Args)]
pub struct ExplainArgs {
    pub table: String,
    /// A value for each column of the key, in its order, as the table has it
    #[arg(required = true, allow_negative_numbers = true)]
    pub key: Vec<String>,
    /// How many of its newest changes to show. Finding them reads the table's archive and Kafka; 0 does not
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    pub changes: usize,
}

#[derive(Subcommand)]
pub enum Command {
    /// Shows an outage, a jump, a backfill and whole transactions, with nothing installed
    Demo {
        /// Use this Kafka, in topics that the demo makes and deletes, rather than the in-process cluster
        #[arg(long, value_name = "HOST:PORT")]
        brokers: Option<String>,
        /// How many changes pile up during the outage
        #[arg(long, default_value_t = 600_000, value_parser = clap::value_parser!(u32).range(1000..=1_000_000))]
        changes: u32,
        /// Afterwards, serve the status page and metrics under live load until stopped
        #[arg(long)]
        keep_running: bool,
    },
    /// Keeps the tables fresh until it is stopped. Each such process is a controller
    Run {
        /// Exit once the end offsets seen at the start are applied, no gap is open, segments are sealed and search indexes have caught up. During an
        /// outage of Kafka or the index, it waits and retries
        #[arg(long)]
        until_caught_up: bool,
    },
    /// Validates the properties, tries each connection, and shows what would be done to each table
    Check,
    /// Turns the JSON of a Debezium or Confluent JDBC sink into properties files
    ImportConnector {
        file: PathBuf,
        /// The folder to write them to
        #[arg(long, value_name = "DIR")]
        into: PathBuf,
    },
    /// Makes the changes to the ledger that earlier releases cannot work with; stop every controller first
    Migrate,
    /// Shows what needs a person, and then each topic, worst first; no controller need be running
    Status(StatusArgs),
    /// Returns once a write is readable. With no position, that is everything produced before the call
    Wait(WaitArgs),
    /// Shows one row: its values, where each came from, what may still change it, and its changes
    Explain(ExplainArgs),
    /// Applies a dump of changes, with no broker
    Load {
        /// JSON values, or keys and values with a TAB between, or the output of kcat -J; - is standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Use this topic's properties; needed only if the configuration names several
        #[arg(long)]
        topic: Option<String>,
    },
    /// Compares the tables with the log and the search indexes, or with the source database itself, and exits 1 if they differ
    Verify(VerifyArgs),
    /// Lists the tables, or changes one for good, with controllers running or not
    Table {
        #[command(subcommand)]
        command: TableCommand,
    },
    /// Lists the search indexes, or rebuilds or drops one
    Search {
        #[command(subcommand)]
        command: SearchCommand,
    },
    /// Merges segments, thins history older than segment.history, and deletes unused files
    Compact {
        /// Only this topic's segments
        topic: Option<String>,
        /// Instead, forget the whole archive, as when its files are gone, and archive again what Kafka has
        #[arg(long, conflicts_with = "topic")]
        start_over: bool,
    },
    /// Archives the rows that tables had when Freshet took them over, so that a rebuild keeps them
    Baseline {
        /// Only this topic's tables
        topic: Option<String>,
    },
    /// Makes tables and their ledger from the archive
    Rebuild(RebuildArgs),
    /// Lists, replays or discards the bad records that errors.tolerance=all has set aside
    DeadLetters {
        #[command(subcommand)]
        command: DeadLetterCommand,
    },
    /// Changes a topic on the running controllers
    Topic {
        /// How long to wait for a controller to apply the command
        #[arg(long, global = true, default_value = "30s", value_parser = parse_timeout)]
        timeout: Duration,
        #[command(subcommand)]
        command: TopicCommand,
    },
    /// Prints a script that completes commands and flags in a shell
    Completions { shell: Shell },
}

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// Only this topic's tables
    pub topic: Option<String>,
    /// How many differences to print
    #[arg(long, default_value_t = 100)]
    pub limit: u64,
    /// Compare with this database, as postgres://... or mysql://..., in which ${NAME} is that environment variable
    #[arg(long, value_name = "URL")]
    pub source: Option<String>,
    /// Make the rows that differ equal to the source's
    #[arg(long, requires = "source")]
    pub repair: bool,
    /// Repair even if that deletes most of a table's rows, or those of a source table that is not seen
    #[arg(long, requires = "repair")]
    pub force: bool,
    /// Read at most this many of the source's rows a second
    #[arg(long, requires = "source", value_name = "ROWS")]
    pub rate: Option<NonZeroU32>,
    /// How long a connector may be silent while it still has a change to send
    #[arg(long, requires = "source", value_name = "TIME", default_value = "10s", value_parser = parse_timeout)]
    pub settle: Duration,
    /// Print JSON
    #[arg(long, requires = "source")]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum SearchCommand {
    /// Shows each search index, how far it has got, and the documents that are set aside
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Fills a new index from the tables and then turns readers to it, with controllers running or not
    Rebuild {
        name: String,
        /// Turn readers to it even if it refuses some documents, or lacks the fields of a table or column that is not there
        #[arg(long)]
        force: bool,
    },
    /// Stops the tables from feeding a search index whose properties are gone. The search server is not touched
    Drop { name: String },
}

#[derive(Subcommand)]
pub enum TableCommand {
    /// Shows each table, its topics, its key, and what is known to be suspect
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Gives a table another name. Its topics follow it
    Rename {
        table: String,
        new: String,
        #[command(flatten)]
        flags: EditFlags,
    },
    /// Gives a column another name, or makes one column of the two that a renaming at the source has left
    RenameColumn {
        table: String,
        column: String,
        new: String,
        #[command(flatten)]
        flags: EditFlags,
    },
    /// Drops a column, erases its values from the archive, and keeps it out from now on
    DropColumn {
        table: String,
        column: String,
        #[command(flatten)]
        flags: EditFlags,
    },
    /// Lets a dropped column in again
    RestoreColumn {
        table: String,
        column: String,
        #[command(flatten)]
        flags: EditFlags,
    },
    /// Gives a column another type, and converts its values
    Retype {
        table: String,
        column: String,
        /// Such as int64, decimal, text, uuid, json or timestamptz
        r#type: ColumnType,
        /// If a value cannot be converted, empty the column; in a key, delete the row
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        flags: EditFlags,
    },
    /// Gives a table another key
    Rekey {
        table: String,
        /// Separated by commas, in the order that the records' keys have them
        columns: String,
        /// The value for the rows that have none in a column of the key
        #[arg(long, value_name = "COLUMN=VALUE", value_parser = assignment)]
        fill: Vec<(String, String)>,
        /// Go on even though rows or values are lost
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        flags: EditFlags,
    },
    /// Makes a table again from the archive and Kafka, under today's properties
    Refill {
        table: String,
        /// Go on even though the table has rows that neither has
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        flags: EditFlags,
    },
    /// Drops a table that no longer gets changes, with its files in the archive
    Drop {
        table: String,
        #[command(flatten)]
        flags: EditFlags,
    },
}

#[derive(clap::Args)]
pub struct EditFlags {
    /// Only say what would be done
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(clap::Args)]
pub struct RebuildArgs {
    /// Only this topic's tables
    pub topic: Option<String>,
    /// Another database than index.url's
    #[arg(long, value_name = "URL")]
    pub into: Option<String>,
    /// The folder in segment.store to use, if that holds the archives of several indexes
    #[arg(long, value_name = "ID")]
    pub archive: Option<String>,
    /// Go on even though the tables have rows that the archive lacks
    #[arg(long)]
    pub force: bool,
}

#[derive(Subcommand)]
pub enum TopicCommand {
    /// Starts reading a topic that the properties do not name, or one that was removed
    Add {
        topic: String,
        /// Properties to start it with
        #[arg(value_name = "KEY=VALUE")]
        settings: Vec<String>,
    },
    /// Stops reading a topic for good, and forgets its live properties; its tables stay
    Remove {
        topic: String,
        /// Also drop its tables and forget its offsets
        #[arg(long)]
        drop_tables: bool,
    },
    /// Resumes a topic that was stopped, by an operator or by an error
    Start { topic: String },
    /// Halts consumption. To refuse only jumps, set realtime.segment.offsetAutoReset.pause
    Stop { topic: String },
    /// Overrides properties, on every controller and across restarts
    Set {
        topic: String,
        /// Topic properties, as in a properties file
        #[arg(required = true, value_name = "KEY=VALUE")]
        settings: Vec<String>,
    },
    /// Removes overrides
    Unset {
        topic: String,
        #[arg(required = true, value_name = "KEY")]
        keys: Vec<String>,
    },
    /// Shows each property's value, where it came from, and who set it when
    Show { topic: String },
    /// Jumps each partition that is behind to its end, and backfills the gap
    Jump {
        topic: String,
        /// Ignore the circuit breakers
        #[arg(long)]
        force: bool,
    },
    /// Clears an auto-pause and the collision counts
    Rearm {
        #[arg(required_unless_present = "all")]
        topic: Option<String>,
        /// Every topic that is auto-paused
        #[arg(long, conflicts_with = "topic")]
        all: bool,
    },
    /// Forgets a topic's offsets and reads it afresh, as after it was deleted and made again; its tables stay
    Reset { topic: String },
    /// Marks the offsets that have been lost so far, and the suspect columns, as repaired, which clears their alerts
    Acknowledge { topic: String },
    /// Gets a group past a transaction that never completes, by applying all that Kafka has now without counting it
    Unblock { topic: String },
}

#[derive(Subcommand)]
pub enum DeadLetterCommand {
    /// Shows those that are pending, and why each was bad
    List {
        topic: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Applies them at their original versions, so that none overwrites a newer change
    Replay {
        topic: String,
        /// Only these; all if there are none
        #[arg(value_name = "PARTITION:OFFSET", value_parser = place)]
        places: Vec<(i32, Offset)>,
    },
    /// Drops them from the pending list; their copies stay in the dead-letter topic
    Discard {
        topic: String,
        #[arg(value_name = "PARTITION:OFFSET", value_parser = place, required_unless_present = "all")]
        places: Vec<(i32, Offset)>,
        /// Every one of the topic's
        #[arg(long, conflicts_with = "places")]
        all: bool,
    },
}

fn place(text: &str) -> Result<(i32, Offset), &'static str> {
    let parsed = text
        .split_once(':')
        .and_then(|(partition, offset)| partition.parse().ok().zip(offset.parse().ok().map(Offset)));
    parsed.ok_or("write it as `freshet dead-letters list` does, such as 0:1234")
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (column, value) = text.split_once('=').ok_or("write it such as tenant=1")?;
    Ok((column.to_owned(), value.to_owned()))
}
