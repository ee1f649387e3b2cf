//! `freshet status`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::args::StatusArgs;
use super::output::{counted, say, say_printable};
use crate::config::{Config, TopicProperties};
use crate::index::{Index, Transaction};
use crate::model::temporal::second_text;
use crate::model::{Error, Result};
use crate::status::{
    Attention, Clock, GroupStatus, PartitionStatus, SearchStatus, Status, Summary, TableStatus, TopicStatus,
};
use crate::telemetry::now_ms;

/// Makes the report from the ledger. `None` if no controller or load has used the index yet.
pub fn read(config: &Config) -> Result<Option<Status>> {
    let mut index = Index::for_command(config);
    if !index.has_ledger()? {
        tracing::warn!(
            "{} has no ledger yet; is index.url the one that the controllers use?",
            config.settings.index_url
        );
        return Ok(None);
    }
    let now = now_ms();
    let (snapshot, identity, reported) =
        index.read(|tx| Ok((tx.ledger().view_for_status(now)?, tx.ledger().identity()?, reported(tx)?)))?;
    let clock = Clock { now, started_ms: identity.map_or(0, |identity| identity.created_ms) };
    let mut status =
        Status::of(&snapshot, clock, |name, topic| config.topic(name, &topic.overrides).jump.paused);
    // The ledger still names the last owners of a topic that a reload has dropped.
    for topic in &mut status.topics {
        let Some(stored) = snapshot.topics.get(&topic.name) else { continue };
        let is_leader = snapshot.groups.contains_key(&topic.name);
        let has_dropped = |owner: &mut String| {
            reported
                .get(owner)
                .is_some_and(|own| !stored.ledger.is_wanted(is_leader || own.selects(&topic.name, false)))
        };
        for partition in &mut topic.partitions {
            partition.owner.take_if(has_dropped);
        }
    }
    Ok(Some(status))
}

/// The properties that each running controller has reported.
pub fn reported(tx: &mut Transaction<'_>) -> Result<BTreeMap<String, Arc<TopicProperties>>> {
    let mut controllers = tx.ledger().controllers();
    let mut reported = BTreeMap::new();
    for (id, presence) in controllers.all()? {
        if presence.is_live(now_ms())
            && presence.version.is_some()
            && let Some(properties) =
                controllers.properties(&id)?.as_deref().and_then(TopicProperties::from_report)
        {
            reported.insert(id, Arc::new(properties));
        }
    }
    Ok(reported)
}

pub fn status(config: &Config, args: &StatusArgs) -> Result<()> {
    let status = read(config)?;
    if status.is_none() && args.check {
        return Err(Error::conflict(
            "no controller has run on this index",
            "Give this command the controllers' --config",
        ));
    }
    let has_ledger = status.is_some();
    let summary = Summary::of(narrowed(status.unwrap_or_default(), args)?);
    if args.json {
        say(&serde_json::to_string_pretty(&summary).unwrap_or_default());
    } else if has_ledger {
        for line in describe(&summary, args.detail) {
            say_printable(line.trim_end());
        }
    }
    match summary.attention.len() {
        1 if args.check => Err(Error::unexplained("1 thing needs a person")),
        count @ 2.. if args.check => Err(Error::unexplained(format!("{count} things need a person"))),
        _ => Ok(()),
    }
}

/// Keeps the topics that the arguments ask for. It fails if there are none, or a mistyped name would pass `--check`.
fn narrowed(mut status: Status, args: &StatusArgs) -> Result<Status> {
    if let Some(name) = &args.topic {
        status.retain(|topic| topic.name == *name);
        if status.topics.is_empty() {
            return Err(Error::usage(
                format!("there is no topic {name}"),
                "To give part of a name, use --filter",
            ));
        }
    }
    if let Some(text) = &args.filter {
        let has_text = |name: &String| name.to_lowercase().contains(&text.to_lowercase());
        status.retain(|topic| has_text(&topic.name) || topic.tables.iter().any(has_text));
        if status.topics.is_empty() {
            return Err(Error::usage(
                format!("no topic or table has {text:?} in its name"),
                "See `freshet status`",
            ));
        }
    }
    Ok(status)
}

fn describe(Summary { attention, worst_first, status }: &Summary, has_detail: bool) -> Vec<String> {
    let mut lines =
        vec![if attention.is_empty() { "nothing here needs a person" } else { "needs a person:" }.to_owned()];
    for Attention { topic, text, .. } in attention {
        lines.push(match topic {
            Some(topic) => format!("  {topic}: {text}"),
            None => format!("  {text}"),
        });
    }
    lines.push(String::new());
    if !status.controllers.is_empty() {
        lines.push(format!("controllers: {}", status.controllers.join(", ")));
    }
    for group in &status.groups {
        describe_group(group, &mut lines);
    }
    lines.extend(status.search.iter().map(describe_search));
    let by_name: HashMap<&String, &TopicStatus> =
        status.topics.iter().map(|topic| (&topic.name, topic)).collect();
    let topics = worst_first.iter().map(|name| by_name[name]);
    if has_detail || status.topics.len() <= 1 {
        for topic in topics {
            describe_topic(topic, &mut lines);
            lines.push(String::new());
        }
        describe_tables(&status.tables, &mut lines);
    } else {
        list_topics(topics, &mut lines);
    }
    lines
}

pub fn describe_search(search: &SearchStatus) -> String {
    let SearchStatus { name, state, .. } = search;
    let mut facts = vec![(*state).to_owned()];
    facts.extend(search.filled_rows.map(|rows| format!("{} read", counted(rows, "row"))));
    facts.push(format!("lag {}", span(search.lag_seconds)));
    facts.push(format!("{} in the outbox", counted(search.outbox_keys, "key")));
    if search.owner.is_none() {
        facts.push("no controller".to_owned());
    }
    format!("search index {name} (of {}): {}", search.tables.join(", "), facts.join(", "))
}

fn describe_group(group: &GroupStatus, lines: &mut Vec<String>) {
    let state = if group.is_consistent { "consistent" } else { "not consistent" };
    let position = match (&group.source_position, group.source_time_ms) {
        (Some(position), Some(ms)) => format!(", at {position} of {}", second_text(ms)),
        _ => String::new(),
    };
    let topics = counted(group.topics.len(), "topic");
    lines.push(format!("transactions of {} ({topics}): {state}{position}", group.transaction_topic));
    lines.extend(group.inconsistency.iter().map(|it| format!("  {}", it.cause)));
}

fn list_topics<'a>(topics: impl Iterator<Item = &'a TopicStatus> + Clone, lines: &mut Vec<String>) {
    let width = topics.clone().map(|topic| topic.name.len()).fold("topic".len(), usize::max);
    let mut row = |[name, state, lag, completeness, rate, behind]: [&str; 6]| {
        lines.push(format!("{name:width$}  {state:8} {lag:>8} {completeness:>12} {rate:>9} {behind:>11}"));
    };
    row(["topic", "state", "lag", "completeness", "records/s", "behind"]);
    for topic in topics {
        row([
            &topic.name,
            topic.state,
            &span(topic.lag_seconds),
            &span(topic.completeness_lag_seconds),
            &format!("{:.0}", topic.records_per_second.ceil()),
            &topic.partitions.iter().map(PartitionStatus::offsets_left).sum::<i64>().to_string(),
        ]);
    }
    lines.push(String::new());
    lines.push("`freshet status TOPIC` shows a topic's partitions, tables and indexes.".into());
}

fn describe_tables(tables: &[TableStatus], lines: &mut Vec<String>) {
    if !tables.is_empty() {
        lines.push(format!("tables: {}", tables.iter().map(|table| &table.name).join(", ")));
    }
    for table in tables {
        if table.unresolved_values > 0 {
            let values = counted(table.unresolved_values, "value");
            lines.push(format!("  table {}: {values} unresolved", table.name));
        }
        lines.extend(table.indexes.iter().map(|index| format!("  {}", index.describe(&table.name))));
    }
}

/// It leaves out what needs a person, since the report begins with that.
fn describe_topic(topic: &TopicStatus, lines: &mut Vec<String>) {
    let TopicStatus { name, state, jumps, segments, archived_segments, .. } = topic;
    let lag = span(topic.lag_seconds);
    let completeness = span(topic.completeness_lag_seconds);
    let rate = topic.records_per_second.ceil();
    let jumps = counted(jumps, "jump");
    let segments = counted(segments, "segment");
    lines.push(format!(
        "{name}: {state}, lag {lag}, completeness lag {completeness}, {rate} records/s, {jumps}, {segments}, {archived_segments} archived"
    ));
    if let Some(stamp) = &topic.stopped {
        let at = second_text(stamp.at_ms);
        lines.push(format!("  stopped by {} at {at}. Run `freshet topic start {name}` to go on.", stamp.by));
    }
    if topic.reset_paused && topic.auto_pause.is_none() {
        lines.push("  jumps are paused by realtime.segment.offsetAutoReset.pause".into());
    }
    if topic.parent_replay {
        lines.push("  partitions were added, and the old ones are not yet read up to the split".into());
    }
    lines.push(format!("  {:>9} {:>13} {:>11} {:>8}  owner", "partition", "head", "behind", "lag"));
    for partition in &topic.partitions {
        describe_partition(partition, lines);
    }
}

fn describe_partition(status: &PartitionStatus, lines: &mut Vec<String>) {
    let PartitionStatus { partition, head, end, collisions, held_by_transaction, .. } = status;
    let owner = status.owner.as_deref().unwrap_or("-");
    lines.push(format!(
        "  {partition:>9} {head:>13} {:>11} {:>8}  {owner}",
        *end - *head,
        span(status.lag_seconds)
    ));
    let mut note = |text: String| lines.push(format!("{:12}{text}", ""));
    for (gap, backfill) in status.gaps.iter().zip(&status.backfills) {
        let left =
            backfill.seconds_left.map_or("waiting".into(), |seconds| format!("about {} left", span(seconds)));
        note(format!("gap {gap}: {:.0}% filled, {left}", (backfill.progress * 100.0).floor()));
    }
    for lost in &status.lost {
        note(format!("LOST {lost}: Kafka deleted it before it was read"));
    }
    for missed in &status.not_archived {
        note(format!("{missed} is in the index but not in the archive, so a rebuild would lack it"));
    }
    if let Some(refusal) = &status.refused {
        note(format!(
            "jump refused ({}), so it reads on in order. {}.",
            refusal.breaker.name(),
            refusal.remedy
        ));
    }
    if *collisions > 0 {
        note(counted(collisions, "collision"));
    }
    if *held_by_transaction > 0 {
        note(format!("an open transaction holds back {held_by_transaction} offsets"));
    }
}

/// A duration in its two largest units, such as `3h5m`.
fn span(seconds: f64) -> String {
    if seconds < 60.0 {
        return format!("{seconds:.1}s");
    }
    let text = humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
    text.split(' ').take(2).collect()
}
