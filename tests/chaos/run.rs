//! One seed: a fresh topic, index and fleet; the faults; a drain; the verdict.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::check::{History, MEMORY_LIMIT_MIB, Verdict};
use crate::cluster::{CONTROLLERS, Cluster};
use crate::faults::{Fault, Stage};
use crate::fleet::Fleet;
use crate::log::Log;
use crate::support::{World, now_ms, wait_for, wait_until};
use crate::workload::Workload;
use crate::{observe, soak};

const PARTITIONS: i32 = 4;
/// Intervals are short, so that segments, compaction, sweeps and jumps all happen between one fault and the next.
const PROPERTIES: [&str; 8] = [
    "table.index.by_seq=seq",
    "table.column.body.type=text",
    "table.delete.marker.grace=1s",
    "realtime.segment.flush.threshold.time=3s",
    "segment.compaction.interval=10s",
    "segment.sweep.grace=1m",
    "decode.threads=2",
    "controller.realtime.offsetAutoReset.maxBackfillCollisionsBeforeAutoPause=0",
];
const JUMPING: [&str; 4] =
    ["enable=true", "offsetThreshold=400", "cooldownSeconds=2", "retentionHeadroomSeconds=0"];

pub struct Plan {
    pub seed: u64,
    pub faults: Vec<Fault>,
    /// Rounds are repeated for this long.
    pub soak: Option<Duration>,
}

pub fn run(cluster: &Cluster, plan: &Plan) -> Verdict {
    let mut world = World::on(Some(&cluster.direct), Some(cluster.postgres.address()));
    let store = world.dir.path().canonicalize().unwrap().join("store");
    world.properties.extend(PROPERTIES.map(String::from));
    world.properties.extend([
        format!("segment.store={}", store.display()),
        format!("memory.limit={MEMORY_LIMIT_MIB}MiB"),
    ]);
    world.set_jump(&JUMPING);
    // With a cap, a gap stays open during the next faults. Without one, backfill's batches are large.
    world.set_jump(&[if plan.seed.is_multiple_of(2) {
        "maxBackfillRecordsPerSecond=2000"
    } else {
        "maxBackfillRecordsPerSecond=0"
    }]);
    let topic = world.orders("orders", PARTITIONS).topic;
    let log = Log::default();
    let workload = Workload::default();
    log.include(PARTITIONS);
    let fleet = Fleet::start(cluster, &world, store);
    let stage = Stage {
        cluster,
        fleet: &fleet,
        kafka: world.kafka(),
        topic: &topic,
        url: &world.db.url,
        // A truncate leaves fewer rows to compare at the end, but without any a soak's table would grow.
        truncates: plan.soak.is_some() || plan.seed % 4 >= 2,
        workload: &workload,
        log: &log,
    };
    let mut verdict = Verdict::default();
    let events = Mutex::new(Vec::new());
    let tell = |event: String| events.lock().push(format!("{} {event}", now_ms()));
    let played = catch_unwind(AssertUnwindSafe(|| play(&stage, &world, plan, &tell, &mut verdict)));
    verdict.require(played.is_ok(), || "the run did not get to its end".into());
    fleet.terminate();
    if !verdict.violations.is_empty() {
        let path = format!("{}/chaos-{}.log", env!("CARGO_TARGET_TMPDIR"), plan.seed);
        let parts =
            [verdict.violations.join("\n"), events.lock().join("\n"), fleet.logs.lock().join("\n----\n")];
        std::fs::write(&path, parts.join("\n\n")).unwrap();
        println!("the schedule and the controllers' logs are in {path}");
    }
    verdict
}

/// Sets a flag when it is dropped, so that the threads that watch the flag end even if a check panics.
struct Until<'a>(&'a AtomicBool);

impl Drop for Until<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

fn play(
    stage: &Stage<'_>,
    world: &World,
    plan: &Plan,
    tell: &(dyn Fn(String) + Sync),
    verdict: &mut Verdict,
) {
    let &Stage { cluster, fleet, topic, url, workload, log, .. } = stage;
    let is_quiet = &AtomicBool::new(false);
    let is_over = &AtomicBool::new(false);
    let (history, sizes) = std::thread::scope(|scope| {
        let producing = Until(is_quiet);
        let watching = Until(is_over);
        let producer = scope.spawn(|| workload.produce(&cluster.direct, topic, plan.seed, is_quiet));
        scope.spawn(|| log.follow(&cluster.direct, topic, is_over));
        let reader = scope.spawn(|| observe::keep_reading(url, is_over));
        let sizer = scope.spawn(|| soak::keep_sizing(url, is_quiet));
        let scrapers: Vec<_> = (0..CONTROLLERS)
            .map(|seat| scope.spawn(move || observe::keep_scraping(fleet, seat, is_over)))
            .collect();
        let has_started = "SELECT 1 FROM _freshet_partitions HAVING count(DISTINCT owner) = 3 AND bool_and((state::json->>'caught_up')::bool)";
        wait_until("every controller to have caught up", || world.db.has(has_started));

        let mut random = fastrand::Rng::with_seed(plan.seed);
        let began = Instant::now();
        while !verdict.figures.contains_key("faults") || plan.soak.is_some_and(|soak| began.elapsed() < soak)
        {
            let faults: Vec<_> =
                plan.faults.iter().copied().filter(|fault| stage.can_inflict(*fault)).collect();
            stage.round(&faults, &mut random, tell);
            verdict.count("faults", faults.len() as u64);
        }
        drop(producing);
        producer.join().unwrap();
        let ends = drain(stage, world);
        let statuses = fleet.terminate();
        verdict.require(statuses.iter().all(|status| *status == Some(0)), || {
            format!("the controllers exited with {statuses:?}")
        });
        world.catch_up();
        drop(watching);
        let history = History {
            readings: reader.join().unwrap(),
            scrapes: scrapers.into_iter().flat_map(|scraper| scraper.join().unwrap()).collect(),
            log: log.changes.lock().clone(),
            ends,
            deleted_to: log.deleted_to.lock().clone(),
            acked_ms: workload.acked_ms.lock().clone(),
            table: world.db.rows("SELECT id, seq, body FROM orders"),
            store: fleet.store.clone(),
        };
        (history, sizer.join().unwrap())
    });
    history.check(verdict);
    if plan.soak.is_some() {
        soak::check(&history.scrapes, &sizes, verdict);
    }
    let verified = world.freshet(&["verify"]);
    verdict.require(verified.code == Some(0), || {
        format!("freshet verify: {}{}", verified.stdout, verified.stderr)
    });
    count_effects(stage, verdict);
}

/// Waits until the checker and the ledger have both reached the end of the log, and returns that.
fn drain(stage: &Stage<'_>, world: &World) -> BTreeMap<i32, i64> {
    wait_for("the controllers to catch up", || {
        let ends = stage.kafka.ends(stage.topic, stage.log.partitions())?;
        let ledgers = observe::read(&world.db, &mut HashMap::new())?.ledgers;
        let complete = ledgers
            .iter()
            .filter(|(_, ledger)| ledger.gaps.is_empty())
            .map(|(at, ledger)| (*at, ledger.head));
        let is_drained = ends == complete.collect() && ends == *stage.log.read_to.lock();
        if is_drained { Some(ends) } else { None }
    })
}

/// A fault that had no effect would prove nothing, so this counts the effects.
fn count_effects(stage: &Stage<'_>, verdict: &mut Verdict) {
    verdict.count("transactions aborted", stage.workload.aborted.load(Relaxed));
    verdict.count(
        "commit replies lost",
        stage.cluster.routes.iter().map(|route| route.index.lost_commits.swap(0, Relaxed)).sum(),
    );
    let logs = stage.fleet.logs.lock().concat();
    for (name, text) in [
        ("writes fenced", "fenced: "),
        ("sessions evicted", "ended the blocking session"),
        ("warnings of a full store", "No space left"),
    ] {
        verdict.count(name, logs.matches(text).count() as u64);
    }
}
