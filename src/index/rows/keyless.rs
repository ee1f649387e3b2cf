//! Writes a table whose source has no key. `policy::shaping::removals` says which rows its deletes take.
//!
//! The caller holds the lock on the table's notes, or the exclusive lock on the table.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;
use sha2::{Digest as _, Sha256};

use super::fold::{ChangeRef, Fold};
use super::removals::{ByDigest, Digest, Removals};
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
    // The changes that share an id are one, read several times.
    // Equal rows have equal verdicts, so no other change can concern a row that has failed the filter.
    let changes = fold
        .groups()
        .map(|group| fold.change(group[0]))
        .filter(|change| change.op() != Op::Evict)
        .map(|change| (digester.of(change), change));
    let mut changes = changes.collect_vec();
    let id = |change: ChangeRef<'_>| change.value(table.key[0]).as_bytes().unwrap_or_default().to_vec();
    let known = Removals::new(db, table.id)
        .known(changes.iter().map(|(digest, change)| (digest, id(*change), change.op())))?;
    changes.retain(|(_, change)| !known.contains(&id(*change)));
    let (deletes, inserts): (Vec<_>, Vec<_>) =
        changes.iter().partition(|(_, change)| change.op() == Op::Delete);
    insert(db, table, &inserts)?;

    let mut all =
        Removals::new(db, table.id).free(&changes.iter().map(|(digest, _)| digest).unique().collect_vec())?;
    let stored = as_stored(&all);
    for (digest, change) in &deletes {
        let own = Occurrence { id: id(*change), version: change.version() };
        all.entry(digest.clone()).or_default().push(Removal { own, taken: None });
    }
    // Only where a row is too late for the free removals must those that have rows be read, and dealt out afresh.
    let unsettled = settle(db, table, &mut all, &stored)?;
    let mut whole = Removals::new(db, table.id).get(&unsettled.iter().collect_vec())?;
    let stored = as_stored(&whole);
    settle(db, table, &mut whole, &stored)?;
    all.extend(whole);

    // A lane's removal may still find its row in another partition, until a sweep says otherwise.
    let free: HashSet<&[u8]> =
        all.values().flatten().filter(|it| it.taken.is_none()).map(|it| &it.own.id[..]).collect();
    let is_doubtful = |change: ChangeRef<'_>| {
        let Version { log, timestamp_ms, .. } = change.version();
        let may_be_repeat = timestamp_ms < table.horizon_ms;
        !change.is_archived()
            && (may_be_repeat || (log == Version::LOAD_LOG && free.contains(&id(change)[..])))
    };
    if deletes.iter().any(|(_, change)| is_doubtful(*change)) {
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
            is_exact &= removals
                .extract_if(.., |removal| is_gone(&removal.own))
                .filter(|it| it.taken.is_some())
                .count()
                == 0;
        }
        Removals::new(db, table.id).delete(&digests)?;
        settle(db, table, &mut all, &Stored::new())?;
        digests = Removals::new(db, table.id).digests_after(last)?;
    }
    Ok(is_exact)
}

fn insert(db: &mut dyn Connection, table: &Table, rows: &[&(Digest, ChangeRef<'_>)]) -> Result<()> {
    let digest_at = table.position(DIGEST);
    let value = |row: usize, at: usize| match rows[row] {
        (digest, _) if Some(at) == digest_at => digest.as_str().into(),
        (_, change) if at < table.columns.len() => change.value(at),
        (_, change) => change.version_bytes().into(),
    };
    let witness =
        Witness::of(db, table, rows.iter().map(|(_, change)| Key::of([change.value(table.key[0])])))?;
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
            unsettled.extend((taken.len() < present.len()).then(|| digest.clone()));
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

/// A row keeps its digest when a column is renamed, widened or added, since each value counts by its position and as
/// text, and not at all if it is what older rows have. This is a stored format.
struct Digester<'a> {
    /// Each of the source's columns: its position, its type, and its value in the rows that are older than it.
    columns: Vec<(usize, &'a ColumnType, Value<'static>)>,
}

impl<'a> Digester<'a> {
    fn new(table: &'a Table) -> Self {
        let columns = table.columns.iter().enumerate().filter(|(_, column)| !column.is_own());
        let described = columns.map(|(at, column)| {
            let mut names = table.history.names_of(&column.name).into_iter();
            let fill =
                names.find_map(|name| table.history.addition_of(name)).map(|(_, fill)| fill.value.clone());
            (at, &column.ty, ColumnType::Text.converted(&column.ty, fill.unwrap_or(Value::Null)))
        });
        Self { columns: described.collect() }
    }

    fn of(&self, change: ChangeRef<'_>) -> Digest {
        let mut hasher = Sha256::new();
        for (at, ty, of_older_rows) in &self.columns {
            let value = ColumnType::Text.converted(ty, change.value(*at));
            if value != *of_older_rows {
                hasher.update(Key::of([Value::Int(*at as i64), value]).as_bytes());
            }
        }
        hex::encode(&hasher.finalize()[..DIGEST_BYTES])
    }
}
