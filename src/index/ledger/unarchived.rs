//! `_freshet_unarchived`: the offsets that a reset took from a table before they were archived.
//!
//! A table's entry has only the flag `has_unarchived`, since release 0.1 reads nothing more. If these offsets are all
//! that the archive lacks, then it lacks nothing once they have been read again.

use serde::{Deserialize, Serialize};

use super::json::{from_json, to_json};
use crate::index::sql::Connection;
use crate::model::{OffsetRange, Result, TableId};

/// Stored as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub struct Unarchived {
    pub topic: String,
    /// A topic that was deleted and made again has other changes at these offsets.
    pub kafka_id: String,
    pub partition: i32,
    pub range: OffsetRange,
}

/// `None` if it is not known what the archive lacks.
pub fn get(db: &mut dyn Connection, table: TableId) -> Result<Option<Vec<Unarchived>>> {
    let rows = db.query("SELECT state FROM _freshet_unarchived WHERE table_id = $1", &[table.into()])?;
    rows.first().map(|row| from_json(&row[0])).transpose()
}

pub fn store(db: &mut dyn Connection, table: TableId, all: &[Unarchived]) -> Result<()> {
    forget(db, table)?;
    db.execute("INSERT INTO _freshet_unarchived VALUES ($1, $2)", &[table.into(), to_json(&all)])
}

pub fn forget(db: &mut dyn Connection, table: TableId) -> Result<()> {
    db.execute("DELETE FROM _freshet_unarchived WHERE table_id = $1", &[table.into()])
}
