//! The kinds of work, who does each, and the names under which their outages are kept.

use super::lanes::ReaderId;
use crate::model::{Error, LaneKind};

/// How many threads peek at Kafka for jump decisions. A peek that gets no answer holds one for seconds.
pub const PEEKERS: usize = 4;

/// A pool of threads that ask for jobs. Only the peekers and the dead-letter sender wait for Kafka on a
/// topic's behalf, so one topic's trouble there does not hold up a writer. The exception is a group that must read
/// again what it has dropped from memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Worker {
    Writer,
    Peeker,
    DeadLetterSender,
    IndexBuilder,
    Archiver,
}

/// A [`Task`](super::Task) without its data. If two jobs are due at the same instant, the kind that is declared
/// first here goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobKind {
    Register,
    Claim,
    Peek,
    Jump,
    SendDeadLetters(LaneKind),
    Write(LaneKind),
    Stop,
    Checkpoint,
    Sweep,
    Release,
    BuildIndexes,
    Archive,
    /// Writes a whole group's heads. It is the job of the group's leader.
    Cut,
}

/// Something that can fail for a while, and is then tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    // These belong to one topic.
    Job(JobKind),
    FindTopic,
    FindStart,
    AskEnds,
    Fetch(ReaderId),
    AskRegistry(ReaderId),
    /// Fails for a group's leader while the group waits in vain for part of a transaction.
    AwaitTransaction,
    /// Fails for a group's leader while a member that has stopped keeps the group from making its first cut with
    /// it.
    AwaitMembers,
    // These belong to the whole controller.
    ReadLedger,
    ReachKafka,
    JoinGroup,
    ReadCommands,
    /// The number is that of the control shard.
    RunCommands(i32),
    PublishManifest,
    Compact,
    Reload,
    ExportMetrics,
}

impl Worker {
    pub const ALL: [Self; 5] =
        [Self::Writer, Self::Peeker, Self::DeadLetterSender, Self::IndexBuilder, Self::Archiver];
}

impl JobKind {
    /// The jobs that take a batch from the queue of this kind of lane.
    pub fn with_batch(lane: LaneKind) -> [Self; 2] {
        [Self::SendDeadLetters(lane), Self::Write(lane)]
    }

    pub fn worker(self) -> Worker {
        match self {
            Self::Register
            | Self::Claim
            | Self::Jump
            | Self::Write(_)
            | Self::Cut
            | Self::Stop
            | Self::Checkpoint
            | Self::Sweep
            | Self::Release => Worker::Writer,
            Self::Peek => Worker::Peeker,
            Self::SendDeadLetters(_) => Worker::DeadLetterSender,
            Self::BuildIndexes => Worker::IndexBuilder,
            Self::Archive => Worker::Archiver,
        }
    }

    /// A topic runs one exclusive job at a time, so each sees the ledger as the last one left it. The other
    /// kinds can take minutes, and run beside them.
    pub fn is_exclusive(self) -> bool {
        !matches!(self, Self::BuildIndexes | Self::Archive)
    }
}

impl Activity {
    /// What the log calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Job(JobKind::Register) => "registering the topic",
            Self::Job(JobKind::Claim) => "claiming partitions",
            Self::Job(JobKind::Peek | JobKind::Jump) => "deciding on a jump",
            Self::Job(JobKind::SendDeadLetters(_)) => "sending dead letters",
            Self::Job(JobKind::Write(LaneKind::Head) | JobKind::Cut) => "writing",
            Self::Job(JobKind::Write(LaneKind::Backfill)) => "backfilling",
            Self::Job(JobKind::Stop) => "stopping the topic",
            Self::Job(JobKind::Checkpoint) => "checkpointing",
            Self::Job(JobKind::Sweep) => "sweeping notes",
            Self::Job(JobKind::Release) => "releasing partitions",
            Self::Job(JobKind::BuildIndexes) => "building indexes",
            Self::Job(JobKind::Archive) | Self::PublishManifest => "archiving",
            Self::FindTopic => "finding the topic",
            Self::FindStart => "finding where to start",
            Self::AskEnds => "asking for end offsets",
            Self::Fetch(_) => "fetching",
            Self::AskRegistry(_) => "asking the schema registry",
            Self::AwaitTransaction => "waiting for a transaction",
            Self::AwaitMembers => "waiting for the group's topics",
            Self::ReadLedger => "reading the ledger",
            Self::ReachKafka => "reaching Kafka",
            Self::JoinGroup => "joining the group",
            Self::ReadCommands => "reading commands",
            Self::RunCommands(_) => "running commands",
            Self::Compact => "compacting",
            Self::Reload => "reloading the properties",
            Self::ExportMetrics => "exporting metrics",
        }
    }

    /// An outage as `status` shows it. If the tables stay fresh during the outage, the text names the activity that
    /// is held up.
    pub fn describe(self, error: &Error) -> String {
        match self {
            Self::Job(JobKind::Archive) | Self::PublishManifest | Self::Compact | Self::RunCommands(_) => {
                format!("{}: {error}", self.name())
            }
            _ => error.to_string(),
        }
    }
}
