//! A client that waits for all that Kafka has, and then finds out whether that is so.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::log::{Change, Log};
use super::observe;
use crate::fleet::Fleet;
use crate::support::db::Db;
use crate::verdict::Verdict;

/// It goes by the ledger, which the reader of the table holds to the rows.
pub fn keep_waiting(fleet: &Fleet<'_>, log: &Log, is_over: &AtomicBool) -> Verdict {
    let db = Db::at(&fleet.index_url);
    let mut verdict = Verdict::default();
    while !is_over.load(Relaxed) {
        let last_offset =
            |(partition, changes): (&i32, &Vec<Change>)| Some((*partition, changes.last()?.offset));
        let committed: Vec<(i32, i64)> = log.changes.lock().iter().filter_map(last_offset).collect();
        if fleet.wait("")
            && let Some(reading) = observe::read(&db, &mut HashMap::new())
        {
            for (partition, offset) in committed {
                let ledger = reading.ledgers.get(&partition);
                verdict.require(ledger.is_some_and(|ledger| ledger.complete_to() > offset), || {
                    format!("at {} it had returned before {partition}:{offset}; {ledger:?}", reading.asked_ms)
                });
            }
            verdict.count("waits checked", 1);
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    verdict
}
