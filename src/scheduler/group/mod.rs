//! Topics that are applied together, in whole transactions.
//!
//! Each member stays a topic with its own ledger, lanes, queue and jobs. The group takes over three things: who owns
//! its partitions, which of its head lanes read, and the writing of its heads. Its members run one exclusive job at a
//! time between them. Whenever any member's head lanes start again, all of them do.

mod context;
mod cutting;
mod groups;
mod mirrored;
mod pacing;
mod reading;

use std::collections::BTreeSet;

pub use self::context::Context;
use self::context::Topics;
pub use self::groups::Groups;
use self::reading::Reading;
use super::activity::{Activity, JobKind};
use super::controller::Phase;
use super::member::Member;
use super::topic::Topic;
use crate::model::{Error, LaneKind, Millis};
use crate::policy::ledger::group::GroupEntry;

#[derive(Default)]
pub struct Group {
    leader: String,
    /// The topics whose properties name the leader.
    naming: BTreeSet<String>,
    /// The group's entry in the ledger, as this controller last read or wrote it. It is current while the leader is
    /// claimed.
    stored: Option<GroupEntry>,
    /// `None` unless this controller has claimed every member, and all of them are running.
    reading: Option<Reading>,
    /// Some member has an exclusive job running.
    pub is_busy: bool,
}

impl Group {
    fn new(leader: &str) -> Self {
        Self { leader: leader.to_owned(), ..Self::default() }
    }

    /// Its members, in the order of their names.
    fn members<'a>(&'a self, topics: &'a Topics) -> impl Iterator<Item = (&'a String, &'a Topic)> + Clone {
        let before = self.naming.range::<String, _>(..&self.leader);
        let after = self.naming.range::<String, _>(&self.leader..).filter(|name| **name != self.leader);
        let names = before.chain([&self.leader]).chain(after);
        let is_member = |topic: &Topic| topic.leader() == Some(self.leader.as_str());
        names.filter_map(|name| topics.get_key_value(name)).filter(move |(_, topic)| is_member(topic))
    }

    fn member_names(&self, topics: &Topics) -> Vec<String> {
        self.members(topics).map(|(name, _)| name.clone()).collect()
    }

    /// The name of a member that has stopped or failed.
    pub fn stopped_member<'a>(&'a self, topics: &'a Topics) -> Option<&'a String> {
        let (name, _) =
            self.members(topics).find(|(_, topic)| topic.is_registered && !topic.ledger.is_running())?;
        Some(name)
    }

    pub fn paused_lanes(&self, topics: &Topics) -> usize {
        self.members(topics)
            .filter_map(|(_, topic)| topic.member.as_ref())
            .map(|member| member.paused.len())
            .sum()
    }

    /// Whether the group's doubt will end by itself shortly, or has changed and is not yet stored. Only a doubt
    /// that began by `since_ms` counts as ending.
    pub fn is_settling(&self, since_ms: Millis) -> bool {
        self.reading.as_ref().is_some_and(|reading| {
            reading.cutter.is_settling(since_ms)
                || self.stored.as_ref().is_none_or(|stored| stored.standing.doubt() != reading.cutter.doubt())
        })
    }

    /// Works out again everything that follows from its members' states.
    fn refresh(&mut self, context: &mut Context<'_>) {
        self.assign(context);
        self.follow_lanes(context);
        let is_busy = self.members(context.topics).any(|(_, topic)| topic.is_busy());
        self.is_busy = is_busy;
        self.report_held_start(context);
        let Some(reading) = &mut self.reading else {
            for name in self.member_names(context.topics) {
                tell(context, &name, Member::new(&name, &self.leader));
            }
            return;
        };
        if let Some(fault) = reading.cutter.fault()
            && context.topics[&self.leader].halt.is_none()
        {
            context.change(&self.leader).halt = Some(fault.explain(&self.leader));
        }
        reading.advance(context);
        let mut pace = reading.pace(context);
        let cut_at = reading.cut_at(self.stored.as_ref(), &pace, context);
        let result = reading.check_headway(context);
        context.record_wait(&self.leader, Activity::AwaitTransaction, result);
        let has_cut = cut_at.is_some() || context.topics[&self.leader].is_doing(JobKind::Cut);
        for (at, name) in reading.names.iter().enumerate() {
            let is_ending = context.controller.phase > Phase::Run || context.topics[name].halt.is_some();
            let mut member = Member {
                may_read: true,
                has_room: pace.has_room,
                paused: pace.paused.remove(&at).unwrap_or_default(),
                awaits_cut: is_ending && has_cut,
                ..Member::new(name, &self.leader)
            };
            if member.is_leader {
                member.cut_at = cut_at;
                member.bytes = pace.bytes;
            }
            tell(context, name, member);
        }
    }

    /// Reports a stopped member that holds the group up before its first cut. The ledger lists a topic as a member
    /// only from that cut on, so until then `status` could not tell otherwise.
    fn report_held_start(&self, context: &mut Context<'_>) {
        if context.topics.get(&self.leader).is_none_or(|leader| leader.owned.is_empty()) {
            return;
        }
        let is_listed =
            |name: &String| self.stored.as_ref().is_some_and(|it| it.standing.topics.contains_key(name));
        let result = match self.stopped_member(context.topics) {
            Some(name) if !is_listed(name) => Err(Error::conflict(
                format!("none of the group's topics moves while {name} does not"),
                format!("Run `freshet topic start {name}`"),
            )),
            _ => Ok(()),
        };
        context.record_wait(&self.leader, Activity::AwaitMembers, result);
    }

    /// Whoever is given the leader's first partition has every partition of every member.
    fn assign(&self, context: &mut Context<'_>) {
        let leader = context.topics.get(&self.leader);
        let is_owner = leader.is_some_and(|leader| leader.is_wanted && leader.granted.contains(&0));
        let count = |topic: &Topic| if is_owner { topic.ledger.partitions } else { 0 };
        let is_wrong = |topic: &Topic| topic.assigned.len() != count(topic) as usize;
        // A group cannot jump, so a member whose properties enable jumping is halted.
        let must_halt = |topic: &Topic| is_owner && topic.can_read() && topic.settings.jump.enabled;
        let members = self.members(context.topics).filter(|(_, topic)| is_wrong(topic) || must_halt(topic));
        for name in members.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            let topic = context.change(&name);
            topic.assigned = (0..count(topic)).collect();
            if !is_owner {
                topic.drop_claims();
            } else if must_halt(topic) {
                topic.halt = topic.settings.check_may_be_grouped().err();
            }
        }
    }

    /// Ends the reading if any member's lanes have started again or cannot run, and begins one when all can.
    fn follow_lanes(&mut self, context: &mut Context<'_>) {
        // A member that Kafka does not have yet has no lanes. Its changes are waited for all the same.
        let present =
            self.members(context.topics).filter(|(_, topic)| topic.is_in_kafka || topic.is_registered);
        let is_claimed = |topic: &Topic| {
            let partitions =
                topic.ledger.partitions.max(topic.kafka.as_ref().map_or(0, |kafka| kafka.partitions));
            topic.is_running() && topic.owned.len() == partitions as usize
        };
        let is_ready = present.clone().any(|(name, _)| *name == self.leader)
            && present.clone().all(|(_, topic)| is_claimed(topic));
        if is_ready && self.reading.as_ref().is_some_and(|reading| reading.is_of(present.clone())) {
            return;
        }
        let writes = [JobKind::Cut, JobKind::Write(LaneKind::Head)];
        let is_writing = present.clone().any(|(_, topic)| writes.iter().any(|kind| topic.is_doing(*kind)));
        let may_begin = is_ready && !is_writing;
        if self.reading.is_none() && !may_begin {
            return;
        }
        let names: Vec<String> = present.map(|(name, _)| name.clone()).collect();
        for name in self.member_names(context.topics) {
            context.change(&name).restart(LaneKind::Head);
        }
        let last = self.reading.take();
        if may_begin {
            self.reading = Some(Reading::begin(&self.leader, names, self.stored.as_ref(), last, context));
        }
    }
}

/// Gives a member what its group has decided. The topic counts as changed only if that is news to it.
fn tell(context: &mut Context<'_>, name: &str, decided: Member) {
    if context.topics[name].member.as_ref() != Some(&decided) {
        context.change(name).member = Some(decided);
    }
}
