//! Commands beside a blocked topic, the takeover from a frozen controller, and many idle topics.

use std::time::{Duration, Instant};

use crate::meter::{cost, quantile};
use crate::report::{Report, figure};
use crate::support::db::{Backend, Db};
use crate::support::process::Process;
use crate::support::{World, wait_until};

pub fn commands(report: &mut Report) {
    for is_same_shard in [false, true] {
        let mut world = World::new(Backend::Postgres);
        let shard = |table: &str| {
            (murmur2::murmur2(format!("{}.{table}", world.name).as_bytes(), murmur2::KAFKA_SEED)
                & 0x7FFF_FFFF)
                % 8
        };
        let other = (0..)
            .map(|number| format!("t{number}"))
            .find(|table| (shard(table) == shard("locked")) == is_same_shard)
            .unwrap();
        let mut locked = world.orders("locked", 1);
        let other = world.orders(&other, 1);
        locked.insert(&world.kafka().writer(), 0..10);
        world.catch_up();
        let locker = Db::at(&world.db.url);
        locker.run("BEGIN; LOCK locked");
        world.set("table.index.late=status");
        let freshet = world.start();
        freshet.wait_for_log("lock timeout");
        let _removal = Process::spawn(world.command(&["topic", "remove", &locked.topic, "--drop-tables"]));
        freshet.wait_for_log("running commands");
        let times = (1..=20).map(|rows| {
            let began = Instant::now();
            world.ok(&["topic", "set", &other.topic, &format!("tablet.row.size={rows}")]);
            began.elapsed().as_secs_f64()
        });
        report.row(&[
            (
                "The blocked topic is in",
                if is_same_shard { "the same shard" } else { "another shard" }.into(),
            ),
            ("Slowest of 20 commands, s", figure(quantile(times.collect(), 1.0))),
        ]);
    }
}

pub fn takeover(report: &mut Report) {
    let mut world = World::new(Backend::Postgres);
    world.properties.retain(|property| !property.contains("session.timeout"));
    let mut orders = world.orders("orders", 2);
    orders.insert(&world.kafka().writer(), 0..300_000);
    let frozen = world.start();
    frozen.freeze_in(&world.db, "COPY%", || orders.insert(&world.kafka().writer(), 0..300_000));
    let began = Instant::now();
    let heir = world.start();
    heir.wait_for_log("claimed");
    report.row(&[("Replaced after, s", figure(began.elapsed().as_secs_f64()))]);
    world.wait_until_mirrored(&orders);
}

pub fn many_topics(report: &mut Report) {
    const IDLE: Duration = Duration::from_secs(20);
    let world = World::new(Backend::Postgres);
    let writer = world.kafka().writer();
    let mut tables: Vec<_> = (0..200).map(|number| world.orders(&format!("t{number}"), 5)).collect();
    for orders in &mut tables {
        for id in 0..50 {
            orders.upsert(&writer, id);
        }
    }
    writer.flush();
    let began = Instant::now();
    let freshet = world.start();
    wait_until("every table", || world.db.has("SELECT 1 FROM _freshet_tables HAVING count(*) = 200"));
    for orders in &tables {
        world.wait_until_mirrored(orders);
    }
    let start_up = began.elapsed().as_secs_f64();
    std::thread::sleep(IDLE / 4);
    let before = cost(&freshet).unwrap();
    std::thread::sleep(IDLE);
    let after = cost(&freshet).unwrap();
    let sessions = world.db.rows("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'freshet:%'");
    report.row(&[
        ("Mirrored after, s", figure(start_up)),
        ("Idle, % of a core", figure(100.0 * (after.cpu_seconds - before.cpu_seconds) / IDLE.as_secs_f64())),
        ("Peak MiB", figure(after.peak_mib)),
        ("Threads", figure(after.threads)),
        ("Connections", figure(sessions[0].parse().unwrap())),
    ]);
}
