//! Segments, compaction, `rebuild` and `verify`.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::db::{Backend, Db};
use crate::support::orders::Orders;
use crate::support::process::Process;
use crate::support::{JUMP, World, env, gaps, partitions, wait_for, wait_until};

const SEAL: &str = "realtime.segment.flush.threshold";

fn archiving(backend: Backend) -> World {
    let mut world = World::new(backend);
    world.set(format!("segment.store={}", world.dir.path().join("store").display()));
    world
}

/// The only index's folder.
fn folder(world: &World) -> PathBuf {
    world.dir.path().join("store").read_dir().unwrap().next().unwrap().unwrap().path()
}

fn files(folder: &Path) -> usize {
    folder.read_dir().map_or(1, |entries| entries.map(|entry| files(&entry.unwrap().path())).sum())
}

/// The manual's blocks of SQL.
fn documented() -> Vec<&'static str> {
    include_str!("../../docs/archive.md")
        .split("```sql")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap())
        .collect()
}

fn duck(world: &World, sql: &str) -> Vec<String> {
    let mut python = Command::new(env("FRESHET_TEST_PYTHON"));
    python.current_dir(folder(world)).args([
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/duck.py"),
        documented()[0],
        sql,
    ]);
    let output = Process::spawn(python).finish();
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    output.stdout.lines().map(String::from).collect()
}

fn expire(world: &World, topic: &str) {
    for partition in partitions(&world.topic(topic)) {
        world.kafka().delete_records(
            topic,
            partition["partition"].as_i64().unwrap() as i32,
            partition["head"].as_i64().unwrap(),
        );
    }
}

/// Kills a controller once `sql` finds the ledger in the state that is wanted.
fn kill_when(world: &World, more: &[&str], sql: &str) {
    let _killed = Process::spawn(world.command(&[&["run"], more].concat()));
    wait_until(sql, || world.db.has(sql));
}

/// A jump, a kill while a seal's files are written but not named, another in a compaction, and expiry.
pub fn survives(mut world: World, count_files: impl Fn(&World) -> usize) -> (World, Orders) {
    let mut orders = world.orders("orders", 2).with_schema();
    let writer = world.kafka().writer();
    world.set(format!("{SEAL}.rows=500"));
    world.set("table.index.by_customer=customer_id");
    orders.insert(&writer, 0..1000);
    world.catch_up();
    orders.churn(&writer, 6000, 1200);
    world.set_jump(&["enable=true", "offsetThreshold=1000"]);

    // The table's lock stops each commit that would name files, just after they have become durable.
    let blocked = |statement: &str| {
        format!(
            "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation' AND query LIKE '{statement}%_freshet_archive%'"
        )
    };
    let holder = Db::at(&world.db.url);
    holder.run("BEGIN; LOCK _freshet_archive IN SHARE MODE");
    kill_when(&world, &["-X", &format!("{JUMP}.maxBackfillRecordsPerSecond=1000")], &blocked("INSERT"));
    holder.run("COMMIT");
    orders.churn(&writer, 500, 1200);
    world.catch_up();
    let before = world.topic(&orders.topic);
    assert!(before["jumps"] == 2 && before["archived_segments"] == before["segments"], "{before}");

    holder.run("BEGIN; LOCK _freshet_archive IN SHARE MODE");
    kill_when(&world, &["-X", "segment.compaction.interval=200ms"], &blocked("DELETE"));
    holder.run("COMMIT");
    assert!(count_files(&world) as u64 > before["segments"].as_u64().unwrap() + 1, "there are orphans");
    world.ok(&["compact"]);
    world.ok(&["compact", "-X", "segment.sweep.grace=1ms"]);
    assert_eq!((world.topic(&orders.topic)["segments"].clone(), count_files(&world)), (2.into(), 2));
    expire(&world, &orders.topic);
    assert!(world.ok(&["verify"]).contains(&format!("orders: {} rows equal, 0 not\n", orders.rows.len())));
    (world, orders)
}

/// Into each database, first with the old index there and then without, and `run` goes on from each.
pub fn rebuilds(world: &World, orders: &mut Orders) {
    for (backend, with_index) in [(Backend::Sqlite, true), (Backend::Postgres, false)] {
        let target = World::without_kafka(backend);
        let own = [
            format!("index.url={}", target.db.url),
            format!("stream.kafka.group.id={}.{}", world.name, target.name),
        ];
        let there = |command: &[&str]| world.ok(&[command, &["-X", &own[0], "-X", &own[1]]].concat());
        let rebuilt = if with_index {
            world.ok(&["rebuild", &orders.topic, "--into", &target.db.url])
        } else {
            there(&["rebuild"])
        };
        assert!(orders.is_mirrored(&target.db) && target.db.has_index("orders_by_customer"), "{rebuilt}");
        orders.churn(&world.kafka().writer(), 200, 1200);
        there(&["run", "--until-caught-up"]);
        assert!(orders.is_mirrored(&target.db) && there(&["verify"]).ends_with(", 0 not\n"));
    }
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and DuckDB"]
fn each_change_is_archived_once_through_a_jump_and_crashes_and_rebuilds_the_source() {
    let (world, mut orders) =
        survives(archiving(Backend::Postgres), |world| files(&folder(world).join("tables")));
    let counts = "SELECT count(*), count(DISTINCT (_freshet_partition, _freshet_offset)), typeof(any_value(due)) FROM changes";
    assert_eq!(duck(&world, counts), ["7500|7500|DATE"]);
    rebuilds(&world, &mut orders);
}

#[test]
#[ignore = "needs Kafka and DuckDB"]
fn the_documented_queries_read_history_until_it_is_thinned() {
    let mut world = archiving(Backend::Sqlite);
    let mut orders = world.orders("orders", 2).with_schema();
    let mut writer = world.kafka().writer();
    world.kafka().configure_topic(&orders.topic, &[("retention.ms", "-1")]);
    // One millisecond before the manual's time, and one after.
    writer.timestamp_ms = Some(1_767_225_599_999);
    orders.insert(&writer, 6..9);
    orders.delete(&writer, 6);
    writer.timestamp_ms = Some(1_767_225_600_001);
    orders.insert(&writer, 7..10);
    orders.delete(&writer, 7);
    writer.flush();
    world.catch_up();
    let column = |sql: &str, at: usize| {
        duck(&world, sql).iter().map(|row| row.split('|').nth(at).unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(
        [column(documented()[1], 0), column(documented()[1], 2)],
        [["c", "u", "d"], ["0.02", "0.05", "None"]]
    );
    assert_eq!([column(documented()[2], 0), column(documented()[2], 2)], [["7", "8"], ["0.02", "0.03"]]);

    world.set("segment.history=0");
    world.set("table.delete.marker.grace=1ms");
    assert!(world.ok(&["compact"]).contains("dropped 6 old changes"));
    assert_eq!(duck(&world, "SELECT id FROM changes ORDER BY 1"), ["8", "9"]);
    world.db.run("DROP TABLE orders");
    world.ok(&["rebuild"]);
    assert!(orders.is_mirrored(&world.db));
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn verify_finds_what_was_planted_and_a_rebuild_in_place_mends_it() {
    for backend in Backend::BOTH {
        let world = archiving(backend);
        let mut orders = world.orders("orders", 2).with_schema();
        let writer = world.kafka().writer();
        orders.insert(&writer, 0..50);
        world.catch_up();
        // These are in the index but, after the kill, not in the archive.
        orders.insert(&writer, 40..60);
        let killed = world.start();
        world.wait_until_mirrored(&orders);
        drop(killed);
        world.db.run("CREATE VIEW recent AS SELECT id FROM orders");
        for planted in [
            "UPDATE orders SET total = '9.99' WHERE id = 1",
            "DELETE FROM orders WHERE id = 2",
            "INSERT INTO orders (id) VALUES (99)",
        ] {
            world.db.run(planted);
        }
        let output = world.freshet(&["verify", &orders.topic]);
        let expected = "different  orders (1): total is 9.99 and should be 0.02\nmissing    orders (2)\nextra      orders (99)\norders: 58 rows equal, 3 not\n";
        assert_eq!((output.code, output.stdout.replace('\'', "")), (Some(1), expected.into()));
        world.ok(&["rebuild"]);
        world.ok(&["verify"]);
        assert!(orders.is_mirrored(&world.db) && world.db.has("SELECT 1 FROM recent"));

        expire(&world, &orders.topic);
        assert!(world.fails(&["rebuild"]).contains("are not archived, and cannot all be read from Kafka"));
        assert!(orders.is_mirrored(&world.db) && world.ok(&["verify"]).contains("0 not, 20 not checked"));
        world.catch_up();
        assert!(world.ok(&["status"]).contains("is in the index but not in the archive"));
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_live_topic_with_a_gap_raises_no_false_alarm_and_readers_never_see_a_half_built_table() {
    let mut world = archiving(Backend::Postgres);
    let mut orders = world.orders("orders", 2).with_schema();
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..5000);
    world.catch_up();
    orders.insert(&writer, 0..8000);
    world.set_jump(&["enable=true", "offsetThreshold=1000", "maxBackfillRecordsPerSecond=100"]);
    let _freshet = world.start();
    world.wait_for_topic(&orders.topic, "the jump", |topic| gaps(topic) == 2);
    for command in ["verify", "rebuild", "verify"] {
        let mut running = Process::spawn(world.command(&[command]));
        while running.is_running() {
            orders.insert(&writer, 0..20);
            assert_eq!(world.db.rows("SELECT count(*) FROM orders WHERE id < 5000"), ["5000"]);
        }
        let output = running.finish();
        assert_eq!(output.code, Some(0), "{}{}", output.stdout, output.stderr);
    }
    world.ok(&["topic", "set", &orders.topic, &format!("{JUMP}.maxBackfillRecordsPerSecond=0")]);
    world.wait_until_mirrored(&orders);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_failing_store_is_shown_and_waited_for_and_one_that_others_cannot_see_is_refused() {
    let mut world = archiving(Backend::Postgres);
    let mut orders = world.orders("orders", 1);
    let obstacle = world.file("store", "a file where the folder should be");
    world.set(format!("{SEAL}.rows=10"));
    orders.insert(&world.kafka().writer(), 0..30);
    assert!(world.fails(&["run", "--until-caught-up"]).contains("segment.store"));
    assert!(orders.is_mirrored(&world.db));
    let _freshet = world.start();
    world.wait_for_topic(&orders.topic, "the failure to show", |topic| {
        topic["retrying"].to_string().contains("archiving")
    });
    std::fs::remove_file(obstacle).unwrap();
    world.wait_for_topic(&orders.topic, "the archive", |topic| {
        topic["archived_segments"] == 3 && topic["retrying"][0].is_null()
    });

    let elsewhere = ["-X", "segment.store=elsewhere"];
    let refused = world.freshet(&[&["run"], &elsewhere[..]].concat());
    assert!(
        refused.code == Some(2) && refused.stderr.contains("is not where this index's other controllers"),
        "{}",
        refused.stderr
    );
    // In one step, since the controller may be writing a manifest into it.
    std::fs::rename(folder(&world), world.dir.path().join("gone")).unwrap();
    world.ok(&["compact", "--start-over"]);
    wait_for("the files again", || folder(&world).join("tables").read_dir().ok());
    world.wait_for_topic(&orders.topic, "the archive again", |topic: &Value| topic["archived_segments"] == 3);
}

#[test]
#[ignore = "needs Kafka"]
fn loads_and_replayed_dead_letters_are_archived_too() {
    let mut world = archiving(Backend::Sqlite);
    let mut orders = world.orders("orders", 1);
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..3);
    let large = format!(
        r#"{{"op":"c","after":{{"id":50,"note":"{}"}},"source":{{"name":"shop","db":"shop","schema":"public","table":"orders"}}}}"#,
        "x".repeat(2000)
    );
    writer.send(&orders.topic, r#"{"id":50}"#, Some(large.as_bytes()));
    orders.insert(&writer, 3..5);
    world.set("errors.tolerance=all");
    world.ok(&["run", "--until-caught-up", "-X", "decode.max.message.size=1KiB"]);
    world.ok(&["dead-letters", "replay", &orders.topic]);
    for id in [51, 52] {
        world.ok(&[
            "load",
            world.file("dump", &large.replace(":50", &format!(":{id}"))).to_str().unwrap(),
            "-X",
            "table.key=id",
        ]);
    }
    expire(&world, &orders.topic);
    assert!(world.ok(&["compact"]).contains("merged away 2 segments"));
    assert!(world.ok(&["verify"]).contains("8 rows equal, 0 not\n"));
    let target = World::without_kafka(Backend::Sqlite);
    world.ok(&["rebuild", "--into", &target.db.url]);
    assert_eq!(target.db.rows("SELECT id FROM orders ORDER BY 1").join(" "), "0 1 2 3 4 50 51 52");
}

#[test]
fn a_rebuild_refuses_to_lose_data_and_a_backup_cannot_sweep_newer_files() {
    let world = World::without_kafka(Backend::Sqlite);
    let other = World::without_kafka(Backend::Sqlite);
    let load = |world: &World, id: i64, more: &[&str]| {
        let dump =
            world.file("dump", &format!(r#"{{"op":"c","after":{{"id":{id}}},"source":{{"table":"t"}}}}"#));
        world.ok(&[&["load", dump.to_str().unwrap(), "-X", "table.key=id"], more].concat());
    };
    load(&world, 1, &[]);
    load(&other, 99, &["-X", "segment.store=none"]);
    assert!(world.fails(&["rebuild", "--into", &other.db.url]).contains("it has rows from elsewhere"));

    world.db.run(&format!("VACUUM INTO '{}/backup.db'", world.dir.path().display()));
    load(&world, 2, &[]);
    let backup = ["-X", "index.url=sqlite:backup.db", "-X", "segment.sweep.grace=1ms"];
    assert!(world.freshet(&[&["compact"], &backup[..]].concat()).stderr.contains("is ahead of the ledger"));

    world.db.run("ALTER TABLE t ADD COLUMN mine");
    assert!(world.fails(&["rebuild"]).contains("columns that are not the source's"));
    load(&world, 3, &["-X", "segment.store=none"]);
    assert!(world.fails(&["rebuild"]).contains("never archived"));
    assert_eq!(
        [world.db.rows("SELECT id FROM t").concat(), other.db.rows("SELECT id FROM t").concat()],
        ["123", "99"]
    );

    world.ok(&[&["rebuild"], &backup[..]].concat());
    assert!(world.ok(&[&["verify"], &backup[..]].concat()).contains("t: 2 rows equal, 0 not\n"));
}

#[test]
fn a_stored_archive_of_format_1_rebuilds_whole() {
    let mut world = World::without_kafka(Backend::Sqlite);
    let copied = Command::new("cp")
        .args(["-r", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/archive-1")])
        .arg(world.dir.path())
        .status();
    assert!(copied.unwrap().success());
    world.set("segment.store=archive-1");
    world.ok(&["rebuild"]);
    assert_eq!(
        world.db.rows("SELECT id, total, day, large FROM t ORDER BY 1"),
        ["2|7.90|infinity|kept", "3|1.00|2024-12-16|moved"]
    );
    assert_eq!(partitions(&world.topic("stored"))[0]["head"], 8);
}

#[test]
#[ignore = "needs Kafka"]
fn verify_does_not_vouch_for_a_left_out_value_across_a_change_that_it_cannot_read() {
    let world = archiving(Backend::Sqlite);
    let topic = world.orders("orders", 1).topic;
    let writer = world.kafka().writer();
    let apply = |body: &str, more: &[&str]| {
        let change =
            format!(r#"{{"op":"u","after":{{"id":1,"body":"{body}"}},"source":{{"table":"orders"}}}}"#);
        writer.send(&topic, r#"{"id":1}"#, Some(change.as_bytes()));
        writer.flush();
        world.ok(&[&["run", "--until-caught-up"], more].concat());
    };
    apply("archived", &[]);
    apply("in neither", &["-X", "segment.store=none"]);
    expire(&world, &topic);
    apply("__debezium_unavailable_value", &[]);
    assert_eq!(world.db.rows("SELECT body FROM orders"), ["in neither"]);
    assert!(world.ok(&["verify"]).contains("0 rows equal, 0 not, 1 not checked"));
}

#[test]
#[ignore = "needs Kafka"]
fn segments_merge_across_lost_offsets_and_a_rebuild_still_knows_of_those() {
    let world = archiving(Backend::Sqlite);
    let mut orders = world.orders("orders", 1);
    let writer = world.kafka().writer();
    orders.insert(&writer, 0..10);
    world.catch_up();
    orders.insert(&writer, 10..30);
    world.kafka().delete_records(&orders.topic, 0, 20);
    orders.rows.retain(|id, _| !(10..20).contains(id));
    world.catch_up();
    world.ok(&["compact"]);
    assert_eq!(world.topic(&orders.topic)["segments"], 1);

    world.db.run("DROP TABLE orders");
    world.ok(&["rebuild"]);
    assert!(orders.is_mirrored(&world.db) && world.ok(&["verify"]).contains("20 rows equal, 0 not"));
    let copy = World::without_kafka(Backend::Sqlite);
    world.ok(&["rebuild", "--into", &copy.db.url]);
    assert!(orders.is_mirrored(&copy.db));
    assert_eq!(copy.topic(&orders.topic)["partitions"][0]["lost"], serde_json::json!([[10, 20]]));
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_compaction_is_shown_as_an_outage_only_once_it_has_failed_twice() {
    let mut world = archiving(Backend::Postgres);
    let mut orders = world.orders("orders", 1);
    let writer = world.kafka().writer();
    for ids in [0..5, 5..10] {
        orders.insert(&writer, ids);
        world.catch_up();
    }
    let holder = Db::at(&world.db.url);
    holder.run("BEGIN; LOCK _freshet_archive IN SHARE MODE");
    world.set("segment.compaction.interval=200ms");
    let controller = world.start();
    let waiting = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation' \
                   AND query LIKE 'DELETE%_freshet_archive%'";
    let make_a_try_fail = || world.db.has(&format!("SELECT pg_terminate_backend(pid) {waiting}"));
    let is_shown = || world.status()["outages"].to_string().contains("compacting");
    wait_until("the outage", || make_a_try_fail() && is_shown());
    let log = controller.log();
    let (before, _) = log.split_once("activity=\"compacting\"").expect(&log);
    assert_eq!(before.matches("will compact again").count(), 1, "{log}");

    holder.run("COMMIT");
    controller.wait_for_log("compacted merged=1");
    wait_until("the outage's end", || !is_shown());
}

#[test]
#[ignore = "needs Kafka"]
fn a_damaged_file_keeps_no_other_table_from_being_compacted() {
    let mut world = archiving(Backend::Sqlite);
    let writer = world.kafka().writer();
    let mut broken = world.orders("broken", 1);
    let mut sound = world.orders("sound", 1);
    for _ in 0..2 {
        broken.insert(&writer, 0..5);
        sound.insert(&writer, 0..5);
        world.catch_up();
    }
    let file = folder(&world).join("tables/broken").read_dir().unwrap().next().unwrap().unwrap();
    std::fs::write(file.path(), "not Parquet").unwrap();
    world.set("segment.history=0");
    world.set("segment.sweep.grace=1ms");
    for _ in 0..2 {
        assert!(world.fails(&["compact"]).contains("table broken"));
    }
    assert_eq!(world.topic(&sound.topic)["segments"], 1);
    assert_eq!(files(&folder(&world).join("tables/sound")), 1);
}

/// A power cut could otherwise leave the store ahead of the index, and no controller would start.
#[test]
#[ignore = "needs strace"]
fn sqlites_commits_are_synced_before_a_manifest_speaks_of_them() {
    let mut world = World::without_kafka(Backend::Sqlite);
    world.set("segment.store=store");
    world.file("dump.json", r#"{"id":1}"#);
    let load = world.command(&["load", "dump.json", "-X", "table.name=t", "-X", "table.key=id"]);
    let mut traced = std::process::Command::new("strace");
    traced.args(["-f", "-y", "-o", "calls", "-e", "trace=write,pwrite64,fsync,fdatasync"]);
    traced.arg(load.get_program()).args(load.get_args()).current_dir(world.dir.path());
    assert!(traced.output().unwrap().status.success());

    let calls = std::fs::read_to_string(world.dir.path().join("calls")).unwrap();
    let (before_manifest, _) = calls.rsplit_once("/manifests/").unwrap();
    let last_on_log = before_manifest.lines().rfind(|call| call.contains("index.db-wal>")).unwrap();
    assert!(last_on_log.contains("sync("), "{last_on_log}");
}
