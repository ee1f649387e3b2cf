//! `freshet status`.

use std::time::Duration;

use itertools::Itertools;

use super::output::{counted, printable, say};
use crate::config::Config;
use crate::index::Index;
use crate::model::Result;
use crate::model::temporal::second_text;
use crate::policy::ledger::view::IndexSummary;
use crate::status::{Clock, LOST_REMEDY, PartitionStatus, Status, TopicStatus};
use crate::telemetry::now_ms;

/// `None` if no controller or load has used the index yet.
pub fn read(config: &Config) -> Result<Option<Status>> {
    let mut index = Index::new(&config.settings.index_url, None);
    if !index.has_ledger()? {
        tracing::warn!(
            "{} has no ledger yet; is index.url the one that the controllers use?",
            config.settings.index_url
        );
        return Ok(None);
    }
    let now = now_ms();
    let (snapshot, identity) =
        index.read(|tx| Ok((tx.ledger().view_for_status(now)?, tx.ledger().identity()?)))?;
    let clock = Clock { now, started_ms: identity.map_or(0, |identity| identity.created_ms) };
    Ok(Some(Status::of(&snapshot, clock, |name, topic| config.topic(name, &topic.overrides).jump.paused)))
}

pub fn status(config: &Config, json: bool) -> Result<()> {
    let status = read(config)?.unwrap_or_default();
    if json {
        say(&serde_json::to_string_pretty(&status).unwrap_or_default());
        return Ok(());
    }
    let mut lines = vec![match status.controllers.as_slice() {
        [] => "no controller is running".to_owned(),
        running => format!("controllers: {}", running.join(", ")),
    }];
    lines.extend(status.control_error.iter().map(|error| format!("commands are not being read: {error}")));
    lines.extend(status.outages.iter().map(|outage| format!("trying again: {outage}")));
    for topic in &status.topics {
        lines.push(String::new());
        describe_topic(topic, &status.outages, &mut lines);
    }
    if !status.tables.is_empty() {
        lines.extend([
            String::new(),
            format!("tables: {}", status.tables.iter().map(|table| &*table.name).join(", ")),
        ]);
    }
    for (table, remedy) in status.tables.iter().filter_map(|table| Some((table, table.remedy?))) {
        lines.push(format!(
            "  {} has {} unresolved values, stored as NULL. {remedy}.",
            table.name, table.unresolved_values
        ));
    }
    for table in &status.tables {
        lines.extend(table.suspect.iter().map(|suspect| format!("  {}", suspect.describe(&table.name))));
        for IndexSummary { name, state, cause } in &table.indexes {
            let cause = cause.iter().map(|cause| format!(": {cause}")).join("");
            lines.push(format!("  table {}, index {name}: {state}{cause}", table.name));
        }
    }
    for line in &lines {
        say(&printable(line));
    }
    Ok(())
}

/// `said` are the outages that have been printed for all topics together.
fn describe_topic(topic: &TopicStatus, said: &[String], lines: &mut Vec<String>) {
    let TopicStatus { name, state, jumps, segments, archived_segments, .. } = topic;
    let lag = span(topic.lag_seconds);
    let completeness = span(topic.completeness_lag_seconds);
    let jumps = counted(*jumps as i64, "jump");
    let segments = counted(*segments, "segment");
    lines.push(format!(
        "{name}: {state}, lag {lag}, completeness lag {completeness}, {jumps}, {segments}, {archived_segments} archived"
    ));
    lines.extend(topic.error.iter().map(|error| format!("  error: {error}")));
    lines.extend(topic.stopped.iter().map(|stamp| {
        format!(
            "  stopped by {} at {}. Run `freshet topic start {name}` to go on.",
            stamp.by,
            second_text(stamp.at_ms)
        )
    }));
    let own_outages = topic.retrying.iter().filter(|outage| !said.contains(outage));
    lines.extend(own_outages.map(|outage| format!("  trying again: {outage}")));
    if topic.dead_letters > 0 {
        lines.push(format!(
            "  {} pending. See `freshet dead-letters list {name}`.",
            counted(topic.dead_letters, "dead letter")
        ));
    }
    match &topic.auto_pause {
        Some(pause) => lines.push(format!("  jumps are auto-paused: {pause}")),
        None if topic.reset_paused => {
            lines.push("  jumps are paused by realtime.segment.offsetAutoReset.pause".into())
        }
        None => {}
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
        note(format!("LOST {lost}: Kafka deleted it before it was read. {LOST_REMEDY}."));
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
        note(counted((*collisions).into(), "collision"));
    }
    if *held_by_transaction > 0 {
        note(format!("an open transaction holds back {held_by_transaction} offsets"));
    }
}

/// The two largest units.
fn span(seconds: f64) -> String {
    if seconds < 60.0 {
        return format!("{seconds:.1}s");
    }
    let text = humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
    text.split(' ').take(2).collect()
}
