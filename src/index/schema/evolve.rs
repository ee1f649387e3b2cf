//! Makes a table and its entry in the catalog ready for some changes.

use std::sync::Arc;

use itertools::Itertools;

use super::entry::{lock_entry, of_whole_table};
use super::reshape::{enter_shapes, own_column, reshape, widen_entry};
use super::secondary::{self, Failures};
use super::{aids, exclusions, follow, learn, lookalike, origins};
use crate::config::{KeyFormat, TableSettings};
use crate::index::ledger::{
    Catalog, Suspicions, all_rows_changed, lock_out_first_release, own_columns, suspect_table,
};
use crate::index::sql::{Connection, Lock};
use crate::index::table::Table;
use crate::model::{Result, Shape, SuspicionKind, Tablet};
use crate::policy::history::DOCUMENT_KEY;
use crate::policy::shaping::RuleBook;

/// Whether [`evolve`] would have nothing to do.
pub fn is_ready(table: &Table, tablets: &[&Tablet], settings: &TableSettings) -> bool {
    let has_news = |tablet: &&Tablet| {
        tablet.alterations().iter().any(|alteration| !table.history.knows(alteration))
            || learn::has_new_values(table, tablet)
            || table.history.outlived_edit(tablet).is_some()
    };
    // A table with no key has no soft deletes, so one that has just been given a key may lack their column.
    let has_own_column = own_column(table).is_none_or(|column| table.position(&column.name).is_some());
    has_own_column
        && !tablets.iter().any(has_news)
        && exclusions::wanted(table, tablets, settings) == table.history.excluded
        && conformed_shapes(table, tablets).iter().all(|shape| table.fits(shape))
}

/// The shapes of the tablets' changes once they are conformed. A run of the same shape gives it once.
pub fn conformed_shapes(table: &Table, tablets: &[&Tablet]) -> Vec<Arc<Shape>> {
    let conformer = table.conformer();
    let mut shapes: Vec<_> = tablets.iter().flat_map(|tablet| conformer.shapes(tablet)).collect();
    shapes.dedup_by(|a, b| Arc::ptr_eq(a, b));
    shapes
}

/// Returns the table's entry. It takes no lock if the table is ready. A new table gets the `first_indexes` at once.
pub fn evolve(
    db: &mut dyn Connection,
    name: &str,
    tablets: &[&Tablet],
    settings: &TableSettings,
    first_indexes: &RuleBook,
) -> Result<Table> {
    if settings.key_format != KeyFormat::Auto || !settings.stand_ins.is_empty() {
        lock_out_first_release(db, "decode.key.format or table.column.NAME.if.null")?;
    }
    if let Some(table) = Catalog::new(db).get(name)?
        && is_ready(&table, tablets, settings)
    {
        return Ok(table);
    }
    let mut table = lock_entry(db, name)?;
    let was_created = table.is_created();
    make_ready(db, &mut table, tablets, settings).map_err(|error| of_whole_table(error, name))?;
    if !was_created && !table.had_rows {
        // An index that fails here is tried again when missing indexes are next built, and is reported then.
        secondary::build(db, &mut table, first_indexes, &mut Failures::new())?;
    }
    Catalog::new(db).store(&table)?;
    Ok(table)
}

fn make_ready(
    db: &mut dyn Connection,
    table: &mut Table,
    tablets: &[&Tablet],
    settings: &TableSettings,
) -> Result<()> {
    let was_created = table.is_created();
    let was_of_documents = table.key_names().eq([DOCUMENT_KEY]);
    // Statements depend on which source tables share the table, so all of those are entered first.
    let origins: Vec<Arc<Shape>> = tablets.iter().map(|tablet| only_origin(tablet.shape())).dedup().collect();
    for shape in origins.iter().filter(|shape| !table.origins.contains(&shape.origin)) {
        origins::refuse_split(db, table, &shape.origin, settings)?;
    }
    enter_shapes(db.dialect(), table, &origins, settings)?;
    for tablet in tablets.iter().filter(|tablet| tablet.is_statement()) {
        follow::statement(db, table, tablet, settings.may_merge)?;
    }
    learn::end_edits(db, table, tablets)?;
    if learn::learn_case(table, tablets) {
        lock_out_first_release(db, "a column's name in another case")?;
    }
    learn::learn_additions(table, tablets);
    let shapes = conformed_shapes(table, tablets);
    learn::name_document_key(db, table, &shapes)?;
    if !was_created && shapes.iter().any(|shape| !shape.key.is_empty()) {
        follow::earlier_renames(db, table)?;
    }
    let old = table.clone();
    widen_entry(db.dialect(), table, &shapes, settings)?;
    let is_from_source = tablets.iter().any(|tablet| !tablet.is_statement() && !tablet.shape().is_archived);
    if !was_created && is_from_source && !table.is_journal() {
        lookalike::check(db, table, &settings.rules)?;
    }
    reshape(db, &old, table, &shapes)?;
    for tablet in tablets {
        learn::learn_values(db, table, tablet)?;
        // These changes may never be written, and the next decoder will take the new column for an old one.
        for suspicion in tablet.suspicions().iter().filter(|suspicion| table.awaits_rename(suspicion)) {
            Suspicions::new(db).raise(table.id, suspicion)?;
        }
    }
    exclusions::follow(db, table, exclusions::wanted(table, tablets, settings))?;

    let is_flat = table.origins.iter().any(|origin| origin.is_flat);
    if !was_of_documents && is_flat && settings.key.is_empty() && table.key_names().eq([DOCUMENT_KEY]) {
        lock_out_first_release(db, "documents that are keyed by _id")?;
    }
    if table.columns.iter().any(|column| column.own.spelling.is_some()) {
        lock_out_first_release(db, "a column that spells its values in its own way")?;
    }
    if !was_created && table.is_adopted() {
        // A write to a relative that is under way does not know of this table, so wait for it to end.
        for relative in own_columns::relatives(db, table)? {
            db.lock(Lock::AlterTable(&relative.name))?;
            // The relative's followers will not be told of rows that are written through this table.
            if let Some(relative) = Catalog::new(db).get_alone(&relative.name)? {
                all_rows_changed(db, &relative)?;
            }
        }
    }
    if table.is_keyless() {
        lock_out_first_release(db, "a table with no key")?;
    }
    if !was_created && table.had_rows {
        suspect_adopted_rows(db, table)?;
    }
    aids::make(db, table)
}

/// For a table that has just been adopted with its rows, which no filter or mask has seen.
fn suspect_adopted_rows(db: &mut dyn Connection, table: &Table) -> Result<()> {
    let is_filtered = table.history.rules.values().any(|rules| rules.shaping.filter.is_some());
    if is_filtered || table.columns.iter().any(|column| table.history.is_masked(&column.name)) {
        suspect_table(db, table, SuspicionKind::NotReshaped)?;
    }
    Ok(())
}

fn only_origin(shape: &Shape) -> Arc<Shape> {
    Arc::new(Shape { origin: shape.origin.clone(), ..Shape::default() })
}
