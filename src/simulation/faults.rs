//! What happens to a running system: the source changes, things break, and an operator sends commands.

use std::collections::BTreeMap;

use super::checks::Checks;
use super::controller::Controller;
use super::replica::Replica;
use super::setup::Setup;
use super::world::World;
use crate::model::{Offset, TopicNumber};
use crate::policy::control::command::{Action, Command};
use crate::policy::ledger::topic::Stamp;
use crate::scheduler::{Event, Phase};

const MAX_OUTAGE_MS: u64 = 2500;

pub struct Faults<'a> {
    pub setup: &'a Setup,
    pub world: &'a mut World,
    pub controllers: &'a mut Vec<Controller>,
    pub checks: &'a mut Checks,
    pub replica: &'a mut Option<Replica>,
}

impl Faults<'_> {
    fn any_topic(&mut self) -> &'static str {
        self.setup.topics[self.world.random.usize(..self.setup.topics.len())]
    }

    /// A burst of changes to one table.
    pub fn produce(&mut self) {
        let topic = self.any_topic();
        let World { logs, random, now, group, .. } = &mut *self.world;
        let log = logs.get_mut(topic).unwrap();
        let partitions = log.partitions();
        for _ in 0..random.usize(1..12) {
            log.source.change_at(now.ms, random, self.setup.reuses_keys);
        }
        if self.setup.has_bad_records && random.u8(..3) == 0 {
            log.append_bad_record(random.i32(0..log.partitions()));
        }
        group.needs_rebalance |= log.partitions() != partitions;
    }

    pub fn break_something(&mut self) {
        let world = &mut *self.world;
        let victim = world.random.usize(..self.controllers.len().max(1));
        let fault = match (world.random.u8(..12), self.controllers.get_mut(victim)) {
            (0, Some(controller)) => {
                world.group.leave(&controller.id);
                self.controllers.remove(victim);
                "crash"
            }
            (1 | 2, Some(controller)) => {
                controller.frozen_until = Some(world.within(MAX_OUTAGE_MS));
                world.group.set_expired(&controller.id, true);
                "freeze"
            }
            (3, Some(controller)) if controller.scheduler.view().phase() == Phase::Run => {
                controller.step(Event::Entered(Phase::StopReading), world);
                "stop"
            }
            // One outage does not run into the next, or together they could outlast the markers' grace.
            (4, _) if !world.is_index_away() && !world.is_kafka_away() => {
                world.index_back_at = world.within(MAX_OUTAGE_MS);
                "index outage"
            }
            (5, _) if !world.is_index_away() && !world.is_kafka_away() => {
                world.kafka_back_at = world.within(MAX_OUTAGE_MS);
                "Kafka outage"
            }
            (6, _) => {
                world.group.needs_rebalance = true;
                "rebalance"
            }
            (7 | 8, _) if self.setup.has_retention => return self.expire_records(),
            (7..10, _) if self.setup.has_failovers => match self.replica.take() {
                Some(replica) => {
                    replica.promote(world, self.checks);
                    "failover"
                }
                None => {
                    *self.replica = Some(Replica::copy(world, self.checks));
                    "replica falls behind"
                }
            },
            _ => return self.send_any_command(),
        };
        world.count(fault, 1);
        world.record(format_args!("{fault} {victim}"));
    }

    fn expire_records(&mut self) {
        let topic = self.any_topic();
        let log = self.world.logs.get_mut(topic).unwrap();
        for partition in 0..log.partitions() {
            let extent = log.extent(partition);
            log.starts.insert(partition, Offset(self.world.random.i64(extent.from.0..=extent.to.0)));
        }
        self.world.record(format_args!("retention {topic}"));
    }

    fn send_any_command(&mut self) {
        let topic = self.any_topic();
        let actions = match self.world.random.u8(..16) {
            0 | 1 => vec![Action::Stop],
            2..5 => vec![Action::Start],
            5 => vec![Action::Remove { drop_tables: false }],
            6 => vec![Action::Remove { drop_tables: false }, Action::Add(BTreeMap::new())],
            7 => vec![Action::Reset],
            8 | 9 => {
                let rows = self.world.random.u32(1..100).to_string();
                vec![Action::Set([("tablet.row.size".into(), rows)].into())]
            }
            _ => vec![Action::Jump { force: self.world.random.bool() }],
        };
        for action in actions {
            self.send(topic, action);
        }
    }

    /// What an operator would do to get every topic going again.
    pub fn repair(&mut self) {
        let tolerant = [("errors.tolerance", "all"), ("errors.deadletterqueue.max.pending", "1000")];
        let tolerant: BTreeMap<String, String> =
            tolerant.map(|(key, value)| (key.into(), value.into())).into();
        for topic in &self.setup.topics {
            let ledger =
                self.world.index.read(|tx| tx.ledger().topics().get(topic)).unwrap().unwrap_or_default();
            // Commands restart lanes, which would also cure a stall. So none is sent without need.
            if !ledger.is_wanted(true)
                || (self.setup.has_bad_records && !ledger.overrides.contains_key("errors.tolerance"))
            {
                self.send(topic, Action::Add(tolerant.clone()));
            }
            if ledger.stopped.is_some() || ledger.failure.is_some() {
                let cause = ledger.failure.map(|failure| failure.cause);
                assert!(
                    cause.as_ref().is_none_or(|cause| cause == "a bad record"),
                    "{topic} has stopped: {cause:?}"
                );
                self.send(topic, Action::Start);
            }
        }
    }

    /// Some controllers hear of a command at once, and the others when they next poll the ledger.
    fn send(&mut self, topic: &str, action: Action) {
        self.world.record(format_args!("command {topic} {action:?}"));
        let is_reset = action == Action::Reset;
        let command = Command { id: String::new(), topic: topic.to_owned(), action, stamp: Stamp::default() };
        let ledger = self.world.index.transact(|tx| {
            let mut locked = tx.ledger().topics().lock(topic, 0)?;
            if let Ok(cleanup) = command.apply(&mut locked.ledger, true)
                && is_reset
            {
                tx.ledger().reset(topic, cleanup.forget_log.unwrap_or(TopicNumber::NONE))?;
            }
            tx.ledger().topics().store(locked)
        });
        let ledger = ledger.unwrap();
        if is_reset {
            self.checks.replaying.insert(topic.to_owned());
            self.world.count("reset", 1);
        }
        for controller in self.controllers.iter_mut() {
            if controller.frozen_until.is_none() && self.world.random.bool() {
                controller.step(
                    Event::TopicChanged { topic: topic.to_owned(), ledger: Box::new(ledger.clone()) },
                    self.world,
                );
            }
        }
    }
}
