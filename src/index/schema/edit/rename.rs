//! `freshet table rename`.

use super::{Editor, check_name};
use crate::index::ledger::{ArchiveLedger, Catalog};
use crate::index::schema::entry::new_entry;
use crate::index::schema::existing;
use crate::index::sql::Columns;
use crate::index::table::{VERSION, quote};
use crate::model::{Error, REPAIR_COMMAND, Result, table_command};
use crate::policy::history::EditKind;

impl Editor<'_> {
    pub(super) fn rename(&mut self, to: &str) -> Result<()> {
        check_name(to)?;
        let from = self.table.name.clone();
        let mut others = Catalog::new(self.db).all()?;
        others.retain(|other| !other.is_only_a_marker());
        if others.iter().any(|other| other.name == to) {
            return Err(Error::conflict(
                format!("Freshet has a table {to} already"),
                format!(
                    "If that has the changes since the source renamed {from}, run {REPAIR_COMMAND} and then {}. Otherwise \
                     choose another name, or first run {}, which discards its changes for good",
                    table_command("drop", &[&from]),
                    table_command("drop", &[to])
                ),
            ));
        }
        let edited = Catalog::new(self.db).edited()?;
        let mut namesakes = self.table.origins.iter().filter_map(|origin| edited.find(&origin.topic, to));
        if let Some(other) = namesakes.find(|other| other.name != from && !other.origins.is_empty()) {
            let cause = format!("changes for {to} go to table {}, which was called so", other.name);
            return Err(Error::conflict(cause, "Choose another name"));
        }
        others.retain(|other| other.name != from);
        let new = new_entry(self.db, to, &others);
        let is_by_hand = self.table.is_created()
            && !existing::is_there(self.db, &self.table)?
            && Columns::of(self.db, &new)?.has(VERSION);
        if is_by_hand {
            self.say(format!("record that table {from} has been renamed to {to}"));
        } else {
            self.found()?;
            if let Some(other) = existing::relation(self.db, &new.sql_name)? {
                return Err(Error::conflict(
                    format!("{} has the name {to}", other.description()),
                    "Choose another name",
                ));
            }
            self.say(format!("rename table {from} to {to}, with its grants, indexes and views"));
        }
        self.say(format!("write to {to} whatever its topics bring for {from}"));

        let Some(now) = self.now else { return Ok(()) };
        if !is_by_hand {
            self.db.script(&format!(
                "ALTER TABLE {} RENAME TO {}",
                self.table.quoted(),
                quote(&new.sql_name)
            ))?;
        }
        // If a table of the new name was dropped, this one takes over the edits that make its changes void.
        if let Some(marker) = Catalog::new(self.db).get(to)? {
            Catalog::new(self.db).delete(&marker)?;
            self.table.history.edits.extend(marker.history.edits);
        }
        Catalog::new(self.db).vacate(&from)?;
        ArchiveLedger::new(self.db).rename_table(&from, to)?;
        self.table.name = new.name;
        self.table.sql_name = new.sql_name;
        self.table.schema = new.schema;
        self.table.history.edit(EditKind::TableRenamed { from }, now);
        Ok(())
    }
}
