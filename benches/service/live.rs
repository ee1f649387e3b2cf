//! A steady stream of changes, and how long each takes from produce to readable.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use itertools::Itertools;

use crate::support::db::Db;
use crate::support::kafka::Writer;
use crate::support::orders::Orders;
use crate::workload::keys;

const TICK: Duration = Duration::from_millis(5);
/// The ids of probes start here.
const FIRST_PROBE: i64 = 1_000_000_000;

/// Where probes are looked for.
pub trait Sink {
    /// Those of the probes that have arrived. One that it has given is not asked about again.
    fn arrived(&self, ids: &[i64]) -> Vec<i64>;
}

impl Sink for Db {
    fn arrived(&self, ids: &[i64]) -> Vec<i64> {
        let rows = self.rows(&format!("SELECT id FROM orders WHERE id IN ({})", ids.iter().join(",")));
        rows.iter().map(|id| id.parse().unwrap()).collect()
    }
}

/// Sends `rate` changes a second until `is_over`, which is told how many probes have been seen. The first
/// change of each of the first `max_probes` ticks is a probe. Returns their latencies in seconds, in order.
pub fn stream(
    sink: &dyn Sink,
    orders: &mut Orders,
    writer: &Writer,
    rate: usize,
    max_probes: usize,
    mut is_over: impl FnMut(usize) -> bool,
) -> Vec<f64> {
    let changes_per_tick = (rate as f64 * TICK.as_secs_f64()) as usize;
    let mut waiting = BTreeMap::new();
    let mut latencies = BTreeMap::new();
    let began = Instant::now();
    for tick in 1.. {
        if is_over(latencies.len()) {
            break;
        }
        let probe = FIRST_PROBE + orders.seq;
        if waiting.len() + latencies.len() < max_probes {
            waiting.insert(probe, Instant::now());
        }
        orders.upsert(writer, probe);
        for _ in 1..changes_per_tick {
            orders.upsert(writer, fastrand::i64(0..keys()));
        }
        // Probes that have waited long are looked for less often, so that looking costs the sink little.
        let is_due = waiting
            .first_key_value()
            .is_some_and(|(_, produced)| produced.elapsed().as_secs() < 1 || tick % 20 == 0);
        if is_due {
            for id in sink.arrived(&waiting.keys().copied().collect_vec()) {
                let produced = waiting.remove(&id).unwrap();
                latencies.insert(id, produced.elapsed().as_secs_f64());
            }
        }
        std::thread::sleep((began + TICK * tick).saturating_duration_since(Instant::now()));
    }
    // What was still unread at the end had waited at least this long.
    latencies.extend(waiting.into_iter().map(|(id, produced)| (id, produced.elapsed().as_secs_f64())));
    writer.flush();
    latencies.into_values().collect()
}
