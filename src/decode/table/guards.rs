//! Stops a topic whose source has changed under its filter or its masks. Both go by names, so a renamed column would
//! otherwise empty the table, or be stored in the clear.

use super::layout::Layout;
use crate::config::TableSettings;
use crate::decode::wire::token::Fields;
use crate::model::{Column, Error, Result};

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
    let readers = layout.readers();
    // A delete has only its key, but its schema lists every column.
    let sent = || {
        readers
            .kept
            .iter()
            .filter(|reader| reader.is_listed || row.has(&reader.name))
            .map(|reader| &reader.name)
    };
    let known = || known.into_iter().flatten().map(|column| &column.name);
    let is_gone = |name: &&String| {
        readers.rules.applied.shaping.mask_of(name).is_some()
            && sent().all(|own| !own.eq_ignore_ascii_case(name))
    };
    let Some(gone) = known().find(is_gone) else { return Ok(()) };
    let is_new =
        |own: &&String| !readers.hidden.contains(*own) && known().all(|name| !name.eq_ignore_ascii_case(own));
    sent().filter(is_new).try_for_each(|new| readers.rules.check_alias(gone, new))
}

fn has(row: &Fields<'_>, column: &str) -> bool {
    row.names().any(|name| name.eq_ignore_ascii_case(column))
}
