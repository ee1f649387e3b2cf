//! What someone may do to a table under Freshet. Each error names its own cause, and each remedy is tried.

use crate::support::World;
use crate::support::db::Backend;
use crate::support::orders::Orders;
use crate::support::process::Process;

/// A controller that has archived 50 rows, and is running.
fn running(backend: Backend) -> (World, Orders, Process) {
    let mut world = World::new(backend);
    world.set(format!("segment.store={}", world.dir.path().join("store").display()));
    let mut orders = world.orders("orders", 1);
    orders.insert(&world.kafka().writer(), 0..50);
    world.catch_up();
    let freshet = world.start();
    (world, orders, freshet)
}

/// Sends a change, and returns the error with which that stops the topic.
fn failure(world: &World, orders: &mut Orders) -> String {
    orders.churn(&world.kafka().writer(), 5, 60);
    world.failure_of(&orders.topic)
}

/// What a message has between backquotes.
fn quoted(message: &str) -> Vec<&str> {
    message.split('`').skip(1).step_by(2).collect()
}

fn run_as_told(world: &World, command: &str) {
    world.ok(&command.strip_prefix("freshet ").unwrap().split(' ').collect::<Vec<_>>());
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_dropped_column_is_added_again() {
    for backend in Backend::BOTH {
        let (world, mut orders, _freshet) = running(backend);
        world.db.run("ALTER TABLE orders RENAME COLUMN note TO remark");
        let error = failure(&world, &mut orders);
        assert!(error.contains("rename it back"), "{error}");
        world.db.run("ALTER TABLE orders RENAME COLUMN remark TO note");
        run_as_told(&world, quoted(&error)[1]);
        world.wait_until_mirrored(&orders);

        world.db.run("ALTER TABLE orders DROP COLUMN note");
        let error = failure(&world, &mut orders);
        assert!(error.contains("table orders: column note has been dropped"), "{error}");
        let [_, _, _, add, reset] = quoted(&error)[..] else { panic!("{error}") };
        world.db.run(add);
        run_as_told(&world, reset);
        world.wait_until_mirrored(&orders);
        world.db.wait_for_rows("SELECT id FROM orders WHERE note IS NULL", Vec::new);
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_dropped_table_is_made_again_from_the_archive_or_from_kafka() {
    for backend in Backend::BOTH {
        let (world, mut orders, _freshet) = running(backend);
        world.db.run("DROP TABLE orders");
        let error = failure(&world, &mut orders);
        assert!(error.contains("table orders: it has been dropped"), "{error}");
        let [_, refill, reset, _] = quoted(&error)[..] else { panic!("{error}") };
        run_as_told(&world, refill);
        world.wait_until_mirrored(&orders);

        world.db.run("DROP TABLE orders");
        world.db.run("CREATE VIEW orders AS SELECT 1 AS id");
        assert!(failure(&world, &mut orders).contains("it is gone, and a view has its name"));
        world.db.run("DROP VIEW orders");
        run_as_told(&world, reset);
        world.wait_until_mirrored(&orders);
    }
}

fn load(world: &World, row: &str) -> Result<(), String> {
    world.file("dump.json", &format!(r#"{{"op":"c","after":{row},"source":{{"table":"t"}}}}"#));
    let output = world.freshet(&["load", "dump.json", "-X", "table.key=id"]);
    if output.code == Some(0) { Ok(()) } else { Err(output.stderr) }
}

fn changes_to_a_loaded_table_are_named(backend: Backend) {
    let mut world = World::without_kafka(backend);
    world.set(format!("segment.store={}", world.dir.path().join("store").display()));
    world.db.run("CREATE VIEW t AS SELECT 1 AS id");
    let error = load(&world, r#"{"id":1,"n":1}"#).unwrap_err();
    assert!(error.contains("table t: a view has that name. Drop or rename that"), "{error}");
    world.db.run("DROP VIEW t");
    load(&world, r#"{"id":1,"n":1}"#).unwrap();

    world.db.run("CREATE VIEW totals AS SELECT n FROM t");
    let wide = r#"{"id":2,"n":123456789012345678901234567890}"#;
    load(&world, wide).unwrap();
    assert_eq!(world.db.rows("SELECT count(*) FROM totals"), ["2"]);
    world.db.run("DROP VIEW totals");

    // A change that adds another column must not bring this one back, empty, without a word.
    world.db.run("ALTER TABLE t DROP COLUMN n");
    let error = load(&world, r#"{"id":3,"n":3,"more":3}"#).unwrap_err();
    assert!(error.contains("column n has been dropped"), "{error}");
    let verified = world.freshet(&["verify"]);
    assert!(verified.code == Some(1) && verified.stdout.contains("column n has been dropped"));
    world.ok(&["rebuild"]);
    assert_eq!(world.db.rows("SELECT n FROM t ORDER BY id"), ["1", "123456789012345678901234567890"]);

    world.db.run("ALTER TABLE t DROP COLUMN _freshet_version");
    let error = load(&world, r#"{"id":3,"n":3}"#).unwrap_err();
    world.db.run(quoted(&error)[1]);
    load(&world, r#"{"id":3,"n":3}"#).unwrap();

    if backend == Backend::Postgres {
        world.db.run("ALTER TABLE t DROP CONSTRAINT t_pkey");
        let error = load(&world, r#"{"id":4,"n":4}"#).unwrap_err();
        assert!(error.contains("it no longer has a primary key on (id)"), "{error}");
        world.db.run("CREATE UNIQUE INDEX ON t (id)");
        load(&world, r#"{"id":4,"n":4}"#).unwrap();
    }
}

#[test]
fn changes_to_a_loaded_table_are_named_on_sqlite() {
    changes_to_a_loaded_table_are_named(Backend::Sqlite);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn changes_to_a_loaded_table_are_named_on_postgres() {
    changes_to_a_loaded_table_are_named(Backend::Postgres);
}
