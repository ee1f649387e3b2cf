//! The shop's readers, each of which holds Freshet to one promise while the faults go on.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use super::PATIENCE;
use crate::fleet::Fleet;
use crate::support::db::Db;
use crate::support::now_ms;
use crate::support::search::Search;
use crate::verdict::Verdict;

/// One statement, and so one state of the index.
const STATE: &str = "SELECT (SELECT min(is_consistent) FROM _freshet_cuts), (SELECT max(id) FROM orders),
    (SELECT sum(amount) FROM lines), (SELECT sum(total) FROM orders WHERE _freshet_deleted_at IS NULL),
    (SELECT sum(balance) FROM customers)";

/// Each state that the index calls consistent is one that the source had, and no earlier than the last.
pub fn whole_transactions(index_url: &str, source_url: &str, is_over: &AtomicBool) -> Verdict {
    let index = Db::at(index_url);
    let source = Db::at(source_url);
    let mut verdict = Verdict::default();
    let mut last_order = 0;
    while !is_over.load(Relaxed) {
        sleep(Duration::from_millis(50));
        let Ok(rows) = index.try_rows(STATE) else { continue };
        let values: Vec<i64> = rows[0].split('|').map(|value| value.parse().unwrap_or(-1)).collect();
        let [1, newest_order, lines, orders, customers] = values[..] else { continue };
        let had = source.rows(&format!("SELECT total FROM truth.states WHERE newest_order = {newest_order}"));
        let is_a_state = [lines, orders, customers].iter().all(|total| had == [total.to_string()]);
        verdict.require(is_a_state && newest_order >= last_order, || {
            format!(
                "at {} the index had {values:?} after order {last_order}, and the source had {had:?}",
                now_ms()
            )
        });
        verdict.count("consistent states read", u64::from(newest_order != last_order));
        last_order = newest_order;
    }
    verdict
}

/// Once a wait for the source's position has returned, the newest order is in the table and can be searched for.
/// A wait that fails is made again for the same position, so that it returns at the first moment that it can after a fault.
pub fn waits(fleet: &Fleet<'_>, source_url: &str, search: &Search, is_over: &AtomicBool) -> Verdict {
    let index = Db::at(&fleet.index_url);
    let source = Db::at(source_url);
    let mut verdict = Verdict::default();
    let newest_write = || {
        let order = source.rows("SELECT max(id) FROM orders").remove(0);
        (order, source.rows("SELECT pg_current_wal_insert_lsn()").remove(0))
    };
    let mut awaited = None;
    let mut faults_seen_at = Instant::now();
    loop {
        sleep(Duration::from_millis(200));
        if !is_over.load(Relaxed) {
            faults_seen_at = Instant::now();
        } else if awaited.is_none() || faults_seen_at.elapsed() > PATIENCE {
            break;
        } else {
            // The position may lie after the last commit. This stands in for a connector's heartbeat query.
            source.run("UPDATE stock SET amount = amount WHERE id = 1");
        }
        let (order, position) = awaited.take().unwrap_or_else(newest_write);
        if !fleet.wait(&format!("source-position={position}")) {
            awaited = Some((order, position));
            continue;
        }
        let rows = index.try_rows(&format!("SELECT 1 FROM orders WHERE id = {order}")).map(|rows| rows.len());
        let documents = search.try_find(&json!({"ids": {"values": [order]}})).map(|found| found.len());
        verdict.require(rows != Ok(0) && documents != Some(0), || {
            format!(
                "at {} order {order}, before {position}, had {rows:?} rows and {documents:?} documents",
                now_ms()
            )
        });
        verdict.count("waits checked", 1);
    }
    verdict.require(awaited.is_none(), || format!("the wait for {awaited:?} never returned"));
    verdict
}

/// The documents of the orders that are never deleted are always there, and never return to an earlier revision.
pub fn documents(search: &Search, is_over: &AtomicBool) -> Verdict {
    let mut verdict = Verdict::default();
    let mut revisions: HashMap<String, i64> = HashMap::new();
    while !is_over.load(Relaxed) {
        sleep(Duration::from_millis(300));
        let Some(found) = search.try_find(&json!({"range": {"id": {"lte": 100}}})) else { continue };
        verdict.require(found.len() == 100, || format!("at {} there were {} of 100", now_ms(), found.len()));
        for (id, document) in found {
            let revision = document["revision"].as_i64().unwrap();
            let before = revisions.insert(id.clone(), revision);
            verdict.require(before <= Some(revision), || {
                format!("at {} document {id} stepped back from {before:?} to {revision}", now_ms())
            });
        }
        verdict.count("searches checked", 1);
    }
    verdict
}
