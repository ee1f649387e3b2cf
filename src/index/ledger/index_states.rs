//! `_freshet_indexes`: how far each declared secondary index has got, for `status`.

use std::collections::BTreeMap;

use super::unmigrated;
use crate::index::sql::{Connection, ReadCell, Row};
use crate::model::{Result, TableId, Value};
use crate::policy::ledger::view::IndexSummary;

pub fn all(db: &mut dyn Connection) -> Result<BTreeMap<TableId, Vec<IndexSummary>>> {
    let mut all: BTreeMap<TableId, Vec<IndexSummary>> = BTreeMap::new();
    let sql = "SELECT DISTINCT name, state, cause, table_id FROM _freshet_indexes ORDER BY 1, 2";
    for row in unmigrated::query(db, "_freshet_indexes", sql, &[])? {
        all.entry(TableId(row.int(3))).or_default().push(summary(&row));
    }
    Ok(all)
}

/// Replaces what is stored of the indexes that a topic declares for a table. The empty topic stands for loads.
pub fn store(db: &mut dyn Connection, table: TableId, topic: &str, indexes: &[IndexSummary]) -> Result<()> {
    let sql = "SELECT name, state, cause FROM _freshet_indexes WHERE table_id = $1 AND topic = $2";
    let stored: Vec<IndexSummary> =
        db.query(sql, &[table.into(), topic.into()])?.iter().map(summary).collect();
    for gone in stored.iter().filter(|known| indexes.iter().all(|index| index.name != known.name)) {
        let sql = "DELETE FROM _freshet_indexes WHERE table_id = $1 AND topic = $2 AND name = $3";
        db.execute(sql, &[table.into(), topic.into(), gone.name.as_str().into()])?;
    }
    for IndexSummary { name, state, cause } in indexes.iter().filter(|index| !stored.contains(index)) {
        let sql = "INSERT INTO _freshet_indexes VALUES ($1, $2, $3, $4, nullif($5, ''))
                   ON CONFLICT (table_id, topic, name) DO UPDATE SET state = excluded.state, cause = excluded.cause";
        let texts = [topic, name, state, cause.as_deref().unwrap_or_default()].map(Value::from);
        db.execute(sql, &[&[table.into()], &texts[..]].concat())?;
    }
    Ok(())
}

pub fn forget(db: &mut dyn Connection, table: TableId) -> Result<()> {
    db.execute("DELETE FROM _freshet_indexes WHERE table_id = $1", &[table.into()])
}

fn summary(row: &Row) -> IndexSummary {
    IndexSummary {
        name: row.text(0).into(),
        state: row.text(1).into(),
        cause: row[2].as_text().map(String::from),
    }
}
