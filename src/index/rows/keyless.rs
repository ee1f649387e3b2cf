//! Writes a table whose source has no key. `policy::shaping::removals` says which rows its deletes take.
//!
//! The caller holds the lock on the table's notes, or the exclusive lock on the table.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;
use sha2::{Digest as _, Sha256};

use super::fold::{ChangeRef, Fold};
use super::removals::{ByDigest, Digest, KeylessChange, Removals};
use super::stored::StoredRows;
use super::witness::Witness;
use crate::index::ledger::Suspicions;
use crate::index::sql::{Connection, ReadCell, Row};
use crate::index::table::{Table, VERSION};
use crate::model::{ColumnType, DIGEST, Key, Op, ROW_ID, Result, Suspicion, SuspicionKind, Value, Version};
use crate::policy::shaping::removals::{self, Occurrence, Removal};

const DIGEST_BYTES: usize = 16;

pub fn write(db: &mut dyn Connection, table: &Table, fold: &Fold<'_>) -> Result<()> {
    let digester = Digester::new(table);
    let mut changes = Vec::new();
    for group in fold.groups() {
        // The changes that share an id are one change, read several times.
        let row = fold.change(group[0]);
        // The filter treats equal rows alike, so no other change can concern a row that has failed it.
        if row.op() != Op::Evict {
            let id = row.value(table.key[0]).as_bytes().unwrap_or_default().to_vec();
            changes.push(KeylessChange { row, id, digest: digester.of(row) });
        }
    }
    let known = Removals::new(db, table.id).known(&changes)?;
    changes.retain(|change| !known.contains(&change.id));
    let (deletes, inserts): (Vec<_>, Vec<_>) =
        changes.iter().partition(|change| change.row.op() == Op::Delete);
    insert(db, table, &inserts)?;

    let digests = changes.iter().map(|change| &change.digest).unique().collect_vec();
    let mut all = Removals::new(db, table.id).free(&digests)?;
    let stored = as_stored(&all);
    for delete in &deletes {
        let own = Occurrence { id: delete.id.clone(), version: delete.row.version() };
        all.entry(delete.digest.clone()).or_default().push(Removal { own, taken: None });
    }
    // The free removals usually settle everything. Only if a row is too new for the removals that are still free are
    // all the removals with its digest read, and paired with rows afresh.
    let unsettled = settle(db, table, &mut all, &stored)?;
    let mut whole = Removals::new(db, table.id).get(&unsettled.iter().collect_vec())?;
    let stored = as_stored(&whole);
    settle(db, table, &mut whole, &stored)?;
    all.extend(whole);

    // A lane's removal may still find its row in another partition, until a sweep says otherwise.
    let free: HashSet<&[u8]> =
        all.values().flatten().filter(|it| it.taken.is_none()).map(|it| &it.own.id[..]).collect();
    let is_doubtful = |delete: &KeylessChange<'_>| {
        let Version { log, timestamp_ms, .. } = delete.row.version();
        let may_be_repeat = timestamp_ms < table.horizon_ms;
        !delete.row.is_archived()
            && (may_be_repeat || (log == Version::LOAD_LOG && free.contains(&delete.id[..])))
    };
    if deletes.into_iter().any(is_doubtful) {
        Suspicions::new(db).raise(table.id, &Suspicion::of_table(SuspicionKind::RemovalMissed))?;
    }
    Ok(())
}

/// After a truncate, forgets the removals and the taken rows from before it. Returns false if a removal from before
/// it had taken a row from after it, as it may have if they were in one millisecond and have no positions.
pub fn follow_floor(db: &mut dyn Connection, table: &Table) -> Result<bool> {
    let is_gone = |occurrence: &Occurrence| table.floors().hiding(occurrence.version).is_some();
    let mut is_exact = true;
    let mut digests = Removals::new(db, table.id).digests_after("")?;
    while let Some(last) = digests.last() {
        let mut all = Removals::new(db, table.id).get(&digests.iter().collect_vec())?;
        for removals in all.values_mut() {
            for removal in removals.iter_mut() {
                removal.taken.take_if(|taken| is_gone(taken));
            }
            is_exact &= !removals.iter().any(|removal| is_gone(&removal.own) && removal.taken.is_some());
            removals.retain(|removal| !is_gone(&removal.own));
        }
        Removals::new(db, table.id).delete(&digests)?;
        settle(db, table, &mut all, &Stored::new())?;
        digests = Removals::new(db, table.id).digests_after(last)?;
    }
    Ok(is_exact)
}

fn insert(db: &mut dyn Connection, table: &Table, rows: &[&KeylessChange<'_>]) -> Result<()> {
    let digest_at = table.position(DIGEST);
    let value = |row: usize, at: usize| {
        if Some(at) == digest_at { rows[row].digest.as_str().into() } else { rows[row].row.cell(at) }
    };
    let witness =
        Witness::of(db, table, rows.iter().map(|change| Key::of([change.row.value(table.key[0])])))?;
    StoredRows::new(db, table).upsert(rows.len(), &value)?;
    witness.tell(db)
}

/// What each removal has taken, by its id.
type Stored = BTreeMap<Vec<u8>, Option<Occurrence>>;

fn as_stored(all: &ByDigest) -> Stored {
    all.values().flatten().map(|removal| (removal.own.id.clone(), removal.taken.clone())).collect()
}

/// Lets the free removals take rows, and stores those that have changed. Returns the digests that still have both
/// a free removal and a row.
fn settle(
    db: &mut dyn Connection,
    table: &Table,
    all: &mut ByDigest,
    stored: &Stored,
) -> Result<Vec<Digest>> {
    let oldest =
        format!("SELECT {ROW_ID}, {VERSION} FROM {} WHERE {DIGEST} = $1 ORDER BY 2 LIMIT $2", table.quoted());
    let occurrence = |row: &Row| Occurrence {
        id: row.bytes(0).to_vec(),
        version: Version::from_bytes(row.bytes(1)).unwrap_or(Version::OLDEST),
    };
    let mut gone = Vec::new();
    let mut changed = Vec::new();
    let mut unsettled = Vec::new();
    for (digest, removals) in all {
        let free = removals.iter().filter(|removal| removal.taken.is_none()).count();
        if free > 0 {
            let present = db.query(&oldest, &[digest.as_str().into(), (free as i64).into()])?;
            let taken = removals::settle(removals, present.iter().map(occurrence).collect());
            if taken.len() < present.len() {
                unsettled.push(digest.clone());
            }
            gone.extend(taken.iter().map(|id| Key::of([id[..].into()])));
        }
        let new = removals.iter().filter(|removal| stored.get(&removal.own.id) != Some(&removal.taken));
        changed.extend(new.map(|removal| (digest, removal.clone())));
    }
    let witness = Witness::of(db, table, gone.iter().cloned())?;
    StoredRows::new(db, table).delete(&gone.iter().collect_vec())?;
    witness.tell(db)?;
    Removals::new(db, table.id).store(&changed)?;
    Ok(unsettled)
}

/// Makes the digests of a table's rows, which are a stored format.
///
/// A row keeps its digest when a column is renamed, widened or added. For that, each value is hashed as text with its
/// column's position, and is left out if it is what the rows from before its column have.
struct Digester<'a> {
    columns: Vec<DigestedColumn<'a>>,
}

/// One of the source's columns.
struct DigestedColumn<'a> {
    at: usize,
    ty: &'a ColumnType,
    /// Its value, as text, in the rows that are older than the column.
    of_older_rows: Value<'static>,
}

impl<'a> Digester<'a> {
    fn new(table: &'a Table) -> Self {
        let columns = table.columns.iter().enumerate().filter(|(_, column)| !column.is_own());
        let described = columns.map(|(at, column)| {
            let mut names = table.history.names_of(&column.name).into_iter();
            let addition = names.find_map(|name| table.history.addition_of(name));
            let fill = addition.map_or(Value::Null, |(_, fill)| fill.value.clone());
            DigestedColumn { at, ty: &column.ty, of_older_rows: ColumnType::Text.converted(&column.ty, fill) }
        });
        Self { columns: described.collect() }
    }

    fn of(&self, change: ChangeRef<'_>) -> Digest {
        let mut hasher = Sha256::new();
        for DigestedColumn { at, ty, of_older_rows } in &self.columns {
            let value = ColumnType::Text.converted(ty, change.value(*at));
            if value != *of_older_rows {
                hasher.update(Key::of([Value::Int(*at as i64), value]).as_bytes());
            }
        }
        hex::encode(&hasher.finalize()[..DIGEST_BYTES])
    }
}
