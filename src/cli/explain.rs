//! `freshet explain`. The row and the ledger are read in one snapshot, and nothing is changed.

use std::sync::Arc;

use itertools::Itertools;

use super::args::ExplainArgs;
use super::output::{counted, printable, say};
use crate::archive::{Archive, KeyChange, KeyChanges, open_ledger};
use crate::config::Config;
use crate::index::{Held, Index, LeftOut, Transaction};
use crate::model::temporal::instant_text;
use crate::model::{Column, Error, Key, Offset, Op, Result, TopicNumber, Value, Version};
use crate::policy::archive::manifest::{Manifest, TableManifest};
use crate::policy::ledger::dead_letter::Fate;
use crate::status::SuspectColumn;
use crate::telemetry::now_ms;

/// Values of up to this many characters are set in one column.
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
    let mut index = Index::new(&config.settings.index_url, None);
    let identity = open_ledger(config, &mut index)?;
    let row = index.read(|tx| Row::read(tx, args))?;
    let only = row.only_partition(config);
    print([row.describe(), row.describe_doubts(only)].concat());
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
        say(&printable(line.trim_end()));
    }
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
        if args.key.len() != table.key.len() {
            let key = table.key.iter().map(|&at| &names[at]).join(", ");
            return Err(Error::usage(
                format!("the key of {} is ({key})", args.table),
                "Give one value for each, in that order",
            ));
        }
        let parse = |(&at, text): (&usize, &String)| {
            let Column { name, ty, .. } = &table.columns[at];
            if table.history.is_masked(name)
                && !(text.len() == 32 && text.chars().all(|c| c.is_ascii_hexdigit()))
            {
                return Err(Error::usage(
                    format!("{} is hashed", names[at]),
                    "Give the hash: printf %s VALUE | openssl dgst -sha256 -hmac SECRET -r | cut -c1-32",
                ));
            }
            let cause = format!("{text:?} is no value of {}, which is {ty}", names[at]);
            ty.parse(text).ok_or_else(|| {
                Error::usage(cause, r"Write it as PostgreSQL would print it, such as 2024-02-29 or \x00ff")
            })
        };
        let mut key = Key::of(table.key.iter().zip(&args.key).map(parse).collect::<Result<Vec<_>>>()?);
        let mut held = tx.inspect().held(&table.name, &[&key])?.remove(0);
        // The database may find a row under another spelling, such as a decimal's at another scale.
        if let Some(values) = &held.values {
            key = Key::of(table.key.iter().map(|&at| values[at].borrowed()));
            held = tx.inspect().held(&table.name, &[&key])?.remove(0);
        }
        Ok(Self { manifest, table, names, key, held })
    }

    /// A key stays in one partition while one topic fills the table, under the records' own keys, and has never grown.
    fn only_partition(&self, config: &Config) -> Option<(TopicNumber, i32)> {
        // A value may have come from, or be waited for from, the row's old key.
        let is_own = |column: &LeftOut| !column.is_inherited && !column.is_unresolved;
        let version = self.held.version.filter(|_| self.held.left_out.values().all(is_own))?;
        let name = self.table.topics().unique().exactly_one().ok()?;
        let ledger = &self.manifest.topics.get(name)?.ledger;
        let is_by_key =
            config.topic(name, &ledger.overrides).table.key.is_empty() && self.table.history.is_empty();
        (ledger.log == version.log && ledger.split.is_none() && is_by_key).then(|| version.archived_under())
    }

    fn origin(&self, version: Version) -> String {
        let time = instant_text(version.timestamp_ms.saturating_mul(1000));
        let topic = self.manifest.topics.iter().find(|(_, topic)| topic.ledger.log == version.log);
        match topic {
            _ if version.log.is_none() => "before Freshet wrote to the table".into(),
            _ if version.is_restated() => format!("a repair or a new key, as of {time}"),
            _ if version.log == Version::LOAD_LOG => format!("a load, as of {time}"),
            topic => {
                let topic = topic.map_or("a topic that has been reset or removed,", |(name, _)| name);
                format!("{topic} partition {} offset {} at {time}", version.partition, version.offset)
            }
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
        let widest = |texts: &[String]| {
            texts.iter().map(|it| it.chars().count()).filter(|&it| it <= ALIGNED_CHARS).max()
        };
        let (name_width, value_width) = (widest(&self.names).unwrap_or(0), widest(&texts).unwrap_or(0));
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

    /// What has not been applied, and could still have a say in the row.
    fn describe_doubts(&self, only: Option<(TopicNumber, i32)>) -> Vec<String> {
        // A whole row owes nothing to what lies before it.
        let settled = self.held.version.filter(|_| only.is_some() && self.held.left_out.is_empty());
        let has_say = |end: Offset| settled.is_none_or(|version| end > version.place().1);
        let suspect = |it| SuspectColumn::of(&it, &self.table.name).describe(&self.table.name);
        let mut doubts: Vec<String> = self.table.suspicions().map(suspect).collect();
        for (name, topic) in
            self.manifest.topics.iter().filter(|(name, _)| self.table.topics().contains(&name.as_str()))
        {
            doubts
                .extend(topic.ledger.failure.iter().map(|failure| format!("{name} has stopped: {failure}")));
            doubts.extend(
                topic.ledger.stopped.iter().map(|stamp| format!("{name} has been stopped by {}", stamp.by)),
            );
            for (&partition, ledger) in &topic.partitions {
                if only.is_some_and(|(_, only)| only != partition) {
                    continue;
                }
                let mut add = |text: String| doubts.push(format!("{name} partition {partition}: {text}"));
                for gap in ledger.gaps.iter().map(|gap| gap.remaining()).filter(|gap| has_say(gap.to)) {
                    add(format!("the gap {gap} is open"));
                }
                for lost in ledger
                    .lost
                    .iter()
                    .flat_map(|it| it.without(&ledger.acknowledged))
                    .filter(|it| has_say(it.to))
                {
                    add(format!("{lost} was lost"));
                }
                for letter in
                    topic.dead_letters.iter().filter(|it| it.partition == partition && has_say(it.offset + 1))
                {
                    if letter.fate == Fate::Pending {
                        add(format!("offset {} is a dead letter: {}", letter.offset, letter.cause));
                    }
                }
            }
        }
        section("may bear on it:", doubts)
    }

    fn describe_changes(&self, changes: &KeyChanges<'_>) -> Vec<String> {
        let found = counted(changes.count as i64, "change");
        let title = match changes.newest.len() {
            0 => return vec![String::new(), "neither the archive nor Kafka has a change to it".into()],
            shown if shown < changes.count => format!("{found}, of which the newest:"),
            _ => format!("{found}, oldest first:"),
        };
        section(&title, changes.newest.iter().flat_map(|change| self.describe_change(change)).collect())
    }

    fn describe_change(
        &self,
        KeyChange { op, version, link, values, is_archived }: &KeyChange,
    ) -> Vec<String> {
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
        lines.extend((!values.is_empty()).then(|| format!("  {}", pairs.join(", "))));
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

/// On one line. A text that has been cut lacks its closing quote.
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
