//! Search indexes on an OpenSearch of the test's own, which it may restart or give small limits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::search_indexes::faults::{behind_proxy, hold_a_write, release_and_see_it_undone};
use crate::search_indexes::{Shop, delete, note};
use crate::support::db::{Backend, Db};
use crate::support::search::{Documents, Search, Server};
use crate::support::services::Private;
use crate::support::{SetOnDrop, World, connect, wait_until};

#[test]
#[ignore = "needs Kafka, PostgreSQL and micromamba"]
fn a_write_that_is_held_over_a_delete_and_a_restart_is_undone() {
    let private = Private::search("");
    let (shop, proxy, _freshet) = behind_proxy(&Server::at(private.address()), Backend::Postgres, "");
    let held = hold_a_write(&shop, &proxy, note(1, "late"));
    shop.apply([delete("t", 1)]);
    shop.search.server.ok("POST", &format!("{}/_flush", shop.search.name), Value::Null);
    private.crash();
    private.restart();
    release_and_see_it_undone(&shop, &held);
}

#[test]
#[ignore = "needs Kafka and micromamba"]
fn requests_stay_within_the_servers_limits() {
    // The first is answered with 413, and the second with 429.
    for settings in ["http.max_content_length: 40kb", "indexing_pressure.memory.limit: 40kb"] {
        let private = Private::search(settings);
        let shop = Shop::on(&Server::at(private.address()), Backend::Sqlite, "search.table=t");
        shop.send((0..2000).map(|id| note(id, &"word ".repeat(if id == 7 { 10_000 } else { 50 }))));
        assert!(
            shop.world.fails(&["run", "--until-caught-up"]).contains("7: it is larger than a request"),
            "{settings}"
        );
        assert_eq!(shop.search.count(json!({"match_all": {}})), Some(1999));
    }
}

const SCHEMA: &str = "
    CREATE TABLE customers (id int PRIMARY KEY, name text, story text);
    CREATE TABLE orders (id bigint PRIMARY KEY, customer_id int, total numeric(12,2), body text);
    CREATE TABLE lines (id bigserial PRIMARY KEY, order_id bigint, sku text);
    ALTER TABLE customers ALTER story SET STORAGE EXTERNAL;
    ALTER TABLE orders ALTER body SET STORAGE EXTERNAL;
    CREATE SEQUENCE ids;
    CREATE FUNCTION large() RETURNS text LANGUAGE sql AS $$ SELECT repeat(md5(random()::text) || ' ', 80) $$;
    CREATE FUNCTION some_order() RETURNS bigint LANGUAGE sql AS $$ SELECT id FROM orders ORDER BY random() LIMIT 1 $$;
    CREATE PROCEDURE trade() LANGUAGE sql AS $$
        INSERT INTO orders SELECT nextval('ids'), random() * 30, random() * 1000, large() FROM generate_series(1, 2);
        INSERT INTO lines (order_id, sku) SELECT some_order(), md5(random()::text) FROM generate_series(1, 3);
        UPDATE customers SET name = md5(random()::text) WHERE id = (SELECT (random() * 30)::int);
        UPDATE orders SET total = total + 1 WHERE id IN (SELECT id FROM orders ORDER BY random() LIMIT 8);
        UPDATE orders SET customer_id = random() * 30 WHERE id = (SELECT some_order());
        UPDATE orders SET id = nextval('ids') WHERE id = (SELECT some_order());
        UPDATE lines SET order_id = some_order() WHERE id IN (SELECT id FROM lines ORDER BY random() LIMIT 2);
        DELETE FROM lines WHERE id = (SELECT id FROM lines ORDER BY random() LIMIT 1);
        DELETE FROM orders WHERE id = (SELECT some_order());
    $$;
    INSERT INTO customers SELECT id, 'name', large() FROM generate_series(0, 25) AS id;
    CALL trade(); CALL trade();";

const JOIN: &str = "SELECT json_build_object('id', id, 'customer_id', customer_id, 'total', total::text, 'body', body,
    'customer', (SELECT to_json(c) FROM customers c WHERE c.id = customer_id),
    'lines', (SELECT coalesce(json_agg(l ORDER BY l.id), '[]') FROM lines l WHERE order_id = o.id)) FROM orders o";

fn joined(source: &Db) -> Documents {
    let documents = source.rows(JOIN).into_iter().map(|row| serde_json::from_str::<Value>(&row).unwrap());
    documents.map(|document| (document["id"].to_string(), document)).collect()
}

#[test]
#[ignore = "needs Kafka, Debezium, PostgreSQL and micromamba"]
fn three_real_tables_end_as_their_join_through_a_jump_a_kill_a_freeze_and_a_restart() {
    let (private, source_server) = (Private::search(""), Private::postgres());
    let mut world = World::new(Backend::Postgres);
    let properties = "search.table=orders
        search.parent.customer.table=customers
        search.parent.customer.on=customer_id
        search.children.lines.table=lines
        search.children.lines.on=order_id";
    let search = Search::describe(&mut world, &Server::at(private.address()), properties);
    world.set_jump(&[
        "enable=true",
        "offsetThreshold=200",
        "cooldownSeconds=1",
        "maxBackfillRecordsPerSecond=500",
    ]);
    let source = Db::create(Some(source_server.address()), "shop", world.dir.path());
    source.run(SCHEMA);
    let _connect = connect::start(&world, &[connect::postgres(&world.name, &source)]);
    let mut first = world.start();
    search.wait_for(|| joined(&source));

    let is_over = AtomicBool::new(false);
    let (url, topic) = (source.url.clone(), format!("{}.public.orders", world.name));
    let _running = std::thread::scope(|scope| {
        let _end = SetOnDrop(&is_over);
        scope.spawn(|| {
            let source = Db::at(&url);
            for _ in (0..5000).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                source.run("CALL trade()");
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        let sends = |freshet: &crate::support::process::Process| {
            let before = freshet.metrics().sum("freshet_search_documents_total", &[]).unwrap_or(0.0);
            freshet.wait_for_metric("freshet_search_documents_total", &[], |sent| sent > before + 200.0);
        };
        sends(&first);
        first.kill();
        let produced = || world.kafka().ends(&topic, 3).map_or(0, |ends| ends.values().sum::<i64>());
        let at_kill = produced();
        wait_until("a backlog", || produced() > at_kill + 2000);
        let second = world.start();
        world.wait_for_topic(&topic, "a jump", |topic| topic["jumps"].as_u64() > Some(0));
        sends(&second);

        second.signal("STOP");
        let third = world.start();
        sends(&third);
        second.signal("CONT");
        second.wait_for_log("stopped following");

        private.crash();
        world.wait_for_search("the outage", |it| !it["error"].is_null());
        private.restart();
        sends(&third);
        [second, third]
    });
    search.wait_for(|| joined(&source));
    world.ok(&["wait", "--timeout", "120"]);
    world.ok(&["verify"]);
    assert_eq!(world.status()["search"][0]["set_aside"], 0);
}
