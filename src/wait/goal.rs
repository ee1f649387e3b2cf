//! Whether one reading of the ledger has what is waited for.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::request::GivenPosition;
use crate::model::{Error, Offset, OffsetRange, Result};
use crate::policy::ledger::group::Standing;
use crate::policy::ledger::partition::PartitionLedger;
use crate::policy::ledger::view::{LedgerView, TopicView};
use crate::status::LOST_REMEDY;

pub enum Goal {
    Offsets(BTreeMap<String, Reach>),
    Source(SourceGoal),
}

/// Positions in a source's log that a group must have applied.
pub struct SourceGoal {
    /// These topics say which group is meant. If there are none, the ledger must have only one.
    pub topics: Vec<String>,
    pub positions: Vec<GivenPosition>,
    /// The topics that the properties put in a group, each with its transaction topic. A cut that was made without
    /// one of them does not count.
    pub members: BTreeMap<String, String>,
}

/// How far one topic must be applied.
#[derive(Clone)]
pub struct Reach {
    /// For each partition, the offset after the last that is waited for.
    pub ends: BTreeMap<i32, Offset>,
    /// Kafka's id for the topic that had these ends, since it may be deleted and made again.
    pub kafka_id: Option<String>,
    /// Whether the request named those last records, rather than asking for all that there is.
    pub is_exact: bool,
}

impl Goal {
    /// What is still waited for, or `None` once the goal is reached. It fails if reaching it takes a person.
    pub fn awaited(&self, view: &LedgerView) -> Result<Option<String>> {
        let mut awaited = match self {
            Self::Offsets(_) => None,
            Self::Source(goal) => goal.awaited(view)?,
        };
        // Every topic is looked at, so that what needs a person is not hidden behind what needs time.
        for (name, reach) in self.reaches(view) {
            if let Some(cause) = reach.lack(&name, view.topics.get(&name))? {
                check_running(&name, view)?;
                let group = view
                    .group_of(&name)
                    .map(|(leader, _)| format!(", and moves only with whole transactions of {leader}"));
                awaited = Some(format!("topic {name}: {cause}{}", group.unwrap_or_default()));
            }
        }
        Ok(awaited)
    }

    /// For a source position, the standing of its group if the ledger marks that group as not consistent.
    pub fn doubtful_group<'a>(&self, view: &'a LedgerView) -> Option<&'a Standing> {
        let Self::Source(goal) = self else { return None };
        let (leader, standing) = goal.group(view).ok()??;
        (!view.groups[leader].is_consistent).then_some(standing)
    }

    /// How far each topic must be applied. For a source position, that is up to the heads of its group's partitions.
    pub fn reaches(&self, view: &LedgerView) -> BTreeMap<String, Reach> {
        let goal = match self {
            Self::Offsets(reaches) => return reaches.clone(),
            Self::Source(goal) => goal,
        };
        let Ok(Some((_, standing))) = goal.group(view) else { return BTreeMap::new() };
        let reach = |topic: &TopicView| Reach {
            ends: topic.partitions.iter().map(|(partition, ledger)| (*partition, ledger.head)).collect(),
            kafka_id: None,
            is_exact: false,
        };
        standing
            .topics
            .keys()
            .filter_map(|name| Some((name.clone(), reach(view.topics.get(name)?))))
            .collect()
    }
}

impl SourceGoal {
    fn awaited(&self, view: &LedgerView) -> Result<Option<String>> {
        let Some((leader, standing)) = self.group(view)? else {
            self.members.keys().try_for_each(|name| check_running(name, view))?;
            return Ok(Some("no group has these topics, or it has applied no transaction yet".into()));
        };
        let mut awaited = None;
        for (name, its_leader) in &self.members {
            if its_leader == leader && !standing.topics.contains_key(name) {
                check_running(name, view)?;
                awaited = Some(format!("topic {name} has yet to join the group of {leader}"));
            }
        }
        for GivenPosition { position, text } in &self.positions {
            if standing.is_foreign(*position) {
                let cause = format!("{text} is not of the kind of position that the source of {leader} has");
                return Err(Error::usage(cause, "See the one that `freshet status` shows"));
            }
            if standing.has_applied(*position) != Some(true) {
                check_running(leader, view)?;
                let at = standing.progress.position.as_deref().unwrap_or("its start");
                let doubt =
                    standing.doubt().map(|doubt| format!(", and is not consistent: {}", doubt.cause()));
                awaited = Some(format!("the index stands at {at}{}", doubt.unwrap_or_default()));
            }
        }
        Ok(awaited)
    }

    /// The transaction topic and the standing of the group that is meant. `None` if the ledger has no such group yet.
    fn group<'a>(&self, view: &'a LedgerView) -> Result<Option<(&'a String, &'a Standing)>> {
        let is_meant = |standing: &Standing| self.topics.iter().all(|it| standing.topics.contains_key(it));
        let groups = view.groups.iter().map(|(leader, entry)| (leader, &entry.standing));
        groups.filter(|(_, standing)| is_meant(standing)).at_most_one().map_err(|several| {
            let names = several.map(|(leader, _)| leader).join(", ");
            Error::usage(
                format!("a position is of one source, and there are {names}"),
                "Name one of these topics",
            )
        })
    }
}

/// Fails if the topic, or another of its group, will not be read until someone starts it.
fn check_running(name: &str, view: &LedgerView) -> Result<()> {
    let members = view.group_of(name).into_iter().flat_map(|(leader, _)| view.halted_members(leader));
    for (name, TopicView { ledger, .. }) in view.topics.get_key_value(name).into_iter().chain(members) {
        if let Some(failure) = &ledger.failure {
            return Err(Error::conflict(
                format!("topic {name} has stopped: {}", failure.cause),
                &failure.remedy,
            ));
        }
        if ledger.stopped.is_some() {
            return Err(Error::conflict(
                format!("topic {name} is stopped"),
                format!("Run `freshet topic start {name}`"),
            ));
        }
        if !ledger.is_wanted(true) {
            return Err(Error::conflict(
                format!("topic {name} has been removed"),
                format!("Run `freshet topic add {name}`"),
            ));
        }
    }
    Ok(())
}

impl Reach {
    /// What is not applied yet, if anything. It fails for what never will be.
    fn lack(&self, name: &str, topic: Option<&TopicView>) -> Result<Option<String>> {
        if let Some((topic, id)) = topic.zip(self.kafka_id.as_deref()) {
            topic
                .ledger
                .check_identity(name, Some(id), 0)
                .map_err(|error| error.at(format!("topic {name}")))?;
        }
        let mut lack = None;
        for (partition, &end) in self.ends.iter().filter(|(_, end)| **end > Offset::ZERO) {
            let Some(ledger) = topic.and_then(|topic| topic.partitions.get(partition)) else {
                lack = Some(format!("no controller has begun to read partition {partition}"));
                continue;
            };
            self.check_not_lost(ledger, end)
                .map_err(|error| error.at(format!("topic {name}, partition {partition}")))?;
            if ledger.head < end {
                lack =
                    Some(format!("partition {partition} is applied up to offset {} of {end}", ledger.head));
            } else if let Some(gap) = ledger.gaps.first().filter(|gap| gap.next < end) {
                lack = Some(format!("partition {partition} has the gap {}", gap.remaining()));
            }
        }
        Ok(lack)
    }

    fn check_not_lost(&self, ledger: &PartitionLedger, end: Offset) -> Result<()> {
        if self.is_exact && end <= ledger.start {
            let cause = format!("it has been read only from offset {}", ledger.start);
            return Err(Error::conflict(cause, "Wait for a later offset"));
        }
        let awaited = OffsetRange::new(Offset::ZERO, end);
        match ledger.unrepaired().find(|lost| !lost.within(awaited).is_empty()) {
            Some(lost) => Err(Error::conflict(
                format!("Kafka deleted offsets {lost} before they were read"),
                LOST_REMEDY,
            )),
            None => Ok(()),
        }
    }
}
