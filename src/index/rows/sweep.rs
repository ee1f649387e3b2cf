//! Drops the notes that no change can need any more.

use super::notes::Notes;
use crate::index::ledger::{Catalog, complete_ms};
use crate::index::sql::{Connection, Lock};
use crate::model::Result;
use crate::policy::ledger::sweep::{SweepPage, Swept};

pub fn sweep(db: &mut dyn Connection, page: &SweepPage) -> Result<Swept> {
    db.lock(Lock::UseTable(&page.table))?;
    // The ledger is read under this lock, so a jump that the read misses has written no note yet.
    db.lock(Lock::Notes(&page.table))?;
    let Some(mut table) = Catalog::new(db).get(&page.table)? else { return Ok(Swept::default()) };
    // A relative's late change needs these markers too.
    let mut origins = table.origins.clone();
    for relative in &table.relatives {
        origins
            .extend(Catalog::new(db).get_alone(&relative.name)?.into_iter().flat_map(|other| other.origins));
    }
    let Some(complete_ms) = complete_ms(db, &origins)? else { return Ok(Swept::default()) };

    let mut notes = Notes::new(db, table.id);
    let last = notes.page_end(page.after.as_ref(), page.max_notes)?;
    let horizon_ms = complete_ms.saturating_sub(page.grace_ms);
    let dropped = notes.delete_old(page.after.as_ref(), last.as_ref(), horizon_ms)?;
    let mut forgotten_ms = dropped.iter().max().copied();
    for (key, mut note) in notes.large(page.after.as_ref(), last.as_ref())? {
        if let moved_ms @ Some(_) = note.forget_moves_before(horizon_ms) {
            forgotten_ms = forgotten_ms.max(moved_ms);
            notes.store(&[(&key, &note)])?;
        }
    }
    if let Some(newest_ms) = forgotten_ms {
        table.horizon_ms = table.horizon_ms.max(newest_ms + 1);
        Catalog::new(db).store(&table)?;
    }
    Ok(Swept { dropped: dropped.len(), resume_after: last })
}
