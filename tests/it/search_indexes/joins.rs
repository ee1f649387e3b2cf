//! Documents that embed a parent and children.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{JOINED, Shop, delete, put, truncate};
use crate::support::db::Backend;
use crate::support::search::Documents;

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
