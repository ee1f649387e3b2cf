//! Reads the whole ledger, in a number of statements that does not grow with it.

use std::collections::BTreeMap;

use super::catalog::Catalog;
use super::controllers::Controllers;
use super::cuts::Cuts;
use super::followers::Followers;
use super::partitions::PartitionLedgers;
use super::suspicions::Suspicions;
use super::topics::Topics;
use super::{damage, index_states};
use crate::index::sql::{Connection, ReadCell};
use crate::model::{Millis, Result, TableId};
use crate::policy::ledger::topic::Notice;
use crate::policy::ledger::view::{LedgerView, TableSummary, TopicView, UnresolvedCounts};

pub fn read(db: &mut dyn Connection) -> Result<LedgerView> {
    let topics = topics(db)?;
    let mut suspicions = Suspicions::new(db).all()?;
    let mut indexes = index_states::all(db)?;
    let tables = Catalog::new(db).all()?.into_iter().filter(|table| !table.is_only_a_marker()).map(|table| {
        TableSummary {
            id: table.id,
            topics: table.topics().map(String::from).collect(),
            name: table.sql_name,
            catalog_name: table.name,
            unresolved: 0,
            suspicions: suspicions.remove(&table.id).unwrap_or_default(),
            indexes: indexes.remove(&table.id).unwrap_or_default(),
        }
    });
    let mut view = LedgerView::new(topics, tables.collect(), Controllers::new(db).all()?);
    view.groups = Cuts::new(db).all()?;
    view.followers = Followers::new(db).all()?;
    Ok(view)
}

pub fn read_progress(db: &mut dyn Connection) -> Result<LedgerView> {
    let mut view = LedgerView::new(topics(db)?, Vec::new(), BTreeMap::new());
    view.groups = Cuts::new(db).all()?;
    Ok(view)
}

pub fn topics(db: &mut dyn Connection) -> Result<BTreeMap<String, TopicView>> {
    let ledgers = Topics::new(db).all()?;
    let mut partitions = PartitionLedgers::new(db).all()?;
    let mut topics = BTreeMap::new();
    for (name, ledger) in ledgers {
        let partitions = partitions.remove(&ledger.log).unwrap_or_default();
        topics.insert(name, TopicView { ledger, partitions });
    }
    Ok(topics)
}

pub fn unresolved_counts(db: &mut dyn Connection) -> Result<UnresolvedCounts> {
    let sql = "SELECT table_id, CAST(sum(unresolved) AS BIGINT) FROM _freshet_notes
               WHERE unresolved > 0 GROUP BY table_id";
    Ok(db.query(sql, &[])?.iter().map(|row| (TableId(row.int(0)), row.int(1))).collect())
}

pub fn read_for_status(db: &mut dyn Connection, now: Millis) -> Result<LedgerView> {
    let mut view = read(db)?;
    view.set_unresolved(&unresolved_counts(db)?);
    for (name, topic) in &mut view.topics {
        if let Err(error) = topic.ledger.check_partitions(name, &topic.partitions) {
            topic.ledger.failure.get_or_insert(Notice::of(&error, now));
        }
    }
    for name in damage::lost_topics(db)? {
        let notice = Notice::of(&damage::lost_entry(&name), now);
        view.topics.entry(name).or_default().ledger.failure.get_or_insert(notice);
    }
    Ok(view)
}
