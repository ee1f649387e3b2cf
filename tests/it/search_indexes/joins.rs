//! Documents that embed a parent and children.

use std::collections::BTreeMap;
use std::sync::mpsc;

use serde_json::{Value, json};

use super::{JOINED, Shop, delete, put, truncate};
use crate::support::db::{Backend, Db};
use crate::support::search::{Documents, Proxy};
use crate::support::wait_until;

fn customer(id: i64, name: &str, visits: i64) -> String {
    put("customers", json!({"id": id, "name": name, "visits": visits}))
}

fn order(id: i64, customer: i64) -> String {
    put("orders", json!({"id": id, "customer_id": customer}))
}

fn line(id: i64, order: i64, sku: &str, picked: bool) -> String {
    put("lines", json!({"id": id, "order_id": order, "sku": sku, "picked": picked}))
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_change_rewrites_the_documents_that_hold_it_and_no_others() {
    for backend in Backend::BOTH {
        let shop = Shop::new(backend, JOINED);
        let Shop { world, search, .. } = &shop;
        shop.send([customer(1, "Ash", 0), order(1, 1), order(2, 1), order(3, 2)]);
        world.catch_up();
        assert_eq!(
            search.documents()["3"],
            json!({"id": 3, "customer_id": 2, "customer": null, "lines": []})
        );
        assert!(world.ok(&["status"]).contains("there is no table lines"));

        let _freshet = world.start();
        shop.apply([line(1, 1, "pan", false), line(2, 1, "lid", false)]);
        let lines = json!([{"id": 1, "sku": "pan"}, {"id": 2, "sku": "lid"}]);
        assert_eq!(
            search.documents()["1"],
            json!({"id": 1, "customer_id": 1, "customer": {"name": "Ash"}, "lines": lines})
        );

        let versions = || {
            ["1", "2", "3"].map(|id| {
                search.server.ok("GET", &format!("{}/_doc/{id}", search.name), Value::Null)["_version"]
                    .clone()
            })
        };
        let rewritten = |lines: &[String]| {
            let before = versions();
            shop.apply(lines.to_vec());
            (1..)
                .zip(before.iter().zip(versions()))
                .filter(|(_, (old, new))| *old != new)
                .map(|(id, _)| id)
                .collect::<Vec<i32>>()
        };
        assert_eq!(rewritten(&[customer(1, "Ash", 5), line(1, 1, "pan", true)]), [0; 0]);
        assert_eq!(rewritten(&[customer(1, "Elm", 5)]), [1, 2]);
        assert_eq!(rewritten(&[line(2, 3, "lid", false)]), [1, 3]);
        assert_eq!(search.ids(json!({"match": {"lines.sku": "lid"}})), ["3"]);
        assert_eq!(rewritten(&[customer(2, "Oak", 0)]), [3]);
        assert_eq!(rewritten(&[truncate("lines")]), [1, 3]);
        assert_eq!(rewritten(&[delete("customers", 1)]), [1, 2]);
        assert_eq!(search.ids(json!({"exists": {"field": "customer.name"}})), ["3"]);
        world.ok(&["verify"]);
    }
}

/// What the source has.
#[derive(Default)]
struct Model {
    customers: BTreeMap<i64, String>,
    /// Each one's customer.
    orders: BTreeMap<i64, i64>,
    /// Each one's order and product.
    lines: BTreeMap<i64, (i64, String)>,
}

impl Model {
    /// Returns the change, and the number of its table.
    fn change(&mut self, random: &mut fastrand::Rng) -> (usize, String) {
        let (id, other, text) = (random.i64(0..30), random.i64(0..30), format!("w{}", random.u8(..4)));
        match (random.u8(..3), random.u8(..5) == 0) {
            (0, true) => {
                self.customers.remove(&id);
                (0, delete("customers", id))
            }
            (0, false) => {
                self.customers.insert(id, text.clone());
                (0, customer(id, &text, other))
            }
            (1, true) => {
                self.orders.remove(&id);
                (1, delete("orders", id))
            }
            (1, false) => {
                self.orders.insert(id, other);
                (1, order(id, other))
            }
            (_, true) => {
                self.lines.remove(&id);
                (2, delete("lines", id))
            }
            (_, false) => {
                self.lines.insert(id, (other % 8, text.clone()));
                (2, line(id, other % 8, &text, random.bool()))
            }
        }
    }

    fn documents(&self) -> Documents {
        let document = |(id, customer_id): (&i64, &i64)| {
            let customer = self.customers.get(customer_id).map(|name| json!({"name": name}));
            let own = self.lines.iter().filter(|(_, (order, _))| order == id);
            let lines: Vec<Value> = own.map(|(id, (_, sku))| json!({"id": id, "sku": sku})).collect();
            (
                id.to_string(),
                json!({"id": id, "customer_id": customer_id, "customer": customer, "lines": lines}),
            )
        };
        self.orders.iter().map(document).collect()
    }
}

/// Each table has a topic of its own, so on PostgreSQL a customer changes while its new order is being inserted.
#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn random_changes_to_three_topics_end_in_their_join() {
    for backend in Backend::BOTH {
        let shop = Shop::new(backend, &format!("{JOINED}\nsearch.refresh.interval=50ms"));
        let topics = ["customers", "orders", "lines"].map(|table| shop.world.orders(table, 2).topic);
        let _freshet = shop.world.start();
        let writer = shop.world.kafka().writer();
        let (mut model, mut random) = (Model::default(), fastrand::Rng::with_seed(1));
        for changes in [200, 3, 3, 10, 10, 30, 30, 100] {
            for _ in 0..changes {
                let (table, line) = model.change(&mut random);
                let (key, value) = line.split_once('\t').unwrap();
                writer.send(&topics[table], key, Some(value.as_bytes()));
            }
            writer.flush();
            shop.apply([]);
            assert_eq!(shop.search.documents(), model.documents());
        }
    }
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_parent_with_more_dependants_than_a_round_reaches_them_all() {
    const ORDERS: i64 = 4500;
    for backend in Backend::BOTH {
        let shop = Shop::new(backend, JOINED);
        shop.send(
            [customer(1, "Ash", 0), line(1, 1, "pan", false)]
                .into_iter()
                .chain((0..ORDERS).map(|id| order(id, 1))),
        );
        shop.world.catch_up();
        let first = shop.search.shown();
        shop.send([customer(1, "Elm", 0)]);
        shop.world.catch_up();
        assert_eq!(shop.search.count(json!({"match": {"customer.name": "Elm"}})), Some(ORDERS as u64));
        assert_eq!(shop.search.shown(), first);
    }
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_link_of_another_type_than_its_key_is_refused_with_a_remedy_that_works() {
    let shop = Shop::new(Backend::Postgres, JOINED);
    let Shop { world, search, .. } = &shop;
    shop.send([customer(7, "Ash", 0), put("orders", json!({"id": 1, "customer_id": "7"}))]);
    let refusal = world.fails(&["run", "--until-caught-up"]);
    let remedy = refusal.split('`').find(|part| part.starts_with("freshet table retype")).expect(&refusal);
    world.ok(&remedy.split(' ').skip(1).collect::<Vec<_>>());
    world.catch_up();
    assert_eq!(search.documents()["1"]["customer"], json!({"name": "Ash"}));
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn parents_that_fill_a_round_do_not_keep_an_older_change_out_of_it() {
    let mut shop = Shop::new(Backend::Sqlite, JOINED);
    let proxy = Proxy::before(&shop.search.server, &mut shop.world);
    let _freshet = shop.world.start();
    shop.apply((0..3).map(|id| customer(id, "Ash", 0)).chain((0..9000).map(|id| order(id, id % 3))));
    proxy.intercept(|_| Some((503, "away".into())));
    shop.world.wait_for_search("the outage", |it| !it["error"].is_null());
    shop.apply_to_tables([order(99_999, 7)]);
    for id in 0..3 {
        shop.apply_to_tables([customer(id, "Elm", 0)]);
    }
    let (tell, told) = mpsc::channel();
    proxy.intercept(move |request| request.is_bulk().then(|| tell.send(request.body.clone())).and(None));
    shop.apply([]);
    let before =
        told.try_iter().take_while(|body| !body.contains("99999")).map(|body| body.lines().count() / 2);
    assert!(before.sum::<usize>() < 5000);
    assert_eq!(shop.search.count(json!({"match": {"customer.name": "Elm"}})), Some(9000));
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn an_order_that_is_committed_after_its_customers_change_was_sent_has_that_change() {
    let shop = Shop::new(Backend::Postgres, JOINED);
    let Shop { world, search, .. } = &shop;
    let _freshet = world.start();
    shop.apply([customer(1, "Ash", 0), order(1, 2)]);
    // This holds the order's transaction open after it has written its row and its entry.
    let holder = Db::at(&world.db.url);
    holder.run(
        "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON orders INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold();
         SELECT pg_advisory_lock(1)",
    );
    shop.send([order(2, 1)]);
    let waits =
        "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()";
    wait_until("the order's commit to wait", || world.db.has(waits));
    world.file("customer.tsv", &customer(1, "Elm", 0));
    world.ok(&["load", "customer.tsv"]);
    wait_until("the customer's change to be sent", || !world.db.has("SELECT 1 FROM _freshet_outbox"));
    drop(holder);
    shop.apply([]);
    assert_eq!(search.documents()["2"]["customer"], json!({"name": "Elm"}));
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_padded_link_leads_to_a_key_of_plain_text() {
    for backend in Backend::BOTH {
        let mut shop =
            Shop::new(backend, "search.table=a\nsearch.children.b.table=b\nsearch.children.b.on=a_id");
        shop.world.set("table.column.a_id.type=char");
        shop.send([put("a", json!({"id": "ab"}))]);
        for n in [1, 2] {
            shop.send([put("b", json!({"id": 1, "a_id": "ab  ", "n": n}))]);
            shop.world.catch_up();
            assert_eq!(shop.search.documents()["ab"]["b"][0]["n"], n);
        }
    }
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and a search server"]
fn a_misspelt_or_renamed_table_takes_nothing_from_readers_unless_that_is_forced() {
    let shop = Shop::new(Backend::Sqlite, JOINED);
    let Shop { world, search, .. } = &shop;
    shop.send([customer(1, "Ash", 0), order(1, 1), line(1, 1, "pan", false)]);
    world.catch_up();
    let whole = search.documents();
    let is_refused = |lost: &str| {
        assert!(world.fails(&["run", "--until-caught-up"]).contains(&format!("since there is no {lost}")));
        assert_eq!(search.documents(), whole);
    };
    search.redescribe(world, &JOINED.replace("columns=name", "columns=nmae"));
    assert!(
        world.ok(&["check"]).contains(&format!("warning search index {}: there is no column", search.name))
    );
    is_refused("column nmae");
    search.redescribe(world, JOINED);
    world.ok(&["table", "rename", "lines", "items"]);
    is_refused("table lines");

    search.redescribe(world, &JOINED.replace("table=lines", "table=items"));
    world.catch_up();
    assert_eq!(search.documents(), whole);
    search.redescribe(world, JOINED);
    let _freshet = world.start();
    world.wait_for_search("the refusal", |it| !it["error"].is_null());
    world.ok(&["search", "rebuild", "--force", &search.name]);
    assert_eq!(search.documents()["1"]["lines"], json!([]));
}
