//! No row goes back to an older change in any reading, and at the end the table equals the log.

use std::collections::{BTreeMap, HashMap};

use super::History;
use crate::orders::log::Change;
use crate::orders::observe::holds;
use crate::verdict::Verdict;

#[derive(Default)]
struct Key {
    /// In log order.
    changes: Vec<Change>,
    /// The row as it was last read.
    row: Option<i64>,
    /// The newest change that the ledger has counted as applied, or that the reader has seen the effect of.
    floor: i64,
}

impl Key {
    /// The oldest change from the floor on that would leave the row as it is.
    fn explanation(&self) -> Option<i64> {
        let mut newer = self.changes.iter().filter(|change| change.seq >= self.floor);
        match self.row {
            None if self.floor == 0 => Some(0),
            None => newer.find(|change| change.is_delete).map(|change| change.seq),
            Some(seq) => newer.find(|change| change.seq == seq && !change.is_delete).map(|change| change.seq),
        }
    }
}

/// The keys that each truncate removed, by its `seq`.
type Truncated = HashMap<i64, Vec<i64>>;

pub fn check(history: &History, verdict: &mut Verdict) {
    let mut all: Vec<_> = history.log.values().flatten().copied().collect();
    all.sort_by_key(|change| change.seq);
    let mut keys = HashMap::<i64, Key>::new();
    let mut truncated = Truncated::new();
    // A delete that Kafka lost leaves its row for the next truncate.
    let may_exist =
        |key: &Key| key.changes.last().is_some_and(|last| !last.is_delete || history.is_lost(last));
    for change in all {
        let ids = match change.id {
            Some(id) => vec![id],
            None => keys.iter().filter(|(_, key)| may_exist(key)).map(|(id, _)| *id).collect(),
        };
        for id in ids.iter() {
            keys.entry(*id).or_default().changes.push(change);
        }
        if change.id.is_none() {
            truncated.insert(change.seq, ids);
        }
        verdict.count("key changes", change.old_id.is_some().into());
    }
    verdict.count("truncates", truncated.len() as u64);
    check_readings(history, &mut keys, &truncated, verdict);
    check_table(history, &keys, verdict);
}

fn check_readings(
    history: &History,
    keys: &mut HashMap<i64, Key>,
    truncated: &Truncated,
    verdict: &mut Verdict,
) {
    // For each partition, the changes that the head has yet to pass, and those that it has left in gaps.
    let mut waiting: BTreeMap<_, _> =
        history.log.iter().map(|(at, changes)| (*at, (&changes[..], Vec::new()))).collect();
    for reading in &history.readings {
        let mut touched = Vec::new();
        for (partition, ledger) in &reading.ledgers {
            let Some((ahead, behind)) = waiting.get_mut(partition) else { continue };
            let passed = ahead.partition_point(|change| change.offset < ledger.head);
            behind.extend(ahead.split_off(..passed).unwrap());
            let settled = behind.extract_if(.., |change: &mut &Change| !holds(&ledger.gaps, change.offset));
            for change in settled.filter(|change| !holds(&ledger.lost, change.offset)) {
                for &id in change.id.iter().chain(truncated.get(&change.seq).into_iter().flatten()) {
                    let key = keys.entry(id).or_default();
                    key.floor = key.floor.max(change.seq);
                    touched.push(id);
                }
            }
        }
        for &(id, row) in &reading.changed {
            keys.entry(id).or_default().row = row;
            touched.push(id);
        }
        touched.sort_unstable();
        touched.dedup();
        for id in touched {
            let key = keys.entry(id).or_default();
            let explanation = key.explanation();
            let Key { row, floor, .. } = &*key;
            verdict.require(explanation.is_some(), || {
                format!("step back: at {} row {id} was {row:?}, after change {floor}", reading.asked_ms)
            });
            key.floor = explanation.unwrap_or(key.floor);
        }
    }
    verdict.count("readings", history.readings.len() as u64);
}

/// A key with a change in a lost range is exempt, as the promises say. The readings still show that it
/// never went back.
fn check_table(history: &History, keys: &HashMap<i64, Key>, verdict: &mut Verdict) {
    let mut table: HashMap<i64, &str> = history
        .table
        .iter()
        .map(|row| row.split_once('|').map(|(id, rest)| (id.parse().unwrap(), rest)).unwrap())
        .collect();
    for (id, key) in keys {
        let found = table.remove(id);
        let old = key.changes.first().and_then(|first| keys.get(&first.old_id?));
        if [key].into_iter().chain(old).flat_map(|key| &key.changes).any(|change| history.is_lost(change)) {
            verdict.count("keys with a lost change", 1);
            continue;
        }
        let life = last_life(&key.changes);
        // The old key's last change is the delete that moved it.
        let earlier = old.map_or(&[][..], |old| last_life(&old.changes[..old.changes.len() - 1]));
        let body = earlier
            .iter()
            .chain(life)
            .rfind(|change| change.has_body)
            .map_or("NULL".into(), |change| change.seq.to_string());
        let expected = life.last().map(|newest| format!("{}|{body}", newest.seq));
        verdict.require(found == expected.as_deref(), || {
            format!("convergence: row {id} is {found:?}, not {expected:?}")
        });
        verdict.count("keys compared", 1);
    }
    verdict.require(table.is_empty(), || format!("convergence: the log has never heard of {table:?}"));
}

/// The changes since the last delete.
fn last_life(changes: &[Change]) -> &[Change] {
    changes.rsplit(|change| change.is_delete).next().unwrap_or_default()
}
