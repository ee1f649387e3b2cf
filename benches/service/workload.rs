//! The topics that the benchmarks read, and the indexes that they fill.

use std::collections::HashMap;

use crate::meter::table_mib;
use crate::report::scaled;
use crate::support::World;
use crate::support::db::{Backend, Db};
use crate::support::kafka::Writer;
use crate::support::orders::Orders;
use crate::tables::INDEXED;

pub const PARTITIONS: i32 = 8;
/// The ids of the rows that end the partitions start here.
pub const LAST_IDS: i64 = 2_000_000_000;

const MIXED_TABLES: usize = 20;
/// That makes a note of about 500 bytes.
const LARGE_NOTE_REPEATS: usize = 20;

/// A topic of JSON with schema, and the world that owns it.
pub struct Workload {
    pub source: World,
    pub orders: Orders,
    /// Any other tables in the same topic.
    pub others: Vec<Orders>,
    /// The columns that each table has a secondary index on.
    pub indexed: &'static [&'static str],
}

pub fn keys() -> i64 {
    scaled(250_000) as i64
}

fn events() -> usize {
    scaled(1_000_000)
}

/// Batches of about the size that a busy connector sends.
pub fn bulk_writer(world: &World) -> Writer {
    Writer::new(&world.kafka().brokers, &[("linger.ms", "50"), ("batch.size", "500000")])
}

impl Workload {
    /// `send` sends the changes.
    fn of(tables: usize, send: impl FnOnce(&mut [Orders], &Writer)) -> Self {
        let source = World::new(Backend::Sqlite);
        let first = source.orders("orders", PARTITIONS);
        let others: Vec<Orders> =
            (1..tables).map(|n| Orders::new(&first.topic, &format!("orders{n}"))).collect();
        let mut all: Vec<Orders> = [first].into_iter().chain(others).map(Orders::with_schema).collect();
        let mut writer = bulk_writer(&source);
        send(&mut all, &writer);
        writer.flush();
        // A reader can tell cheaply from these that all of the topic is in the table.
        let mut orders = all.remove(0);
        for partition in 0..PARTITIONS {
            writer.partition = Some(partition);
            orders.upsert(&writer, LAST_IDS + i64::from(partition));
        }
        writer.flush();
        Self { source, orders, others: all, indexed: INDEXED }
    }

    /// Inserts of `keys` rows, then changes to random ones, until there are `events` in all.
    pub fn new(keys: i64, events: usize) -> Self {
        Self::of(1, |tables, writer| {
            tables[0].insert(writer, 0..keys);
            tables[0].churn(writer, events - keys as usize, keys);
        })
    }

    pub fn churn() -> Self {
        Self::new(keys(), events())
    }

    pub fn unique() -> Self {
        Self::new(events() as i64, events())
    }

    /// `unique`, with random keys.
    pub fn scattered() -> Self {
        let mut ids: Vec<i64> = (0..events() as i64).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut ids);
        Self::of(1, |tables, writer| ids.into_iter().for_each(|id| tables[0].upsert(writer, id)))
    }

    pub fn snapshot() -> Self {
        let workload = Self::of(1, |tables, writer| {
            tables[0].is_snapshot = true;
            tables[0].insert(writer, 0..events() as i64);
        });
        Self { indexed: &["customer_id", "due", "updated_at"], ..workload }
    }

    /// `churn` over interleaved tables, where a fifth of the updates leave a large column out.
    pub fn mixed() -> Self {
        let keys = keys() / MIXED_TABLES as i64;
        let mut random = fastrand::Rng::with_seed(1);
        Self::of(MIXED_TABLES, |tables, writer| {
            tables.iter_mut().for_each(|table| table.note_repeats = LARGE_NOTE_REPEATS);
            for id in 0..keys {
                tables.iter_mut().for_each(|table| table.upsert(writer, id));
            }
            for _ in keys as usize * MIXED_TABLES..events() {
                let table = &mut tables[random.usize(..MIXED_TABLES)];
                let id = random.i64(0..keys);
                match random.u8(..100) {
                    ..5 => table.delete(writer, id),
                    5..24 => table.upsert_without_note(writer, id),
                    _ => table.upsert(writer, id),
                }
            }
        })
    }

    pub fn tables(&self) -> impl Iterator<Item = &Orders> {
        [&self.orders].into_iter().chain(&self.others)
    }

    pub fn events(&self) -> f64 {
        self.tables().map(|table| table.seq as f64).sum()
    }

    pub fn table_mib(&self, db: &Db) -> f64 {
        self.tables().map(|orders| table_mib(db, &orders.table)).sum()
    }

    pub fn has_updates(&self) -> bool {
        self.orders.history.iter().any(|change| change.op == 'u')
    }

    /// The notes count too, but only a contender that knows Debezium's placeholder can get them right.
    pub fn check(&self, db: &Db) {
        for table in self.tables() {
            assert!(table.is_mirrored(db));
            let with_notes = table.history.iter().filter(|change| !change.lacks_note);
            let seqs: HashMap<i64, i64> = with_notes.map(|change| (change.id, change.seq)).collect();
            let notes = table.rows.keys().map(|&id| table.order(id, seqs[&id]).note);
            assert!(db.rows(&format!("SELECT note FROM {} ORDER BY id", table.table)).into_iter().eq(notes));
        }
    }
}

/// A fresh index for a topic that another world owns.
pub fn mirror(backend: Backend, topic: &str) -> World {
    let mut world = World::new(backend);
    world.set(format!("stream.kafka.topic.name={topic}"));
    world.set("table.index.by_customer_id=customer_id");
    world.set("segment.store=none");
    world
}
