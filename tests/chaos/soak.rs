//! Checks that memory, file descriptors and the ledger stop growing in a long run.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::check::Verdict;
use crate::observe::Scrape;
use crate::support::db::Db;
use crate::support::now_ms;

const LEDGER_TABLES: [&str; 7] =
    ["topics", "controllers", "tables", "partitions", "segments", "archive", "retired"];

/// The size of Freshet's own tables at one time.
pub struct Size {
    at_ms: u64,
    /// Delete markers are among them.
    notes: u64,
    /// The rows of all the other tables, as text.
    ledger_bytes: u64,
}

pub fn keep_sizing(url: &str, is_over: &AtomicBool) -> Vec<Size> {
    let bytes = LEDGER_TABLES
        .map(|table| format!("(SELECT coalesce(sum(length(t::text)), 0) FROM _freshet_{table} t)"));
    let sql = format!("SELECT count(*), {} FROM _freshet_notes", bytes.join(" + "));
    let db = Db::at(url);
    let mut sizes = Vec::new();
    while !is_over.load(Relaxed) {
        if let Some((notes, bytes)) =
            db.try_rows(&sql).unwrap_or_default().first().and_then(|row| row.split_once('|'))
        {
            sizes.push(Size {
                at_ms: now_ms() as u64,
                notes: notes.parse().unwrap(),
                ledger_bytes: bytes.parse().unwrap(),
            });
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    sizes
}

/// Faults make every measure swing, so this compares the medians of the run's second and last thirds.
/// If a measure grew steadily from zero, the last would be 5/3 of the second. Up to 5/4 is allowed.
pub fn check(scrapes: &[Scrape], sizes: &[Size], verdict: &mut Verdict) {
    let of_controllers = |measure: fn(&Scrape) -> u64| {
        scrapes.iter().map(|scrape| (scrape.asked_ms as u64, measure(scrape))).collect()
    };
    let of_index = |measure: fn(&Size) -> u64| sizes.iter().map(|size| (size.at_ms, measure(size))).collect();
    let measures: [(&str, Vec<(u64, u64)>); 4] = [
        ("resident KiB", of_controllers(|scrape| scrape.resident_kib)),
        ("file descriptors", of_controllers(|scrape| scrape.descriptors)),
        ("notes", of_index(|size| size.notes)),
        ("ledger bytes", of_index(|size| size.ledger_bytes)),
    ];
    for (name, mut series) in measures {
        series.sort_unstable();
        let thirds = series.chunks(series.len().div_ceil(3)).map(|third| {
            let mut values: Vec<_> = third.iter().map(|(_, value)| *value).collect();
            values.sort_unstable();
            values[values.len() / 2]
        });
        let thirds: Vec<_> = thirds.collect();
        println!("median {name} in each third: {thirds:?}");
        verdict.require(thirds[2] <= thirds[1] + thirds[1] / 4, || {
            format!("soak: {name} keep growing: {thirds:?}")
        });
    }
}
