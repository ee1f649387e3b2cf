//! Decides which of a table's columns can be compared with its source's, and says why the others cannot.

use super::likeness::Likeness;
use super::pairing::{Compared, Pairing, Part};
use crate::config::TableSettings;
use crate::model::{Column, ColumnType, Error, Mask, Nature, REPAIR_COMMAND, Result, table_command};
use crate::policy::archive::manifest::TableManifest;
use crate::policy::shaping::Filter;
use crate::source::{SourceColumn, SourceTable};

/// Fills in a pairing's columns, and returns the warnings. It fails if the key cannot be compared. `generated` are
/// the positions of the columns that the index computes by itself.
pub fn pair(pairing: &mut Pairing, settings: &TableSettings, generated: &[usize]) -> Result<Vec<Error>> {
    let Pairing { table, rules, parts, columns, unread, left_out, .. } = pairing;
    let mut warnings = Vec::new();
    let mut absent = Vec::new();
    let others = (0..table.columns.len())
        .filter(|at| !table.key.contains(at) && !generated.contains(at) && !table.columns[*at].is_own());
    for at in table.key.iter().copied().chain(others) {
        let column = &table.columns[at];
        let is_key = table.key.contains(&at);
        if table.history.excluded.contains(&column.name) {
            left_out.push(at);
            continue;
        }
        let mask = table.history.mask_of(&rules.applied, &column.name);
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
                let source = unreadable.unwrap_or(&parts[0].source.columns[first]);
                match mask {
                    Some(mask) => likeness_under(mask, column, source),
                    None => likeness(table, at, source, settings, &mut warnings),
                }
            }
            _ => Err(Error::conflict(
                "not every source table has it",
                "If it was renamed, see `freshet table rename-column`",
            )),
        };
        match likeness {
            Ok(likeness) => {
                columns.push(Compared { at, name: column.name.clone(), likeness, mask: mask.cloned() });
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

    if let Some(filter) = &rules.filter {
        parts.iter_mut().try_for_each(|part| add_filter(part, filter))?;
    }

    left_out.extend(&absent);
    warnings.extend(column_warnings(pairing, settings, &absent));
    Ok(warnings)
}

/// Warns of the columns that only one side has, and of those whose large values the source's updates wipe. `absent`
/// are the positions of the table's columns that the source lacks.
fn column_warnings(pairing: &Pairing, settings: &TableSettings, absent: &[usize]) -> Vec<Error> {
    let table = &pairing.table;
    let mut warnings = Vec::new();
    let mut new: Vec<&SourceColumn> = Vec::new();
    for part in &pairing.parts {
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
    warnings.extend(absent.iter().map(|&at| not_at_source(table, &table.columns[at], &new)));
    warnings.extend(new.iter().map(|column| {
        Error::conflict(
            format!("no topic has brought the source's column {}", column.name),
            format!("Unless the connector leaves it out, change any row at the source, and then run {REPAIR_COMMAND}"),
        )
    }));
    warnings
}

/// Adds the filter's columns to those that are read of a source table, and binds the filter to them.
fn add_filter(part: &mut Part, filter: &Filter) -> Result<()> {
    let mut read = Vec::new();
    for (at, column) in
        part.source.columns.iter().enumerate().filter(|(_, column)| filter.reads(&column.name))
    {
        let unreadable =
            |why| Error::unexplained(why).at(format!("column {} of its filter cannot be read", column.name));
        let ty = column.ty.clone().map_err(unreadable)?;
        let nature = column.ignored_endings.contains(&" ").then_some(Nature::Padded);
        read.push(Column { nature, ..Column::new(&column.name, ty) });
        part.columns.push(at);
    }
    if let Some(name) =
        filter.columns().iter().find(|name| read.iter().all(|it| !it.name.eq_ignore_ascii_case(name)))
    {
        return Err(Error::conflict(
            format!("its filter reads a column {name}, and {} has none that this user may see", part.source),
            "Grant SELECT on it, or correct the filter",
        ));
    }
    part.filter = Some(filter.bind(&read)?);
    Ok(())
}

/// A masked value is compared as the text that the mask makes of it.
fn likeness_under(mask: &Mask, column: &Column, source: &SourceColumn) -> Result<Likeness> {
    use ColumnType::*;
    let theirs = source.ty.clone().map_err(Error::unexplained)?;
    let shows_spelling = matches!(mask, Mask::Hash(_) | Mask::Last(_));
    if shows_spelling && !matches!(theirs, Int16 | Int32 | Int64 | Text | Uuid) {
        let cause = format!(
            "it is masked, and a connector may spell {} otherwise than the source does",
            source.sql_type
        );
        return Err(Error::unexplained(cause));
    }
    let ours = if *mask == Mask::Null { column.ty.clone() } else { Text };
    Ok(Likeness { theirs: ours.clone(), ours, ignored_endings: &[], has_epoch_for_null: false })
}

/// The position of the source table's column that fills the column `name` of the index's table.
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
    let theirs = source.ty.clone().map_err(Error::unexplained)?;
    let is_key = table.key.contains(&at);
    if settings.stand_ins.contains_key(name) && is_key {
        return Err(Error::unexplained("it has a stand-in for NULL"));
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
            if !is_declared {
                warnings.push(Error::conflict(
                    format!("column {name} is {ty}, and the source has it as {}", source.sql_type),
                    format!("If the source has changed its type, run {retype}"),
                ));
            }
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
