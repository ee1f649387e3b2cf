//! Finds where the ledger's tables contradict each other, as they do when someone has deleted rows from one.
//!
//! Freshet changes them together, so a contradiction never comes from a crash. A write transaction can see one
//! for a moment, when another commits between two of its statements, so each check reads again to be sure.

use std::collections::{BTreeSet, HashMap};

use super::catalog::Catalog;
use super::lost_topics::LostTopics;
use super::topics::Topics;
use crate::index::sql::Connection;
use crate::index::table::Table;
use crate::model::{Error, Result, TopicNumber};
use crate::policy::archive::manifest::Archived;
use crate::policy::ledger::topic::{Partitions, damaged};

/// For each partition, how many archived segments account for its offsets.
pub struct ArchivedCounts(HashMap<(TopicNumber, i32), i64>);

impl ArchivedCounts {
    pub fn of(segments: &[Archived]) -> Self {
        let mut counts = HashMap::new();
        for segment in segments.iter().filter(|segment| !segment.is_supplement) {
            *counts.entry((segment.log, segment.partition)).or_default() += 1;
        }
        Self(counts)
    }

    /// Fails if a partition counts more archived segments than are listed. The archive must not have changed
    /// between the reading of the two.
    pub fn check(&self, name: &str, topic: TopicNumber, partitions: &Partitions) -> Result<()> {
        for (&partition, ledger) in partitions {
            if ledger.archived > self.0.get(&(topic, partition)).copied().unwrap_or(0) {
                return Err(Error::damaged(
                    format!("for topic {name}, _freshet_archive lacks segments of partition {partition}"),
                    format!(
                        "Restore the index from a backup, or make a new one from the store with `freshet rebuild \
                         --into URL`. To do without those segments, run `freshet topic reset {name}`"
                    ),
                ));
            }
        }
        Ok(())
    }
}

/// The topics that have lost the entry that says how far they were read, and have not been reset since.
pub fn lost_topics(db: &mut dyn Connection) -> Result<BTreeSet<String>> {
    // A topic's entry is made before its tables. Read in this order, a topic that is just being entered never looks lost.
    let tables = Catalog::new(db).all()?;
    let topics = Topics::new(db).all()?;
    let mut lost = LostTopics::new(db).all()?;
    // Release 0.1 starts such a topic afresh by itself, and leaves the mark.
    lost.retain(|name| topics.get(name).is_none_or(|topic| topic.log.is_none()));
    let with_tables = tables.iter().flat_map(Table::topics);
    lost.extend(with_tables.filter(|name| !topics.contains_key(*name)).map(String::from));
    Ok(lost)
}

pub fn lost_entry(name: &str) -> Error {
    damaged(name, "_freshet_topics has lost the entry that says how far it was read")
}
