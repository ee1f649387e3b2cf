//! Settles which of an event's fields are its key, from the row, the record's key and `table.key`.

use smallvec::SmallVec;

use super::event::{ChangeEvent, Images, Style};
use super::wire::key::RecordKey;
use super::wire::token::{Fields, Str};
use crate::model::{Error, Op, Result};

pub const KEY_REMEDY: &str = "Set table.key to the columns that identify a row";
/// PostgreSQL's limit for an index.
const MAX_KEY_COLUMNS: usize = 32;

/// The names of a key's columns.
type KeyNames<'a> = SmallVec<[Str<'a>; 4]>;

/// The key's columns: those of `table.key`, or else those that the message or the record's key names.
#[inline]
pub fn key_names<'a>(
    declared: &'a [String],
    event: &ChangeEvent<'a>,
    key: &RecordKey<'a>,
) -> Result<KeyNames<'a>> {
    let names: KeyNames<'a> = match &event.style {
        _ if !declared.is_empty() => declared.iter().map(|name| name.as_str().into()).collect(),
        Style::Binlog { key, .. } => {
            key.iter().take(MAX_KEY_COLUMNS + 1).map(|name| as_spelled_in(&event.rows, name)).collect()
        }
        Style::Debezium { .. } | Style::Flat { .. } => {
            key.fields.0.iter().map(|(name, _)| name.clone()).collect()
        }
    };
    if names.len() > MAX_KEY_COLUMNS {
        return Err(Error::bad_record(
            format!("the key has more than {MAX_KEY_COLUMNS} columns"),
            KEY_REMEDY,
        ));
    }
    Ok(names)
}

/// Whether a NULL may stand for a value that the message left out, as it does in PostgreSQL's deletes.
pub fn may_have_filler(event: &ChangeEvent<'_>) -> bool {
    match event.style {
        _ if event.op != Op::Delete => false,
        Style::Debezium { connector, .. } => connector.text().is_none_or(|name| name == "postgresql"),
        Style::Flat { .. } => true,
        Style::Binlog { .. } => false,
    }
}

/// The error for a change whose key's columns are named nowhere.
pub fn no_key(event: &ChangeEvent<'_>, key: &RecordKey<'_>) -> Error {
    let remedy = format!("{KEY_REMEDY}. If none do, set table.keyless=keep");
    match event.style {
        Style::Binlog { .. } => Error::bad_record(
            "the message names no key. Its table has none, or binlog_row_image=MINIMAL has left that out",
            format!("Set binlog_row_image=FULL on the source. If the table has no primary key: {remedy}"),
        ),
        _ if key.is_bare() => Error::bad_record("the record's key names no columns", remedy),
        _ => Error::bad_record("the record has no key", remedy),
    }
}

/// A key column's name as the first row spells it. MySQL ignores case, and Maxwell lowers the key's names.
fn as_spelled_in<'a>(rows: &[Images<'a>], name: &Str<'a>) -> Str<'a> {
    let mut fields = rows.iter().take(1).flat_map(|images| &images.row.0);
    fields.find(|(field, _)| field.eq_ignore_ascii_case(name)).map_or(name, |(field, _)| field).clone()
}

/// Leaves only the key's columns in a deleted row, since PostgreSQL pads the others with filler. For an
/// envelope the record's key is trusted first, and for a flat row the row.
pub fn reduce_to_key<'a>(row: &mut Fields<'a>, names: &[Str<'a>], key: &Fields<'a>, is_flat: bool) {
    let sources = if is_flat { [&*row, key] } else { [key, &*row] };
    let token = |name: &str| sources.iter().find_map(|fields| fields.get(name));
    row.0 = names.iter().filter_map(|name| Some((name.clone(), token(name)?))).collect();
}

/// Copies into the row those of the key's columns that only the record's key has, and returns them. A flat row may
/// lack them all. An envelope's row has its own key, and lacks only a field that a transform has added to the
/// record's key, so nothing is copied if it lacks them all.
pub fn fill_in_key<'a>(
    row: &mut Fields<'a>,
    names: &[Str<'a>],
    key: &Fields<'a>,
    is_flat: bool,
) -> Fields<'a> {
    let lacking = names.iter().filter(|name| !row.has(name));
    let added = Fields(lacking.filter_map(|name| Some((name.clone(), key.get(name)?))).collect());
    if !is_flat && added.0.len() == names.len() {
        return Fields::default();
    }
    row.0.extend(added.0.iter().cloned());
    added
}
