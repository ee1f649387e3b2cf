//! What one run is made of.

use std::path::PathBuf;
use std::time::Duration;

use crate::cluster::{CONTROLLERS, Cluster};
use crate::support::{World, now_ms};

pub const MEMORY_LIMIT_MIB: u64 = 64;
/// How long a soak's archive keeps every change. Until changes expire, the ledger's list of segments has to grow.
const SOAK_HISTORY_MS: i64 = 5 * 60_000;
/// Intervals are short, so that segments, compaction, sweeps and jumps all happen between one fault and the next.
const PROPERTIES: [&str; 5] = [
    "table.delete.marker.grace=1s",
    "realtime.segment.flush.threshold.time=3s",
    "segment.compaction.interval=10s",
    "segment.sweep.grace=1m",
    "controller.realtime.offsetAutoReset.maxBackfillCollisionsBeforeAutoPause=0",
];
const JUMPING: [&str; 4] =
    ["enable=true", "offsetThreshold=400", "cooldownSeconds=2", "retentionHeadroomSeconds=0"];

#[derive(Clone, Copy)]
pub enum Source {
    /// One table, whose changes a transactional producer sends. The log is the truth.
    Orders,
    /// Several tables of PostgreSQL, through Debezium. That database is the truth.
    Shop,
}

pub struct Scene {
    pub name: &'static str,
    pub source: Source,
    /// SQLite has one controller.
    pub is_sqlite: bool,
    /// Each controller's readers, and its writers for one topic.
    threads: usize,
    /// Otherwise partitions jump.
    pub has_whole_transactions: bool,
    /// The controllers begin as the last release, and are upgraded one by one among the faults.
    pub upgrades: bool,
}

const ORDERS: Scene = Scene {
    name: "orders",
    source: Source::Orders,
    is_sqlite: false,
    threads: 2,
    has_whole_transactions: false,
    upgrades: false,
};
const SHOP: Scene = Scene { name: "shop", source: Source::Shop, has_whole_transactions: true, ..ORDERS };

pub static SCENES: [Scene; 7] = [
    ORDERS,
    Scene { name: "orders-wide", threads: 4, ..ORDERS },
    Scene { name: "orders-sqlite", is_sqlite: true, ..ORDERS },
    Scene { name: "orders-upgrade", upgrades: true, ..ORDERS },
    SHOP,
    Scene { name: "shop-sqlite", is_sqlite: true, ..SHOP },
    Scene { name: "shop-jumping", has_whole_transactions: false, threads: 4, ..SHOP },
];

pub struct Plan {
    pub scene: &'static Scene,
    pub seed: u64,
    /// Rounds of faults are repeated for this long.
    pub soak: Option<Duration>,
}

impl Plan {
    pub fn controllers(&self) -> usize {
        if self.scene.is_sqlite { 1 } else { CONTROLLERS }
    }

    /// Compaction may have removed changes from before this time. `None` if the archive must have them all.
    pub fn expired_ms(&self) -> Option<i64> {
        self.soak.map(|_| now_ms() - SOAK_HISTORY_MS)
    }

    /// A new index and group, with the properties that do not depend on the source.
    pub fn world(&self, cluster: &Cluster) -> World {
        let Scene { is_sqlite, threads, has_whole_transactions, .. } = *self.scene;
        let mut world = World::on(Some(&cluster.direct), (!is_sqlite).then(|| cluster.postgres.address()));
        world.properties.extend(PROPERTIES.map(String::from));
        world.set(format!("segment.store={}", store_of(&world).display()));
        world.set(format!("memory.limit={MEMORY_LIMIT_MIB}MiB"));
        world.set(format!("decode.threads={threads}"));
        if self.soak.is_some() {
            world.set(format!("segment.history={SOAK_HISTORY_MS}ms"));
        }
        if !is_sqlite {
            world.set(format!("index.writers.per.topic={threads}"));
        }
        if !has_whole_transactions {
            world.set_jump(&JUMPING);
            // With a cap, a gap stays open during the next faults. Without one, backfill's batches are large.
            let cap = if self.seed.is_multiple_of(2) { 2000 } else { 0 };
            world.set_jump(&[&format!("maxBackfillRecordsPerSecond={cap}")]);
        }
        world
    }
}

pub fn store_of(world: &World) -> PathBuf {
    world.dir.path().canonicalize().unwrap().join("store")
}
