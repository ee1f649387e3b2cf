//! Stops a topic whose source has changed under its filter or its masks. Both go by names, so a renamed column would
//! otherwise empty the table, or be stored in the clear.

use super::layout::Layout;
use crate::config::TableSettings;
use crate::decode::wire::token::Fields;
use crate::model::{Column, Error, Result};
use crate::policy::shaping::Rules;

/// For a row that is meant to be whole. To declare a column's type is to say that it exists.
pub fn check_filtered_columns(layout: &Layout, row: &Fields<'_>, settings: &TableSettings) -> Result<()> {
    let Some(filter) = &layout.readers().rules.filter else { return Ok(()) };
    let is_unknown = |name: &&String| !has(row, name) && !settings.types.contains_key(*name);
    let Some(name) = filter.columns().iter().find(is_unknown) else { return Ok(()) };
    let table = &layout.shape().table;
    Err(Error::conflict(
        format!("the filter reads a column {name}, and a row of {table} has none"),
        format!(
            "Correct the filter, or give this table its own with tables.{table}.filter, which may be TRUE. If a row \
             without the column has NULL there, set table.column.{name}.type"
        ),
    ))
}

/// For the row that has made a new layout. `known` are the lists of columns that its table has had.
pub fn check_masked_columns(layout: &Layout, row: &Fields<'_>, known: [&[Column]; 2]) -> Result<()> {
    let rules = &layout.readers().rules;
    let known = || known.into_iter().flatten().map(|column| &column.name);
    let is_gone = |name: &&String| rules.applied.shaping.mask_of(name).is_some() && !has(row, name);
    let Some(gone) = known().find(is_gone) else { return Ok(()) };
    let columns = layout.shape().columns.iter().filter(|column| !column.is_hidden && row.has(&column.name));
    let mut new = columns.filter(|column| known().all(|name| !name.eq_ignore_ascii_case(&column.name)));
    new.try_for_each(|column| check_renaming(rules, gone, &column.name))
}

pub fn check_renaming(rules: &Rules, from: &str, to: &str) -> Result<()> {
    if rules.applied.shaping.mask_of(from).is_none() || rules.speaks_of_mask(to) {
        return Ok(());
    }
    Err(Error::conflict(
        format!("the masked column {from} may have been renamed to {to}, which has no mask"),
        format!("Set table.column.{to}.mask, to none if it needs none"),
    ))
}

fn has(row: &Fields<'_>, column: &str) -> bool {
    row.names().any(|name| name.eq_ignore_ascii_case(column))
}
