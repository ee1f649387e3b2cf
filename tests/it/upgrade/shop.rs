//! The source database of the upgrade tests: two tables, each with a topic.

use crate::support::db::Db;
use crate::support::documents::{Documents, KeyType, send};
use crate::support::kafka::Writer;
use crate::support::orders::Orders;
use crate::support::{World, gaps};

/// Of each topic. It is odd, so that two controllers with equal shares must split a topic between them.
pub const PARTITIONS: i32 = 3;
const ORDER_KEYS: i64 = 500;
/// Random changes keep to the documents from this number on. Lower ones are for a test's own cases.
const FIRST_RANDOM: i64 = 100;

pub struct Shop {
    /// Whole rows of mixed types, with integer keys.
    pub orders: Orders,
    /// Decimal keys, left-out values and key changes.
    pub documents: Documents,
    pub documents_topic: String,
    pub writer: Writer,
    /// No number is used again, since a value may stay unresolved if a key is reused after a key change.
    next_number: i64,
    random: fastrand::Rng,
}

impl Shop {
    /// Creates the topics, and sends the first rows.
    pub fn open(world: &World) -> Self {
        let documents_topic = format!("{}.documents", world.name);
        world.kafka().create_topic(&documents_topic, PARTITIONS, &[]);
        let mut shop = Self {
            orders: world.orders("orders", PARTITIONS).with_schema(),
            documents: Documents::new("documents", KeyType::Decimal),
            documents_topic,
            writer: world.kafka().writer(),
            next_number: FIRST_RANDOM,
            random: fastrand::Rng::with_seed(1),
        };
        shop.orders.insert(&shop.writer, 0..200);
        for _ in 0..200 {
            shop.insert_document();
        }
        shop.send_documents();
        shop
    }

    pub fn topics(&self) -> [String; 2] {
        [self.documents_topic.clone(), self.orders.topic.clone()]
    }

    /// Makes this many random changes to each table.
    pub fn churn(&mut self, changes: usize) {
        self.orders.churn(&self.writer, changes, ORDER_KEYS);
        for _ in 0..changes {
            let numbers: Vec<i64> =
                self.documents.rows.range(FIRST_RANDOM..).map(|(number, _)| *number).collect();
            let number = self.random.choice(numbers).unwrap();
            match self.random.u8(..20) {
                0..3 => self.insert_document(),
                3..5 => self.documents.delete(number),
                5..7 => {
                    let new_number = self.take_number();
                    self.documents.change_key(number, new_number);
                }
                7..11 => self.documents.write(number, &format!("revision {:x}", self.random.u32(..))),
                _ => self.documents.touch(number),
            }
        }
        self.send_documents();
    }

    pub fn send_documents(&mut self) {
        send(&self.writer, &self.documents_topic, &self.documents.take());
    }

    #[track_caller]
    pub fn assert_mirrored(&self, db: &Db) {
        self.documents.assert_mirrored(db);
        assert!(self.orders.is_mirrored(db), "orders differs from its source");
    }

    /// What `freshet verify` prints if it has checked every row and found no fault.
    pub fn verified(&self) -> String {
        let documents = self.documents.rows.len();
        let orders = self.orders.rows.len();
        format!("documents: {documents} rows equal, 0 not\norders: {orders} rows equal, 0 not\n")
    }

    fn insert_document(&mut self) {
        let number = self.take_number();
        self.documents.write(number, &format!("document {number}"));
    }

    fn take_number(&mut self) -> i64 {
        self.next_number += 1;
        self.next_number
    }
}

#[track_caller]
pub fn wait_for_gaps(world: &World, topics: &[String], count: i32) {
    for topic in topics {
        world.wait_for_topic(topic, &format!("{count} gaps"), |topic| gaps(topic) == count as usize);
    }
}

/// Waits until each head has passed every record that Kafka has now.
#[track_caller]
pub fn wait_for_heads(world: &World, topics: &[String]) {
    for topic in topics {
        let ends = world.kafka().ends(topic, PARTITIONS).unwrap();
        world.wait_for_topic(topic, "the heads to reach the end", |topic| {
            ends.iter().all(|(&partition, &end)| {
                topic["partitions"][partition as usize]["head"].as_i64() >= Some(end)
            })
        });
    }
}

/// Every column of both tables, versions included, for comparing two indexes on one kind of database.
pub fn all_rows(db: &Db) -> Vec<String> {
    let mut rows = db.rows("SELECT * FROM documents ORDER BY id");
    rows.extend(db.rows("SELECT * FROM orders ORDER BY id"));
    rows
}
