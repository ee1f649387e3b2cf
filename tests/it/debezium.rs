//! A real PostgreSQL, captured by the real Debezium connector on Kafka Connect, mirrored to both
//! databases at once through crashes, a jump and a restart of the index.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::support::db::Db;
use crate::support::process::Process;
use crate::support::services::Private;
use crate::support::{JUMP, World, connect, env, gaps, wait_until};

const SCHEMA: &str = r#"
    CREATE TABLE orders (id bigint PRIMARY KEY, total numeric(12,2), note text, body text, raw bytea, doc jsonb, tags text[], marks int[]);
    ALTER TABLE orders ALTER body SET STORAGE EXTERNAL, ALTER raw SET STORAGE EXTERNAL, ALTER doc SET STORAGE EXTERNAL,
        ALTER tags SET STORAGE EXTERNAL, ALTER marks SET STORAGE EXTERNAL;
    CREATE TABLE lines (order_id int, sku text, quantity smallint, PRIMARY KEY (order_id, sku));
    CREATE TABLE types (id uuid PRIMARY KEY, b boolean, r real, d double precision, n numeric, day date, at timestamp,
        at3 timestamp(3), tz timestamptz, t time, span interval, bits bit(10), days date[], sums numeric(6,2)[]);
    INSERT INTO types VALUES
        (gen_random_uuid(), true, 1.1, 1e308, 12345678901234567890123456789012345678901.5, '2024-02-29', '1969-12-31 23:59:59.999999',
         '2024-01-01 10:00:00.123', '2024-01-01 10:00:00.5+02', '23:59:59.000001', '-12:34:56.123456', B'0100000101', '{2024-01-01,NULL}', '{1.50}'),
        (gen_random_uuid(), false, 'NaN', '-Infinity', -0.000001, 'infinity', 'infinity', '-infinity', '-infinity', '00:00', '838:59:59', NULL, '{}', NULL),
        (gen_random_uuid(), NULL, NULL, NULL, NULL, '-infinity', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
    CREATE SEQUENCE ids;
    CREATE PROCEDURE place(count int) LANGUAGE sql AS $$
        INSERT INTO orders SELECT id, random() * 1000, 'é "q" \ ' || id, big, big::bytea, jsonb_build_array(big), ARRAY[big], array_fill(id::int, ARRAY[600])
        FROM (SELECT nextval('ids') AS id, repeat(md5(random()::text || n), 80) AS big FROM generate_series(1, count) n) AS new
    $$;
    CREATE PROCEDURE trade() LANGUAGE sql AS $$
        CALL place(2);
        UPDATE orders SET total = total + 1 WHERE id IN (SELECT id FROM orders ORDER BY random() LIMIT 12);
        UPDATE orders SET body = reverse(body) WHERE id = (SELECT id FROM orders ORDER BY random() LIMIT 1);
        UPDATE orders SET id = nextval('ids') WHERE id IN (SELECT id FROM orders ORDER BY random() LIMIT 2);
        DELETE FROM orders WHERE id IN (SELECT id FROM orders ORDER BY random() LIMIT 2);
        INSERT INTO lines VALUES (random() * 20, chr(97 + (random() * 3)::int), 1) ON CONFLICT (order_id, sku) DO UPDATE SET quantity = lines.quantity + 1;
        DELETE FROM lines WHERE quantity > 3;
    $$;
    CALL place(200);
    INSERT INTO lines VALUES (1, 'a', 1), (1, 'b', 2);
"#;

/// Both must have the source's rows; PostgreSQL also in every type's own text form.
fn wait_until_equal(source: &Db, [sqlite, postgres]: &[World; 2]) {
    let same =
        |mirror: &World, theirs: &str, ours: &str| mirror.db.wait_for_rows(ours, || source.rows(theirs));
    let lines = "SELECT order_id, sku, quantity FROM lines ORDER BY 1, 2";
    let types = "SELECT id, b, r, d, n, day, at, at3, tz, t, span, bits, days, sums FROM types ORDER BY 1";
    let orders = "SELECT id, total, note, body, raw, doc, tags, marks FROM orders ORDER BY 1";
    for sql in [lines, types, orders] {
        same(postgres, sql, sql);
    }
    same(sqlite, lines, lines);
    same(sqlite, &orders.replace("tags, marks", "to_json(tags), to_json(marks)"), orders);
}

#[test]
#[ignore = "needs Kafka, Debezium and PostgreSQL"]
fn a_real_source_is_mirrored_through_crashes_a_jump_and_a_restart_of_the_index() {
    let brokers = env("FRESHET_TEST_BROKERS");
    let servers = [Private::postgres(), Private::postgres()];
    let mut mirrors = [None, Some(servers[0].address())].map(|server| World::on(Some(&brokers), server));
    let source = Db::create(Some(servers[1].address()), "shop", mirrors[0].dir.path());
    source.run(SCHEMA);
    let _connect = connect::start(
        &mirrors[0],
        &[connect::postgres(&mirrors[0].name, &source) + "provide.transaction.metadata=true"],
    );
    let pattern = format!(r"{}\..*[^l]", mirrors[0].name);
    let topic = format!("{}.public.orders", mirrors[0].name);
    for mirror in mirrors.iter_mut() {
        mirror.set(format!("stream.kafka.topic.pattern={pattern}"));
    }
    let mut running = mirrors.each_ref().map(World::start);
    wait_until_equal(&source, &mirrors);

    // Live changes, under kill -9 and a crash of the index.
    let is_over = AtomicBool::new(false);
    let url = source.url.clone();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let source = Db::at(&url);
            for _ in (0..2000).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                source.run("CALL trade()");
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        for round in 0..4 {
            for freshet in &running {
                freshet.wait_for_metric("freshet_applied_records_total", &[], |records| records > 200.0);
            }
            if round == 3 {
                servers[0].crash();
                servers[0].restart();
            } else {
                running.iter_mut().for_each(|freshet| freshet.kill());
                running = mirrors.each_ref().map(World::start);
            }
        }
        is_over.store(true, Ordering::Relaxed);
    });
    source.run("TRUNCATE lines; INSERT INTO lines VALUES (7, 'after', 1), (8, 'after', 1); UPDATE types SET b = NOT b");
    wait_until_equal(&source, &mirrors);

    // An outage of both mirrors in which rows are made whose large values the head will never see.
    for freshet in running {
        freshet.terminate();
    }
    source.run("CALL place(100)");
    for _ in 0..60 {
        source.run("CALL trade()");
    }
    source.run("CREATE TABLE marker (id int PRIMARY KEY); INSERT INTO marker VALUES (1)");
    wait_until("Debezium to send the backlog", || mirrors[0].ok(&["check"]).contains("public.marker"));
    let crawl = format!("{JUMP}.maxBackfillRecordsPerSecond=20");
    for mirror in mirrors.iter_mut() {
        mirror.set_jump(&["enable=true", "offsetThreshold=100"]);
    }
    let running = mirrors.each_ref().map(|mirror| Process::spawn(mirror.command(&["run", "-X", &crawl])));
    for mirror in mirrors.iter() {
        drop(mirror.wait_for_topic(&topic, "the jump", |topic| gaps(topic) == 3));
    }
    for _ in 0..30 {
        source.run("CALL trade()");
    }
    for mirror in &mirrors {
        mirror.wait_for_topic(&topic, "values that are still in the gap", |topic| {
            topic["unresolved_values"] != 0 && gaps(topic) == 3
        });
    }
    drop(running);
    let _running = mirrors.each_ref().map(World::start);
    wait_until_equal(&source, &mirrors);
    for mirror in mirrors.iter() {
        drop(mirror.wait_for_topic(&topic, "every value", |topic| topic["unresolved_values"] == 0));
    }
}
