//! The names that columns have in a document.

use itertools::Itertools;

use crate::index::{Field, Join};
use crate::model::{Error, Result};

/// One server or the other keeps these for itself.
const METADATA: [&str; 22] = [
    "_data_stream_timestamp",
    "_doc_count",
    "_feature",
    "_field_names",
    "_id",
    "_ignored",
    "_ignored_source",
    "_index",
    "_index_mode",
    "_inference_fields",
    "_nested_path",
    "_primary_term",
    "_routing",
    "_seq_no",
    "_size",
    "_source",
    "_tier",
    "_tombstone",
    "_ts_routing_hash",
    "_tsid",
    "_type",
    "_version",
];

/// A dot would make a path of it.
pub fn field_name(column: &str) -> String {
    if METADATA.contains(&column) { format!("column{column}") } else { column.replace('.', "_") }
}

/// Fails if a field would have no name, or two would have the same.
pub fn check_names(join: &Join) -> Result<()> {
    let name = |field: Field<'_>| field.name.to_owned();
    check_level(join.fields().map(name).chain(join.embedded().iter().map(|embedded| embedded.name.clone())))?;
    join.embedded().iter().try_for_each(|embedded| {
        check_level(embedded.fields().map(name)).map_err(|error| error.at(&embedded.name))
    })
}

fn check_level(names: impl Iterator<Item = String>) -> Result<()> {
    const REMEDY: &str = "Rename a column with table.column.NAME.rename. Or, in the search index's properties, list the other \
         columns, or give a parent or children another name";
    for (field, names) in names.into_group_map_by(|name| field_name(name)).into_iter().sorted() {
        if field.trim().is_empty() {
            return Err(Error::conflict("a field's name cannot be blank", REMEDY));
        }
        if names.len() > 1 {
            return Err(Error::conflict(
                format!("{} would both be the field {field}", names.join(" and ")),
                REMEDY,
            ));
        }
    }
    Ok(())
}
