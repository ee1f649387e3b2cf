//! Applies a truncate. The caller holds the exclusive lock on the table.

use super::resolve::resolve_floor;
use super::stored::StoredRows;
use super::version_sql::VersionSql;
use super::{keyless, relatives};
use crate::index::ledger::{Catalog, lock_out_first_release};
use crate::index::sql::Connection;
use crate::index::table::Table;
use crate::model::{Millis, Result, SourceTag, SuspicionKind, Version};
use crate::telemetry::now_ms;

/// A truncate that is dated further ahead than this comes from a wrong clock.
const CLOCK_TOLERANCE_MS: Millis = 60_000;

/// Raises the floor, and deletes the rows below it. Returns the reasons, if any, to suspect the result.
pub fn truncate(db: &mut dyn Connection, table: &mut Table, at: Version) -> Result<Vec<SuspicionKind>> {
    if table.floors().hiding(at).is_some() {
        return Ok(Vec::new());
    }
    let sources = at.source().map(|tag| table.sources_with(tag));
    // Set if the truncate takes only one source table's rows, and not all that the table has.
    let only_source = if table.is_shared() || sources == Some(0) { at.source() } else { None };
    if only_source.is_some() {
        match sources {
            // The source table has had no row here, but older changes of it may yet come.
            Some(0) => {}
            Some(1) => lock_out_first_release(db, "a truncate of one of several source tables")?,
            _ => return Ok(vec![SuspicionKind::TruncateOfUnknownRows]),
        }
        at.keep_as_newest_of_source(&mut table.history.source_floors);
    } else {
        table.floor = Some(at);
    }
    Catalog::new(db).store(table)?;
    if !table.is_created() && only_source.is_none() {
        relatives::truncate_unwritten(db, table, at)?;
    }
    if !table.is_created() || sources == Some(0) {
        return Ok(Vec::new());
    }
    delete_older_rows(db, table, at, only_source)
}

fn delete_older_rows(
    db: &mut dyn Connection,
    table: &Table,
    at: Version,
    only_source: Option<SourceTag>,
) -> Result<Vec<SuspicionKind>> {
    let sql = VersionSql(db.dialect());
    let mut rows = StoredRows::new(db, table);
    let mut suspicions = Vec::new();
    let mut is_truncated = sql.is_older_than(at);
    if let Some(tag) = only_source {
        if has_namesake(table, tag) || rows.has_any(&format!("{is_truncated} AND {}", sql.has_no_source()))? {
            suspicions.push(SuspicionKind::TruncateOfUnknownRows);
        }
        is_truncated += &format!(" AND {}", sql.has_source(tag));
    }
    let by_clock = format!("{is_truncated} AND {}", sql.is_in_another_partition(at));
    let is_misdated = match at.source_position() {
        0 => is_dated_ahead(at) && rows.has_any(&by_clock)?,
        _ => rows.has_any(&format!("{by_clock} AND {}", sql.is_later_at_source(at)))?,
    };
    if is_misdated {
        suspicions.push(SuspicionKind::TruncateDatedAhead);
    }
    rows.delete_where(&is_truncated)?;
    resolve_floor(db, table)?;
    if table.is_keyless() && !keyless::follow_floor(db, table)? {
        suspicions.push(SuspicionKind::TruncateOfUnknownRows);
    }
    Ok(suspicions)
}

/// Whether another source table differs from this one only in its server's name. It may be a shard, or the same
/// table before its connector was renamed.
fn has_namesake(table: &Table, tag: SourceTag) -> bool {
    fn without_server(source: &str) -> Option<&str> {
        source.split_once('.').map(|(_, rest)| rest).filter(|rest| rest.contains('.'))
    }
    let own = table.sources().find(|source| SourceTag::of(source) == tag).and_then(without_server);
    own.is_some() && table.sources().filter(|source| without_server(source) == own).count() > 1
}

/// Whether only a clock puts a change before this truncate, and that clock seems to be wrong.
pub fn is_discarded_wrongly(change: Version, floor: Version) -> bool {
    if change.same_partition(&floor) {
        return false;
    }
    let has_positions = change.source_position() != 0 && floor.source_position() != 0;
    if has_positions { change.is_later_at_source(&floor) } else { is_dated_ahead(floor) }
}

fn is_dated_ahead(truncate: Version) -> bool {
    truncate.timestamp_ms > now_ms() + CLOCK_TOLERANCE_MS
}
