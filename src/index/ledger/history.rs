//! `_freshet_history`: each table's [`History`], if it has any. It is locked with the table's entry.

use std::collections::BTreeMap;

use super::json::{from_json, to_json};
use super::unmigrated;
use crate::index::sql::{Connection, ReadCell, Row};
use crate::model::{Result, Shaping, TableId};
use crate::policy::history::History;

pub fn get(db: &mut dyn Connection, table: TableId) -> Result<History> {
    let rows = db.query("SELECT state FROM _freshet_history WHERE table_id = $1", &[table.into()])?;
    rows.first().map_or(Ok(History::default()), |row| from_json(&row[0]))
}

pub fn with_edits(db: &mut dyn Connection) -> Result<BTreeMap<TableId, History>> {
    matching(db, r#"%"edits":[%"#)
}

pub fn with_rules(db: &mut dyn Connection) -> Result<BTreeMap<TableId, History>> {
    matching(db, r#"%"rules":{"%"#)
}

/// The histories that have masks, except those with exactly the masks of `shaping`. Many tables may have the same
/// masks, so the database leaves those out before they are parsed.
pub fn with_other_masks(db: &mut dyn Connection, shaping: &Shaping) -> Result<BTreeMap<TableId, History>> {
    let sql = r#"SELECT table_id, state FROM _freshet_history WHERE state LIKE '%"masks":{"%' AND replace(state, $1, '') = state"#;
    let own = format!(r#""masks":{}"#, serde_json::to_string(&shaping.masks).unwrap_or_default());
    by_table(&db.query(sql, &[own.into()])?)
}

fn matching(db: &mut dyn Connection, pattern: &str) -> Result<BTreeMap<TableId, History>> {
    let sql = "SELECT table_id, state FROM _freshet_history WHERE state LIKE $1";
    by_table(&unmigrated::query(db, "_freshet_history", sql, &[pattern.into()])?)
}

fn by_table(rows: &[Row]) -> Result<BTreeMap<TableId, History>> {
    rows.iter().map(|row| Ok((TableId(row.int(0)), from_json(&row[1])?))).collect()
}

pub fn store(db: &mut dyn Connection, table: TableId, history: &History) -> Result<()> {
    if history.is_empty() {
        return db.execute("DELETE FROM _freshet_history WHERE table_id = $1", &[table.into()]);
    }
    let sql = "INSERT INTO _freshet_history VALUES ($1, $2) ON CONFLICT (table_id) DO UPDATE SET state = excluded.state";
    db.execute(sql, &[table.into(), to_json(history)])
}
