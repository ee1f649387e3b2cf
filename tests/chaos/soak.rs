//! Whether what a long run holds levels off.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::check::Verdict;
use crate::observe::Scrape;
use crate::support::db::Db;
use crate::support::now_ms;

const LEDGER_TABLES: [&str; 7] =
    ["topics", "controllers", "tables", "partitions", "segments", "archive", "retired"];

/// A time, the number of notes (delete markers among them), and the bytes of the rest of the ledger's rows.
pub type Size = [u64; 3];

pub fn keep_sizing(url: &str, is_over: &AtomicBool) -> Vec<Size> {
    let bytes = LEDGER_TABLES
        .map(|table| format!("(SELECT coalesce(sum(length(t::text)), 0) FROM _freshet_{table} t)"));
    let sql = format!("SELECT count(*), {} FROM _freshet_notes", bytes.join(" + "));
    let (db, mut sizes) = (Db::at(url), Vec::new());
    while !is_over.load(Relaxed) {
        if let Some((notes, bytes)) =
            db.try_rows(&sql).unwrap_or_default().first().and_then(|row| row.split_once('|'))
        {
            sizes.push([now_ms() as u64, notes.parse().unwrap(), bytes.parse().unwrap()]);
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    sizes
}

/// Faults make every measure swing, so medians are compared. Something that grew steadily from nothing
/// would have its last third's at five thirds of its second's.
pub fn check(scrapes: &[Scrape], sizes: &[Size], verdict: &mut Verdict) {
    let of_controllers = |measure: fn(&Scrape) -> u64| {
        scrapes.iter().map(|scrape| (scrape.asked_ms as u64, measure(scrape))).collect()
    };
    let of_index = |at: usize| sizes.iter().map(|size| (size[0], size[at])).collect();
    let measures: [(&str, Vec<(u64, u64)>); 4] = [
        ("resident KiB", of_controllers(|scrape| scrape.resident_kib)),
        ("file descriptors", of_controllers(|scrape| scrape.descriptors)),
        ("notes", of_index(1)),
        ("ledger bytes", of_index(2)),
    ];
    for (name, mut series) in measures {
        series.sort_unstable();
        let thirds = series.chunks(series.len().div_ceil(3)).map(|third| {
            let mut values = Vec::from_iter(third.iter().map(|(_, value)| *value));
            values.sort_unstable();
            values[values.len() / 2]
        });
        let thirds = Vec::from_iter(thirds);
        println!("median {name} in each third: {thirds:?}");
        verdict.require(thirds[2] <= thirds[1] + thirds[1] / 4, || {
            format!("soak: {name} keep growing: {thirds:?}")
        });
    }
}
