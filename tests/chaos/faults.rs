//! The faults, and the seeded schedule that injects them two at a time.

use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::cluster::{BROKERS, CONTROLLERS, Cluster};
use crate::fleet::Fleet;
use crate::log::Log;
use crate::proxy::Condition;
use crate::support::db::Db;
use crate::support::kafka::Kafka;
use crate::support::now_ms;
use crate::workload::Workload;

const MAX_PARTITIONS: i32 = 8;
const MAX_ISOLATION: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KillController,
    FreezeController,
    /// Both of a controller's links stall, while it has a batch to write, until the others have taken over and
    /// have dropped delete markers that are newer than the batch. Only fencing then keeps it from reviving rows.
    IsolateController,
    CutConnections,
    DelayConnections,
    LoseCommitReplies,
    RestartBroker,
    RestartDatabase,
    FillStore,
    AddPartition,
    AbortTransactions,
    DeleteRecords,
}

pub struct Stage<'a> {
    pub cluster: &'a Cluster,
    pub fleet: &'a Fleet<'a>,
    pub kafka: &'a Kafka,
    pub topic: &'a str,
    /// The index's URL.
    pub url: &'a str,
    /// Whether each round has a truncate.
    pub truncates: bool,
    pub workload: &'a Workload,
    pub log: &'a Log,
}

impl Fault {
    pub const ALL: [Self; 12] = [
        Self::KillController,
        Self::FreezeController,
        Self::IsolateController,
        Self::CutConnections,
        Self::DelayConnections,
        Self::LoseCommitReplies,
        Self::RestartBroker,
        Self::RestartDatabase,
        Self::FillStore,
        Self::AddPartition,
        Self::AbortTransactions,
        Self::DeleteRecords,
    ];
}

impl Stage<'_> {
    pub fn can_inflict(&self, fault: Fault) -> bool {
        fault != Fault::AddPartition || self.log.partitions() < MAX_PARTITIONS
    }

    /// Injects each fault once, two at a time and on different controllers, during bursts that make lanes jump.
    pub fn round(&self, faults: &[Fault], random: &mut fastrand::Rng, tell: &(dyn Fn(String) + Sync)) {
        let mut faults = faults.to_vec();
        random.shuffle(&mut faults);
        let truncate_at = if self.truncates { Some(random.usize(..faults.len() / 2)) } else { None };
        for (at, pair) in faults.chunks(2).enumerate() {
            self.workload.truncates.fetch_or(truncate_at == Some(at), Relaxed);
            // Some are large enough for batches to go by COPY, in turns and over several connections.
            self.workload.burst.store(random.u64(..6000) * if random.u8(..6) == 0 { 8 } else { 1 }, Relaxed);
            let first_seat = random.usize(..CONTROLLERS);
            std::thread::scope(|scope| {
                for (&fault, seat) in pair.iter().zip(first_seat..) {
                    let mut random = random.fork();
                    let seat = seat % CONTROLLERS;
                    scope.spawn(move || {
                        sleep(Duration::from_millis(random.u64(..2500)));
                        tell(format!("{fault:?} begins, with controller {seat}"));
                        self.inflict(fault, seat, &mut random);
                        tell(format!("{fault:?} ends"));
                    });
                }
            });
        }
    }

    /// Waits until delete markers up to a time have been swept. It gives up after `MAX_ISOLATION`, since
    /// another fault or a gap can delay the sweep for longer.
    fn wait_for_sweep(&self, until_ms: i64) {
        let db = Db::at(self.url);
        let began = Instant::now();
        let sql =
            format!("SELECT 1 FROM _freshet_tables WHERE (state::json->>'horizon_ms')::int8 > {until_ms}");
        while began.elapsed() < MAX_ISOLATION && db.try_rows(&sql).unwrap_or_default().is_empty() {
            sleep(Duration::from_millis(200));
        }
    }

    /// Returns once the fault has ended.
    fn inflict(&self, fault: Fault, seat: usize, random: &mut fastrand::Rng) {
        let route = &self.cluster.routes[seat];
        let fleet = self.fleet;
        let link = if random.bool() { &route.kafka } else { &route.index };
        // The session timeout is 6 s, so about a third of these outlast it.
        let duration = Duration::from_millis(random.u64(500..9000));
        let during = |switch: &dyn Fn(bool), duration| {
            switch(true);
            sleep(duration);
            switch(false);
        };
        let condition = |condition, is_on| if is_on { condition } else { Condition::Clear };
        match fault {
            Fault::KillController => {
                during(&|is_on| if is_on { fleet.kill(seat) } else { fleet.launch(seat) }, duration / 2)
            }
            Fault::FreezeController => during(&|is_on| fleet.freeze(seat, is_on), duration * 3 / 2),
            Fault::IsolateController => {
                route.index.set(Condition::Stalled);
                sleep(Duration::from_millis(500));
                route.kafka.set(Condition::Stalled);
                self.wait_for_sweep(now_ms() + 1000);
                route.kafka.set(Condition::Clear);
                route.index.set(Condition::Clear);
            }
            Fault::CutConnections => during(&|is_on| link.set(condition(Condition::Cut, is_on)), duration),
            Fault::DelayConnections => {
                let slow = Condition::Slow(Duration::from_millis(random.u64(10..300)));
                during(&|is_on| link.set(condition(slow, is_on)), duration);
            }
            Fault::LoseCommitReplies => {
                let lose_commits = |is_on| {
                    for route in &self.cluster.routes {
                        route.index.loses_commits.store(is_on, Relaxed);
                    }
                };
                during(&lose_commits, duration / 2);
            }
            Fault::RestartBroker => {
                let broker = random.usize(..BROKERS);
                self.cluster.stop(broker, random.bool());
                sleep(duration / 2);
                self.cluster.launch(broker);
                self.cluster.wait_until_replicated();
            }
            Fault::RestartDatabase => {
                let postgres = &self.cluster.postgres;
                during(&|is_on| if is_on { postgres.crash() } else { postgres.restart() }, duration / 2);
            }
            Fault::FillStore => {
                std::fs::write(&fleet.full_flag, "").unwrap();
                sleep(duration + Duration::from_secs(3));
                std::fs::remove_file(&fleet.full_flag).unwrap();
            }
            Fault::AddPartition => {
                self.kafka.grow_topic(self.topic, self.log.partitions() + 1);
                self.log.include(self.log.partitions() + 1);
            }
            Fault::AbortTransactions => {
                during(&|is_on| self.workload.aborts.store(is_on, Relaxed), duration / 2)
            }
            Fault::DeleteRecords => {
                sleep(duration / 4);
                let partition = random.i32(0..self.log.partitions());
                let read_to = self.log.read_to.lock().get(&partition).copied().unwrap_or(0);
                self.log.deleted_to.lock().insert(partition, read_to);
                self.kafka.delete_records(self.topic, partition, read_to);
            }
        }
    }
}
