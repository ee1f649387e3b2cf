//! No step back, in every reading, and convergence in the last.

use std::collections::{BTreeMap, HashMap};

use super::{History, Verdict};
use crate::log::Change;
use crate::observe::holds;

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
            Some(seq) => newer.any(|change| change.seq == seq && !change.is_delete).then_some(seq),
        }
    }
}

pub fn check(history: &History, verdict: &mut Verdict) {
    let mut keys: HashMap<i64, Key> = HashMap::new();
    history
        .log
        .values()
        .flatten()
        .for_each(|change| keys.entry(change.id).or_default().changes.push(*change));
    keys.values_mut().for_each(|key| key.changes.sort_by_key(|change| change.seq));
    check_readings(history, &mut keys, verdict);
    check_table(history, &keys, verdict);
}

fn check_readings(history: &History, keys: &mut HashMap<i64, Key>, verdict: &mut Verdict) {
    // For each partition, the changes that the head has yet to pass, and those that it has left in gaps.
    let mut waiting =
        BTreeMap::from_iter(history.log.iter().map(|(at, changes)| (*at, (&changes[..], Vec::new()))));
    for reading in &history.readings {
        let mut touched = Vec::new();
        for (partition, ledger) in &reading.ledgers {
            let Some((ahead, behind)) = waiting.get_mut(partition) else { continue };
            let passed = ahead.partition_point(|change| change.offset < ledger.head);
            behind.extend(ahead.split_off(..passed).unwrap());
            let settled = behind.extract_if(.., |change: &mut &Change| !holds(&ledger.gaps, change.offset));
            for change in settled.filter(|change| !holds(&ledger.lost, change.offset)) {
                let key = keys.entry(change.id).or_default();
                key.floor = key.floor.max(change.seq);
                touched.push(change.id);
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
            let (explanation, Key { row, floor, .. }) = (key.explanation(), &*key);
            verdict.require(explanation.is_some(), || {
                format!("step back: at {} row {id} was {row:?}, after change {floor}", reading.asked_ms)
            });
            key.floor = explanation.unwrap_or(key.floor);
        }
    }
    verdict.count("readings", history.readings.len() as u64);
}

/// A key with a change in a lost range is the stated exception. The readings have held it to the rest.
fn check_table(history: &History, keys: &HashMap<i64, Key>, verdict: &mut Verdict) {
    let mut table = HashMap::<i64, &str>::from_iter(
        history
            .table
            .iter()
            .map(|row| row.split_once('|').map(|(id, rest)| (id.parse().unwrap(), rest)).unwrap()),
    );
    let is_lost = |change: &Change| {
        history.last().get(&change.partition).is_some_and(|ledger| holds(&ledger.lost, change.offset))
    };
    for (id, key) in keys {
        let found = table.remove(id);
        if key.changes.iter().any(is_lost) {
            verdict.count("keys with a lost change", 1);
            continue;
        }
        let life = key.changes.rsplit(|change| change.is_delete).next().unwrap_or_default();
        let body = life
            .iter()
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
