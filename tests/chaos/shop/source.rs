//! The shop's database, the load on it, and the Debezium connector that captures it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::support::db::Db;
use crate::support::process::Process;
use crate::support::{World, connect, env, wait_until};

pub const TABLES: [&str; 5] = ["customers", "orders", "lines", "visits", "stock"];
pub const PARTITIONS: i32 = 3;
const PAUSE: Duration = Duration::from_millis(80);

pub struct Source {
    pub url: String,
    /// Transactions to run with no pause between them.
    pub burst: AtomicU64,
    connector: String,
    worker: Mutex<Worker>,
}

struct Worker {
    process: Process,
    /// It has the worker's files, and drops the source's database at the end.
    world: World,
}

impl Source {
    /// Creates the database on this server, and the topics of `mirror`.
    pub fn start(server: String, mirror: &World, has_metadata: bool) -> Self {
        let world = World::on(Some(&mirror.kafka().brokers), Some(server));
        world.db.run(include_str!("source.sql"));
        let prefix = &mirror.name;
        for table in TABLES {
            mirror.kafka().create_topic(&format!("{prefix}.public.{table}"), PARTITIONS, &[]);
        }
        if has_metadata {
            mirror.kafka().create_topic(&format!("{prefix}.transaction"), 1, &[]);
        }
        let connector = connect::postgres(prefix, &world.db)
            + &format!(
                "schema.include.list=public\npublication.autocreate.mode=filtered\nprovide.transaction.metadata={has_metadata}\n"
            );
        let process = launch(&world, &connector);
        Self {
            url: world.db.url.clone(),
            burst: AtomicU64::new(0),
            connector,
            worker: Mutex::new(Worker { process, world }),
        }
    }

    pub fn keep_changing(&self, seed: u64, is_over: &AtomicBool) {
        let db = Db::at(&self.url);
        db.run(&format!("SELECT setseed(1.0 / (1 + {seed}))"));
        while !is_over.load(Relaxed) {
            for _ in 0..=self.burst.swap(0, Relaxed) {
                db.run("SELECT step()");
            }
            std::thread::sleep(PAUSE);
        }
    }

    /// It then sends again what it had sent since it last stored its offsets.
    pub fn crash_connector(&self) {
        let Worker { process, world } = &mut *self.worker.lock();
        connect::kill(world, process);
        *process = launch(world, &self.connector);
    }
}

fn launch(world: &World, connector: &str) -> Process {
    connect::start_storing_often(world, &format!("{}/*", env("FRESHET_TEST_JARS")), connector)
}

/// A database with a replication slot cannot be dropped, and the slot would keep the log of every later run.
impl Drop for Worker {
    fn drop(&mut self) {
        self.process.kill();
        let drop_slots = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots";
        wait_until("the slot to be dropped", || self.world.db.try_rows(drop_slots).is_ok());
    }
}
