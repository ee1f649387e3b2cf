//! When a controller that runs with `--until-caught-up` is done.

use super::activity::{Activity, JobKind};
use super::due::is_needed;
use super::topic::Topic;
use super::view::View;
use crate::model::{Error, Millis, Result};
use crate::policy::ledger::partition::PartitionLedger;

/// The controller also waits until a group is no longer in doubt, unless that doubt is about records that were
/// produced more than this long after the controller's start.
const SETTLING_MS: Millis = 5000;

impl<'a> View<'a> {
    /// `None` until every topic has either reached the ends seen at the start, with no gap, or turned out not to be
    /// able to. The error is that of the first topic that has one.
    pub fn caught_up(self, now_ms: Millis) -> Option<Result<()>> {
        if !self.has_read_ledger() || !self.has_listed_topics() {
            return None;
        }
        let mut errors = Vec::new();
        if self.controller.ledger.topics.is_empty() && !self.controller.config.has_topics() {
            let remedy = "Set stream.kafka.topic.name or stream.kafka.topic.pattern";
            errors.push(Error::usage("there is no topic to read", remedy));
        }
        for (name, topic) in self.topics() {
            if !topic.is_in_kafka {
                // One that was added since the last listing may yet be found.
                topic.outages.error(Activity::FindTopic)?;
                let remedy = "Check its name, and that this user may describe it";
                errors.push(Error::conflict(format!("Kafka has no topic {name}"), remedy));
            } else if !topic.is_registered {
                return None;
            } else if let Some(failure) = &topic.ledger.failure {
                let cause = format!("topic {name} has stopped: {}", failure.cause);
                errors.push(Error::conflict(cause, &failure.remedy));
            } else if let Some(hold_up) = self.hold_up(topic) {
                errors.extend(hold_up.err());
            } else if topic.ledger.stopped.is_none() && !self.has_arrived(name, topic, now_ms) {
                return None;
            }
        }
        Some(errors.into_iter().next().map_or(Ok(()), Err))
    }

    /// `Some` if the topic's group cannot go on. That is `Ok` if the cause is a topic that is missing, has stopped
    /// or has failed, since `caught_up` judges that topic itself.
    fn hold_up(self, topic: &Topic) -> Option<Result<()>> {
        let leader = topic.leader()?;
        let Some(leading) = self.all_topics.get(leader).filter(|leading| leading.is_wanted) else {
            let remedy = format!("Run `freshet topic add {leader}`");
            let cause = format!("the transaction topic {leader} has been removed");
            return Some(Err(Error::conflict(cause, remedy)));
        };
        if let Some(error) = leading.outages.error(Activity::AwaitTransaction) {
            return Some(Err(error.clone()));
        }
        let is_missing = leading.outages.error(Activity::FindTopic).is_some();
        (is_missing || self.groups.get(leader)?.stopped_member(self.all_topics).is_some()).then_some(Ok(()))
    }

    fn has_arrived(self, name: &str, topic: &Topic, now_ms: Millis) -> bool {
        let has_arrived = |partition: i32| {
            let owned = topic.owned.get(&partition).map(|owned| &owned.ledger);
            let ledger = owned.or_else(|| self.owned_elsewhere(name, topic, partition, now_ms));
            let Some((ledger, end)) = ledger.zip(topic.first_ends.get(&partition)) else { return false };
            ledger.head >= *end && ledger.gaps.is_empty()
        };
        let leader = topic.leader();
        let group = leader.and_then(|leader| self.groups.get(leader));
        self.controller.joined.contains(leader.unwrap_or(name))
            && !group.is_some_and(|group| group.is_settling(self.controller.started_ms + SETTLING_MS))
            && topic.can_read()
            && !is_needed(topic, JobKind::BuildIndexes)
            && !topic.is_doing(JobKind::BuildIndexes)
            && (0..topic.ledger.partitions).all(has_arrived)
    }

    /// The ledger of a partition that another running controller reads.
    fn owned_elsewhere(
        self,
        name: &str,
        topic: &Topic,
        partition: i32,
        now_ms: Millis,
    ) -> Option<&'a PartitionLedger> {
        let ledger = self.polled(name, topic, partition)?;
        let owner = ledger.owner.as_ref()?;
        let is_anothers = *owner != self.controller.id && !topic.assigned.contains(&partition);
        (is_anothers && self.controller.ledger.is_live(owner, now_ms)).then_some(ledger)
    }
}
