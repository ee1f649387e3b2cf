//! Reads the rows that a scan did not find alike again, first from the index and then from the source.

use std::collections::{HashMap, HashSet};

use super::findings::{Mismatch, SourceRow, WrongColumn};
use super::pairing::Pairing;
use super::sides::{PAGE_ROWS, Pace, Sides};
use crate::index::{Held, Index};
use crate::model::{Error, Key, Result, Value};
use crate::source::Source;

const MAX_KEYS: usize = 500;
/// The memory that confirming a key takes, besides its row.
const KEY_BYTES: usize = 512;

pub fn confirm(pairing: &Pairing, sides: &mut Sides<'_>) -> Result<()> {
    let Sides { findings, budget, .. } = *sides;
    // A hashed key cannot be looked up, so each round reads the whole source table, and memory alone limits it.
    let max_keys =
        if pairing.has_masked_key() { budget.batch / KEY_BYTES } else { sides.pace.page_rows(MAX_KEYS) };
    let mut keys = Vec::new();
    let mut bytes = 0;
    findings.each_candidate(pairing.number, |key, row_bytes| {
        keys.push(key);
        bytes += row_bytes;
        if keys.len() < max_keys && bytes < budget.batch / 2 {
            return Ok(());
        }
        bytes = 0;
        compare(pairing, sides, std::mem::take(&mut keys))
    })?;
    if keys.is_empty() { Ok(()) } else { compare(pairing, sides, keys) }
}

/// Reads these keys on both sides, and records a mismatch for each whose rows are still not alike.
fn compare(pairing: &Pairing, sides: &mut Sides<'_>, keys: Vec<Key>) -> Result<()> {
    let in_index = sides.index.read(|tx| {
        pairing.check_unaltered(tx)?;
        tx.inspect().held(&pairing.table.name, &keys.iter().collect::<Vec<_>>())
    })?;
    let at_source = read_source(pairing, sides.source, &keys, &mut sides.pace)?;
    for (key, mut held) in keys.into_iter().zip(in_index) {
        // A softly deleted row counts as absent.
        held.values.take_if(|values| pairing.deleted_at().is_some_and(|at| values[at] != Value::Null));
        let plain = pairing.plain_form(&key);
        let mut theirs = at_source.get(&plain).cloned().flatten();
        if let Some(row) = &theirs
            && has_twin(pairing, sides.index, &key, &row.values)?
        {
            theirs = None;
        }
        let columns = match (&held.values, &theirs) {
            (None, None) => continue,
            (Some(_), None) if !pairing.has_every_source => continue,
            (Some(_), None) | (None, Some(_)) => Vec::new(),
            (Some(ours), Some(theirs)) => {
                let columns = wrong_columns(pairing, &held, ours, &theirs.values, sides.is_repairing);
                if columns.is_empty() {
                    continue;
                }
                columns
            }
        };
        let mismatch = Mismatch {
            key,
            version: held.version,
            is_in_index: held.values.is_some(),
            at_source: theirs,
            columns,
            is_on_its_way: false,
            is_filtered_out: at_source.get(&plain).is_some_and(Option::is_none),
        };
        sides.findings.put(pairing.number, &plain, &mismatch)?;
    }
    Ok(())
}

/// Whether the index also has the source's row under the source's own spelling of the key, as it has once a
/// `char(n)` has grown. The row under `key` is then left over.
fn has_twin(pairing: &Pairing, index: &mut Index, key: &Key, at_source: &[Value<'_>]) -> Result<bool> {
    let theirs = pairing.key_of(at_source);
    if theirs == *key {
        return Ok(false);
    }
    let held = index.read(|tx| tx.inspect().held(&pairing.table.name, &[key, &theirs]))?;
    // The database's collation may find one and the same row under both spellings.
    Ok(held.iter().all(|it| it.values.is_some()) && held[0].version != held[1].version)
}

/// The source's rows for these keys, by the keys' plain forms. A row that the filter leaves out is `None`.
fn read_source(
    pairing: &Pairing,
    source: &mut Source,
    keys: &[Key],
    pace: &mut Pace<'_>,
) -> Result<HashMap<Key, Option<SourceRow>>> {
    let wanted: HashSet<Key> = keys.iter().map(|key| pairing.plain_form(key)).collect();
    let mut rows: HashMap<Key, Option<SourceRow>> = HashMap::new();
    for (number, part) in pairing.parts.iter().enumerate() {
        let mut add = |values: Vec<Value<'static>>| {
            let is_kept = pairing.keeps(part, &values);
            let row = pairing.row_of(part, values)?;
            let plain = pairing.plain_key(&row);
            if !wanted.contains(&plain) {
                return Ok(());
            }
            let known = rows.entry(plain.clone()).or_default();
            if is_kept && known.replace(SourceRow { part: number, values: row }).is_some() {
                return Err(Error::conflict(
                    format!(
                        "two of the source's rows have the key ({}), so the table can hold only one",
                        pairing.show_key(&plain)
                    ),
                    "Give it a key that tells them apart with `freshet table rekey`, or give each source table its own",
                ));
            }
            Ok(())
        };
        if !pairing.has_masked_key() {
            let keys: Vec<_> = keys.iter().filter_map(|key| pairing.key_at_source(part, key)).collect();
            source.look_up(pairing.reading(part), &keys, &mut add)?;
            pace.has_read(keys.len());
            continue;
        }
        let mut after = None;
        loop {
            let rows = pace.page_rows(PAGE_ROWS);
            after = source.page(pairing.reading(part), after.as_ref(), rows, &mut add)?;
            pace.has_read(rows);
            if after.is_none() {
                break;
            }
        }
    }
    Ok(rows)
}

/// The columns in which two rows differ. A repair also writes those for which no change has supplied a value.
fn wrong_columns(
    pairing: &Pairing,
    held: &Held,
    ours: &[Value<'_>],
    theirs: &[Value<'_>],
    is_repairing: bool,
) -> Vec<WrongColumn> {
    let mut columns = Vec::new();
    for (at, (column, theirs)) in pairing.columns.iter().zip(theirs).enumerate().skip(pairing.table.key.len())
    {
        let ours = &ours[column.at];
        let differs = column.likeness.plain(ours) != column.likeness.plain(theirs);
        let left_out = held.left_out.get(&column.at);
        let is_unresolved = left_out.is_some_and(|it| it.is_unresolved);
        if differs || (is_unresolved && is_repairing) {
            columns.push(WrongColumn {
                at,
                found: differs.then(|| column.likeness.ours.show(ours)),
                version: left_out.map_or(held.version, |it| it.version),
                may_be_inherited: is_unresolved || left_out.is_some_and(|it| it.is_inherited),
            });
        }
    }
    columns
}
