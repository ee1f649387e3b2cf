//! A rolling upgrade and its reverse: both binaries in one group on one PostgreSQL, under load.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::shop::{PARTITIONS, Shop, wait_for_gaps, wait_for_heads};
use crate::support::db::{Backend, Db};
use crate::support::process::Process;
use crate::support::watch::Watch;
use crate::support::{JUMP, SetOnDrop, World, released_binary, todays_binary};

const ALL_PARTITIONS: f64 = 2.0 * PARTITIONS as f64;
/// The load is ten changes to each table in this time.
const LOAD_TICK: Duration = Duration::from_millis(100);
const MAX_LOAD_TIME: Duration = Duration::from_secs(600);

struct Controller {
    binary: PathBuf,
    process: Process,
}

#[derive(Clone, Copy)]
enum Departure {
    Stopped,
    Killed,
}

#[test]
#[ignore = "needs the released binary, Kafka and PostgreSQL"]
fn both_binaries_share_a_group_and_hand_partitions_gaps_and_commands_to_each_other() {
    let mut world = World::new(Backend::Postgres);
    world.set("segment.store=store");
    world.set("realtime.segment.flush.threshold.rows=200");
    world.set("segment.compaction.interval=3s");
    // The gaps stay open until the end, so that each hand-over includes them.
    world.set_jump(&[
        "enable=true",
        "offsetThreshold=300",
        "cooldownSeconds=3600",
        "maxBackfillRecordsPerSecond=2",
    ]);
    let mut shop = Shop::open(&world);
    let topics = shop.topics();
    world.ok_with(&released_binary(), &["run", "--until-caught-up"]);
    shop.churn(3000);
    let first = Controller::start(&world, &released_binary());
    wait_for_gaps(&world, &topics, PARTITIONS);

    let is_over = AtomicBool::new(false);
    let url = &world.db.url;
    let controllers = std::thread::scope(|scope| {
        let _stop = SetOnDrop(&is_over);
        scope.spawn(|| load_and_watch(&mut shop, &Db::at(url), &is_over));

        let mut older = first;
        let mut newer = Controller::start(&world, &todays_binary());
        // The older one leaves each time, so each binary leaves in each way.
        let departures = [Departure::Stopped, Departure::Stopped, Departure::Killed, Departure::Killed];
        for (round, departure) in departures.into_iter().enumerate() {
            older.wait_until_working(ALL_PARTITIONS / 2.0);
            newer.wait_until_working(ALL_PARTITIONS / 2.0);
            let binary = older.leave(departure);
            newer.wait_until_working(ALL_PARTITIONS);
            send_commands(&world, &binary, &topics[round / 2], 100 + round);
            older = newer;
            newer = Controller::start(&world, &binary);
        }

        let controllers = [older, newer];
        for controller in &controllers {
            controller.wait_until_working(ALL_PARTITIONS / 2.0);
        }
        wait_for_gaps(&world, &topics, PARTITIONS);
        for (controller, topic) in controllers.iter().zip(&topics) {
            let no_cap = format!("{JUMP}.maxBackfillRecordsPerSecond=0");
            world.ok_with(&controller.binary, &["topic", "set", topic, &no_cap]);
        }
        wait_for_gaps(&world, &topics, 0);
        controllers
    });
    wait_for_heads(&world, &topics);
    shop.assert_mirrored(&world.db);
    for controller in controllers {
        controller.leave(Departure::Stopped);
    }

    world.catch_up();
    for topic in &topics {
        assert_archived_once(&world, topic);
    }
    for binary in [released_binary(), todays_binary()] {
        assert_eq!(world.ok_with(&binary, &["verify"]), shop.verified());
        let copy = World::without_kafka(Backend::Postgres);
        world.ok_with(&binary, &["rebuild", "--into", &copy.db.url]);
        shop.assert_mirrored(&copy.db);
    }
}

fn load_and_watch(shop: &mut Shop, db: &Db, is_over: &AtomicBool) {
    let mut watches = ["documents", "orders"].map(Watch::new);
    let began = Instant::now();
    while !is_over.load(Ordering::Relaxed) && began.elapsed() < MAX_LOAD_TIME {
        shop.churn(10);
        for watch in &mut watches {
            watch.check(db);
        }
        // This sets the rate of the load. Nothing waits on it.
        std::thread::sleep(LOAD_TICK);
    }
}

/// The archived segments of each partition must follow each other from offset 0 to its end.
fn assert_archived_once(world: &World, topic: &str) {
    let ranges = world.db.rows(&format!(
        "SELECT a.state::json->>'partition', a.state::json->'range'->>0, a.state::json->'range'->>1
         FROM _freshet_archive a JOIN _freshet_topics t ON a.state::json->>'log' = t.state::json->>'log'
         WHERE t.name = '{topic}' ORDER BY (a.state::json->'range'->>0)::bigint"
    ));
    let mut reached = BTreeMap::<i32, i64>::new();
    for range in &ranges {
        let (partition, from, to) = range.split('|').collect_tuple().unwrap();
        let earlier = reached.insert(partition.parse().unwrap(), to.parse().unwrap());
        assert_eq!(from, earlier.unwrap_or(0).to_string(), "{topic}: {ranges:?}");
    }
    assert_eq!(Some(reached), world.kafka().ends(topic, PARTITIONS));
}

/// Sends commands with `sender` while only the other binary runs, and reads their effects with both.
fn send_commands(world: &World, sender: &Path, topic: &str, tablet_rows: usize) {
    let property = format!("tablet.row.size={tablet_rows}");
    world.ok_with(sender, &["topic", "stop", topic]);
    world.ok_with(sender, &["topic", "set", topic, &property]);
    assert_eq!(world.topic(topic)["state"], "stopped");
    for reader in [released_binary(), todays_binary()] {
        let shown = world.ok_with(&reader, &["topic", "show", topic]);
        assert!(shown.contains(&format!("{property} ")), "{shown}");
        assert!(world.ok_with(&reader, &["status"]).contains("stopped"));
    }
    world.ok_with(sender, &["topic", "start", topic]);
    assert_eq!(world.topic(topic)["state"], "running");
}

impl Controller {
    fn start(world: &World, binary: &Path) -> Self {
        Self { binary: binary.to_owned(), process: Process::spawn(world.command_of(binary, &["run"])) }
    }

    /// Waits until it owns this many partitions, and has then applied records on both kinds of lane.
    #[track_caller]
    fn wait_until_working(&self, partitions: f64) {
        const APPLIED: &str = "freshet_applied_records_total";
        self.process.wait_for_metric("freshet_partitions_owned", &[], |owned| owned == partitions);
        let before = self.process.metrics();
        for lane in [r#"lane="head""#, r#"lane="backfill""#] {
            let earlier = before.sum(APPLIED, &[lane]).unwrap_or(0.0);
            self.process.wait_for_metric(APPLIED, &[lane], |applied| applied > earlier);
        }
    }

    /// Ends the process, which must have logged no error, and returns its binary.
    #[track_caller]
    fn leave(self, departure: Departure) -> PathBuf {
        let log = match departure {
            Departure::Stopped => self.process.terminate(),
            Departure::Killed => {
                self.process.signal("KILL");
                self.process.finish().stderr
            }
        };
        assert!(!log.contains(" ERROR "), "{}: {log}", self.binary.display());
        self.binary
    }
}
