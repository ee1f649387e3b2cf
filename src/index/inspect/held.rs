//! Reads a table's rows as values of the source's types, with all that is known about each.

use std::collections::{BTreeMap, HashSet};

use super::baseline::misfit;
use crate::index::rows::{Notes, StoredRows, read_typed, typed};
use crate::index::sql::{Connection, ReadCell};
use crate::index::table::{Table, TableColumn, VERSION};
use crate::model::{ColumnType, Key, Result, Value, Version};
use crate::policy::note::{Note, StoredRow};

/// What a table holds for one key.
pub struct Held {
    /// A value for each column. `None` if there is no row.
    pub values: Option<Vec<Value<'static>>>,
    /// The newest change to the key that is still known: the row's, or a delete's.
    pub version: Option<Version>,
    /// By position, the columns that this change left out.
    pub left_out: BTreeMap<usize, LeftOut>,
}

#[derive(Clone, Copy)]
pub struct LeftOut {
    /// The version of the newest change that is known to have set the column.
    pub version: Option<Version>,
    /// No change has supplied a value.
    pub is_unresolved: bool,
    /// Its value is that which the row had under another key.
    pub is_inherited: bool,
}

pub fn get(db: &mut dyn Connection, table: &Table, keys: &[&Key]) -> Result<Vec<Held>> {
    let dialect = db.dialect();
    let mut notes = Notes::new(db, table.id).get(keys)?;
    let rows = StoredRows::new(db, table).get(keys, true)?;
    let mut all = Vec::new();
    for (key, row) in keys.iter().zip(rows) {
        let note = notes.remove(key);
        let Some(StoredRow { version, values }) = row else {
            all.push(Held {
                values: None,
                version: note.as_ref().and_then(Note::deleted),
                left_out: BTreeMap::new(),
            });
            continue;
        };
        let values = values.map(|values| {
            values.into_iter().enumerate().map(|(at, value)| typed(dialect, table, at, value)).collect()
        });
        let left_out = note.map(|note| left_out(note, version, table.columns.len())).unwrap_or_default();
        all.push(Held { values, version: Some(version), left_out });
    }
    Ok(all)
}

fn left_out(note: Note, version: Version, width: usize) -> BTreeMap<usize, LeftOut> {
    let note = Note::resume(Some(note), Some(StoredRow { version, values: None }), width);
    let unresolved: HashSet<usize> = note.unresolved_columns().collect();
    let describe = |at: usize| LeftOut {
        version: note.version_of(at),
        is_unresolved: unresolved.contains(&at),
        is_inherited: note.is_inherited(at),
    };
    let columns = (0..width).map(|at| (at, describe(at)));
    columns.filter(|(_, it)| it.version != Some(version) || it.is_unresolved || it.is_inherited).collect()
}

/// Visits the next rows in the order of their keys, with the columns at these positions. Returns where the page
/// ends, or `None` if it is the last.
pub fn page(
    db: &mut dyn Connection,
    table: &Table,
    columns: &[usize],
    after: Option<&str>,
    rows: usize,
    each: &mut dyn FnMut(Vec<Value<'static>>) -> Result<()>,
) -> Result<Option<String>> {
    let dialect = db.dialect();
    let mut left = rows;
    let mut end = None;
    db.stream(&dialect.page_rows(table, columns, after, rows), &mut |mut row| {
        left -= 1;
        if left == 0 {
            end = Some(row.text(0).to_owned());
        }
        row.remove(0);
        for (value, &at) in row.iter_mut().zip(columns) {
            *value = read_typed(dialect, table, at, std::mem::replace(value, Value::Null));
        }
        each(row)
    })?;
    Ok(end)
}

/// Visits every row with its version.
pub fn each(
    db: &mut dyn Connection,
    table: &Table,
    each: &mut dyn FnMut(Vec<Value<'static>>, Version) -> Result<()>,
) -> Result<()> {
    let dialect = db.dialect();
    let mut with_version = table.clone();
    with_version.columns.push(TableColumn::new(VERSION, VERSION.to_owned(), ColumnType::Bytes));
    let columns: Vec<usize> = (0..with_version.columns.len()).collect();
    db.stream(&dialect.scan_rows(&with_version, &columns), &mut |mut row| {
        let version = Version::from_bytes(row.bytes(table.columns.len())).unwrap_or(Version::OLDEST);
        row.pop();
        let values = row.into_iter().zip(&table.columns).enumerate().map(|(at, (value, column))| {
            column
                .ty
                .of_stored(dialect.as_sent(column.read(value), table.key.contains(&at)))
                .ok_or_else(|| misfit(column))
        });
        each(values.collect::<Result<_>>()?, version)
    })
}
