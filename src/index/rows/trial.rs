//! Finds out whether a table would take some changes, without touching the ledger or the notes.

use super::exact;
use super::fold::{ChangeRef, Fold};
use super::stored::StoredRows;
use crate::index::sql::Connection;
use crate::index::table::Table;
use crate::model::{Result, SortedBatch, Tablet, Version};

/// Writes the changes that are whole rows to `table`, which is a private copy. Of the other changes it checks only that
/// no value would be rounded.
pub fn write_rows_alone(db: &mut dyn Connection, table: &Table, tablets: &[Tablet]) -> Result<()> {
    for changes in conformed(table, tablets).all().tables() {
        let fold = Fold::new(table, changes);
        let others: Vec<_> =
            fold.groups().filter(|group| fold.ordinary_winner(group).is_none()).flatten().collect();
        for at in 0..table.columns.len() {
            exact::check(db.dialect(), table, at, others.iter().map(|change| fold.change(change).value(at)))?;
        }
        let rows: Vec<ChangeRef<'_>> = fold.ordinary_winners().collect();
        StoredRows::new(db, table).upsert(rows.len(), &|row, at| rows[row].cell(at))?;
    }
    Ok(())
}

/// The versions of the table's whole rows that its checks are likely to refuse. Nothing is written.
pub fn foresee_refusals(db: &mut dyn Connection, table: &Table, tablets: &[Tablet]) -> Result<Vec<Version>> {
    let batch = conformed(table, tablets);
    let selection = batch.all();
    let Some(changes) = selection.tables().first() else { return Ok(Vec::new()) };
    if !changes.tablets().all(|(_, tablet)| table.fits(tablet.shape())) {
        return Ok(Vec::new());
    }
    let fold = Fold::new(table, changes);
    let rows: Vec<ChangeRef<'_>> = fold.ordinary_winners().collect();
    StoredRows::new(db, table).foresee_refusals(rows.len(), &|row, at| rows[row].cell(at))
}

/// Those of the tablets that are the table's, in its shape.
fn conformed(table: &Table, tablets: &[Tablet]) -> SortedBatch {
    let conformer = table.conformer();
    let own = tablets.iter().filter(|tablet| tablet.shape().table == table.name);
    SortedBatch::new(own.flat_map(|tablet| conformer.conform(tablet, 0..tablet.rows())).collect())
}
