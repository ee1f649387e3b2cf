//! Decides which of several equal rows are gone, in a table with no key.
//!
//! Such a table's updates and deletes are *removals*: each takes away one row that equals its own and was inserted
//! before it. Changes arrive in any order. So a removal may come before its row, or take a row that an earlier
//! removal, still on its way, will need. Each removal is therefore stored with the row that it has taken, and
//! whenever one has none, the taken rows are dealt out afresh. Each row goes to the earliest free removal that is
//! no older than the row. That leaves the latest removals free, which can take the most rows. In the end as many
//! rows are gone as if the changes had come in order, and no row ever has to be put back.

use crate::model::{Millis, Version};

/// An inserted row, or a removal.
#[derive(Clone, Debug, PartialEq)]
pub struct Occurrence {
    pub id: Vec<u8>,
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Removal {
    pub own: Occurrence,
    pub taken: Option<Occurrence>,
}

impl Occurrence {
    /// Where nothing says which of a row and a removal came first, the row did.
    fn moment(&self) -> (Millis, u64) {
        let Version { timestamp_ms, position, .. } = self.version;
        (timestamp_ms, if self.version.source_position() == 0 { 0 } else { position })
    }
}

/// Has the free removals take what they can of `present`, the oldest of the rows that are still there. Returns the
/// ids of those that are taken.
pub fn settle(removals: &mut [Removal], mut present: Vec<Occurrence>) -> Vec<Vec<u8>> {
    removals.sort_by(|a, b| (a.own.moment(), &a.own.id).cmp(&(b.own.moment(), &b.own.id)));
    let mut taken: Vec<Occurrence> = removals.iter_mut().filter_map(|removal| removal.taken.take()).collect();
    taken.sort_by(|a, b| (a.moment(), &a.id).cmp(&(b.moment(), &b.id)));
    present.sort_by_key(Occurrence::moment);
    deal(removals, &taken);
    let newly_taken = deal(removals, &present);
    present.into_iter().take(newly_taken).map(|row| row.id).collect()
}

/// Gives each row, oldest first, to the earliest free removal that can take it. Returns how many were taken.
fn deal(removals: &mut [Removal], rows: &[Occurrence]) -> usize {
    let mut dealt = 0;
    for removal in removals.iter_mut().filter(|removal| removal.taken.is_none()) {
        if let Some(row) = rows.get(dealt).filter(|row| row.moment() <= removal.own.moment()) {
            removal.taken = Some(row.clone());
            dealt += 1;
        }
    }
    dealt
}
