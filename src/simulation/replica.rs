//! A copy of the index that has fallen behind. Failing over to it takes every later commit back.

use super::checks::Checks;
use super::world::World;
use crate::index::Transaction;
use crate::model::Result;

/// Those that the simulated controllers write to.
const LEDGER_TABLES: [&str; 15] = [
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
    "_freshet_removals",
    "_freshet_indexes",
    "_freshet_anchors",
];

pub struct Replica {
    tables: Vec<String>,
    /// What the checks had seen when the copy was made.
    checks: Checks,
}

impl Replica {
    pub fn copy(world: &mut World, checks: &Checks) -> Self {
        let tables = world.index.transact(|tx| {
            let tables = tables(tx)?;
            for table in &tables {
                tx.query(&format!("CREATE TABLE copy_of{table} AS SELECT * FROM {table}"), &[])?;
            }
            Ok(tables)
        });
        Self { tables: tables.unwrap(), checks: checks.clone() }
    }

    pub fn promote(self, world: &mut World, checks: &mut Checks) {
        let promoted = world.index.transact(|tx| {
            for table in tables(tx)? {
                if self.tables.contains(&table) {
                    tx.query(&format!("DELETE FROM {table}"), &[])?;
                    tx.query(&format!("INSERT INTO {table} SELECT * FROM copy_of{table}"), &[])?;
                    tx.query(&format!("DROP TABLE copy_of{table}"), &[])?;
                } else {
                    if let Some(subject) = table.strip_suffix("_history") {
                        tx.query(&format!("DROP VIEW IF EXISTS {subject}_versions"), &[])?;
                    }
                    tx.query(&format!("DROP TABLE {table}"), &[])?;
                }
            }
            Ok(())
        });
        promoted.unwrap();
        *checks = self.checks;
    }
}

fn tables(tx: &mut Transaction<'_>) -> Result<Vec<String>> {
    let created = tx.ledger().catalog().all()?.into_iter().filter(|table| table.is_created());
    Ok(LEDGER_TABLES.map(String::from).into_iter().chain(created.map(|table| table.name)).collect())
}
