//! Makes a table and its entry in the catalog ready for some changes.

use std::sync::Arc;

use itertools::Itertools;

use super::columns::fit_name;
use super::reshape::{reshape, widened};
use super::secondary::{self, Failures};
use super::{aids, exclusions, existing, follow, learn, lookalike, origins};
use crate::config::{KeyFormat, TableSettings};
use crate::index::ledger::{
    Catalog, Counter, Counters, Suspicions, all_rows_changed, lock_out_first_release, own_columns,
};
use crate::index::rows::tables_with_notes;
use crate::index::sql::{Columns, Connection, Lock};
use crate::index::table::{Table, VERSION};
use crate::model::{Error, ErrorKind, Result, Shape, Suspicion, SuspicionKind, TableId, Tablet};
use crate::policy::history::DOCUMENT_KEY;
use crate::policy::shaping::RuleBook;

/// Whether [`evolve`] would have nothing to do.
pub fn is_ready(table: &Table, tablets: &[&Tablet], settings: &TableSettings) -> bool {
    let has_news = |tablet: &&Tablet| {
        tablet.alterations().iter().any(|alteration| !table.history.knows(alteration))
            || learn::has_new_values(table, tablet)
            || table.history.outlived_edit(tablet).is_some()
    };
    !tablets.iter().any(has_news)
        && exclusions::wanted(table, tablets, settings) == table.history.excluded
        && conformed_shapes(table, tablets).iter().all(|shape| table.fits(shape))
}

/// The shapes of the tablets' changes once they are conformed, without repeating one in a row.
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
        // One that fails is tried again with those of a table that has rows, and is reported then.
        secondary::build(db, &mut table, first_indexes, &mut Failures::new())?;
    }
    Catalog::new(db).store(&table)?;
    Ok(table)
}

/// Builds the secondary indexes that a table lacks. Its writers wait meanwhile, but only if there are any.
pub fn add_indexes(
    db: &mut dyn Connection,
    name: &str,
    book: &RuleBook,
    failures: &mut Failures,
) -> Result<()> {
    let known = Catalog::new(db).get(name)?;
    if known.is_none_or(|table| secondary::unbuilt(db.dialect(), &table, book, failures).is_empty()) {
        return Ok(());
    }
    let mut table = lock_entry(db, name)?;
    secondary::build(db, &mut table, book, failures).map_err(|error| of_whole_table(error, name))?;
    Catalog::new(db).store(&table)
}

/// Takes the table's exclusive lock. If the catalog has no entry for it, this gives a new one.
pub fn lock_entry(db: &mut dyn Connection, name: &str) -> Result<Table> {
    db.lock(Lock::AlterTable(name))?;
    if let Some(table) = Catalog::new(db).get(name)? {
        return Ok(table);
    }
    // The lock on the counters also keeps two new tables from being given one name.
    let id = TableId(Counters::new(db).increment(Counter::Table)?);
    // Reading every entry for each new table would take quadratic time.
    let may_clash = existing::relation(db, name)?.is_some() || Catalog::new(db).has_name_like(name)?;
    let others = if may_clash { Catalog::new(db).all()? } else { Vec::new() };
    let entry = Table { id, ..new_entry(db, name, &others) };
    refuse_lost_entry(db, &entry)?;
    Ok(entry)
}

/// No single record is to blame if the database refuses a change to the whole table.
pub fn of_whole_table(mut error: Error, name: &str) -> Error {
    if error.kind == ErrorKind::BadRecord {
        error.kind = ErrorKind::Conflict;
    }
    error.at(format!("table {name}"))
}

fn make_ready(
    db: &mut dyn Connection,
    table: &mut Table,
    tablets: &[&Tablet],
    settings: &TableSettings,
) -> Result<()> {
    let was_created = table.is_created();
    let was_of_documents = table.key_names().eq([DOCUMENT_KEY]);
    // A statement must find every source table that shares the target.
    let origins: Vec<Shape> = tablets.iter().map(|tablet| only_origin(tablet.shape())).dedup().collect();
    for Shape { origin, .. } in origins.iter().filter(|shape| !table.origins.contains(&shape.origin)) {
        origins::refuse_split(db, table, origin, settings)?;
    }
    *table = widened(db.dialect(), table, &origins.iter().collect::<Vec<_>>(), settings)?;
    for tablet in tablets.iter().filter(|tablet| tablet.is_statement()) {
        follow::statement(db, table, tablet, settings.may_merge)?;
    }
    learn::end_edits(db, table, tablets)?;
    if let Some(reason) = learn::learn_names(table, tablets) {
        lock_out_first_release(db, reason)?;
    }
    let shapes = conformed_shapes(table, tablets);
    learn::name_document_key(db, table, &shapes)?;
    let shapes: Vec<&Shape> = shapes.iter().map(|shape| &**shape).collect();
    if !was_created && shapes.iter().any(|shape| !shape.key.is_empty()) {
        follow::earlier_renames(db, table)?;
    }
    let old = table.clone();
    *table = widened(db.dialect(), &old, &shapes, settings)?;
    let is_from_source = tablets.iter().any(|tablet| !tablet.is_statement() && !tablet.shape().is_archived);
    if !was_created && is_from_source && !table.is_journal() {
        lookalike::check(db, table, &settings.rules)?;
    }
    reshape(db, &old, table, &shapes)?;
    for tablet in tablets {
        learn::learn_values(db, table, tablet)?;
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
        // A relative's write that is under way does not know of this table.
        for relative in own_columns::relatives(db, table)? {
            db.lock(Lock::AlterTable(&relative.name))?;
            // Its followers will not be told of what is written under this name.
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
        Suspicions::new(db).raise(table.id, &Suspicion::of_table(SuspicionKind::NotReshaped))?;
    }
    Ok(())
}

fn only_origin(shape: &Shape) -> Shape {
    Shape { origin: shape.origin.clone(), ..Shape::default() }
}

/// A table that has versions may be a copy, which is adopted like any other. But if there are also notes that
/// belong to no table, its own entry has been deleted, and to go on without its delete markers could revive rows.
fn refuse_lost_entry(db: &mut dyn Connection, entry: &Table) -> Result<()> {
    if !Columns::of(db, entry)?.has(VERSION) {
        return Ok(());
    }
    let others = Catalog::new(db).all()?;
    if tables_with_notes(db)?.iter().all(|id| others.iter().any(|other| other.id == *id)) {
        return Ok(());
    }
    Err(Error::damaged(
        format!("_freshet_tables has lost the entry of table {}", entry.name),
        format!(
            "Restore the index from a backup. Or run `ALTER TABLE {} DROP COLUMN {VERSION}`, and then `freshet \
             topic reset` for each topic that fills the table",
            entry.quoted()
        ),
    ))
}

/// An entry with no id or columns yet, and a name in the database that none of the `others` uses.
pub fn new_entry(db: &dyn Connection, name: &str, others: &[Table]) -> Table {
    let dialect = db.dialect();
    let is_taken = others.iter().any(|other| {
        dialect.same_name(&other.sql_name, name)
            || other.indexes.values().any(|index| dialect.same_name(&index.sql_name, name))
    });
    let allowed = if dialect.is_reserved_table_name(name) { format!("_{name}") } else { name.to_owned() };
    let sql_name = fit_name(dialect, &allowed, is_taken);
    Table { name: name.to_owned(), schema: db.schema_for(&sql_name), sql_name, ..Table::default() }
}
