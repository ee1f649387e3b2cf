//! Finds the records whose rows the database refuses, so that the rest of their batch can go on.

use super::write::write;
use crate::index::sql::Connection;
use crate::model::{ErrorKind, Result, SortedBatch, Tablet};
use crate::policy::ledger::dead_letter::Refusals;

/// Finds the first `max` of them by halving, and leaves nothing written.
pub fn find_refused(db: &mut dyn Connection, tablets: &[Tablet], max: usize) -> Result<Refusals> {
    let mut found = Refusals::new();
    db.script("SAVEPOINT search")?;
    search(db, tablets, max, &mut found)?;
    db.script("ROLLBACK TO search")?;
    Ok(found)
}

/// What passes stays written, since a later change may be good only on top of it.
fn search(db: &mut dyn Connection, tablets: &[Tablet], max: usize, found: &mut Refusals) -> Result<()> {
    if found.len() >= max {
        return Ok(());
    }
    db.script("SAVEPOINT trial")?;
    let error = match write(db, &SortedBatch::new(tablets.to_vec()).all(), &mut None) {
        Ok(()) => return db.script("RELEASE trial"),
        Err(error) if error.kind == ErrorKind::BadRecord => error,
        Err(error) => return Err(error),
    };
    db.script("ROLLBACK TO trial; RELEASE trial")?;
    let (first, second) = match tablets {
        [only] if only.rows() == 1 => {
            let version = only.version(0);
            found.entry(version.place()).or_insert(error);
            return Ok(());
        }
        [only] => {
            let half = only.rows() / 2;
            (&[only.slice(0, half)][..], &[only.slice(half, only.rows() - half)][..])
        }
        many => many.split_at(many.len() / 2),
    };
    search(db, first, max, found)?;
    search(db, second, max, found)
}
