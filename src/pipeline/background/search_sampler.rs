//! The thread that samples the lag of search indexes. It does no I/O, so it keeps sampling whatever the followers,
//! the index and the search server are doing.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::Millis;
use crate::pipeline::shared::Shared;
use crate::telemetry::metrics::{OUTBOX_KEYS, SEARCH_FAILING, SEARCH_LAG, SET_ASIDE};
use crate::telemetry::now_ms;

const INTERVAL: Duration = Duration::from_secs(1);

pub fn run(shared: &Shared) {
    let mut wanted_since: BTreeMap<String, Millis> = BTreeMap::new();
    loop {
        let wanted = shared.config.search_indexes();
        for name in wanted.keys() {
            let wanted_ms = *wanted_since.entry(name.clone()).or_insert_with(now_ms);
            let status = shared.view(|view| view.search_status(name, now_ms(), wanted_ms));
            SEARCH_LAG.record([name], status.lag_seconds);
            set_gauges(name, status.outbox_keys, status.set_aside, status.error.is_some());
        }
        for (gone, _) in wanted_since.extract_if(.., |name, _| !wanted.contains_key(name)) {
            set_gauges(&gone, 0, 0, false);
        }
        if !shared.pause(INTERVAL) {
            return;
        }
    }
}

fn set_gauges(name: &str, outbox_keys: i64, set_aside: i64, is_failing: bool) {
    OUTBOX_KEYS.set([name], outbox_keys as f64);
    SET_ASIDE.set([name], set_aside as f64);
    SEARCH_FAILING.set([name], is_failing.into());
}
