//! Reads the tables of a join, which may be altered at any moment.

use crate::index::{Index, Join, Transaction};
use crate::model::{Error, Result};

/// Reads from one snapshot, and fails unless that has shown the tables whole and as the join knows them.
pub fn read_joined<T>(
    index: &mut Index,
    join: &Join,
    read: impl FnOnce(&mut Transaction<'_>) -> Result<T>,
) -> Result<T> {
    let (found, is_rewritten) = index.read(|tx| Ok((read(tx)?, tx.documents().is_any_rewritten(join)?)))?;
    if is_rewritten || !index.read(|tx| tx.documents().is_current(join))? {
        Err(has_changed())
    } else {
        Ok(found)
    }
}

pub fn has_changed() -> Error {
    Error::outage("a table was altered a moment ago", "It is read again")
}
