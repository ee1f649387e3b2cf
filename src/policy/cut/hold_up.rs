//! What keeps a group from its next cut, in words.

use std::sync::Arc;

use super::lane::LaneId;
use crate::model::{Error, Series, SourcePosition};

/// What the next transaction waits for. It may still come.
#[derive(Clone, Debug, PartialEq)]
pub enum HoldUp {
    Changes {
        transaction: Box<str>,
        table: Arc<str>,
        seen: u64,
        counted: u64,
    },
    Surplus {
        transaction: Box<str>,
        table: Arc<str>,
        highest: u64,
        counted: u64,
    },
    /// The transaction has changes in this lane, and no END yet.
    End {
        transaction: SourcePosition,
        lane: LaneId,
    },
    Watermark {
        lane: LaneId,
    },
    /// Some partition has not been read far enough to rule out a truncate before this transaction, or a new numbering
    /// of it.
    Barrier {
        transaction: Box<str>,
        lane: LaneId,
    },
}

/// Something that stops the group.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Renumbering,
    /// The transaction topic has several partitions.
    ScatteredEnds,
    WentBack {
        transaction: Box<str>,
    },
}

fn unblock(leader: &str) -> String {
    format!("`freshet topic unblock {leader}`")
}

impl HoldUp {
    /// `topics` are the group's, and `topic_of` gives the one that has a table's changes, or should have.
    pub fn explain(&self, leader: &str, topics: &[String], topic_of: impl Fn(&str) -> String) -> Error {
        let place = |LaneId { topic, partition }| format!("topic {}, partition {partition}", topics[topic]);
        let (cause, remedy) = match self {
            Self::Changes { transaction, table, seen, counted } => {
                let topic = topic_of(table);
                let mut remedy = "Check that the connector runs, that no transform drops or flattens changes, and that no topic is \
                                  compacted"
                    .to_owned();
                if !topics.contains(&topic) {
                    remedy += &format!(". If that table is not mirrored, add {table} to table.exclude.list for topic {leader}");
                }
                let cause = format!("transaction {transaction} waits for topic {topic}: {seen} of its {counted} changes to {table} have come");
                (cause, remedy)
            }
            Self::Surplus { transaction, table, highest, counted } => (
                format!("transaction {transaction} has a change number {highest} to {table}, but its END counts {counted}"),
                "The connector may have lost changes, as Debezium 3.6.1 does when it restarts within a COPY. Upgrade it".to_owned(),
            ),
            Self::End { transaction, lane } => (
                format!("{} has changes in {}, and waits for its END in topic {leader}", name(*transaction), place(*lane)),
                "Check that the connector runs, and that this is its transaction topic. One that has taken a new snapshot never \
                 sends it"
                    .to_owned(),
            ),
            Self::Watermark { lane } => (
                format!("the next transaction waits for a watermark in {}", place(*lane)),
                "Check that the changefeed runs, with one table to a topic. If that topic's table is gone, run \
                 `freshet topic remove`"
                    .to_owned(),
            ),
            Self::Barrier { transaction, lane } => (
                format!("transaction {transaction} waits until {} has been read up to its time", place(*lane)),
                "Check that partition's leader, and that the connector's clock is not ahead".to_owned(),
            ),
        };
        Error::conflict(cause, format!("{remedy}. To go on without it, run {}", unblock(leader)))
    }
}

impl Fault {
    pub fn explain(&self, leader: &str) -> Error {
        match self {
            Self::Renumbering => Error::conflict(
                "the connector is older than Debezium 3.6.1, so after a restart it numbers a transaction's changes anew",
                format!(
                    "Upgrade it, and then run {}. Or unset stream.kafka.transaction.topic",
                    unblock(leader)
                ),
            ),
            Self::ScatteredEnds => Error::conflict(
                "a transaction topic with several partitions does not keep the order of commits",
                "Create a topic with one partition, and name it in the connector's topic.transaction and in \
                 stream.kafka.transaction.topic",
            ),
            Self::WentBack { transaction } => Error::conflict(
                format!(
                    "transaction {transaction} is new, but its position has been passed, as after a failover of the source"
                ),
                format!("Run {}, and repair the tables that it names", unblock(leader)),
            ),
        }
    }
}

fn name(SourcePosition { series, number }: SourcePosition) -> String {
    match series {
        Series::BINLOG => {
            format!("the transaction at position {} of binlog {}", number % (1 << 40), number >> 40)
        }
        _ => format!("transaction {number}"),
    }
}
