//! `freshet table drop`.

use std::collections::BTreeSet;

use super::Editor;
use crate::index::ledger::{ArchiveLedger, Ledger};
use crate::index::schema::entry::lock_entry;
use crate::index::schema::remove;
use crate::model::Result;
use crate::policy::history::{EditKind, PartitionEnd};

impl Editor<'_> {
    /// Gaps, open segments and Kafka still have the table's changes. So under each of its names an entry stays in the
    /// catalog, with no table, and that entry's history makes those changes void.
    pub(super) fn drop_table(&mut self) -> Result<()> {
        self.say(format!("drop table {} with its files in the archive", self.table.sql_name));
        self.say("make it again if new changes for it come, with only those");
        let Some(now) = self.now else { return Ok(()) };
        remove::drop_table(self.db, &self.table)?;
        ArchiveLedger::new(self.db).remove(&[].into(), &[self.table.name.as_str()].into(), now)?;

        let ends = self.heads()?;
        if ends.is_empty() {
            return Ok(());
        }
        let mut dropped = self.table.clone();
        let names: BTreeSet<String> =
            dropped.history.former_table_names().chain([&*dropped.name]).map(String::from).collect();
        dropped.history.edits.retain(|edit| matches!(edit.kind, EditKind::TableDropped { .. }));
        dropped.history.edit(EditKind::TableDropped { origins: dropped.origins, ends }, now);
        for name in names {
            self.table = lock_entry(self.db, &name)?;
            self.table.history.edits.extend(dropped.history.edits.iter().cloned());
            self.store()?;
        }
        Ok(())
    }

    fn heads(&mut self) -> Result<Vec<PartitionEnd>> {
        let mut ends = Vec::new();
        for topic in self.table.topics().collect::<BTreeSet<_>>() {
            let Some(topic) = Ledger::new(self.db).topics().get(topic)? else { continue };
            for (partition, ledger) in Ledger::new(self.db).partitions().of(topic.log)? {
                ends.push(PartitionEnd { log: topic.log, partition, end: ledger.head });
            }
        }
        Ok(ends)
    }
}
