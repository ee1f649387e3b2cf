//! Reads the rows that a scan did not find alike again, first from the index and then from the source.

use std::collections::{HashMap, HashSet};

use super::findings::{Findings, Mismatch, WrongColumn};
use super::pairing::Pairing;
use super::request::Pace;
use crate::index::{Held, Index, Transaction};
use crate::model::{Error, Key, Result, Value};
use crate::policy::archive::manifest::TableManifest;
use crate::policy::memory::budget::Budget;
use crate::source::Source;

const MAX_KEYS: usize = 500;
/// What a key takes here besides its row.
const KEY_BYTES: usize = 512;
const PAGE_ROWS: usize = 5000;

pub fn confirm(
    pairing: &Pairing,
    index: &mut Index,
    source: &mut Source,
    findings: &Findings,
    pace: &mut Pace<'_>,
    budget: Budget,
) -> Result<()> {
    // A hashed key cannot be looked up, so each round reads the whole source table, and memory alone limits it.
    let max_keys = if pairing.has_masked_key() { budget.batch / KEY_BYTES } else { pace.page_rows(MAX_KEYS) };
    let mut compare = |keys: Vec<Key>| {
        let held = index.read(|tx| {
            check_unaltered(tx, pairing)?;
            tx.inspect().held(&pairing.table.name, &keys.iter().collect::<Vec<_>>())
        })?;
        let at_source = read_source(pairing, source, &keys, pace)?;
        for (key, mut held) in keys.into_iter().zip(held) {
            held.values.take_if(|values| pairing.deleted_at().is_some_and(|at| values[at] != Value::Null));
            let plain = pairing.plain_key(&key.values().collect::<Vec<_>>());
            let is_filtered_out = at_source.get(&plain).is_some_and(Option::is_none);
            let mut theirs = at_source.get(&plain).cloned().flatten();
            if let Some((_, row)) = &theirs
                && has_twin(pairing, index, &key, row)?
            {
                theirs = None;
            }
            if let Some(mismatch) = mismatch(pairing, key, held, theirs, pace.is_repairing()) {
                findings.put(pairing.number, &plain, &Mismatch { is_filtered_out, ..mismatch })?;
            }
        }
        Ok(())
    };
    let mut keys = Vec::new();
    let mut bytes = 0;
    findings.each_candidate(pairing.number, |key, row_bytes| {
        keys.push(key);
        bytes += row_bytes;
        if keys.len() < max_keys && bytes < budget.batch / 2 {
            return Ok(());
        }
        bytes = 0;
        compare(std::mem::take(&mut keys))
    })?;
    if keys.is_empty() { Ok(()) } else { compare(keys) }
}

/// Whether the index also has the source's row under the source's own spelling of the key, as it has once a
/// `char(n)` has grown. The row under `key` is then left over.
fn has_twin(pairing: &Pairing, index: &mut Index, key: &Key, at_source: &[Value<'_>]) -> Result<bool> {
    let theirs = Key::of(at_source[..pairing.table.key.len()].iter().map(Value::borrowed));
    if theirs == *key {
        return Ok(false);
    }
    let held = index.read(|tx| tx.inspect().held(&pairing.table.name, &[key, &theirs]))?;
    // A database may find one row under both.
    Ok(held.iter().all(|it| it.values.is_some()) && held[0].version != held[1].version)
}

/// Fails unless the table's columns are still those that were paired.
pub fn check_unaltered(tx: &mut Transaction<'_>, pairing: &Pairing) -> Result<()> {
    let now = tx.ledger().catalog().existing(&pairing.table.name)?.manifest();
    let was = &pairing.table;
    // A repair may give a type to a column that has had only NULLs.
    let is_same = |at: usize| {
        let paired =
            pairing.columns.iter().find(|column| column.at == at).map(|column| &column.likeness.ours);
        let (now, was) = (&now.columns[at], &was.columns[at]);
        now.name == was.name && (now.ty == was.ty || paired == Some(&now.ty))
    };
    let sizes =
        |table: &TableManifest| [table.columns.len(), table.history.entries.len(), table.history.edits.len()];
    if now.key == was.key
        && now.history.rules == was.history.rules
        && sizes(&now) == sizes(was)
        && (0..was.columns.len()).all(is_same)
    {
        return Ok(());
    }
    Err(Error::outage("it has been altered since the comparison began", "Run the command again"))
}

/// The position of a source table among the pairing's, and a row of it.
type SourceRow = (usize, Vec<Value<'static>>);

/// By their plain keys. A row that the filter leaves out is `None`.
fn read_source(
    pairing: &Pairing,
    source: &mut Source,
    keys: &[Key],
    pace: &mut Pace<'_>,
) -> Result<HashMap<Key, Option<SourceRow>>> {
    let wanted: HashSet<Key> =
        keys.iter().map(|key| pairing.plain_key(&key.values().collect::<Vec<_>>())).collect();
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
            if is_kept && known.replace((number, row)).is_some() {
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
            if after.is_none() {
                break;
            }
            pace.has_read(rows);
        }
    }
    Ok(rows)
}

fn mismatch(
    pairing: &Pairing,
    key: Key,
    held: Held,
    at_source: Option<SourceRow>,
    is_repairing: bool,
) -> Option<Mismatch> {
    let mut columns = Vec::new();
    match (&held.values, &at_source) {
        (None, None) => return None,
        (Some(_), None) if !pairing.has_every_source => return None,
        (Some(ours), Some((_, theirs))) => {
            for (at, (column, theirs)) in
                pairing.columns.iter().zip(theirs).enumerate().skip(pairing.table.key.len())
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
            if columns.is_empty() {
                return None;
            }
        }
        _ => {}
    }
    Some(Mismatch {
        key,
        version: held.version,
        is_in_index: held.values.is_some(),
        at_source,
        columns,
        is_on_its_way: false,
        is_filtered_out: false,
    })
}
