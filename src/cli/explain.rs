//! `freshet explain`. The row and the ledger are read in one snapshot, and nothing is changed.

use std::sync::Arc;

use itertools::Itertools;

use super::args::ExplainArgs;
use super::output::{counted, say_printable};
use crate::archive::{Archive, KeyChange, KeyChanges, open_ledger};
use crate::config::Config;
use crate::index::{Held, Index, LeftOut, Transaction};
use crate::model::temporal::instant_text;
use crate::model::{Column, Error, Key, Offset, Op, Result, TopicNumber, Value, Version};
use crate::policy::archive::manifest::{Manifest, TableManifest};
use crate::policy::ledger::dead_letter::Fate;
use crate::status::SuspectColumn;
use crate::telemetry::now_ms;

/// A name or a value that is longer than this does not widen its column in the output.
const ALIGNED_CHARS: usize = 40;

/// All that the index knows of one key.
struct Row {
    manifest: Manifest,
    table: TableManifest,
    /// Each column's name in the database.
    names: Vec<String>,
    key: Key,
    held: Held,
}

pub fn explain(config: &Arc<Config>, args: &ExplainArgs) -> Result<()> {
    let mut index = Index::for_command(config);
    let identity = open_ledger(config, &mut index)?;
    let row = index.read(|tx| Row::read(tx, args))?;
    let only = row.only_partition(config);
    print(row.describe());
    print(row.describe_doubts(only));
    if args.changes == 0 {
        return Ok(());
    }
    let Row { manifest, table, key, .. } = &row;
    let mut changes =
        KeyChanges { manifest, table, key, only, limit: args.changes, newest: Vec::new(), count: 0 };
    let archive = Archive::of(config, &identity)?;
    if let Some(archive) = &archive {
        changes.read_archive(archive)?;
    }
    // What the archive has is worth showing even while Kafka is away.
    let from_kafka = changes.read_kafka(config, archive.is_some());
    print(row.describe_changes(&changes));
    from_kafka.map_err(|error| error.at("the changes that only Kafka has are missing"))
}

fn print(lines: Vec<String>) {
    for line in lines {
        say_printable(line.trim_end());
    }
}

/// `names` are those that the table's columns have in the database.
fn parse_key(args: &ExplainArgs, table: &TableManifest, names: &[String]) -> Result<Key> {
    if args.key.len() != table.key.len() {
        let key = table.key.iter().map(|&at| &names[at]).join(", ");
        let cause = format!("the key of {} is ({key})", args.table);
        return Err(Error::usage(cause, "Give one value for each, in that order"));
    }
    let mut values = Vec::new();
    for (&at, text) in table.key.iter().zip(&args.key) {
        let Column { name, ty, .. } = &table.columns[at];
        let is_hash = text.len() == 32 && text.chars().all(|c| c.is_ascii_hexdigit());
        if table.history.is_masked(name) && !is_hash {
            return Err(Error::usage(
                format!("{} is hashed", names[at]),
                "Give the hash: printf %s VALUE | openssl dgst -sha256 -hmac SECRET -r | cut -c1-32",
            ));
        }
        let cause = format!("{text:?} is no value of {}, which is {ty}", names[at]);
        let remedy = r"Write it as PostgreSQL would print it, such as 2024-02-29 or \x00ff";
        values.push(ty.parse(text).ok_or_else(|| Error::usage(cause, remedy))?);
    }
    Ok(Key::of(values))
}

impl Row {
    fn read(tx: &mut Transaction<'_>, args: &ExplainArgs) -> Result<Self> {
        let manifest = tx.ledger().manifest(now_ms())?;
        let entries = tx.ledger().catalog().all()?;
        let entry = entries
            .iter()
            .find(|it| it.sql_name == args.table)
            .or(entries.iter().find(|it| it.name == args.table));
        let table = manifest
            .tables
            .iter()
            .find(|it| !it.key.is_empty() && entry.is_some_and(|own| own.name == it.name));
        let Some((entry, table)) = entry.zip(table.cloned()) else {
            return Err(Error::usage(
                format!("Freshet has no table {}", args.table),
                "See `freshet table list`",
            ));
        };
        let names: Vec<String> = entry.columns.iter().map(|column| column.sql_name.clone()).collect();
        let mut key = parse_key(args, &table, &names)?;
        let mut held = tx.inspect().held(&table.name, &[&key])?.remove(0);
        // The database may find a row under another spelling, such as a decimal's at another scale.
        if let Some(values) = &held.values {
            key = Key::of(table.key.iter().map(|&at| values[at].borrowed()));
            held = tx.inspect().held(&table.name, &[&key])?.remove(0);
        }
        Ok(Self { manifest, table, names, key, held })
    }

    /// The partition that has all of the key's changes, if that is certain. It is while one topic fills the table,
    /// under the records' own keys, and has never gained partitions.
    fn only_partition(&self, config: &Config) -> Option<(TopicNumber, i32)> {
        // Such a value came from the row's old key, or may yet come from it, and that key may be in another partition.
        let is_from_old_key = |column: &LeftOut| column.is_inherited || column.is_unresolved;
        if self.held.left_out.values().any(is_from_old_key) {
            return None;
        }
        let version = self.held.version?;
        let name = self.table.topics().unique().exactly_one().ok()?;
        let ledger = &self.manifest.topics.get(name)?.ledger;
        let is_by_key =
            config.topic(name, &ledger.overrides).table.key.is_empty() && self.table.history.is_empty();
        (ledger.log == version.log && ledger.split.is_none() && is_by_key).then(|| version.archived_under())
    }

    fn origin(&self, version: Version) -> String {
        let time = instant_text(version.timestamp_ms.saturating_mul(1000));
        if version.log.is_none() {
            "before Freshet wrote to the table".into()
        } else if version.is_restated() {
            format!("a repair or a new key, as of {time}")
        } else if version.log == Version::LOAD_LOG {
            format!("a load, as of {time}")
        } else {
            let topic = self.manifest.topics.iter().find(|(_, topic)| topic.ledger.log == version.log);
            let topic = topic.map_or("a topic that has been reset or removed,", |(name, _)| name);
            format!("{topic} partition {} offset {} at {time}", version.partition, version.offset)
        }
    }

    fn key_text(&self, key: &Key) -> String {
        let pairs = self.table.key.iter().zip(key.values());
        pairs
            .map(|(&at, value)| format!("{}={}", self.names[at], self.table.columns[at].ty.show(&value)))
            .join(", ")
    }

    fn describe(&self) -> Vec<String> {
        let title = format!("{} ({})", self.table.name, self.key_text(&self.key));
        let Some(values) = &self.held.values else {
            let why = match (self.held.version, self.table.floor) {
                (Some(deleted), _) => format!("It has a delete marker, from {}", self.origin(deleted)),
                (None, Some(floor)) => {
                    format!("It has no delete marker. The table was truncated by {}", self.origin(floor))
                }
                (None, None) => {
                    "It has no delete marker, so it was never there or was deleted a while ago".into()
                }
            };
            return vec![format!("{title} has no row. {why}.")];
        };
        let texts: Vec<String> =
            values.iter().zip(&self.table.columns).map(|(value, it)| shown(it, value)).collect();
        let name_width = column_width(&self.names);
        let value_width = column_width(&texts);
        let line = |(at, value): (usize, &String)| {
            format!("  {:name_width$}  {value:value_width$}  {}", self.names[at], self.source_of(at))
        };
        [title].into_iter().chain(texts.iter().enumerate().map(line)).collect()
    }

    fn source_of(&self, column: usize) -> String {
        let from =
            |version: Option<Version>| format!("from {}", self.origin(version.unwrap_or(Version::OLDEST)));
        match self.held.left_out.get(&column) {
            None => from(self.held.version),
            Some(it) if it.is_unresolved => "unresolved: no change has supplied a value".into(),
            Some(it) if it.is_inherited => format!("kept from the row's old key, {}", from(it.version)),
            Some(it) => format!("{}; left out since", from(it.version)),
        }
    }

    /// Lists what may make the row differ from its source, such as changes that have not been applied.
    fn describe_doubts(&self, only: Option<(TopicNumber, i32)>) -> Vec<String> {
        // A change that carried every column cannot be affected by earlier offsets of the key's only partition.
        let settled = if only.is_some() && self.held.left_out.is_empty() { self.held.version } else { None };
        let has_say = |end: Offset| settled.is_none_or(|version| end > version.place().1);
        let suspect = |it| SuspectColumn::of(&it, &self.table.name).describe(&self.table.name);
        let mut doubts: Vec<String> = self.table.suspicions().map(suspect).collect();
        for (name, topic) in &self.manifest.topics {
            if !self.table.topics().contains(&name.as_str()) {
                continue;
            }
            if let Some(failure) = &topic.ledger.failure {
                doubts.push(format!("{name} has stopped: {failure}"));
            }
            if let Some(stamp) = &topic.ledger.stopped {
                doubts.push(format!("{name} has been stopped by {}", stamp.by));
            }
            for (&partition, ledger) in &topic.partitions {
                if only.is_some_and(|(_, only)| only != partition) {
                    continue;
                }
                let mut add = |text: String| doubts.push(format!("{name} partition {partition}: {text}"));
                for gap in ledger.gaps.iter().map(|gap| gap.remaining()).filter(|gap| has_say(gap.to)) {
                    add(format!("the gap {gap} is open"));
                }
                for lost in ledger.unrepaired().filter(|lost| has_say(lost.to)) {
                    add(format!("{lost} was lost"));
                }
                for letter in topic.dead_letters.iter().filter(|letter| letter.partition == partition) {
                    if letter.fate == Fate::Pending && has_say(letter.offset + 1) {
                        add(format!("offset {} is a dead letter: {}", letter.offset, letter.cause));
                    }
                }
            }
        }
        section("may bear on it:", doubts)
    }

    fn describe_changes(&self, changes: &KeyChanges<'_>) -> Vec<String> {
        let found = counted(changes.count, "change");
        let title = match changes.newest.len() {
            0 => return vec![String::new(), "neither the archive nor Kafka has a change to it".into()],
            shown if shown < changes.count => format!("{found}, of which the newest:"),
            _ => format!("{found}, oldest first:"),
        };
        section(&title, changes.newest.iter().flat_map(|change| self.describe_change(change)).collect())
    }

    fn describe_change(&self, change: &KeyChange) -> Vec<String> {
        let KeyChange { op, version, link, values, is_archived } = change;
        let what = match (op, link) {
            (Op::Delete, Some(new)) => format!("moved to ({})", self.key_text(new)),
            (_, Some(old)) => format!("moved from ({})", self.key_text(old)),
            (Op::Create, _) => "insert".into(),
            (Op::Delete, _) => "delete".into(),
            (Op::Truncate, _) => "truncate".into(),
            (Op::Evict, _) => "failed the filter".into(),
            (Op::Update | Op::Amend | Op::Alter, _) => "update".into(),
        };
        let place = match (is_archived, self.is_applied(*version)) {
            (true, _) => "in the archive",
            (false, true) => "in Kafka",
            (false, false) => "in Kafka, NOT APPLIED",
        };
        let mut lines = vec![format!("{what}: {}, {place}", self.origin(*version))];
        let name = |column: &Column| {
            self.table.columns.iter().position(|own| own.name == column.name).map(|at| &self.names[at])
        };
        let mut pairs = values
            .iter()
            .filter_map(|(column, value)| Some(format!("{}={}", name(column)?, shown(column, value))));
        if !values.is_empty() {
            lines.push(format!("  {}", pairs.join(", ")));
        }
        lines
    }

    fn is_applied(&self, version: Version) -> bool {
        let (partition, offset) = version.place();
        let topic = self.manifest.topics.values().find(|topic| topic.ledger.log == version.log);
        topic
            .and_then(|topic| topic.partitions.get(&partition))
            .is_none_or(|ledger| offset >= ledger.start && ledger.has_passed(offset))
    }
}

fn column_width(texts: &[String]) -> usize {
    texts.iter().map(|text| text.chars().count()).filter(|&chars| chars <= ALIGNED_CHARS).max().unwrap_or(0)
}

/// A value on one line. A long text comes cut short, without its closing quote, and gets an ellipsis here.
fn shown(column: &Column, value: &Value<'_>) -> String {
    let text = column.ty.show(value).replace('\n', r"\n").replace('\t', r"\t");
    if text.contains('\'') && !text.ends_with('\'') { text + "…" } else { text }
}

fn section(title: &str, lines: Vec<String>) -> Vec<String> {
    if lines.is_empty() {
        return lines;
    }
    [String::new(), title.to_owned()]
        .into_iter()
        .chain(lines.iter().map(|line| format!("  {line}")))
        .collect()
}
