//! The one write path.
//!
//! Ordinary rows go first, by a guarded upsert that writers run side by side. Then, one writer at a
//! time, each settles the keys that are deleted, partial, moved or have a note. That order is what
//! makes two writers safe: whichever settles second sees what the first committed, and takes back a
//! row that it wrote over a newer delete marker before any reader could see it.

use std::collections::BTreeMap;

use super::fold::Fold;
use crate::index::ledger::catalog::Table;
use crate::index::sql::connection::Lock;
use crate::index::{Transaction, evolve};
use crate::model::{Error, KeyRange, Op, Result, Shape, Tablet, Version};

pub fn by_table(tablets: &[Tablet]) -> BTreeMap<&str, Vec<&Tablet>> {
    let mut tables: BTreeMap<&str, Vec<&Tablet>> = BTreeMap::new();
    tablets.iter().for_each(|tablet| tables.entry(&tablet.shape().table).or_default().push(tablet));
    tables
}

pub fn shapes<'a>(tablets: &[&'a Tablet]) -> Vec<&'a Shape> {
    let mut shapes: Vec<&Shape> = tablets.iter().map(|tablet| &**tablet.shape()).collect();
    shapes.dedup_by(|a, b| std::ptr::eq(*a, *b));
    shapes
}

impl Transaction<'_> {
    /// Applies changes that [`crate::index::Index::prepare`] has made room for.
    pub fn write(&mut self, tablets: &[Tablet]) -> Result<()> {
        self.write_keys(tablets, &KeyRange::default())
    }

    /// Applies only the changes to some keys, and any truncate.
    pub fn write_keys(&mut self, tablets: &[Tablet], keys: &KeyRange) -> Result<()> {
        let in_table = |name: &str| {
            let place = format!("table {name}");
            move |error: Error| error.at(place)
        };
        let mut folds = Vec::new();
        for (name, tablets) in by_table(tablets) {
            let table = self.enter(name, &tablets).map_err(in_table(name))?;
            folds.push((Fold::new(&table, &tablets, keys), table));
        }
        let mut unsettled = Vec::new();
        for (fold, table) in &folds {
            let groups: Vec<_> = fold.groups().map(|group| (group, fold.ordinary_winner(group))).collect();
            let winners: Vec<_> = groups.iter().filter_map(|(_, winner)| *winner).collect();
            let width = table.columns.len();
            let value = |row: usize, at: usize| {
                if at < width { winners[row].value(at) } else { winners[row].version_bytes().into() }
            };
            self.upsert_rows(table, winners.len(), &value).map_err(in_table(&table.name))?;
            unsettled.push(groups);
        }
        for ((fold, table), groups) in folds.iter().zip(unsettled) {
            self.lock(Lock::Notes(&table.name))?;
            let ordinary: Vec<_> = groups
                .iter()
                .filter(|(_, winner)| winner.is_some())
                .map(|(group, _)| &group[0].key)
                .collect();
            let noted = self.noted(table, &ordinary)?;
            let careful =
                groups.iter().filter(|(group, winner)| winner.is_none() || noted.contains(&group[0].key));
            self.settle(table, fold, &careful.map(|(group, _)| *group).collect::<Vec<_>>())
                .map_err(in_table(&table.name))?;
        }
        Ok(())
    }

    /// Locks a table, and raises its floor to the tablets' newest truncate.
    fn enter(&mut self, name: &str, tablets: &[&Tablet]) -> Result<Table> {
        let truncates =
            tablets.iter().filter(|tablet| tablet.op(0) == Op::Truncate).map(|tablet| tablet.version(0));
        let truncate = truncates.reduce(|a, b| if b.supersedes(&a) { b } else { a });
        // Were the lock shared, an older insert that is not yet committed would outlive the truncate.
        self.lock(if truncate.is_some() { Lock::AlterTable(name) } else { Lock::UseTable(name) })?;
        let table = self.table(name)?.filter(|table| evolve::holds(table, &shapes(tablets)));
        let mut table =
            table.ok_or_else(|| Error::outage("it was dropped a moment ago", "It is made again"))?;
        refuse_replay(&table, tablets)?;
        if let Some(floor) = truncate.filter(|truncate| truncate.supersedes_any(table.floor)) {
            table.floor = Some(floor);
            self.put_table(&table)?;
            if !table.key.is_empty() {
                self.delete_rows_below(&table, floor)?;
                self.settle_floor(&table)?;
            }
        }
        Ok(table)
    }
}

/// A lane reads only what the ledger lacks, which is never below the horizon. A dump could be.
fn refuse_replay(table: &Table, tablets: &[&Tablet]) -> Result<()> {
    let loaded = tablets.iter().filter(|tablet| tablet.version(0).log == Version::LOAD_LOG);
    let mut versions = loaded.flat_map(|tablet| (0..tablet.rows()).map(|row| tablet.version(row)));
    if versions.any(|version| version.timestamp_ms < table.horizon_ms) {
        return Err(Error::bad_record(
            "the change is older than delete markers that have been dropped, so it could revive a deleted row",
            "Load a newer dump, or load this one into another table with table.name",
        ));
    }
    Ok(())
}
