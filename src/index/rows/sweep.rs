//! Drops the notes and the removals that no change can need any more, and a journal's expired rows.

use super::notes::Notes;
use super::removals::Removals;
use super::stored::StoredRows;
use crate::index::ledger::{Catalog, Suspicions, complete_ms};
use crate::index::sql::{Connection, Lock};
use crate::index::table::{Table, VERSION};
use crate::model::{ColumnType, Key, Millis, ROW_ID, Result, Suspicion, SuspicionKind};
use crate::policy::ledger::sweep::{SweepPage, Swept};
use crate::policy::shaping::journal;

pub fn sweep(db: &mut dyn Connection, page: &SweepPage) -> Result<Swept> {
    db.lock(Lock::UseTable(&page.table))?;
    // The ledger is read under this lock, so a jump that the read misses has written no note yet.
    db.lock(Lock::Notes(&page.table))?;
    let Some(mut table) = Catalog::new(db).get(&page.table)? else { return Ok(Swept::default()) };
    if table.is_journal() {
        let Some(retention_ms) = table.rules(&page.rules).journal_retention_ms else {
            return Ok(Swept::default());
        };
        return expire(db, table, page.now.saturating_sub(retention_ms), page.max_notes);
    }
    // A relative's late change needs these markers too.
    let mut origins = table.origins.clone();
    for relative in &table.relatives {
        origins
            .extend(Catalog::new(db).get_alone(&relative.name)?.into_iter().flat_map(|other| other.origins));
    }
    let Some(complete_ms) = complete_ms(db, &origins)? else { return Ok(Swept::default()) };
    if table.is_keyless() {
        return sweep_removals(db, table, complete_ms, page);
    }

    let mut notes = Notes::new(db, table.id);
    let last = notes.page_end(page.after.as_ref(), page.max_notes)?;
    let horizon_ms = complete_ms.saturating_sub(page.grace_ms);
    let dropped = notes.delete_old(page.after.as_ref(), last.as_ref(), horizon_ms)?;
    let mut forgotten_ms = dropped.iter().max().copied();
    for (key, mut note) in notes.large(page.after.as_ref(), last.as_ref())? {
        if let Some(moved_ms) = note.forget_moves_before(horizon_ms) {
            forgotten_ms = forgotten_ms.max(Some(moved_ms));
            notes.store(&[(&key, &note)])?;
        }
    }
    if let Some(newest_ms) = forgotten_ms {
        table.horizon_ms = table.horizon_ms.max(newest_ms + 1);
        Catalog::new(db).store(&table)?;
    }
    Ok(Swept { dropped: dropped.len(), resume_after: last })
}

/// A sweep of removals or of a journal always starts from the oldest. So the key to resume after only says that there is
/// more to do, and any key will serve.
fn swept(has_more: bool) -> Swept {
    Swept { dropped: 0, resume_after: has_more.then(|| Key::of([])) }
}

fn sweep_removals(
    db: &mut dyn Connection,
    mut table: Table,
    complete_ms: Millis,
    page: &SweepPage,
) -> Result<Swept> {
    if Removals::new(db, table.id).has_free_before(complete_ms)? {
        Suspicions::new(db).raise(table.id, &Suspicion::of_table(SuspicionKind::RemovalMissed))?;
    }
    let horizon_ms = complete_ms.saturating_sub(page.grace_ms);
    let Some(deleted) = Removals::new(db, table.id).delete_old(horizon_ms, page.max_notes)? else {
        return Ok(Swept::default());
    };
    table.horizon_ms = table.horizon_ms.max(deleted.before_ms);
    Catalog::new(db).store(&table)?;
    Ok(swept(deleted.has_more))
}

fn expire(db: &mut dyn Connection, mut table: Table, expired_ms: Millis, max_rows: usize) -> Result<Swept> {
    // A row's id and its version both begin with a time. The version's time decides, but only the id has an index.
    // The two differ for a dump with no dates.
    let first = db.dialect().literal(&ColumnType::Bytes, journal::first_id_at(expired_ms.max(0)));
    let is_expired = format!("{ROW_ID} < {first} AND {VERSION} < {first}");
    if !table.is_created() || !StoredRows::new(db, &table).has_any(&is_expired)? {
        return Ok(Swept::default());
    }
    table.history.expired_ms = table.history.expired_ms.max(expired_ms);
    Catalog::new(db).store(&table)?;
    let mut rows = StoredRows::new(db, &table);
    let name = table.quoted();
    rows.delete_where(&format!(
        "{ROW_ID} IN (SELECT {ROW_ID} FROM {name} WHERE {is_expired} ORDER BY 1 LIMIT {max_rows})"
    ))?;
    Ok(swept(rows.has_any(&is_expired)?))
}
