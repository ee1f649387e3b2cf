//! pgbench through real Debezium, with a reader that holds the bank's invariant.
//!
//! With `FRESHET_TEST_FULL_SIZE` set, the large transaction has a million rows, and the reader must get 10,000 reads.

use std::process::Command;

use rdkafka::message::{Message, OwnedMessage};

use crate::support::bank::{Audit, audit};
use crate::support::db::{Backend, Db};
use crate::support::process::Process;
use crate::support::registry::Registry;
use crate::support::services::Private;
use crate::support::{World, connect, env, wait_until};

const SCHEMA: &str = "
    CREATE TABLE pgbench_branches (bid int PRIMARY KEY, bbalance int, filler char(88));
    CREATE TABLE pgbench_tellers (tid int PRIMARY KEY, bid int, tbalance int, filler char(84));
    CREATE TABLE pgbench_accounts (aid int PRIMARY KEY, bid int, abalance int, filler char(84));
    CREATE TABLE pgbench_history (tid int, bid int, aid int, delta int, mtime timestamp, filler char(22));
    ALTER TABLE pgbench_history REPLICA IDENTITY FULL;
    CREATE TABLE bulk (id int PRIMARY KEY, filler text);
    CREATE TABLE pulse (id int PRIMARY KEY, beats int);
    INSERT INTO pgbench_branches VALUES (1, 0);
    INSERT INTO pgbench_tellers SELECT n, 1, 0 FROM generate_series(1, 10) n;
    INSERT INTO pgbench_accounts SELECT n, 1, 0 FROM generate_series(1, 200) n;
    INSERT INTO pgbench_history VALUES (1, 1, 1, 0);
    INSERT INTO bulk VALUES (0);
    INSERT INTO pulse VALUES (1, 0)";

/// pgbench's own transaction, on fewer accounts.
const SCRIPT: &str = "\\set aid random(1, 200)\n\\set tid random(1, 10)\n\\set delta random(-5000, 5000)
    BEGIN;
    UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid;
    UPDATE pgbench_tellers SET tbalance = tbalance + :delta WHERE tid = :tid;
    UPDATE pgbench_branches SET bbalance = bbalance + :delta WHERE bid = 1;
    INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) VALUES (:tid, 1, :aid, :delta, CURRENT_TIMESTAMP);
    END;";

/// The last value differs from the others unless the table `bulk` has all of its rows or none, as `pulse` says.
const SUMS: &str = "
    SELECT (SELECT sum(abalance) FROM pgbench_accounts), (SELECT sum(tbalance) FROM pgbench_tellers),
           (SELECT sum(delta) FROM pgbench_history), (SELECT sum(bbalance) FROM pgbench_branches),
           (SELECT sum(bbalance) FROM pgbench_branches) + (SELECT max(id) FROM bulk) - (SELECT max(id) - 1 FROM pulse)";

struct Source {
    db: Db,
    connector: String,
    _server: Private,
}

impl Source {
    fn new(world: &mut World, is_grouped: bool) -> Self {
        let server = Private::postgres();
        let db = Db::create(Some(server.address()), "shop", world.dir.path());
        db.run(SCHEMA);
        let leader = format!("{}.transaction", world.name);
        world.kafka().create_topic(&leader, 1, &[]);
        world.set("table.keyless=keep");
        world.properties.extend(is_grouped.then(|| format!("stream.kafka.transaction.topic={leader}")));
        let connector = connect::postgres(&world.name, &db) + "provide.transaction.metadata=true\n";
        Self { db, connector, _server: server }
    }

    fn connect(&self, world: &World) -> Process {
        let class_path = format!("{}/*:{}/*", env("FRESHET_TEST_JARS"), env("FRESHET_TEST_CONVERTERS"));
        connect::start_storing_often(world, &class_path, &self.connector)
    }

    fn pgbench(&self, world: &World) -> Process {
        let mut command = Command::new("pgbench");
        command.args(["--no-vacuum", "--client=2", "--rate=60", "--time=3600", "--file"]);
        command.arg(world.file("bank.sql", SCRIPT)).arg(&self.db.url);
        Process::spawn(command)
    }

    /// Until all that the source has committed can be read.
    fn wait(&self, world: &World) {
        let lsn = self.db.rows("SELECT pg_current_wal_insert_lsn()").remove(0);
        self.db.run("UPDATE pulse SET beats = beats + 1 WHERE id = 1");
        wait_until("the position", || world.freshet(&["wait", "--source-position", &lsn]).code == Some(0));
    }
}

fn entries(db: &Db) -> u64 {
    db.try_rows("SELECT count(*) FROM pgbench_history").map_or(0, |rows| rows[0].parse().unwrap())
}

fn wait_for_snapshot(world: &World) {
    wait_until("the snapshot", || {
        world.db.has(SUMS) && world.db.has("SELECT 1 FROM pgbench_accounts HAVING count(*) = 200")
    });
}

fn wait_for_more(world: &World) {
    let goal = entries(&world.db) + 200;
    wait_until("more transactions", || entries(&world.db) >= goal);
}

fn bank_under_faults(backend: Backend, is_grouped: bool) -> Audit {
    let is_full_size = std::env::var_os("FRESHET_TEST_FULL_SIZE").is_some();
    let (rows, memory) = if is_full_size { (1_000_000, "64MiB") } else { (40_000, "16MiB") };
    let mut world = World::new(backend).with_archive();
    world.set(format!("memory.limit={memory}"));
    let source = Source::new(&mut world, is_grouped);
    let mut connect = source.connect(&world);
    let mut controller = world.start();
    wait_for_snapshot(&world);
    let pgbench = source.pgbench(&world);
    if !is_grouped {
        return audit(&world.db, SUMS, || (0..2).for_each(|_| wait_for_more(&world)));
    }
    world.wait_until_consistent();

    let seen = audit(&world.db, SUMS, || {
        wait_for_more(&world);
        connect::kill(&world, &mut connect);
        connect = source.connect(&world);
        wait_for_more(&world);
        source.db.run("UPDATE pgbench_accounts SET aid = aid + 1000 WHERE aid = 1; UPDATE pgbench_accounts SET aid = 1 WHERE aid = 1001");
        if backend == Backend::Postgres {
            // The group goes to a standby.
            let standby = world.start();
            wait_until("the standby", || world.status()["controllers"].as_array().unwrap().len() == 2);
            std::mem::replace(&mut controller, standby).terminate();
            wait_for_more(&world);
        }

        source.db.run(&format!(
            "BEGIN; TRUNCATE bulk; INSERT INTO bulk SELECT n, repeat(md5(n::text), 8) FROM generate_series(0, {rows}) n;
             INSERT INTO pulse VALUES ({rows} + 1, 0); COMMIT"
        ));
        let bulk = format!("{}.public.bulk", world.name);
        let has_sent =
            |count: i64| world.kafka().ends(&bulk, 3).is_some_and(|ends| ends.values().sum::<i64>() > count);
        wait_until("a part of the large transaction", || has_sent(rows / 4));
        connect::kill(&world, &mut connect);
        drop(controller);
        connect = source.connect(&world);
        controller = world.start();
        (2..=4).for_each(|quarters| wait_until("more of it", || has_sent(rows / 4 * quarters)));
        wait_for_more(&world);
        source.wait(&world);
        drop(pgbench);
        wait_until("pgbench to end", || {
            !source.db.has("SELECT 1 FROM pg_stat_activity WHERE application_name = 'pgbench'")
        });
        source.wait(&world);
        let peak = std::fs::read_to_string(format!("/proc/{}/status", controller.id())).unwrap();
        println!("{}", peak.lines().find(|line| line.starts_with("VmHWM")).unwrap());
        assert_eq!(world.inconsistency().unwrap(), [""; 0]);
        controller.terminate();
        drop(connect);
    });
    println!("{seen:?}");
    assert!(seen.reads >= if is_full_size { 10_000 } else { 200 }, "{seen:?}");
    for sql in [SUMS, "SELECT count(*) FROM bulk", "SELECT count(*) FROM pgbench_history"] {
        assert_eq!(world.db.rows(sql), source.db.rows(sql));
    }
    assert!(world.db.has("SELECT 1 FROM _freshet_corrections WHERE dated_ms = 0"), "nothing was sent twice");
    world.ok(&["verify"]);
    seen
}

#[test]
#[ignore = "needs Kafka, Debezium and PostgreSQL"]
fn no_read_breaks_the_invariant_through_kills_and_a_transaction_larger_than_memory() {
    assert_eq!(bank_under_faults(Backend::Postgres, true).broken, 0);
}

#[test]
#[ignore = "needs Kafka, Debezium and PostgreSQL"]
fn some_do_with_the_mode_off() {
    let seen = bank_under_faults(Backend::Postgres, false);
    assert!(seen.broken > 0, "{seen:?}");
}

#[test]
#[ignore = "needs Kafka, Debezium and PostgreSQL"]
fn a_transaction_that_a_restarted_connector_numbers_anew_is_applied_whole() {
    let mut world = World::new(Backend::Postgres).with_archive();
    let mut source = Source::new(&mut world, true);
    // The slot stays behind the stored offset, as it does if a connector stops just after it has stored one.
    source.connector += "lsn.flush.mode=manual\n";
    let usual = source.connector.clone();
    source.connector += "producer.override.max.request.size=100000\n";
    let mut connect = source.connect(&world);
    let controller = world.start();
    wait_for_snapshot(&world);
    source.wait(&world);
    world.wait_until_consistent();

    // Row 300 is too large to send, so the connector stops there. Another transaction commits within this one.
    let long = Db::at(&source.db.url);
    long.run(
        "BEGIN; INSERT INTO pulse VALUES (1001, 0);
         DO $$ BEGIN FOR n IN 1..1000 LOOP
             INSERT INTO bulk VALUES (n, repeat('x', CASE n WHEN 300 THEN 200000 ELSE 1 END));
             INSERT INTO pgbench_history VALUES (1, 1, 1, 0);
         END LOOP; END $$",
    );
    source.db.run("UPDATE pulse SET beats = beats + 1 WHERE id = 1");
    long.run("COMMIT");
    connect.wait_for_log("Task is being killed");
    connect::kill(&world, &mut connect);
    source.connector = usual;
    let seen = audit(&world.db, SUMS, || {
        connect = source.connect(&world);
        source.wait(&world);
    });

    assert_eq!(seen.broken, 0, "{seen:?}");
    for sql in [SUMS, "SELECT count(*) FROM bulk", "SELECT count(*) FROM pgbench_history"] {
        assert_eq!(world.db.rows(sql), source.db.rows(sql));
    }
    assert_eq!(world.inconsistency().unwrap(), [""; 0]);
    let leader = format!("{}.transaction", world.name);
    let ends = world.kafka().records(&leader, world.kafka().ends(&leader, 1).unwrap()[&0] as usize);
    // How many rows are left depends on the last offset that the worker has stored.
    let counts_the_rest = |end: &OwnedMessage| {
        let text = String::from_utf8_lossy(end.payload().unwrap());
        (701..1000).any(|rest| text.contains(&format!(r#""public.bulk","event_count":{rest}}}"#)))
    };
    assert!(ends.iter().any(counts_the_rest), "the connector did not number the transaction anew");
    controller.terminate();
    world.ok(&["verify"]);
}

#[test]
#[ignore = "needs Kafka, Debezium, PostgreSQL and a schema registry"]
fn avro_goes_whole_into_sqlite_and_a_wait_for_an_lsn_never_misses_its_write() {
    let registry = Registry::start();
    let mut world = World::new(Backend::Sqlite);
    world.set(format!("schema.registry.url={}", registry.own_url()));
    let mut source = Source::new(&mut world, true);
    for part in ["key", "value"] {
        source.connector += &format!(
            "{part}.converter=io.apicurio.registry.utils.converter.AvroConverter
             {part}.converter.apicurio.registry.url={}\n{part}.converter.apicurio.registry.auto-register=true\n",
            registry.own_url()
        );
    }
    let _connect = source.connect(&world);
    let controller = world.start();
    world.wait_until_consistent();
    let _pgbench = source.pgbench(&world);
    let seen = audit(&world.db, SUMS, || {
        for round in 1..=50 {
            source.db.run(&format!("UPDATE pulse SET beats = {round}"));
            let lsn = source.db.rows("SELECT pg_current_wal_insert_lsn()").remove(0);
            assert_eq!(controller.get(&format!("/wait?source-position={lsn}&timeout=25")).0, 200);
            assert_eq!(world.db.rows("SELECT beats FROM pulse"), [round.to_string()]);
        }
    });
    assert!(seen.broken == 0 && entries(&world.db) > 10, "{seen:?}");
}
