//! `steady`: ten minutes of `churn` into PostgreSQL at half the top rate, with autovacuum on.
//!
//! The top rate is that of JSON with schema. The stream has no schema, since a generator on the same cores cannot
//! compress schemas that fast.

use std::time::{Duration, Instant};

use crate::meter::{catch_up, cost, quantile, table_mib};
use crate::report::{Report, figure, scaled};
use crate::support::db::Backend;
use crate::support::kafka::Writer;
use crate::support::orders::Orders;
use crate::support::{World, wait_until};
use crate::workload::{PARTITIONS, Workload, bulk_writer, keys, mirror};

const PERIODS: u32 = 10;
/// The generator sends what is due this often.
const TICK: Duration = Duration::from_millis(100);

pub fn run(report: &mut Report) {
    let rate = top_rate() / 2.0;
    let source = World::new(Backend::Sqlite);
    let mut orders = source.orders("orders", PARTITIONS);
    orders.insert(&bulk_writer(&source), 0..keys());
    let mut world = mirror(Backend::Postgres, &orders.topic);
    // With the default, no delete marker would be swept before the end.
    world.set("table.delete.marker.grace=1m");
    let freshet = world.start();
    world.wait_until_mirrored(&orders);
    wait_until("the index", || world.db.has("SELECT 1 FROM _freshet_indexes WHERE state = 'built'"));
    assert_eq!(world.db.rows("SHOW autovacuum"), ["on"]);

    let period = Duration::from_secs(scaled(60) as u64);
    let writer = bulk_writer(&source);
    for number in 1..=PERIODS {
        let mut lags = Vec::new();
        let sent_rate = std::thread::scope(|scope| {
            let generator = scope.spawn(|| send(&mut orders, &writer, rate, period));
            while !generator.is_finished() {
                std::thread::sleep(Duration::from_secs(1));
                let status: serde_json::Value = serde_json::from_str(&freshet.get("/status").1).unwrap();
                lags.push(status["topics"][0]["lag_seconds"].as_f64().unwrap());
            }
            generator.join().unwrap()
        });
        report.row(&[
            ("Minute", figure(f64::from(number) * period.as_secs_f64() / 60.0)),
            ("Events/s wanted", figure(rate)),
            ("Sent", figure(sent_rate)),
            ("Median lag, s", figure(quantile(lags.clone(), 0.5))),
            ("Largest", figure(quantile(lags, 1.0))),
            ("Table and indexes, MiB", figure(table_mib(&world.db, "orders"))),
            ("Notes, MiB", figure(table_mib(&world.db, "_freshet_notes"))),
            ("Peak MiB", figure(cost(&freshet).unwrap().peak_mib)),
        ]);
    }
    world.wait_until_mirrored(&orders);
}

fn top_rate() -> f64 {
    let workload = Workload::churn();
    let world = mirror(Backend::Postgres, &workload.orders.topic);
    let seconds = catch_up(&world).seconds;
    workload.check(&world.db);
    workload.events() / seconds
}

/// Returns the rate that it has reached, which is lower if it cannot keep up.
fn send(orders: &mut Orders, writer: &Writer, rate: f64, period: Duration) -> f64 {
    let (began, sent_before) = (Instant::now(), orders.seq);
    let mut ticks = 0;
    while began.elapsed() < period {
        orders.queue_churn(writer, (rate * TICK.as_secs_f64()) as usize, keys());
        orders.history.clear();
        ticks += 1;
        std::thread::sleep((began + TICK * ticks).saturating_duration_since(Instant::now()));
    }
    writer.flush();
    (orders.seq - sent_before) as f64 / began.elapsed().as_secs_f64()
}
