//! A run on one topic of generated changes: the faults, a drain, and the verdict.

mod check;
mod faults;
mod log;
mod observe;
mod soak;
mod waiter;
mod workload;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fastrand::Rng;
use itertools::Itertools;

use self::check::History;
use self::faults::Topic;
use self::log::Log;
use self::workload::Workload;
use crate::cluster::Cluster;
use crate::fleet::Fleet;
use crate::plan::Plan;
use crate::support::db::Db;
use crate::support::{SetOnDrop, World, wait_for, wait_until};
use crate::verdict::Verdict;
use crate::{schedule, scrape};

const PARTITIONS: i32 = 4;

pub fn run(cluster: &Cluster, plan: &Plan) -> Verdict {
    let mut world = plan.world(cluster);
    world.set("table.index.by_seq=seq");
    world.set("table.column.body.type=text");
    let name = world.orders("orders", PARTITIONS).topic;
    let topic =
        Topic { name: &name, kafka: world.kafka(), workload: Workload::default(), log: Log::default() };
    topic.log.include(PARTITIONS);
    let fleet = Fleet::start(cluster, &world, plan);
    Verdict::of(plan, &fleet, |verdict| play(plan, &world, &fleet, &topic, verdict))
}

fn play(plan: &Plan, world: &World, fleet: &Fleet<'_>, topic: &Topic<'_>, verdict: &mut Verdict) {
    let Topic { name, workload, log, .. } = topic;
    let brokers = &fleet.cluster.direct;
    let is_quiet = &AtomicBool::new(false);
    let is_over = &AtomicBool::new(false);
    let (history, sizes) = std::thread::scope(|scope| {
        let producing = SetOnDrop(is_quiet);
        let watching = SetOnDrop(is_over);
        let producer = scope.spawn(|| workload.produce(brokers, name, plan.seed, is_quiet));
        scope.spawn(|| log.follow(brokers, name, is_over));
        let reader = scope.spawn(|| observe::keep_reading(&fleet.index_url, is_over));
        let waiter = scope.spawn(|| waiter::keep_waiting(fleet, log, is_quiet));
        let sizer = scope.spawn(|| soak::keep_sizing(plan, &fleet.index_url, is_quiet));
        let scraper = scope.spawn(|| scrape::keep_scraping(fleet, is_over));
        wait_until("every controller to have caught up", || has_settled(&world.db, fleet.size()));

        let round = || crate::faults::common(plan, fleet).into_iter().chain(topic.faults()).collect();
        verdict
            .count("faults", schedule::inflict(plan, fleet, round, |random| burst(plan, workload, random)));
        drop(producing);
        producer.join().unwrap();
        let ends = drain(topic, &world.db);
        let waits = waiter.join().unwrap();
        // The last release has no `/wait`, and a range that is lost before the upgrade ends every later wait.
        if !plan.scene.upgrades || !waits.figures.is_empty() {
            verdict.add("wait", waits);
        }
        verdict.require_clean_stop(fleet);
        world.catch_up();
        drop(watching);
        let history = History {
            readings: reader.join().unwrap(),
            scrapes: scraper.join().unwrap(),
            log: log.changes.lock().clone(),
            ends,
            deleted_to: log.deleted_to.lock().clone(),
            acked_ms: workload.acked_ms.lock().clone(),
            table: world.db.rows("SELECT id, seq, body FROM orders"),
            store: fleet.store.clone(),
            expired_ms: plan.expired_ms(),
        };
        (history, sizer.join().unwrap())
    });
    history.check(verdict);
    soak::check(plan, &history.scrapes, &sizes, verdict);
    verdict.require_success(fleet, &["verify"]);
    // The brokers' default is one replica, with which commands would not outlast a broker.
    let replicas = fleet.cluster.replicas(&format!("{}.control", world.name));
    verdict.require(replicas == 3, || format!("the control topic has {replicas} replicas"));
    verdict.count("transactions aborted", workload.aborted.load(Relaxed));
}

fn has_settled(db: &Db, controllers: usize) -> bool {
    let Some(reading) = observe::read(db, &mut HashMap::new()) else { return false };
    let owners: Option<Vec<String>> =
        reading.ledgers.into_values().map(|ledger| ledger.settled_owner).collect();
    owners.is_some_and(|owners| owners.iter().unique().count() == controllers)
}

fn burst(plan: &Plan, workload: &Workload, random: &mut Rng) {
    // A truncate leaves fewer rows to compare at the end, but without any a soak's table would grow.
    let may_truncate = plan.soak.is_some() || plan.seed % 4 >= 2;
    workload.truncates.fetch_or(may_truncate && random.u8(..5) == 0, Relaxed);
    // Some are large enough for batches to go by COPY, in turns and over several connections.
    workload.burst.store(random.u64(..6000) * if random.u8(..6) == 0 { 8 } else { 1 }, Relaxed);
}

/// Waits until the checker and the ledger have both reached the end of the log, and returns that.
fn drain(topic: &Topic<'_>, db: &Db) -> BTreeMap<i32, i64> {
    wait_for("the controllers to catch up", || {
        let ends = topic.kafka.ends(topic.name, topic.log.partitions())?;
        let ledgers = observe::read(db, &mut HashMap::new())?.ledgers;
        let complete = ledgers.iter().map(|(partition, ledger)| (*partition, ledger.complete_to()));
        let is_drained = ends == complete.collect() && ends == *topic.log.read_to.lock();
        if is_drained { Some(ends) } else { None }
    })
}
