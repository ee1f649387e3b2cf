//! What Freshet makes beside a journal, and beside a table with no key: an index to find rows by, and a journal's view.

use itertools::Itertools;

use super::{existing, versions_view};
use crate::index::ledger::Catalog;
use crate::index::sql::{Columns, Connection, DEPENDENT_REMEDY, Relation};
use crate::index::table::{Table, VERSION, quote};
use crate::model::{DIGEST, Error, ErrorKind, RESERVED_PREFIX, ROW_ID, Response, Result};
use crate::policy::history::EditKind;
use crate::policy::shaping::journal;

/// Makes the index and the view, or brings them up to date. The caller holds the exclusive lock on the table.
pub fn make(db: &mut dyn Connection, table: &Table) -> Result<()> {
    if table.is_keyless() {
        return make_index(db, table, 0, &format!("{DIGEST}, {VERSION}"));
    }
    let keys = subject_keys(db, table)?;
    if keys.is_empty() {
        return Ok(());
    }
    for (number, key) in keys.iter().rev().enumerate() {
        make_index(db, table, number, &format!("{}, {ROW_ID}", table.column_list(key.clone())))?;
    }

    let view = view_of(db, table);
    let found = Columns::of(db, &view)?;
    if existing::relation(db, &view.sql_name)?.is_some() && !is_ours(db, &view)? {
        tracing::warn!(
            table = table.sql_name,
            "no view of its versions is made, since {} exists",
            view.sql_name
        );
        return Ok(());
    }
    let wanted = versions_view::column_names(table).collect_vec();
    // Replacing the view in place keeps its grants, and the views that use it.
    let only_grows = db.dialect().replaces_views() && wanted.starts_with(&found.names().collect_vec());
    if !only_grows {
        drop_view(db, table)?;
    }
    let query = versions_view::query(db.dialect(), table, &keys);
    db.script(&format!(
        "CREATE {}VIEW {} AS {query}",
        if only_grows { "OR REPLACE " } else { "" },
        view.quoted()
    ))
}

/// Whether this is how `Dependents` describes the table's own view.
pub fn is_view(db: &dyn Connection, table: &Table, description: &str) -> bool {
    let name = view_of(db, table).sql_name;
    table.is_journal() && [quote(&name), name].iter().any(|name| description == format!("view {name}"))
}

/// Lets a journal, or a column of it, be dropped or renamed.
pub fn drop_view(db: &mut dyn Connection, table: &Table) -> Result<()> {
    let view = view_of(db, table);
    if !table.is_journal() || !is_ours(db, &view)? {
        return Ok(());
    }
    db.script(&format!("DROP VIEW {}", view.quoted())).map_err(|error| match error.response() {
        Response::Retry => error,
        _ => Error { kind: ErrorKind::Conflict, remedy: DEPENDENT_REMEDY.into(), ..error },
    })
}

fn is_ours(db: &mut dyn Connection, view: &Table) -> Result<bool> {
    Ok(existing::relation(db, &view.sql_name)? == Some(Relation::View)
        && Columns::of(db, view)?.has(versions_view::VALID_TO))
}

/// An entry that has only the name of a journal's view.
fn view_of(db: &dyn Connection, table: &Table) -> Table {
    let subject = journal::subject_of(&table.name).unwrap_or(&table.name);
    let sql_name = db.dialect().fit_name(&format!("{subject}_versions"), false);
    Table { schema: db.schema_for(&sql_name), sql_name, ..Table::default() }
}

/// `number` tells the index from the table's other lookup indexes.
fn make_index(db: &mut dyn Connection, table: &Table, number: usize, columns: &str) -> Result<()> {
    let name = format!("{RESERVED_PREFIX}_lookup_{}_{number}", table.id);
    if existing::relation(db, &name)?.is_some() {
        return Ok(());
    }
    db.script(&format!("CREATE INDEX {name} ON {} ({columns})", table.quoted()))
}

/// The positions in a journal of its table's key, and of those that it has had before, newest first. There are none
/// if the table has no key, or if the journal lacks a column of it.
fn subject_keys(db: &mut dyn Connection, table: &Table) -> Result<Vec<Vec<usize>>> {
    if !table.is_journal() || !table.is_created() {
        return Ok(Vec::new());
    }
    let Some(name) = journal::subject_of(&table.name) else { return Ok(Vec::new()) };
    let Some(subject) =
        Catalog::new(db).get(name)?.filter(|subject| subject.is_created() && !subject.is_keyless())
    else {
        return Ok(Vec::new());
    };
    let position = |name: &str| {
        table.position(subject.history.present_name(name)?).filter(|&at| !table.columns[at].is_own())
    };
    let Some(present) = subject.key_names().map(|name| table.position(name)).collect() else {
        return Ok(Vec::new());
    };
    let earlier = subject.history.edits.iter().rev().filter_map(|edit| match &edit.kind {
        EditKind::Rekeyed { old_key, .. } => old_key.iter().map(|column| position(&column.name)).collect(),
        _ => None,
    });
    Ok([present].into_iter().chain(earlier).collect())
}
