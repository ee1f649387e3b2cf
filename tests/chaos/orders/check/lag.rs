//! Reported lag is never below the true lag, and no partition's lag goes unreported for long.

use std::collections::BTreeMap;

use super::History;
use crate::scrape::SAMPLE_INTERVAL_MS;
use crate::verdict::Verdict;

/// A frozen owner reports nothing, and the others report its partitions only once they take it for dead.
const MAX_SILENCE_MS: i64 = 30_000;

pub fn check(history: &History, verdict: &mut Verdict) {
    let mut heard_ms: BTreeMap<i32, Vec<i64>> = BTreeMap::new();
    for scrape in &history.scrapes {
        // What a later reading lacks was lacking when the gauge was sampled too.
        let later = history.readings.partition_point(|reading| reading.asked_ms < scrape.answered_ms);
        for (partition, lags) in &scrape.lags {
            heard_ms.entry(*partition).or_default().push(scrape.asked_ms);
            let Some(ledger) = history.readings.get(later).and_then(|reading| reading.ledgers.get(partition))
            else {
                continue;
            };
            for ((name, from), reported) in
                [("index", ledger.head), ("completeness", ledger.complete_to())].into_iter().zip(lags)
            {
                let changes = &history.log[partition];
                let oldest = changes.get(changes.partition_point(|change| change.offset < from));
                let Some(acked_ms) = oldest.and_then(|change| history.acked_ms.get(&change.seq)) else {
                    continue;
                };
                let measured = scrape.asked_ms - acked_ms;
                verdict.require(*reported >= measured - SAMPLE_INTERVAL_MS, || {
                    format!(
                        "lag: at {} process {} gave partition {partition} a {name} lag of {reported} ms, and it was {measured}",
                        scrape.asked_ms, scrape.pid
                    )
                });
                verdict.count("lags compared", 1);
                verdict.count("lags compared that were over 5 s", (measured > 5000).into());
            }
        }
    }
    let mut longest = 0;
    let ended_ms = history.scrapes.iter().map(|scrape| scrape.asked_ms).max().unwrap();
    for (partition, changes) in &history.log {
        let mut times = heard_ms.remove(partition).unwrap_or_default();
        times.extend(
            changes.first().and_then(|first| history.acked_ms.get(&first.seq)).into_iter().chain([&ended_ms]),
        );
        times.sort_unstable();
        longest = times.windows(2).map(|pair| pair[1] - pair[0]).fold(longest, i64::max);
    }
    verdict.count("most ms with no report of a partition's lag", longest as u64);
    verdict
        .require(longest <= MAX_SILENCE_MS, || format!("lag: a partition went unreported for {longest} ms"));
}
