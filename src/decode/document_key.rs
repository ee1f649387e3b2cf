//! A MongoDB document's key. It is `_id` in the document, but Debezium calls it `id` in the record's key, and a
//! document may have a field `id` of its own.

use super::source_name::SourceName;
use super::table::Tables;
use super::wire::key::RecordKey;
use super::wire::token::{Fields, Token};
use crate::model::{Error, Result, Shape};
use crate::policy::history::{DOCUMENT_KEY, DOCUMENT_KEY_IN_RECORD};

/// Renames the key's `id` to `_id` if the row, which has no envelope, is a MongoDB document.
pub fn name_for_row(
    key: &mut RecordKey<'_>,
    row: &Fields<'_>,
    source: SourceName<&str>,
    tables: &mut Tables,
) -> Result<()> {
    let Some(token) = lone_id(key) else { return Ok(()) };
    let matches = |field: &str| row.get(field).map(|own| is_same(own, token));
    let is_document = matches(DOCUMENT_KEY) == Some(true);
    let declared = &tables.settings.key;
    let is_keyed_as_document = if declared.is_empty() {
        match tables.known_shape(source).map(has_document_key) {
            // The table's key is named `id`: an older release made it, or its first row had equal `id` and `_id`.
            Some(false) if is_document && matches(DOCUMENT_KEY_IN_RECORD) == Some(false) => {
                return Err(Error::conflict(
                    "the table is keyed by id, which holds each document's _id, and this document has an id of its own",
                    "Write to a new table: set table.name, set table.key=_id, and read the changes again with `freshet topic reset`",
                ));
            }
            Some(is_keyed) => is_keyed,
            None => is_document && matches(DOCUMENT_KEY_IN_RECORD) != Some(true),
        }
    } else {
        *declared == [DOCUMENT_KEY]
    };
    if is_keyed_as_document {
        key.fields.0[0].0 = DOCUMENT_KEY.into();
    }
    Ok(())
}

/// Renames a tombstone's `id` to `_id` if the topic's tables are keyed so, since it has no document to go by. If
/// there are no tables yet, the index renames the column later.
pub fn name_for_tombstone(key: &mut RecordKey<'_>, tables: &Tables) {
    if lone_id(key).is_none() {
        return;
    }
    let is_its_own =
        |shape: &&Shape| shape.origin.has_rows() && shape.origin.key_schema.as_deref() == key.schema_name();
    let mut own = tables.shapes().filter(is_its_own).peekable();
    if tables.settings.key == [DOCUMENT_KEY] || (own.peek().is_some() && own.all(has_document_key)) {
        key.fields.0[0].0 = DOCUMENT_KEY.into();
    }
}

fn lone_id<'a>(key: &RecordKey<'a>) -> Option<Token<'a>> {
    match &key.fields.0[..] {
        [(name, token)] if **name == *DOCUMENT_KEY_IN_RECORD => Some(*token),
        _ => None,
    }
}

fn has_document_key(shape: &Shape) -> bool {
    shape.key_names().eq([DOCUMENT_KEY])
}

/// The key may have as a string what the document has as a number.
fn is_same(a: Token<'_>, b: Token<'_>) -> bool {
    a.scalar().or_else(|| a.json()) == b.scalar().or_else(|| b.json())
}
