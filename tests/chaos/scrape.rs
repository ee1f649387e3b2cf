//! What a scraper of the controllers sees while the faults go on.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::fleet::Fleet;
use crate::plan::MEMORY_LIMIT_MIB;
use crate::support::{now_ms, todays_binary};
use crate::verdict::Verdict;

/// What the manual allows a process beyond `memory.limit`.
const MEMORY_ALLOWANCE_MIB: u64 = 64;
pub const SAMPLE_INTERVAL_MS: i64 = 1000;

/// One controller's `/metrics`.
pub struct Scrape {
    pub pid: u32,
    pub asked_ms: i64,
    pub answered_ms: i64,
    /// Each partition's index lag and completeness lag, in milliseconds.
    pub lags: BTreeMap<i32, [i64; 2]>,
    pub peak_kib: u64,
    pub resident_kib: u64,
    pub descriptors: u64,
}

/// Scrapes every controller until `is_over` is set.
pub fn keep_scraping(fleet: &Fleet<'_>, is_over: &AtomicBool) -> Vec<Scrape> {
    std::thread::scope(|scope| {
        let spawn = |seat| scope.spawn(move || keep_scraping_one(fleet, seat, is_over));
        let scrapers: Vec<_> = (0..fleet.size()).map(spawn).collect();
        scrapers.into_iter().flat_map(|scraper| scraper.join().unwrap()).collect()
    })
}

pub fn check_memory(scrapes: &[Scrape], verdict: &mut Verdict) {
    let peak_mib = scrapes.iter().map(|scrape| scrape.peak_kib / 1024).max().unwrap();
    verdict.count("most MiB", peak_mib);
    // A debug build's code alone takes much of the allowance.
    let is_debug = todays_binary().components().any(|folder| folder.as_os_str() == "debug");
    let is_bounded = is_debug || peak_mib <= MEMORY_LIMIT_MIB + MEMORY_ALLOWANCE_MIB;
    verdict.require(is_bounded, || format!("memory: a controller took {peak_mib} MiB"));
}

fn keep_scraping_one(fleet: &Fleet<'_>, seat: usize, is_over: &AtomicBool) -> Vec<Scrape> {
    let scrape = || {
        let controller = fleet.running(seat)?;
        let asked_ms = now_ms();
        let text =
            fleet.http.get(format!("http://{}/metrics", controller.address)).send().ok()?.text().ok()?;
        let answered_ms = now_ms();
        let pid = controller.pid;
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let kib = |name: &str| status.split_once(name)?.1.split_whitespace().next()?.parse().ok();
        let [index, completeness] = ["lag", "completeness_lag"].map(|name| gauges(&text, name));
        let lags = index
            .into_iter()
            .filter_map(|(partition, lag)| Some((partition, [lag, *completeness.get(&partition)?])));
        let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count() as u64;
        Some(Scrape {
            pid,
            asked_ms,
            answered_ms,
            lags: lags.collect(),
            peak_kib: kib("VmHWM:")?,
            resident_kib: kib("VmRSS:")?,
            descriptors,
        })
    };
    let mut scrapes = Vec::new();
    while !is_over.load(Relaxed) {
        scrapes.extend(scrape());
        std::thread::sleep(Duration::from_millis(400));
    }
    scrapes
}

fn gauges(text: &str, name: &str) -> BTreeMap<i32, i64> {
    let prefix = format!("freshet_partition_{name}_seconds{{");
    let parse = |line: &str| {
        let partition =
            line.strip_prefix(&prefix)?.split_once("partition=\"")?.1.split('"').next()?.parse().ok()?;
        Some((partition, (line.rsplit(' ').next()?.parse::<f64>().ok()? * 1000.0).round() as i64))
    };
    text.lines().filter_map(parse).collect()
}
