//! Stops a topic whose source has changed under its filter or its masks. Both go by names, so a renamed column would
//! otherwise empty the table, or be stored in the clear.

use super::layout::Layout;
use crate::config::TableSettings;
use crate::decode::wire::token::Fields;
use crate::model::{Column, Error, Result, Shape, table_command};
use crate::policy::shaping::Filter;

/// Refuses a row that is meant to be whole, and lacks a column that the filter reads. A column whose type is
/// declared is known to exist, so a row may leave that one out.
pub fn check_filtered_columns(layout: &Layout, row: &Fields<'_>, settings: &TableSettings) -> Result<()> {
    let Some(filter) = &layout.readers.rules.filter else { return Ok(()) };
    let Shape { table, columns, former_columns, .. } = layout.shape();
    let is_unknown = |name: &&String| {
        let is_sent =
            Filter::position(name, columns, former_columns).is_some_and(|at| has(row, &columns[at].name));
        // NULL would be the wrong value for a row that has the column under another name.
        !is_sent
            && (!settings.types.contains_key(*name)
                || former_columns.names_of(name).any(|name| has(row, name)))
    };
    let Some(name) = filter.columns().iter().find(is_unknown) else { return Ok(()) };
    Err(Error::conflict(
        format!("the filter reads a column {name}, and a row of {table} has none"),
        format!(
            "If the source has renamed it, run {}. Otherwise correct the filter, or give this table its own with \
             tables.{table}.filter, which may be TRUE, and start the topic again. Only if the source itself has NULL \
             there in such rows, set table.column.{name}.type",
            table_command("rename-column", &[table, "OLD", "NEW"])
        ),
    ))
}

/// Whether a row has one of the filter's columns under another name than the layout does. A filter reads one column
/// for a whole tablet, so such a row must not share the layout's.
pub fn has_renamed_filter_column(layout: &Layout, row: &Fields<'_>) -> bool {
    let Shape { columns, former_columns, .. } = layout.shape();
    let is_renamed = |name: &String| {
        Filter::position(name, columns, former_columns).is_some_and(|at| !has(row, &columns[at].name))
            && former_columns.names_of(name).any(|name| has(row, name))
    };
    layout.readers.rules.filter.iter().flat_map(|filter| filter.columns()).any(is_renamed)
}

/// Refuses a new layout if a masked column has gone from it and a column without that mask has come, since the two
/// may be one. `row` has made the layout, and `known` are the lists of columns that its table has had.
pub fn check_masked_columns(layout: &Layout, row: &Fields<'_>, known: [&[Column]; 2]) -> Result<()> {
    let readers = &layout.readers;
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
    let is_new = |own: &&String| {
        // An old name that comes beside the present one has passed to another column.
        let is_alias = |name: &String| {
            name != gone
                && readers.former.are_one(name, own)
                && sent().all(|it| !it.eq_ignore_ascii_case(name))
        };
        let is_known = known().any(|name| name.eq_ignore_ascii_case(own) || is_alias(name));
        !is_known && !readers.hidden.contains(*own) && !readers.former.is_dropped(own)
    };
    sent().filter(is_new).try_for_each(|new| {
        readers.rules.check_alias(gone, new).map_err(|error| {
            let command = table_command("rename-column", &[&layout.shape().table, gone, new]);
            let next = match readers.former.are_one(gone, new) {
                true => "Then start the topic again".to_owned(),
                false => {
                    format!("Then run {command} if it has been renamed, and otherwise start the topic again")
                }
            };
            Error { remedy: format!("{}. {next}", error.remedy), ..error }
        })
    })
}

fn has(row: &Fields<'_>, column: &str) -> bool {
    row.names().any(|name| name.eq_ignore_ascii_case(column))
}
