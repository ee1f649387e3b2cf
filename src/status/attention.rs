//! What in a report needs a person, and which topics are the worst off. The command and the page both lead with it.

use std::cmp::Reverse;
use std::collections::HashMap;

use itertools::Itertools;
use serde::Serialize;

use super::group::GroupStatus;
use super::report::Status;
use super::search::SearchStatus;
use super::table::TableStatus;
use super::topic::{PartitionStatus, TopicStatus};
use crate::model::explain;
use crate::policy::ledger::group::Reason;
use crate::policy::ledger::topic::Notice;

/// A partition or a search index that has no owner is reported only once it lags by this much, since a rebalance
/// also leaves it without one for a moment.
const GRACE_SECONDS: f64 = 60.0;

/// A report with its conclusions. The field names are public. Add to them, but keep them.
#[derive(Debug, Serialize)]
pub struct Summary {
    /// Gravest first.
    pub attention: Vec<Attention>,
    /// Every topic's name.
    pub worst_first: Vec<String>,
    #[serde(flatten)]
    pub status: Status,
}

/// One thing that will not come right by itself, or not until a service is back.
#[derive(Debug, Serialize)]
pub struct Attention {
    pub kind: Kind,
    /// `None` if the item is about a controller, or a table that only loads fill. If several topics fill the table,
    /// this is one of them.
    pub topic: Option<String>,
    pub table: Option<String>,
    /// The cause and the remedy.
    pub text: String,
}

/// Gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    NoController,
    IndexAway,
    Failed,
    Lost,
    Unread,
    Outage,
    Group,
    Search,
    Control,
    Reload,
    DeadLetters,
    Suspect,
    Unresolved,
    AutoPaused,
    IndexFailed,
    Export,
}

impl Summary {
    pub fn of(status: Status) -> Self {
        let mut found = Findings::default();
        found.in_controllers(&status);
        let mut topics_by_table: HashMap<&str, &TopicStatus> = HashMap::new();
        for topic in &status.topics {
            found.in_topic(topic, &status.outages);
            if !status.controllers.is_empty() && is_unread(topic) {
                let remedy = format!(
                    "Select it in the controllers' properties, or run `freshet topic remove {}`",
                    topic.name
                );
                found.add(Kind::Unread, Some(topic), explain("no controller reads it", &remedy));
            }
            topics_by_table.extend(topic.tables.iter().map(|table| (table.as_str(), topic)));
        }
        for group in &status.groups {
            found.in_group(group, status.topics.iter().find(|topic| topic.name == group.transaction_topic));
        }
        for table in &status.tables {
            found.in_table(table, topics_by_table.get(table.name.as_str()).copied());
        }
        for search in &status.search {
            found.in_search(search, !status.controllers.is_empty());
        }
        let mut attention = found.0;
        attention.sort_by_key(|item| item.kind);
        Self { worst_first: worst_first(&status.topics, &attention), attention, status }
    }
}

#[derive(Default)]
struct Findings(Vec<Attention>);

impl Findings {
    fn add(&mut self, kind: Kind, topic: Option<&TopicStatus>, text: String) {
        self.0.push(Attention { kind, topic: topic.map(|topic| topic.name.clone()), table: None, text });
    }

    fn in_controllers(&mut self, status: &Status) {
        let mut add = |kind, text| self.add(kind, None, text);
        if status.controllers.is_empty() && status.topics.iter().any(|topic| topic.stopped.is_none()) {
            add(Kind::NoController, explain("no controller is running", "Start `freshet run`"));
        }
        if let Some(error) = &status.index_error {
            add(Kind::IndexAway, format!("the index cannot be reached: {error}"));
        }
        for outage in &status.outages {
            add(Kind::Outage, format!("trying again: {outage}"));
        }
        if let Some(error) = &status.control_error {
            add(Kind::Control, format!("commands are not being read: {error}"));
        }
        for controller in &status.controller_details {
            let id = &controller.id;
            if let Some(error) = &controller.reload_error {
                add(Kind::Reload, format!("controller {id}: {error}"));
            }
            if let Some(error) = &controller.export_error {
                add(Kind::Export, format!("controller {id} cannot export metrics: {error}"));
            }
        }
    }

    /// `common` are the outages that have been listed for all topics together.
    fn in_topic(&mut self, topic: &TopicStatus, common: &[String]) {
        let name = &topic.name;
        let mut add = |kind, text| self.add(kind, Some(topic), text);
        if let Some(error) = &topic.error {
            add(Kind::Failed, describe_failure(error, name));
        }
        if let Some(remedy) = topic.lost_remedy {
            let lost =
                topic.partitions.iter().filter(|it| !it.lost.is_empty()).map(|it| it.partition).join(", ");
            let cause = format!("Kafka deleted records of partition {lost} before they were read");
            add(Kind::Lost, explain(&cause, remedy));
        }
        for outage in topic.retrying.iter().filter(|outage| !common.contains(outage)) {
            add(Kind::Outage, format!("trying again: {}", without_name(outage, name)));
        }
        if topic.dead_letters > 0 {
            let letters = if topic.dead_letters == 1 { "letter" } else { "letters" };
            let cause = format!("{} dead {letters} pending", topic.dead_letters);
            add(Kind::DeadLetters, explain(&cause, &format!("See `freshet dead-letters list {name}`")));
        }
        if let Some(pause) = &topic.auto_pause {
            add(Kind::AutoPaused, format!("jumps are auto-paused: {pause}"));
        }
    }

    /// The other reasons for a group not to be consistent either end by themselves, or are listed for their topic or
    /// table.
    fn in_group(&mut self, group: &GroupStatus, leader: Option<&TopicStatus>) {
        for name in &group.held_by {
            let verb = if leader.is_none() && *name == group.transaction_topic { "add" } else { "start" };
            let cause = format!("none of the group's topics moves while {name} does not");
            self.add(Kind::Group, leader, explain(&cause, &format!("Run `freshet topic {verb} {name}`")));
        }
        if group.inconsistency.iter().any(|it| it.reason == Reason::NoMetadata) {
            let remedy = "Set provide.transaction.metadata=true on the connector, and flatten no change";
            self.add(Kind::Group, leader, explain(Reason::NoMetadata.cause(), remedy));
        }
    }

    fn in_search(&mut self, search: &SearchStatus, is_any_running: bool) {
        let SearchStatus { name, set_aside, .. } = search;
        let mut add = |text: String| self.add(Kind::Search, None, format!("search index {name}: {text}"));
        if let Some(error) = &search.error {
            add(error.clone());
        }
        if is_any_running && search.owner.is_none() && search.lag_seconds > GRACE_SECONDS {
            let remedy =
                format!("Give the controllers search/{name}.properties, or run `freshet search drop {name}`");
            add(explain("no controller follows it", &remedy));
        }
        if let Some(example) = &search.set_aside_example {
            let remedy = format!(
                "Readers have their older versions, if any. See `freshet search list`, and mend the rows or the mapping. If \
                 something else has written to the index, run `freshet search rebuild {name}`"
            );
            add(explain(&format!("{set_aside} of its documents are set aside, such as {example}"), &remedy));
        }
        for absent in &search.absent {
            let remedy = "Check its name in the search index's properties, unless it has yet to come";
            add(explain(&format!("there is no {absent}"), remedy));
        }
    }

    fn in_table(&mut self, table: &TableStatus, topic: Option<&TopicStatus>) {
        let name = &table.name;
        let mut add = |kind, text| {
            let topic = topic.map(|topic| topic.name.clone());
            self.0.push(Attention { kind, topic, table: Some(name.clone()), text });
        };
        for suspect in &table.suspect {
            add(Kind::Suspect, suspect.describe(name));
        }
        // While the topic has a gap, the backfill may yet supply the unresolved values.
        if let Some(remedy) = table.remedy
            && !topic.is_some_and(has_gap)
        {
            let cause = format!("{name} has {} unresolved values, stored as NULL", table.unresolved_values);
            add(Kind::Unresolved, explain(&cause, remedy));
        }
        for index in table.indexes.iter().filter(|index| index.state == "failed") {
            add(Kind::IndexFailed, index.describe(name));
        }
    }
}

fn describe_failure(error: &Notice, topic: &str) -> String {
    let says_how = ["start", "`freshet "].iter().any(|word| error.remedy.contains(word));
    let then = if says_how { String::new() } else { format!(" Then run `freshet topic start {topic}`.") };
    format!("error: {}{then}", without_name(&error.to_string(), topic))
}

/// An error names its topic first, which a list of topics need not say twice.
fn without_name<'a>(error: &'a str, topic: &str) -> &'a str {
    let rest = error.strip_prefix("topic ").and_then(|rest| rest.strip_prefix(topic));
    rest.and_then(|rest| rest.strip_prefix(", ").or(rest.strip_prefix(": "))).unwrap_or(error)
}

fn is_unread(topic: &TopicStatus) -> bool {
    let is_left =
        |partition: &PartitionStatus| partition.owner.is_none() && partition.lag_seconds > GRACE_SECONDS;
    topic.state == "running" && topic.partitions.iter().any(is_left)
}

fn has_gap(topic: &TopicStatus) -> bool {
    topic.partitions.iter().any(|partition| !partition.gaps.is_empty())
}

/// Orders the topics by their gravest problem, and then by lag. Lag counts only in coarse steps, so that healthy
/// topics keep their places from one report to the next.
fn worst_first(topics: &[TopicStatus], attention: &[Attention]) -> Vec<String> {
    const HEALTHY_SECONDS: f64 = 10.0;
    let gravest: HashMap<&String, Kind> =
        attention.iter().rev().filter_map(|item| Some((item.topic.as_ref()?, item.kind))).collect();
    let rank = |topic: &&TopicStatus| {
        let kind = gravest.get(&topic.name);
        let lag_step = ((topic.completeness_lag_seconds / HEALTHY_SECONDS) as u64).checked_ilog2();
        (kind.is_none(), kind, Reverse(lag_step), topic.state == "running")
    };
    topics.iter().sorted_by_key(rank).map(|topic| topic.name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TopicNumber;
    use crate::policy::ledger::partition::PartitionLedger;
    use crate::policy::ledger::topic::TopicLedger;
    use crate::policy::ledger::view::{LedgerView, Presence, TopicView};
    use crate::status::Clock;

    #[test]
    fn a_topic_that_nobody_has_read_for_a_minute_comes_before_one_that_only_lags() {
        const NOW: i64 = 1_000_000;
        let topic = |(name, owner, lag_ms): (&str, &str, i64)| {
            let partition = PartitionLedger {
                owner: Some(owner.into()),
                watermark_ms: NOW - lag_ms,
                ..Default::default()
            };
            let ledger = TopicLedger { log: TopicNumber(2), ..TopicLedger::default() };
            (name.to_owned(), TopicView { ledger, partitions: [(0, partition)].into() })
        };
        let topics =
            [("a", "live", 1000), ("b", "gone", 2000), ("c", "live", 500_000), ("d", "gone", 61_000)];
        let controllers = [("live".into(), Presence { seen_ms: NOW, ..Presence::default() })];
        let view = LedgerView::new(topics.map(topic).into(), Vec::new(), controllers.into());
        let summary = Summary::of(Status::of(&view, Clock { now: NOW, started_ms: 1 }, |_, _| false));
        assert_eq!(summary.attention.iter().map(|item| item.kind).collect_vec(), [Kind::Unread]);
        assert_eq!(summary.worst_first, ["d", "c", "a", "b"]);
    }
}
