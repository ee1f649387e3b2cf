//! Checks that memory, file descriptors and each of the ledger's tables stop growing in a long run on PostgreSQL.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::plan::Plan;
use crate::scrape::Scrape;
use crate::support::db::Db;
use crate::support::now_ms;
use crate::verdict::Verdict;

/// Below this many bytes a table may swing as it likes, so a smaller size counts as this one.
const SMALL_TABLE: u64 = 4096;

/// The median shows a backlog that grows. The tenth percentile shows a leak that is small beside a measure's swings.
const PERCENTILES: [usize; 2] = [10, 50];

/// By measure, its values and their times.
pub type Series = BTreeMap<String, Vec<(i64, u64)>>;

/// The size of the rows of each of Freshet's own tables, as text.
pub fn keep_sizing(plan: &Plan, url: &str, is_over: &AtomicBool) -> Series {
    let db = Db::at(url);
    let mut series = Series::new();
    while plan.soak.is_some() && !is_over.load(Relaxed) {
        let tables = db.try_rows("SELECT tablename FROM pg_tables WHERE starts_with(tablename, '_freshet_')");
        for table in tables.unwrap_or_default() {
            let bytes = db.try_rows(&format!("SELECT coalesce(sum(length(t::text)), 0) FROM {table} t"));
            let sample = bytes.map(|bytes| (now_ms(), bytes[0].parse().unwrap()));
            series.entry(format!("bytes of {table}")).or_default().extend(sample);
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    series
}

/// Faults make every measure swing, so this compares percentiles of the run's second third with those of its last.
/// If a measure grew steadily from zero, the last would be 5/3 of the second. Up to 5/4 is allowed.
pub fn check(plan: &Plan, scrapes: &[Scrape], sizes: &Series, verdict: &mut Verdict) {
    if plan.soak.is_none() {
        return;
    }
    let of_controllers = |measure: fn(&Scrape) -> u64| {
        scrapes.iter().map(|scrape| (scrape.asked_ms, measure(scrape))).collect()
    };
    let mut measures = sizes.clone();
    measures.retain(|_, samples| samples.iter().any(|(_, bytes)| *bytes >= SMALL_TABLE));
    for (_, bytes) in measures.values_mut().flatten() {
        *bytes = SMALL_TABLE.max(*bytes);
    }
    measures.insert("resident KiB".into(), of_controllers(|scrape| scrape.resident_kib));
    measures.insert("file descriptors".into(), of_controllers(|scrape| scrape.descriptors));
    for (name, mut samples) in measures {
        samples.sort_unstable();
        for percentile in PERCENTILES {
            let thirds = in_each_third(&samples, percentile);
            let found = format!("{percentile}th percentile of {name} in each third: {thirds:?}");
            println!("{found}");
            verdict.require(thirds[2] <= thirds[1] + thirds[1] / 4, || format!("soak: it grows: {found}"));
        }
    }
}

fn in_each_third(samples: &[(i64, u64)], percentile: usize) -> Vec<u64> {
    let thirds = samples.chunks(samples.len().div_ceil(3)).map(|third| {
        let mut values: Vec<_> = third.iter().map(|(_, value)| *value).collect();
        values.sort_unstable();
        values[values.len() * percentile / 100]
    });
    thirds.collect()
}
