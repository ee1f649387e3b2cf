//! Drops and empties whole tables, and makes dropped ones again.

use std::sync::Arc;

use super::entry::{lock_entry, of_whole_table};
use super::{aids, alter, exclusions, existing, reshape};
use crate::config::TableSettings;
use crate::index::ledger::{ArchiveLedger, Catalog, all_rows_changed, suspect_table};
use crate::index::rows::{Notes, Removals, StoredRows};
use crate::index::sql::{Columns, Connection, Filled, Lock};
use crate::index::table::{Table, VERSION};
use crate::model::{Error, Millis, Result, Shape, SuspicionKind};
use crate::policy::archive::manifest::TableManifest;
use crate::policy::history::History;

pub fn drop_tables_of(db: &mut dyn Connection, topic: &str, now: Millis) -> Result<()> {
    let tables = Catalog::new(db).tables_of(topic)?;
    for table in &tables {
        if let Some(other) = table.topics().find(|other| *other != topic) {
            let cause = format!("table {} is also filled by topic {other}", table.name);
            return Err(Error::conflict(cause, "Remove the topic without --drop-tables"));
        }
        db.lock(Lock::AlterTable(&table.name))?;
        drop_table(db, table)?;
    }
    let names = tables.iter().map(|table| table.name.as_str()).collect();
    ArchiveLedger::new(db).remove(&[topic].into(), &names, now)
}

/// Drops the table and its entry. Its files stay in the archive.
pub fn drop_table(db: &mut dyn Connection, table: &Table) -> Result<()> {
    // If only a truncate has named it, a table of that name is the user's own.
    if table.is_created() && existing::is_there(db, table)? {
        aids::drop_view(db, table)?;
        db.script(&format!("DROP TABLE {}", table.quoted()))?;
    }
    forget_notes(db, table)?;
    Catalog::new(db).delete(table)
}

/// Deletes what is kept about a table's rows, which are all gone or about to go.
pub fn forget_notes(db: &mut dyn Connection, table: &Table) -> Result<()> {
    all_rows_changed(db, table)?;
    Notes::new(db, table.id).delete_all()?;
    Removals::new(db, table.id).delete_all()
}

pub fn create_dropped_tables_of(db: &mut dyn Connection, topic: &str, is_read_afresh: bool) -> Result<()> {
    let is_dropped = |db: &mut dyn Connection, table: &Table| -> Result<bool> {
        Ok(table.is_created() && existing::relation(db, &table.sql_name)?.is_none())
    };
    for listed in Catalog::new(db).tables_of(topic)? {
        if !is_dropped(db, &listed)? {
            continue;
        }
        db.lock(Lock::AlterTable(&listed.name))?;
        let mut table = Catalog::new(db).existing(&listed.name)?;
        // Another topic that fills it may have been reset meanwhile.
        if is_dropped(db, &table)? {
            forget_notes(db, &table)?;
            table.indexes.clear();
            for column in &mut table.columns {
                column.disown();
            }
            alter::create(db, &mut table)?;
            aids::make(db, &table)?;
            Catalog::new(db).store(&table)?;
            // A topic that is read afresh does not bring the rows that were stated again under a new key.
            if !is_read_afresh || table.history.has_been_rekeyed() {
                suspect_table(db, &table, SuspicionKind::MadeEmpty)?;
            }
        }
    }
    Ok(())
}

pub fn make_empty(
    db: &mut dyn Connection,
    manifest: &TableManifest,
    settings: &TableSettings,
    is_same: bool,
    risk: &dyn Fn(&str) -> Result<()>,
) -> Result<()> {
    db.lock(Lock::AlterTable(&manifest.name))?;
    if let Some(mut known) = Catalog::new(db).get(&manifest.name)? {
        forget_notes(db, &known)?;
        if !existing::is_there(db, &known)? {
            Catalog::new(db).delete(&known)?;
        } else if known.is_created() {
            add_dropped_columns(db, &mut known)?;
        }
    }
    // The secondary indexes are left for later, since they are built faster once the rows are in.
    let settings = TableSettings { may_merge: true, ..settings.clone() };
    let shapes: Vec<Arc<Shape>> = manifest.shapes().map(Arc::new).collect();
    let history = History { rules: manifest.history.rules.clone(), ..History::default() };
    let old = Table { history, ..lock_entry(db, &manifest.name)? };
    let of_table = |error| of_whole_table(error, &manifest.name);
    let mut table = old.clone();
    reshape::widen_entry(db.dialect(), &mut table, &shapes, &settings).map_err(of_table)?;
    alter::alter(db, &old, &mut table, &shapes).map_err(of_table)?;
    if table.is_created() && !StoredRows::new(db, &table).is_empty()? {
        if table.had_rows || !is_same {
            risk("it has rows from elsewhere")?;
        }
        check_emptying(db, &table, risk)?;
        db.script(&format!("DELETE FROM {}", table.quoted()))?;
    }
    table.history = manifest.history.clone();
    table.history.excluded = exclusions::wanted(&table, &[], &settings);
    aids::make(db, &table)?;
    Catalog::new(db).store(&Table {
        // The table now has all of its source tables from the start. A truncate that was made while it had only one
        // would no longer empty all of it when replayed, so its floor is kept.
        floor: manifest.floor.filter(|floor| floor.source().is_some()),
        horizon_ms: 0,
        had_rows: false,
        has_unarchived: false,
        ..table
    })
}

/// Tells `risk` of whatever would go with the table's rows that writing them again does not bring back.
pub fn check_emptying(
    db: &mut dyn Connection,
    table: &Table,
    risk: &dyn Fn(&str) -> Result<()>,
) -> Result<()> {
    if has_other_columns(db, table)? {
        risk("it has columns that are not the source's")?;
    }
    if db.finds(db.dialect().system_catalog().referrers, &[table.sql_name.as_str().into()])? {
        risk("another table's foreign key refers to it")?;
    }
    Ok(())
}

fn add_dropped_columns(db: &mut dyn Connection, table: &mut Table) -> Result<()> {
    let found = Columns::of(db, table)?;
    if !found.has(VERSION) {
        alter::add_version(db, table)?;
    }
    for at in 0..table.columns.len() {
        if !found.has(&table.columns[at].sql_name) {
            table.columns[at].disown();
            alter::add_column(db, table, &table.columns[at])?;
            let column = &mut table.columns[at];
            column.sql_type = db.dialect().column_type(column);
        }
    }
    Catalog::new(db).store(table)
}

fn has_other_columns(db: &mut dyn Connection, table: &Table) -> Result<bool> {
    let dialect = db.dialect();
    let is_known = |name: &str| {
        dialect.same_name(name, VERSION)
            || table.columns.iter().any(|column| dialect.same_name(&column.sql_name, name))
    };
    // The database computes a generated column again.
    Ok(Columns::of(db, table)?
        .iter()
        .any(|found| found.filled != Filled::Generated && !is_known(&found.name)))
}
