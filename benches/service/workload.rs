//! The topics that the benchmarks read, and the indexes that they fill.

use crate::report::scaled;
use crate::support::World;
use crate::support::db::Backend;
use crate::support::kafka::Writer;
use crate::support::orders::Orders;

pub const PARTITIONS: i32 = 8;
/// The ids of the rows that end the partitions start here.
pub const LAST_IDS: i64 = 2_000_000_000;

/// A topic of JSON with schema, and the world that owns it.
pub struct Workload {
    pub source: World,
    pub orders: Orders,
}

pub fn keys() -> i64 {
    scaled(250_000) as i64
}

/// Batches of about the size that a busy connector sends.
pub fn bulk_writer(world: &World) -> Writer {
    Writer::new(&world.kafka().brokers, &[("linger.ms", "50"), ("batch.size", "500000")])
}

impl Workload {
    /// Inserts of `keys` rows, then changes to random ones, until there are `events` in all.
    pub fn new(keys: i64, events: usize) -> Self {
        let source = World::new(Backend::Sqlite);
        let mut orders = source.orders("orders", PARTITIONS).with_schema();
        let mut writer = bulk_writer(&source);
        orders.insert(&writer, 0..keys);
        orders.churn(&writer, events - keys as usize, keys);
        // A reader can tell cheaply from these that all of the topic is in the table.
        for partition in 0..PARTITIONS {
            writer.partition = Some(partition);
            orders.upsert(&writer, LAST_IDS + i64::from(partition));
        }
        writer.flush();
        Self { source, orders }
    }

    pub fn churn() -> Self {
        Self::new(keys(), scaled(1_000_000))
    }

    pub fn unique() -> Self {
        Self::new(scaled(1_000_000) as i64, scaled(1_000_000))
    }
}

/// A fresh index for a topic that another world owns.
pub fn mirror(backend: Backend, topic: &str) -> World {
    let mut world = World::new(backend);
    world.set(format!("stream.kafka.topic.name={topic}"));
    world.set("table.index.by_customer=customer_id");
    world.set("segment.store=none");
    world
}
