//! Declared indexes of every kind, and queries that must give the source's answers.

use serde_json::{Value, json};

use crate::support::db::{Backend, Db};
use crate::support::messages::{Typed, debezium, typed};
use crate::support::{World, wait_until};

fn row(id: i64, columns: &[Typed]) -> String {
    debezium("postgresql", id, columns)
}

/// Each index as its name and its state.
fn states(world: &World) -> String {
    let status = world.status();
    let indexes = status["tables"][0]["indexes"].as_array().cloned().unwrap_or_default();
    let word = |value: &Value| value.as_str().unwrap().to_owned();
    indexes
        .iter()
        .map(|it| format!("{}:{}", word(&it["name"]), word(&it["state"])))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn each_declared_index_is_built_or_says_why_not_and_stops_nothing() {
    for backend in Backend::BOTH {
        let world = World::new(backend).with_archive();
        let topic = world.new_topic(1);
        let insert = |id| {
            [row(id, &[typed("Mail", "string", "A@b"), typed("tags", "string:data.Json", r#"{"k":1}"#)])]
        };
        world.send_lines(&topic, 0, None, &insert(1));
        let controller = world.start();
        world.db.wait_for_rows("SELECT id FROM t", || vec!["1".into()]);
        let declared = [
            "table.index.a=lower(mail), id DESC WHERE mail <> 'it''s'",
            "table.index.b=USING gin (tags jsonb_path_ops)",
            "table.index.c=mial",
            "tables.t.index.d=lower(mail, mail)",
        ];
        world.ok(&[&["topic", "set", &topic][..], &declared].concat());
        let gin = if backend == Backend::Postgres { "built" } else { "failed" };
        wait_until("the builds", || states(&world) == format!("a:built b:{gin} c:waiting d:failed"));
        assert!(world.ok(&["status"]).contains("index c: waiting: there is no column mial yet"));
        let refused = world.freshet(&["topic", "set", &topic, "table.index.e=id); DROP TABLE t; --"]);
        assert!(refused.code != Some(0) && refused.stderr.contains("is no index"), "{}", refused.stderr);

        let query = r#"SELECT id FROM t WHERE lower("Mail") = 'a@b' AND "Mail" <> 'it''s'"#;
        let explain = if backend == Backend::Postgres {
            "SET enable_seqscan = off; EXPLAIN"
        } else {
            "EXPLAIN QUERY PLAN"
        };
        assert!(Db::at(&world.db.url).rows(&format!("{explain} {query}")).concat().contains("t_a_idx"));
        world.ok(&["topic", "set", &topic, "tables.t.index.d=upper(mail)"]);
        world.send_lines(&topic, 0, None, &insert(2));
        wait_until("the mended one", || states(&world).ends_with("d:built"));
        world.db.wait_for_rows("SELECT count(*) FROM t", || vec!["2".into()]);
        controller.terminate();

        let stored = if backend == Backend::Postgres { "STORED" } else { "VIRTUAL" };
        world.db.run(&format!("ALTER TABLE t ADD twice int GENERATED ALWAYS AS (2 * id) {stored}"));
        world.ok(&["table", "drop-column", "t", "Mail"]);
        world.assert_rows_for_good("SELECT twice FROM t ORDER BY 1", &["2", "4"]);
        assert!(states(&world).starts_with("a:waiting"));
    }
}

fn with_parameter((name, mut schema, value): Typed, key: &str, text: &str) -> Typed {
    schema["parameters"] = json!({key: text});
    (name, schema, value)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_char_compares_without_its_padding_in_a_new_table() {
    for backend in Backend::BOTH {
        let mut world = World::for_dumps(backend);
        let known = with_parameter(typed("a", "string", "x  "), "__debezium.source.column.type", "BPCHAR");
        world.load_lines(&[row(1, &[typed("old", "string", "x  ")])]);
        world
            .properties
            .extend(["table.column.b.type=char(3)", "table.column.old.type=char"].map(String::from));
        world.load_lines(&[row(1, &[typed("old", "string", "x  "), known, typed("b", "string", "x  ")])]);
        world.assert_rows_for_good(
            "SELECT a, b FROM t WHERE a = 'x' AND b = 'x' AND old <> 'x'",
            &["x  |x  "],
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_enum_sorts_in_its_own_order_as_its_labels_come() {
    let world = World::for_dumps(Backend::Postgres);
    let mood = |id, labels: &str, value: &str| {
        row(id, &[with_parameter(typed("mood", "string:data.Enum", value), "allowed", labels)])
    };
    let sorted = "SELECT mood FROM t ORDER BY mood";
    world.load_lines(&[mood(1, "sad,happy", "happy"), mood(2, "sad,happy", "sad")]);
    world.db.run("CREATE VIEW best AS SELECT max(mood) FROM t");
    world.load_lines(&[mood(3, "sad,it's ok,happy", "it's ok"), mood(4, "sad,happy", "angry")]);
    world.assert_rows_for_good(sorted, &["sad", "it's ok", "happy", "angry"]);
    world.load_lines(&[mood(1, "angry,sad,it's ok,happy", "happy")]);
    world.assert_rows_for_good(sorted, &["angry", "sad", "it's ok", "happy"]);
    assert_eq!(world.db.rows("SELECT * FROM best"), ["happy"]);

    let copy = Db::create(Backend::Postgres.server(), &format!("{}_copy", world.name), world.dir.path());
    world.ok(&["rebuild", "--into", &copy.url]);
    assert_eq!(copy.rows(sorted), world.db.rows(sorted));

    world.db.run("CREATE VIEW glad AS SELECT id FROM t WHERE mood = 'happy'");
    world.load_lines(&[mood(1, "sad,angry,it's ok,happy", "happy")]);
    assert_eq!(world.db.rows("SELECT * FROM glad"), ["1"]);

    world.db.run("DROP VIEW best, glad");
    world.load_lines(&[row(5, &[typed("mood", "string", "bored")])]);
    world.assert_rows_for_good(sorted, &["angry", "bored", "happy", "it's ok", "sad"]);
}

#[test]
fn decimals_are_numbers_on_sqlite_if_asked_and_none_is_rounded() {
    let mut world = World::for_dumps(Backend::Sqlite);
    world
        .properties
        .extend(["table.sqlite.decimals=number", "table.column.price.type=decimal"].map(String::from));
    let price = |id, text: &str| row(id, &[typed("price", "string", text)]);
    world.load_lines(&[price(1, "9.99"), price(2, "11.99"), price(3, "10.00")]);
    world.assert_rows_for_good("SELECT max(price), count(*) FROM t WHERE price >= 10", &["11.99|2"]);

    let long = [price(4, "12345678901234567.89")];
    world.follow(&world.load_fails(&long), "retype");
    world.load_lines(&long);
    assert_eq!(
        world.db.rows("SELECT price FROM t ORDER BY id"),
        ["9.99", "11.99", "10", "12345678901234567.89"]
    );
    world.ok(&["rebuild"]);
    world.ok(&["verify"]);
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_new_tables_backlog_goes_in_before_its_index_is_built() {
    for backend in Backend::BOTH {
        let mut world = World::new(backend);
        world.set("table.index.by_customer=customer_id");
        let mut orders = world.orders("orders", 1);
        let writer = world.kafka().writer();
        orders.insert(&writer, 0..100);
        // The topic waits at this record for as long as its registry is away.
        writer.send(&orders.topic, r#"{"id":0}"#, Some(b"\0\0\0\0\x01"));
        orders.insert(&writer, 100..12_000);
        let registry = format!("schema.registry.url=http://127.0.0.1:{}", crate::support::free_port());
        let controller = crate::support::process::Process::spawn(world.command(&["run", "-X", &registry]));
        wait_until("the index to wait", || states(&world) == "by_customer:waiting");
        assert!(world.status().to_string().contains("once the topic's backlog or snapshot is in"));
        assert_eq!(world.db.rows("SELECT count(*) FROM orders"), ["100"]);
        controller.terminate();

        world.set("errors.tolerance=all");
        world.catch_up();
        assert!(orders.is_mirrored(&world.db));
        assert_eq!(states(&world), "by_customer:built");
    }
}

#[test]
#[ignore = "needs Kafka and PostgreSQL"]
fn a_snapshot_that_begins_under_a_running_controller_goes_in_before_its_index_is_built() {
    for backend in Backend::BOTH {
        let mut world = World::new(backend);
        world.set("table.index.by_customer=customer_id");
        let mut orders = world.orders("orders", 2);
        let controller = world.start();
        controller.wait_for_log("claimed");
        let writer = world.kafka().writer();
        orders.is_snapshot = true;
        // An index that was built with its table would never be seen to wait.
        wait_until("the index to wait", || {
            orders.insert(&writer, orders.seq..orders.seq + 10);
            world.db.try_rows("SELECT state FROM _freshet_indexes").is_ok_and(|states| states == ["waiting"])
        });
        wait_until("the index", || states(&world) == "by_customer:built");
        world.wait_until_mirrored(&orders);
    }
}
