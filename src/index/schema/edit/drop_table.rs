//! `freshet table drop`.

use std::collections::BTreeSet;

use super::Editor;
use crate::index::ledger::{ArchiveLedger, Catalog, Ledger};
use crate::index::schema::{evolve, remove};
use crate::model::Result;
use crate::policy::history::{EditKind, PartitionEnd};

impl Editor<'_> {
    /// Gaps, open segments and Kafka still have its changes. So under each of its names an entry stays, with no
    /// table, whose history makes those void.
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
            self.table = evolve::lock_entry(self.db, &name)?;
            self.table.history.edits.extend(dropped.history.edits.iter().cloned());
            self.store()?;
        }
        Ok(())
    }

    /// Takes over what is remembered of a dropped table, whose name this one is about to get.
    pub(super) fn take_marker_of(&mut self, name: &str) -> Result<()> {
        let Some(marker) = Catalog::new(self.db).get(name)? else { return Ok(()) };
        Catalog::new(self.db).delete(&marker)?;
        self.table.history.edits.extend(marker.history.edits);
        Ok(())
    }

    fn heads(&mut self) -> Result<Vec<PartitionEnd>> {
        let mut ends = Vec::new();
        for topic in self.table.topics().filter(|topic| !topic.is_empty()).collect::<BTreeSet<_>>() {
            let Some(log) = Ledger::new(self.db).topics().get(topic)?.map(|ledger| ledger.log) else {
                continue;
            };
            let partitions = Ledger::new(self.db).partitions().of(log)?;
            ends.extend(partitions.iter().map(|(&partition, it)| PartitionEnd {
                log,
                partition,
                end: it.head,
            }));
        }
        Ok(ends)
    }
}
