//! The faults of every scene: those of the controllers, of their connections, and of the services.

use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::cluster::BROKERS;
use crate::fleet::Fleet;
use crate::plan::Plan;
use crate::proxy::{Condition, Link};
use crate::schedule::{Blow, Fault};
use crate::support::db::Db;
use crate::support::{now_ms, wait_until};

const MAX_ISOLATION: Duration = Duration::from_secs(25);

pub fn common<'a>(plan: &Plan, fleet: &'a Fleet<'a>) -> Vec<Fault<'a>> {
    let fault = |name, inflict| Fault::new(name, fleet, inflict);
    let mut faults = vec![
        fault("freeze a controller", freeze),
        fault("cut connections", cut_connections),
        fault("delay connections", delay_connections),
        fault("restart a broker", restart_broker),
        fault("fill the store", fill_store),
    ];
    // Only a controller that runs for long can show a leak.
    if plan.soak.is_none() {
        faults.push(fault("kill a controller", kill));
    }
    if plan.scene.is_sqlite {
        faults.push(fault("lock SQLite", lock_sqlite));
    } else {
        faults.push(fault("isolate a controller", isolate));
        faults.push(fault("lose the replies to commits", lose_commit_replies));
        faults.push(fault("crash PostgreSQL", crash_postgres));
    }
    if plan.scene.upgrades {
        faults
            .extend((0..fleet.size()).map(|_| fault("upgrade a controller", |fleet, _| fleet.upgrade_one())));
    }
    faults
}

fn kill(fleet: &Fleet<'_>, blow: Blow) {
    fleet.kill_for(blow.seat, blow.duration / 2);
}

fn freeze(fleet: &Fleet<'_>, blow: Blow) {
    fleet.freeze_for(blow.seat, blow.duration * 3 / 2);
}

/// Both of a controller's links stall, while it has a batch to write, until the others have taken over and have dropped
/// delete markers that are newer than the batch. Writing the batch then would revive rows.
fn isolate(fleet: &Fleet<'_>, blow: Blow) {
    let route = &fleet.cluster.routes[blow.seat];
    route.index.set(Condition::Stalled);
    sleep(Duration::from_millis(500));
    route.kafka.set(Condition::Stalled);

    // Another fault or a gap can delay the sweep for longer than is worth waiting.
    let db = Db::at(&fleet.index_url);
    let began = Instant::now();
    let is_swept = format!(
        "SELECT 1 FROM _freshet_tables WHERE (state::json->>'horizon_ms')::int8 > {}",
        now_ms() + 1000
    );
    while began.elapsed() < MAX_ISOLATION && !db.has(&is_swept) {
        sleep(Duration::from_millis(200));
    }
    route.kafka.set(Condition::Clear);
    route.index.set(Condition::Clear);
}

fn some_link<'a>(fleet: &'a Fleet<'_>, blow: &mut Blow) -> &'a Link {
    let route = &fleet.cluster.routes[blow.seat];
    if fleet.is_sqlite() || blow.random.bool() { &route.kafka } else { &route.index }
}

fn cut_connections(fleet: &Fleet<'_>, mut blow: Blow) {
    some_link(fleet, &mut blow).set_for(Condition::Cut, blow.duration);
}

fn delay_connections(fleet: &Fleet<'_>, mut blow: Blow) {
    let slow = Condition::Slow(Duration::from_millis(blow.random.u64(10..300)));
    some_link(fleet, &mut blow).set_for(slow, blow.duration);
}

fn lose_commit_replies(fleet: &Fleet<'_>, blow: Blow) {
    let switch = |is_on| {
        for route in &fleet.cluster.routes {
            route.index.loses_commits.store(is_on, Relaxed);
        }
    };
    switch(true);
    sleep(blow.duration / 2);
    switch(false);
}

fn restart_broker(fleet: &Fleet<'_>, mut blow: Blow) {
    let broker = blow.random.usize(..BROKERS);
    fleet.cluster.stop(broker, blow.random.bool());
    sleep(blow.duration / 2);
    fleet.cluster.launch(broker);
    fleet.cluster.wait_until_replicated();
}

fn crash_postgres(fleet: &Fleet<'_>, blow: Blow) {
    fleet.cluster.postgres.crash();
    sleep(blow.duration / 2);
    fleet.cluster.postgres.restart();
}

/// As another program's long write would.
fn lock_sqlite(fleet: &Fleet<'_>, blow: Blow) {
    let db = Db::at(&fleet.index_url);
    wait_until("SQLite's lock", || db.try_rows("BEGIN IMMEDIATE").is_ok());
    sleep(blow.duration * 3 / 2);
}

fn fill_store(fleet: &Fleet<'_>, blow: Blow) {
    std::fs::write(fleet.full_flag(), "").unwrap();
    sleep(blow.duration + Duration::from_secs(3));
    std::fs::remove_file(fleet.full_flag()).unwrap();
}
