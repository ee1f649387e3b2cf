//! Peak resident memory against `memory.limit`, on PostgreSQL with the archive on, and what the scan window costs.

use std::time::{Duration, Instant};

use crate::meter::{Run, catch_up, until_exit};
use crate::report::{Report, figure, repeat, scaled};
use crate::support::db::{Backend, Db};
use crate::support::kafka::Writer;
use crate::support::process::Process;
use crate::support::{World, now_ms};
use crate::workload::{Workload, bulk_writer, keys, mirror};

const LIMITS_MIB: [usize; 2] = [64, 256];
const STALL: Duration = Duration::from_secs(15);

fn limited(topic: &str, limit_mib: usize) -> World {
    let mut world = mirror(Backend::Postgres, topic);
    world.set(format!("memory.limit={limit_mib}MiB"));
    world.set("segment.store=segments");
    world
}

fn row(report: &mut Report, load: &str, limit_mib: usize, run: Run) {
    report.row(&[
        ("Load", load.into()),
        ("Limit, MiB", limit_mib.into()),
        ("Peak, MiB", figure(run.peak_mib)),
        ("Seconds", figure(run.seconds)),
    ]);
}

/// A backlog waits behind a locked table. The time counts from when the lock is released.
pub fn stalled(report: &mut Report) {
    let Workload { source, mut orders, .. } = Workload::new(1, 1);
    let cases = [(64, true), (256, true), (256, false)].map(|(limit, has_window)| {
        let mut world = limited(&orders.topic, limit);
        world.set(format!("scan.window.enable={has_window}"));
        world.catch_up();
        (world, limit, has_window)
    });
    // Each record has more than 3,300 bytes.
    orders.churn(&bulk_writer(&source), scaled(3_000_000), keys());
    for (world, limit, has_window) in cases {
        let locker = Db::at(&world.db.url);
        locker.run("BEGIN; LOCK orders");
        let freshet = Process::spawn(world.command(&["run", "--until-caught-up"]));
        std::thread::sleep(STALL);
        locker.run("COMMIT");
        let released = Instant::now();
        let run = Run::since(released, until_exit(freshet));
        assert!(orders.is_mirrored(&world.db));
        row(
            report,
            &format!("10 GB behind a locked table{}", if has_window { "" } else { ", window off" }),
            limit,
            run,
        );
    }
}

pub fn partitions(report: &mut Report) {
    let source = World::new(Backend::Sqlite);
    let mut orders = source.orders("orders", 1000).with_schema();
    orders.churn(&Writer::new(&source.kafka().brokers, &[("linger.ms", "1000")]), scaled(500_000), keys());
    for limit in LIMITS_MIB {
        let world = limited(&orders.topic, limit);
        row(report, "1,000 partitions", limit, catch_up(&world));
        assert!(orders.is_mirrored(&world.db));
    }
}

pub fn large_messages(report: &mut Report) {
    const BYTES: usize = 5_000_000;
    let source = World::new(Backend::Sqlite);
    let count = scaled(100);
    let topic = format!("{}.large", source.name);
    source.kafka().create_topic(&topic, 8, &[("max.message.bytes", "10000000")]);
    let writer = Writer::new(&source.kafka().brokers, &[("message.max.bytes", "10000000")]);
    let mut random = fastrand::Rng::with_seed(1);
    for id in 0..count {
        let tenth: String = (0..BYTES / 10).map(|_| random.alphanumeric()).collect();
        let text = tenth.repeat(10);
        writer.send(
            &topic,
            &format!(r#"{{"id":{id}}}"#),
            Some(format!(r#"{{"id":{id},"text":"{text}"}}"#).as_bytes()),
        );
    }
    writer.flush();
    for limit in LIMITS_MIB {
        let world = limited(&topic, limit);
        row(report, "5 MB messages", limit, catch_up(&world));
        assert_eq!(
            world.db.rows("SELECT count(*), min(octet_length(text)) FROM large"),
            [format!("{count}|{BYTES}")]
        );
    }
}

/// A backlog that is spread over a week.
pub fn sparse(report: &mut Report) {
    const WEEK_MS: i64 = 7 * 86_400_000;
    let source = World::new(Backend::Sqlite);
    let mut orders = source.orders("orders", 8);
    let mut writer = bulk_writer(&source);
    source.kafka().configure_topic(&orders.topic, &[("retention.ms", "-1")]);
    let events = scaled(600_000) as i64;
    let now = now_ms();
    for event in 0..events {
        writer.timestamp_ms = Some(now - WEEK_MS + WEEK_MS * event / events);
        orders.upsert(&writer, event % keys());
    }
    writer.flush();
    let rounds = repeat(|| {
        [true, false].map(|has_window| {
            let mut world = mirror(Backend::Postgres, &orders.topic);
            world.set(format!("scan.window.enable={has_window}"));
            let run = catch_up(&world);
            assert!(orders.is_mirrored(&world.db));
            run
        })
    });
    for (at, window) in ["on", "off"].into_iter().enumerate() {
        let run = Run::median(rounds.iter().map(|round| round[at]));
        report.row(&[("Window", window.into()), ("Events/s", figure(events as f64 / run.seconds))]);
    }
}
