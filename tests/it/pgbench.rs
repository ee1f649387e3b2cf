//! Real Debezium mirrors pgbench's four tables under one pattern, each shaped in its own way.

use std::process::Command;

use crate::support::db::{Backend, Db};
use crate::support::mirror::Captured;
use crate::support::process::Process;
use crate::support::{JUMP, World, gaps, wait_until};

const SECRET: &str = "0123456789abcdef";

/// pgbench's own tables, with fewer accounts, since each must be snapshotted. Its history has no key.
const SCHEMA: &str = "
    CREATE EXTENSION pgcrypto;
    CREATE TABLE pgbench_branches (bid int PRIMARY KEY, bbalance int, filler char(88));
    CREATE TABLE pgbench_tellers (tid int PRIMARY KEY, bid int, tbalance int, filler char(84));
    CREATE TABLE pgbench_accounts (aid int PRIMARY KEY, bid int, abalance int, filler char(84));
    CREATE TABLE pgbench_history (tid int, bid int, aid int, delta int, mtime timestamp, filler char(22));
    ALTER TABLE pgbench_history REPLICA IDENTITY FULL;
    INSERT INTO pgbench_branches VALUES (1, 0);
    INSERT INTO pgbench_tellers SELECT n, 1, 0 FROM generate_series(1, 10) n;
    INSERT INTO pgbench_accounts SELECT n, 1, 0, 'private ' || n FROM generate_series(1, 100000, 50) n";

fn run(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn pgbench(source: &Db) {
    run("pgbench", &["--no-vacuum", "--client=2", "--transactions=500", &source.url]);
    // Few of its transactions meet one of these accounts.
    source.run("UPDATE pgbench_accounts SET abalance = abalance + (random() * 200)::int - 100");
}

#[test]
#[ignore = "needs Kafka, Debezium and PostgreSQL"]
fn pgbench_is_shaped_through_a_jump_and_a_kill() {
    let mut world = World::new(Backend::Postgres).with_archive();
    world.set(format!("table.mask.secret={SECRET}"));
    let rules = [
        "table.keyless=keep",
        "table.column.aid.mask=hash",
        "tables.pgbench_accounts.column.filler.mask=hash",
        "tables.pgbench_accounts.filter=abalance >= 0",
        "tables.pgbench_tellers.deletes=soft",
        "tables.pgbench_branches.history=true",
    ];
    world.properties.extend(rules.map(String::from));
    let source = Captured::start(&world, SCHEMA, "");
    let controller = world.start();
    world.db.wait_for_rows("SELECT count(*) FROM pgbench_accounts", || vec!["2000".into()]);
    pgbench(&source.db);
    let count = "SELECT count(*) FROM pgbench_history";
    world.db.wait_for_rows(count, || source.db.rows(count));
    let mut logs = controller.terminate();

    pgbench(&source.db);
    source.db.run("INSERT INTO pgbench_history SELECT * FROM pgbench_history WHERE tid = 1");
    let topic = format!("{}.public.pgbench_history", world.name);
    let sent: i64 = source.db.rows(count)[0].parse().unwrap();
    wait_until("the backlog", || {
        world.kafka().ends(&topic, 3).is_some_and(|ends| ends.values().sum::<i64>() >= sent)
    });
    world.set_jump(&["enable=true", "offsetThreshold=100"]);
    let controller =
        Process::spawn(world.command(&["run", "-X", &format!("{JUMP}.maxBackfillRecordsPerSecond=20")]));
    world.wait_for_topic(&topic, "the jump", |topic| gaps(topic) > 0);
    // Many of these rows are still in the gap.
    source.db.run(
        "DELETE FROM pgbench_history WHERE ctid IN (SELECT min(ctid) FROM pgbench_history WHERE tid <= 2 GROUP BY mtime);
         UPDATE pgbench_history SET delta = 0 WHERE tid = 3; DELETE FROM pgbench_accounts WHERE aid < 1000",
    );
    let last_balance = source.db.rows("DELETE FROM pgbench_tellers WHERE tid = 10 RETURNING tid, tbalance");
    let deleted = "SELECT tid, tbalance FROM pgbench_tellers WHERE _freshet_deleted_at IS NOT NULL";
    wait_until("the delete", || world.db.has(deleted));
    logs += &controller.log();
    drop(controller);
    let controller = world.start();
    pgbench(&source.db);

    let hash =
        |column: &str| format!("left(encode(hmac(concat({column}), '{SECRET}', 'sha256'), 'hex'), 32)");
    let (aid, filler) = (hash("aid"), hash("filler"));
    let pairs = [
        (
            "aid, abalance, filler FROM pgbench_accounts",
            format!("{aid}, abalance, {filler} FROM pgbench_accounts WHERE abalance >= 0"),
        ),
        (
            "aid, delta, mtime, tid FROM pgbench_history",
            format!("{aid}, delta, mtime, tid FROM pgbench_history"),
        ),
        (
            "tid, tbalance, bid FROM pgbench_tellers WHERE _freshet_deleted_at IS NULL",
            "tid, tbalance, bid FROM pgbench_tellers".into(),
        ),
        ("bid, bbalance, filler FROM pgbench_branches", "bid, bbalance, filler FROM pgbench_branches".into()),
        (
            "bid, bbalance, filler FROM pgbench_branches_versions WHERE _freshet_valid_to IS NULL",
            "bid, bbalance, filler FROM pgbench_branches".into(),
        ),
    ];
    let assert_equal = || {
        for (ours, theirs) in &pairs {
            let expected = source.db.rows(&format!("SELECT {theirs} ORDER BY 1, 2, 3"));
            world.db.wait_for_rows(&format!("SELECT {ours} ORDER BY 1, 2, 3"), || expected.clone());
        }
        // The snapshot, and then each of pgbench's transactions.
        world.db.wait_for_rows("SELECT count(*) FROM pgbench_branches_history", || vec!["3001".into()]);
        world.db.wait_for_rows(deleted, || last_balance.clone());
    };
    assert_equal();
    let (code, report) = world.verify_source(&source.url, &[]);
    assert_eq!(code, 0, "{report:#}");
    logs += &controller.terminate();
    world.catch_up();
    for command in ["verify", "rebuild", "verify"] {
        world.ok(&[command]);
    }
    assert_equal();
    assert_eq!(world.suspicions(), [""; 0]);

    let dump = run("pg_dump", &[&world.db.url]);
    // Notes are bytes, which a dump has in hex.
    assert!(
        dump.contains("pgbench_accounts") && !dump.contains("private") && !dump.contains("70726976617465")
    );
    assert!(!world.archive_holds("private") && !logs.contains("private") && !logs.contains(SECRET));
}
