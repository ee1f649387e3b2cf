//! A copy of the index that has fallen behind. Failing over to it takes every later commit back.

use super::checks::Checks;
use super::world::World;
use crate::index::Transaction;
use crate::model::Result;

const LEDGER_TABLES: [&str; 12] = [
    "_freshet_meta",
    "_freshet_topics",
    "_freshet_controllers",
    "_freshet_tables",
    "_freshet_partitions",
    "_freshet_segments",
    "_freshet_notes",
    "_freshet_dead_letters",
    "_freshet_archive",
    "_freshet_retired",
    "_freshet_history",
    "_freshet_suspicions",
];

pub struct Replica {
    tables: Vec<String>,
    /// What the checks had seen when the copy was made.
    checks: Checks,
}

impl Replica {
    pub fn copy(world: &mut World, checks: &Checks) -> Self {
        let tables = world.index.transact(|tx| {
            let tables = tables(tx, world.logs.keys())?;
            for table in &tables {
                tx.query(&format!("CREATE TABLE copy_of{table} AS SELECT * FROM {table}"), &[])?;
            }
            Ok(tables)
        });
        Self { tables: tables.unwrap(), checks: checks.clone() }
    }

    pub fn promote(self, world: &mut World, checks: &mut Checks) {
        let promoted = world.index.transact(|tx| {
            for table in tables(tx, world.logs.keys())? {
                if self.tables.contains(&table) {
                    tx.query(&format!("DELETE FROM {table}"), &[])?;
                    tx.query(&format!("INSERT INTO {table} SELECT * FROM copy_of{table}"), &[])?;
                    tx.query(&format!("DROP TABLE copy_of{table}"), &[])?;
                } else {
                    tx.query(&format!("DROP TABLE {table}"), &[])?;
                }
            }
            Ok(())
        });
        promoted.unwrap();
        *checks = self.checks;
    }
}

/// Each topic fills the table of its own name, which exists once the catalog has its key.
fn tables<'a>(tx: &mut Transaction<'_>, topics: impl Iterator<Item = &'a String>) -> Result<Vec<String>> {
    let mut tables = LEDGER_TABLES.map(String::from).to_vec();
    for topic in topics {
        if tx.ledger().catalog().get(topic)?.is_some_and(|table| !table.key.is_empty()) {
            tables.push(topic.clone());
        }
    }
    Ok(tables)
}
