//! What a reader of the index sees while the faults go on.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde_json::Value;

use crate::support::db::Db;
use crate::support::now_ms;

/// The table and the ledger in one snapshot.
pub struct Reading {
    /// When the query was sent. The snapshot is no older.
    pub asked_ms: i64,
    /// The `seq` of each row that differs from the last reading, or `None` if it has gone.
    pub changed: Vec<(i64, Option<i64>)>,
    pub ledgers: BTreeMap<i32, Ledger>,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub start: i64,
    pub head: i64,
    pub gaps: Vec<Range<i64>>,
    pub lost: Vec<Range<i64>>,
    pub not_archived: Vec<Range<i64>>,
    pub jumps: u64,
    /// Its owner, if it has ever caught up.
    pub settled_owner: Option<String>,
}

impl Ledger {
    fn parse(text: &str) -> Self {
        let state: Value = serde_json::from_str(text).unwrap();
        let int = |value: &Value| value.as_i64().unwrap();
        let all = |name: &str| state[name].as_array().unwrap().iter();
        Self {
            start: int(&state["start"]),
            head: int(&state["head"]),
            gaps: all("gaps").map(|gap| int(&gap["next"])..int(&gap["skipped"][1])).collect(),
            lost: all("lost").map(|range| int(&range[0])..int(&range[1])).collect(),
            not_archived: all("missed").map(|range| int(&range[0])..int(&range[1])).collect(),
            jumps: int(&state["jumps"]) as u64,
            settled_owner: if state["caught_up"] == true {
                state["owner"].as_str().map(String::from)
            } else {
                None
            },
        }
    }

    /// Every offset below this is applied or lost.
    pub fn complete_to(&self) -> i64 {
        self.gaps.first().map_or(self.head, |gap| gap.start)
    }
}

pub fn holds(ranges: &[Range<i64>], offset: i64) -> bool {
    ranges.iter().any(|range| range.contains(&offset))
}

/// `None` while the database is down, or has no table yet.
pub fn read(db: &Db, rows: &mut HashMap<i64, i64>) -> Option<Reading> {
    let asked_ms = now_ms();
    let found = db
        .try_rows(
            "SELECT id, CAST(seq AS TEXT) FROM orders UNION ALL SELECT partition_id, state FROM _freshet_partitions",
        )
        .ok()?;
    let pairs = found.iter().map(|row| row.split_once('|').unwrap());
    let (ledgers, now): (Vec<_>, Vec<_>) = pairs.partition(|(_, value)| value.starts_with('{'));
    let now: HashMap<_, _> =
        now.into_iter().map(|(id, seq)| (id.parse().unwrap(), seq.parse().unwrap())).collect();
    let before = std::mem::replace(rows, now);
    let written =
        rows.iter().filter(|(id, seq)| before.get(id) != Some(seq)).map(|(id, seq)| (*id, Some(*seq)));
    let gone = before.keys().filter(|id| !rows.contains_key(id)).map(|id| (*id, None));
    let ledgers =
        ledgers.into_iter().map(|(partition, state)| (partition.parse().unwrap(), Ledger::parse(state)));
    Some(Reading { asked_ms, changed: written.chain(gone).collect(), ledgers: ledgers.collect() })
}

/// The last reading is taken after `is_over` has been set.
pub fn keep_reading(url: &str, is_over: &AtomicBool) -> Vec<Reading> {
    let db = Db::at(url);
    let mut rows = HashMap::new();
    let mut readings = Vec::new();
    loop {
        let is_last = is_over.load(Relaxed);
        readings.extend(read(&db, &mut rows));
        if is_last {
            return readings;
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}
