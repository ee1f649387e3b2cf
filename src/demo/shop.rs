//! An imaginary shop. It reports each change to its orders as Debezium would, and keeps the table that
//! Freshet's must equal.

use std::collections::BTreeMap;

use crate::model::Value;
use crate::telemetry::now_ms;

const STATUSES: [&str; 4] = ["placed", "paid", "packed", "shipped"];
const CUSTOMERS: i64 = 20_000;

pub struct Shop {
    random: fastrand::Rng,
    orders: BTreeMap<i64, Order>,
    pub next_id: i64,
    lsn: u64,
}

#[derive(Clone, Copy)]
struct Order {
    customer_id: i64,
    status: &'static str,
    cents: i64,
}

/// A Kafka record's key and value.
pub struct Message {
    pub key: String,
    pub value: String,
}

impl Order {
    fn total(self) -> String {
        format!("{}.{:02}", self.cents / 100, self.cents % 100)
    }
}

impl Shop {
    pub fn new() -> Self {
        Self { random: fastrand::Rng::with_seed(1), orders: BTreeMap::new(), next_id: 1, lsn: 0 }
    }

    pub fn place(&mut self) -> Message {
        let order = Order {
            customer_id: self.random.i64(1..=CUSTOMERS),
            status: STATUSES[0],
            cents: self.random.i64(100..50_000),
        };
        let id = self.next_id;
        self.next_id += 1;
        self.orders.insert(id, order);
        self.message("c", id, Some(order))
    }

    /// A new order, a step in an order's life, or a cancellation.
    pub fn change(&mut self) -> Message {
        let chosen = self.orders.range(self.random.i64(0..self.next_id)..).next();
        match (chosen.map(|(id, order)| (*id, *order)), self.random.u8(..100)) {
            (Some((id, _)), 0..5) => {
                self.orders.remove(&id);
                self.message("d", id, None)
            }
            (Some((id, order)), 5..75) => {
                let order = Order { status: STATUSES[self.random.usize(1..STATUSES.len())], ..order };
                self.orders.insert(id, order);
                self.message("u", id, Some(order))
            }
            _ => self.place(),
        }
    }

    fn message(&mut self, op: &str, id: i64, order: Option<Order>) -> Message {
        self.lsn += 1;
        let after = order.map_or("null".into(), |order| {
            format!(
                r#"{{"id":{id},"customer_id":{},"status":"{}","total":"{}"}}"#,
                order.customer_id,
                order.status,
                order.total()
            )
        });
        let source = format!(
            r#"{{"db":"shop","schema":"public","table":"orders","lsn":{},"ts_ms":{}}}"#,
            self.lsn,
            now_ms()
        );
        Message {
            key: format!(r#"{{"id":{id}}}"#),
            value: format!(r#"{{"before":null,"after":{after},"source":{source},"op":"{op}"}}"#),
        }
    }

    /// `id, customer_id, status, total` of every order, by id.
    pub fn rows(&self) -> impl Iterator<Item = [Value<'static>; 4]> {
        self.orders.iter().map(|(id, order)| {
            [(*id).into(), order.customer_id.into(), order.status.into(), order.total().into()]
        })
    }
}
