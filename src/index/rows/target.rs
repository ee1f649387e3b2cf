//! Gets one table ready for its part of a write: locks it, conforms its changes, and applies its truncates.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::fold::Fold;
use super::relatives;
use super::stored::check_row_security;
use super::truncate::{is_discarded_wrongly, truncate};
use crate::index::ledger::Catalog;
use crate::index::sql::{Connection, Lock};
use crate::index::table::Table;
use crate::model::{
    ColumnType, Error, Op, Origin, Result, Shape, SortedBatch, Suspicion, SuspicionKind, TableSelection,
    Tablet, Version,
};

pub struct Target {
    pub table: Table,
    /// All the changes, conformed to the table's shape. `None` if they were in that shape already.
    pub conformed: Option<SortedBatch>,
    /// The reasons that its truncates have given to suspect the whole table.
    doubts: Vec<SuspicionKind>,
}

/// One table's changes, ready to be written.
pub struct Folded<'a> {
    pub table: &'a Table,
    pub fold: Fold<'a>,
    /// To be entered in the ledger with the rows.
    pub suspicions: BTreeSet<Suspicion>,
}

/// Locks the table and returns its entry. A truncate needs the exclusive lock, or else an older insert that another
/// writer has not yet committed would outlive it.
pub fn lock(db: &mut dyn Connection, name: &str, to_truncate: bool) -> Result<Table> {
    db.lock(if to_truncate { Lock::AlterTable(name) } else { Lock::UseTable(name) })?;
    let table = Catalog::new(db).get(name)?.ok_or_else(has_changed)?;
    relatives::lock(db, &table)?;
    if table.is_created() {
        check_row_security(db, &table)?;
    }
    Ok(table)
}

fn has_changed() -> Error {
    Error::outage("it was dropped or altered a moment ago", "It is made ready again")
}

impl Target {
    /// `table` is from [`lock`].
    pub fn new(db: &mut dyn Connection, mut table: Table, changes: &TableSelection<'_>) -> Result<Self> {
        let conformed = conform(&table, changes);
        let mut shapes: Vec<_> = match &conformed {
            Some(batch) => batch.tablets().iter().map(Tablet::shape).collect(),
            None => changes.tablets().map(|(_, tablet)| tablet.shape()).collect(),
        };
        shapes.dedup_by(|a, b| Arc::ptr_eq(a, b));
        // A dropped table's entry has no origins, so the empty tablet that `conform` adds for it would not fit.
        shapes.retain(|shape| !table.is_only_a_marker() || shape.origin != Origin::default());
        if !shapes.iter().all(|shape| table.fits(shape) && table.has_rules_of(shape)) {
            return Err(has_changed());
        }
        refuse_old_dump(&table, changes)?;
        let mut doubts = Vec::new();
        for &at in changes.truncates() {
            doubts.extend(truncate(db, &mut table, at)?);
        }
        Ok(Self { table, conformed, doubts })
    }

    /// Folds the conformed `changes`, without those that a truncate or a relative's delete has superseded. `given` has
    /// the same changes before they were conformed. Suspicions are gathered from both.
    pub fn fold<'a>(
        &'a self,
        db: &mut dyn Connection,
        changes: &'a TableSelection<'a>,
        given: &TableSelection<'_>,
    ) -> Result<Folded<'a>> {
        let mut fold = Fold::new(&self.table, changes);
        let mut doubts = self.doubts.clone();
        if given.tablets().any(|(_, tablet)| self.table.history.is_from_namesake(tablet)) {
            doubts.push(SuspicionKind::NameReused);
        }
        let floors = self.table.floors();
        if !floors.is_empty() {
            let mut is_misdated = false;
            fold.retain(|_, change| {
                let Some(floor) = floors.hiding(change.version()) else { return true };
                is_misdated |= is_discarded_wrongly(change.version(), floor);
                false
            });
            if is_misdated {
                doubts.push(SuspicionKind::TruncateDatedAhead);
            }
        }
        relatives::leave_out_deleted(db, &self.table, &mut fold)?;

        let tablets =
            given.tablets().map(|(_, tablet)| tablet).chain(changes.tablets().map(|(_, tablet)| tablet));
        let own =
            tablets.filter(|tablet| !tablet.is_statement() || !self.table.is_foreign(tablet.version(0)));
        let mut suspicions: BTreeSet<Suspicion> =
            own.flat_map(Tablet::suspicions).filter(|it| self.concerns(it)).cloned().collect();
        // What the archive holds was suspected when it was first written, and may have been acknowledged since.
        if given.tablets().any(|(_, tablet)| !tablet.shape().is_archived) {
            suspicions.extend(doubts.into_iter().map(Suspicion::of_table));
        }
        Ok(Folded { table: &self.table, fold, suspicions })
    }

    fn concerns(&self, suspicion: &Suspicion) -> bool {
        let is_collection = |at: usize| {
            let column = &self.table.columns[at];
            matches!(column.ty, ColumnType::Json | ColumnType::Array(_)) || column.sql_type.ends_with("[]")
        };
        if suspicion.old_name.is_some() {
            return self.table.awaits_rename(suspicion);
        }
        !suspicion.needs_collection || self.table.position(&suspicion.column).is_some_and(is_collection)
    }
}

/// `None` if the changes are in the table's shape as they are. Otherwise keys may change, so they are sorted again.
fn conform(table: &Table, changes: &TableSelection<'_>) -> Option<SortedBatch> {
    let conformer = table.conformer();
    if changes.tablets().all(|(_, tablet)| conformer.is_current(tablet)) {
        return None;
    }
    let mut rows: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for change in changes.changes() {
        rows.entry(change.at.tablet as usize).or_default().push(change.at.row as usize);
    }
    let selected = changes.tablets().filter_map(|(position, tablet)| Some((tablet, rows.get(&position)?)));
    let conformed = selected.flat_map(|(tablet, rows)| conformer.conform(tablet, rows.iter().copied()));
    // An empty alteration keeps the table in the batch, even if conforming has left none of its changes.
    let origin = table.origins.first().cloned().unwrap_or_default();
    let shape = Shape { table: table.name.clone(), origin, ..Shape::default() };
    Some(SortedBatch::new(conformed.chain([Tablet::of_table(shape, Op::Alter, Version::OLDEST)]).collect()))
}

/// A change from before the table's horizon could revive a row whose delete marker is gone. A dump that has one
/// is refused. A lane reads one only after a reset, and then goes on to read the delete again too.
fn refuse_old_dump(table: &Table, changes: &TableSelection<'_>) -> Result<()> {
    let is_dump = |version: Version| version.log == Version::LOAD_LOG && !version.is_restated();
    for (_, tablet) in changes.tablets().filter(|(_, tablet)| is_dump(tablet.version(0))) {
        if (0..tablet.rows()).any(|row| tablet.version(row).timestamp_ms < table.horizon_ms) {
            return Err(Error::bad_record(
                "the change is older than delete markers that have been dropped, so it could revive a deleted row",
                "Load a newer dump, or load this one into another table with table.name",
            ));
        }
    }
    Ok(())
}
