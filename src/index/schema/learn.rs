//! What ordinary changes show about their table that its history must know.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::{columns, enums, shards};
use crate::index::ledger::{lock_out_first_release, suspect_column};
use crate::index::rows::{Reviser, StoredRows};
use crate::index::sql::Connection;
use crate::index::table::Table;
use crate::model::{Alteration, AlterationKind, Column, ColumnType, Result, Shape, SuspicionKind, Tablet};
use crate::policy::history::{DOCUMENT_KEY, DOCUMENT_KEY_IN_RECORD, KeyScale, Padding, scale_of};

/// Whether [`learn_values`] would have anything to do.
pub fn has_new_values(table: &Table, tablet: &Tablet) -> bool {
    !new_scales(table, tablet).is_empty()
        || !new_paddings(table, tablet).is_empty()
        || newly_converted(table, tablet).next().is_some()
        || shards::has_news(table, tablet)
        || enums::has_new_labels(table, tablet)
}

/// Ends each edit that would lose a value of these changes.
pub fn end_edits(db: &mut dyn Connection, table: &mut Table, tablets: &[&Tablet]) -> Result<()> {
    for tablet in tablets {
        while let Some((edit, until)) = table.history.outlived_edit(tablet) {
            for name in table.history.end_edit(edit, until) {
                suspect_column(db, table, &name, SuspicionKind::UnknownOlderValues)?;
            }
        }
    }
    Ok(())
}

/// Makes the entry ignore the case of names, if these changes spell a column's name in another case. Returns whether
/// that is new. Call it before the entry is widened.
pub fn learn_case(table: &mut Table, tablets: &[&Tablet]) -> bool {
    if table.history.ignores_case {
        return false;
    }
    let mut names: HashMap<String, &str> =
        table.columns.iter().map(|column| (column.name.to_ascii_lowercase(), &*column.name)).collect();
    let shapes = tablets.iter().map(|tablet| tablet.shape()).filter(|shape| shape.ignores_case);
    let mut new =
        shapes.flat_map(|shape| &shape.columns).filter(|column| table.position(&column.name).is_none());
    let has_other_case = new
        .any(|column| *names.entry(column.name.to_ascii_lowercase()).or_insert(&column.name) != column.name);
    table.history.ignores_case = has_other_case;
    has_other_case
}

/// Enters in the history each new column for which the changes' schema says what older rows hold. Call it before the
/// entry is widened.
pub fn learn_additions(table: &mut Table, tablets: &[&Tablet]) {
    let mut additions: Vec<Alteration> = Vec::new();
    let conformer = table.conformer();
    let mut known: HashSet<String> = table.columns.iter().map(|column| column.name.clone()).collect();
    for tablet in tablets.iter().filter(|tablet| !tablet.shape().fills.is_empty()) {
        for shape in conformer.shapes(tablet) {
            for (at, fill) in &shape.fills {
                let column = &shape.columns[*at];
                if known.insert(column.name.clone()) && table.history.addition_of(&column.name).is_none() {
                    let kind = AlterationKind::Added {
                        column: column.name.clone(),
                        ty: column.ty.clone(),
                        fill: fill.clone(),
                        is_stated: false,
                    };
                    additions.push(Alteration { at: tablet.version(0), source_ms: 0, kind });
                }
            }
        }
    }
    table.history.enter(&additions);
}

/// If a MongoDB collection's tombstones came first, the table's key has the name that they use. The first document
/// renames it.
pub fn name_document_key(db: &mut dyn Connection, table: &mut Table, shapes: &[Arc<Shape>]) -> Result<()> {
    let is_from_tombstones =
        matches!(&table.columns[..], [only] if only.name == DOCUMENT_KEY_IN_RECORD && !only.is_adopted);
    if is_from_tombstones
        && shapes.iter().any(|shape| shape.key_names().eq([DOCUMENT_KEY]))
        && StoredRows::new(db, table).is_empty()?
    {
        columns::rename(db, table, 0, DOCUMENT_KEY)?;
    }
    Ok(())
}

/// To be called once the table fits the tablet. Stored values are respelled if they must be.
pub fn learn_values(db: &mut dyn Connection, table: &mut Table, tablet: &Tablet) -> Result<()> {
    for (in_key, mut scales) in new_scales(table, tablet) {
        let known = table.history.key_scales.get(&in_key).copied();
        if known.is_none() {
            scales.extend(Reviser::new(db, table).key_scales(in_key)?);
        }
        let now = scales.into_iter().fold(known, |known, scale| Some(KeyScale::with(known, scale)));
        table.history.key_scales.extend(now.map(|now| (in_key, now)));
        if now == Some(KeyScale::Mixed) {
            lock_out_first_release(db, "a decimal key at several scales")?;
            Reviser::new(db, table).trim_key(table.key[in_key])?;
        }
    }
    shards::learn(db, table, tablet)?;
    enums::follow_labels(db, table, tablet)?;
    for column in newly_converted(table, tablet).cloned().collect::<Vec<_>>() {
        note_conversion(db, table, &column.name, &column.ty)?;
    }
    for padding in new_paddings(table, tablet) {
        lock_out_first_release(db, "a BINARY(N) value that ends in a zero byte")?;
        table.history.paddings.push(padding.clone());
        if let Some(at) =
            table.position(&padding.column).filter(|&at| table.columns[at].ty == ColumnType::Bytes)
        {
            Reviser::new(db, table).pad_column(at, &padding)?;
        }
    }
    Ok(())
}

/// Records that values of this type have gone into a column of another. Release 0.1 could not archive both.
pub fn note_conversion(
    db: &mut dyn Connection,
    table: &mut Table,
    name: &str,
    from: &ColumnType,
) -> Result<()> {
    lock_out_first_release(db, "a column whose type has changed")?;
    let is_text = table.position(name).is_some_and(|at| table.columns[at].ty == ColumnType::Text);
    let may_differ = is_text && !from.has_one_spelling() && !table.history.is_masked(name);
    if table.history.converted.insert(name.to_owned()) && may_differ {
        suspect_column(db, table, name, SuspicionKind::SpelledAsText)?;
    }
    Ok(())
}

fn newly_converted<'t>(table: &'t Table, tablet: &'t Tablet) -> impl Iterator<Item = &'t Column> {
    tablet.shape().columns.iter().enumerate().filter_map(|(at, column)| {
        let in_place = table.columns.get(at).filter(|own| own.name == column.name);
        let own = in_place.or_else(|| Some(&table.columns[table.position(&column.name)?]))?;
        let is_converted =
            own.ty != column.ty && own.ty.widen(&column.ty).is_none() && own.ty.holds(&column.ty);
        (is_converted && !table.history.converted.contains(&column.name)).then_some(column)
    })
}

/// For each decimal column of the key, by its position within the key, the scales that the history does not expect.
fn new_scales(table: &Table, tablet: &Tablet) -> Vec<(usize, BTreeSet<usize>)> {
    let shape = tablet.shape();
    let mut found = Vec::new();
    for (in_key, &at) in shape.key.iter().enumerate() {
        let known = table.history.key_scales.get(&in_key).copied();
        if shape.columns[at].ty != ColumnType::Decimal || known == Some(KeyScale::Mixed) {
            continue;
        }
        let scales = (0..tablet.rows()).filter_map(|row| tablet.cells(at).text(row)).map(scale_of);
        let scales: BTreeSet<usize> =
            scales.filter(|&scale| known != Some(KeyScale::Always(scale))).collect();
        if !scales.is_empty() {
            found.push((in_key, scales));
        }
    }
    found
}

/// The lengths of `BINARY(N)` columns that the history lacks. A length matters only once a value ends in a zero byte.
fn new_paddings(table: &Table, tablet: &Tablet) -> Vec<Padding> {
    let mut found = Vec::new();
    for (at, column) in tablet.shape().columns.iter().enumerate() {
        let is_padded =
            |row: usize| tablet.value(at, row).as_bytes().is_some_and(|bytes| bytes.ends_with(&[0]));
        if let Some(length) = column.fixed_length
            && table.history.paddings_of(&column.name).all(|padding| padding.length != length)
            && (0..tablet.rows()).any(is_padded)
        {
            found.push(Padding { column: column.name.clone(), length, at: tablet.version(0) });
        }
    }
    found
}
