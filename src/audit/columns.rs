//! Decides which of a table's columns can be compared with its source's, and says why the others cannot.

use super::likeness::Likeness;
use super::pairing::{Compared, Pairing};
use crate::config::TableSettings;
use crate::model::{Column, ColumnType, Error, REPAIR_COMMAND, Result, table_command};
use crate::policy::archive::manifest::TableManifest;
use crate::source::{SourceColumn, SourceTable};

/// Fills in a pairing's columns, and returns the warnings. It fails if the key cannot be compared. `generated` are
/// the positions of the columns that the index computes by itself.
pub fn pair(pairing: &mut Pairing, settings: &TableSettings, generated: &[usize]) -> Result<Vec<Error>> {
    let Pairing { table, parts, columns, unread, left_out, .. } = pairing;
    let mut warnings = Vec::new();
    let mut absent = Vec::new();
    let others = (0..table.columns.len()).filter(|at| !table.key.contains(at) && !generated.contains(at));
    for at in table.key.iter().copied().chain(others) {
        let column = &table.columns[at];
        let is_key = table.key.contains(&at);
        if table.history.excluded.contains(&column.name) {
            left_out.push(at);
            continue;
        }
        let found: Vec<usize> =
            parts.iter().filter_map(|part| position(table, &part.source, &column.name)).collect();
        let likeness = match found.first() {
            None if !is_key => {
                absent.push(at);
                continue;
            }
            Some(&first) if found.len() == parts.len() => {
                let mut all = parts.iter().zip(&found).map(|(part, &at)| &part.source.columns[at]);
                let unreadable = all.find(|source| source.ty.is_err());
                likeness(
                    table,
                    at,
                    unreadable.unwrap_or(&parts[0].source.columns[first]),
                    settings,
                    &mut warnings,
                )
            }
            _ => Err(Error::conflict(
                "not every source table has it",
                "If it was renamed, see `freshet table rename-column`",
            )),
        };
        match likeness {
            Ok(likeness) => {
                columns.push(Compared { at, name: column.name.clone(), likeness });
                for (part, at) in parts.iter_mut().zip(found) {
                    part.columns.push(at);
                }
            }
            Err(error) if is_key => {
                return Err(error.at(format!("column {} of its key cannot be compared", column.name)));
            }
            Err(error) => {
                unread.push(at);
                warnings.push(error.at(format!("column {} is not compared", column.name)));
            }
        }
    }

    let mut new: Vec<&SourceColumn> = Vec::new();
    for part in parts.iter() {
        for (at, column) in part.source.columns.iter().enumerate() {
            let is_mirrored =
                table.columns.iter().any(|own| position(table, &part.source, &own.name) == Some(at));
            let is_wanted = table.history.present_name(&column.name).is_some()
                && settings.keeps_column(&part.origin, &column.name);
            if is_wanted && !is_mirrored && new.iter().all(|known| known.name != column.name) {
                new.push(column);
            }
            if is_wanted && is_mirrored && column.loses_large_values {
                warnings.push(Error::conflict(
                    format!(
                        "an update of {} that leaves a large {} unchanged comes with NULL for it",
                        part.source, column.name
                    ),
                    format!("Set REPLICA IDENTITY FULL on {}", part.source),
                ));
            }
        }
    }
    left_out.extend(&absent);
    warnings.extend(absent.iter().map(|&at| not_at_source(table, &table.columns[at], &new)));
    warnings.extend(new.iter().map(|column| {
        Error::conflict(
            format!("no topic has brought the source's column {}", column.name),
            format!("Unless the connector leaves it out, change any row at the source, and then run {REPAIR_COMMAND}"),
        )
    }));
    Ok(warnings)
}

/// The source's column that fills the table's.
fn position(table: &TableManifest, source: &SourceTable, name: &str) -> Option<usize> {
    let find = |is_it: &dyn Fn(&str) -> bool| source.columns.iter().position(|column| is_it(&column.name));
    let is_mysql = source.schema.is_empty();
    find(&|own| own == name && table.history.present_name(own) == Some(name))
        .or_else(|| find(&|own| table.history.present_name(own) == Some(name)))
        .or_else(|| find(&|own| is_mysql && own.eq_ignore_ascii_case(name)))
}

fn not_at_source(table: &TableManifest, column: &Column, new: &[&SourceColumn]) -> Error {
    let renamed = new.iter().find(|new| new.ty.as_ref().is_ok_and(|ty| is_of_one_kind(ty, &column.ty)));
    let new_name = renamed.map_or("NEW", |new| &new.name);
    Error::conflict(
        format!("the source has no column {} that this user may see", column.name),
        format!(
            "If it was dropped, run {}. If it was renamed, run {}",
            table_command("drop-column", &[&table.name, &column.name]),
            table_command("rename-column", &[&table.name, &column.name, new_name]),
        ),
    )
}

fn likeness(
    table: &TableManifest,
    at: usize,
    source: &SourceColumn,
    settings: &TableSettings,
    warnings: &mut Vec<Error>,
) -> Result<Likeness> {
    use ColumnType::*;
    let Column { name, ty, .. } = &table.columns[at];
    let theirs = source.ty.clone().map_err(|why| Error::conflict(why, ""))?;
    let is_key = table.key.contains(&at);
    if settings.stand_ins.contains_key(name) && is_key {
        return Err(Error::conflict("it has a stand-in for NULL", ""));
    }
    let is_declared = settings.types.contains_key(&source.name);
    let is_plain =
        |ty: &ColumnType| matches!(ty, Boolean | Int16 | Int32 | Int64 | Float32 | Float64 | Text | Uuid);
    let retype = table_command("retype", &[&table.name, name, &theirs.to_string()]);
    let is_comparable = match (&theirs, ty) {
        (_, Unknown) => is_plain(&theirs),
        // A repair would have to spell the key exactly as the messages do.
        (_, Text) if is_key => theirs.has_one_spelling() && (theirs != Decimal || is_declared),
        // With no schema, these come as base64 or in some other form that only a declared type tells.
        (Decimal | Bytes | Bits | Interval | Array(_), Text) => {
            is_declared || table.history.converted.contains(name)
        }
        (_, Text) => true,
        (Array(element), Json) => is_plain(element),
        (Text, _) | (Timestamp, TimestampTz) | (TimestampTz, Timestamp) => {
            let cause = format!("column {name} is {ty}, and the source has it as {}", source.sql_type);
            let remedy = format!("If the source has changed its type, run {retype}");
            warnings.extend((!is_declared).then(|| Error::conflict(cause, remedy)));
            true
        }
        _ => is_of_one_kind(&theirs, ty),
    };
    if !is_comparable {
        return Err(Error::conflict(
            format!("it is {ty}, and the source has it as {}", source.sql_type),
            format!(
                "If the source has changed its type, run {retype}. If the messages have no schema, set \
                 table.column.{name}.type, run that with --force, and then repair"
            ),
        ));
    }
    let ours = match (ty, &theirs) {
        (Unknown, Uuid) => Text,
        (Unknown, _) => theirs.clone(),
        _ => ty.clone(),
    };
    Ok(Likeness {
        theirs,
        ours,
        ignored_endings: source.ignored_endings,
        has_epoch_for_null: source.has_epoch_for_null && !is_key,
    })
}

fn is_of_one_kind(a: &ColumnType, b: &ColumnType) -> bool {
    use ColumnType::*;
    match (a, b) {
        (Array(a), Array(b)) => is_of_one_kind(a, b),
        (
            Date | Timestamp | TimestampNanos | TimestampTz,
            Date | Timestamp | TimestampNanos | TimestampTz,
        ) => true,
        (Text, _) | (_, Text) => a.widen(b).is_some(),
        _ => a.join(b).is_some(),
    }
}
