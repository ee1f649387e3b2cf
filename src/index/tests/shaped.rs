//! A source's changes once more for each rule, as a table of its own, and what reading them in order makes of each.
//! The models share no logic with the shaper or the write path, other than the masks themselves.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use super::source::{Event, Source};
use crate::index::Index;
use crate::model::{
    Change, Column, ColumnType, Mask, Op, Origin, Shape, Tablet, TabletBuilder, Value, Version,
};
use crate::policy::shaping::{Masker, RuleBook, Shaper, Stamp, Stamps};

const SECRET: &str = "0123456789abcdef";
/// No row of the source has a key this high. The simulation's bad records do, and are never decoded.
pub const UNUSED_KEY: i64 = 1 << 20;

#[derive(Clone, Copy, PartialEq, Debug)]
enum Rule {
    /// On a column that every change carries.
    Filter,
    /// On a column that an update may leave out.
    LargeFilter,
    Soft,
    FilterAndSoft,
    /// Of the key and of a large column, which is also renamed.
    Masks,
    Journal,
    Keyless,
}

const RULES: [Rule; 7] = [
    Rule::Filter,
    Rule::LargeFilter,
    Rule::Soft,
    Rule::FilterAndSoft,
    Rule::Masks,
    Rule::Journal,
    Rule::Keyless,
];

fn matches(step: i64) -> bool {
    step % 3 != 0
}

impl Rule {
    fn table(self, topic: &str) -> String {
        format!("{topic}_{self:?}").to_lowercase()
    }

    fn properties(self) -> Vec<String> {
        let filter = |column: &str| {
            format!("filter={column} NOT IN ({})", (0..400).filter(|step| !matches(*step)).join(","))
        };
        match self {
            Self::Filter => vec![filter("step")],
            Self::LargeFilter => vec![filter("a")],
            Self::Soft => vec!["deletes=soft".into()],
            Self::FilterAndSoft => vec![filter("step"), "deletes=soft".into()],
            Self::Masks => {
                ["column.id.mask=hash", "column.b.mask=hash", "column.b.rename=c"].map(String::from).into()
            }
            Self::Journal => vec!["history=true".into()],
            Self::Keyless => vec!["keyless=keep".into()],
        }
    }
}

pub fn properties(topic: &str) -> Vec<String> {
    let own = |rule: Rule| {
        rule.properties().into_iter().map(move |it| format!("tables.{}.{it}", rule.table(topic)))
    };
    // The tables have the same columns, so each must say that it is not the masked one under a new name.
    let common = ["column.id.mask=none", "column.b.mask=none", &format!("mask.secret={SECRET}")];
    RULES.into_iter().flat_map(own).chain(common.map(|it| format!("table.{it}"))).collect()
}

pub fn tablets(source: &Source, events: &[Event], book: &RuleBook) -> Vec<Tablet> {
    let stamp = |event: &Event| Stamp {
        time_ms: event.version.timestamp_ms,
        number: event.version.offset,
        salt: 0,
        source_ms: 0,
    };
    let stamps: Stamps = events.iter().map(|event| (event.version.place(), stamp(event))).collect();
    let mut shaped = Vec::new();
    for rule in RULES {
        let table = rule.table(&source.table);
        let decoded =
            if rule == Rule::Keyless { without_keys(source, events) } else { source.tablets(events) };
        for tablet in decoded {
            let shape = Arc::new(Shape { table: table.clone(), ..Shape::clone(tablet.shape()) });
            let shaper = Shaper::new(&shape, book.of([&*table])).unwrap();
            shaped.extend(shaper.apply(&tablet, &stamps));
        }
    }
    shaped
}

fn in_order(source: &Source) -> Vec<&Event> {
    let events = source.partitions.iter().flatten().filter(|event| event.id < UNUSED_KEY);
    events.sorted_by_key(|event| (event.version.position, event.version.offset)).collect()
}

/// What each record takes from a table with no key and adds to it, by its place. Few of its rows differ.
fn keyless_changes(source: &Source) -> BTreeMap<(u32, u64), Vec<(Op, i64)>> {
    let mut rows = BTreeMap::new();
    let mut changes = BTreeMap::new();
    for &Event { op, id, step, version, .. } in in_order(source) {
        let value = step % 3;
        let own = match op {
            Op::Truncate => {
                rows.clear();
                Vec::new()
            }
            Op::Delete => rows.remove(&id).map(|old| (Op::Delete, old)).into_iter().collect(),
            Op::Create => rows
                .insert(id, value)
                .into_iter()
                .map(|old| (Op::Delete, old))
                .chain([(Op::Create, value)])
                .collect(),
            // A row from before the start had some other value.
            _ => vec![(Op::Delete, rows.insert(id, value).unwrap_or((value + 1) % 3)), (Op::Create, value)],
        };
        changes.insert((version.partition, version.offset), own);
    }
    changes
}

/// The value 0 is NULL.
fn without_keys(source: &Source, events: &[Event]) -> Vec<Tablet> {
    let changes = keyless_changes(source);
    let origin = Origin { topic: source.table.clone(), ..Origin::default() };
    let mut rows = TabletBuilder::new(Arc::new(Shape {
        origin,
        columns: vec![Column::new("v", ColumnType::Int64)],
        ..Shape::default()
    }));
    for event in events {
        for (row, &(op, value)) in (0..).zip(&changes[&(event.version.partition, event.version.offset)]) {
            let values = &[if value == 0 { Value::Null } else { value.into() }];
            let position = Version::position_of(event.step as u64, op == Op::Create);
            rows.push(&Change {
                op,
                version: Version { row, position, ..event.version },
                values,
                missing: &[],
                link: None,
            });
        }
    }
    source
        .tablets(events.iter().filter(|event| event.op == Op::Truncate))
        .into_iter()
        .chain(rows.finish())
        .collect()
}

/// What is known of a key. Its large values may be known although it has no row.
#[derive(Clone, Default)]
struct Known {
    has_row: bool,
    step: i64,
    large: [Option<i64>; 2],
    is_deleted: bool,
}

fn model(source: &Source, rule: Rule) -> BTreeMap<i64, Known> {
    let is_soft = matches!(rule, Rule::Soft | Rule::FilterAndSoft);
    let mut keys: BTreeMap<i64, Known> = BTreeMap::new();
    let mut moved = Known::default();
    for &Event { op, id, step, large, link, .. } in in_order(source) {
        let is_match = match rule {
            Rule::Filter | Rule::FilterAndSoft => Some(matches(step)),
            Rule::LargeFilter => large[0].map(matches),
            _ => Some(true),
        };
        match op {
            Op::Truncate => keys.clear(),
            Op::Delete if link.is_some() => moved = keys.remove(&id).unwrap_or(moved),
            Op::Delete if is_soft => keys.entry(id).or_default().is_deleted = true,
            _ if op == Op::Delete || is_match == Some(false) => drop(keys.remove(&id)),
            _ => {
                let earlier = match (op, link) {
                    (Op::Create, Some(_)) => moved.clone(),
                    (Op::Create, None) => Known::default(),
                    _ => keys.remove(&id).unwrap_or_default(),
                };
                let has_row = earlier.has_row || is_match.is_some() || op == Op::Create;
                let large = [0, 1].map(|at| large[at].or(earlier.large[at]));
                keys.insert(id, Known { has_row, step, large, is_deleted: false });
            }
        }
        if op != Op::Delete {
            moved = Known::default();
        }
    }
    keys.retain(|_, known| known.has_row);
    keys
}

/// Each row as its values' text. A table that has had no row is not there.
fn rows(index: &mut Index, table: &str, cells: &str) -> Vec<Vec<Option<String>>> {
    let found =
        index.read(|tx| match tx.ledger().catalog().get(table)?.is_some_and(|entry| entry.is_created()) {
            true => tx.query(&format!("SELECT {cells} FROM {table}"), &[]),
            false => Ok(Vec::new()),
        });
    let text = |value| ColumnType::Text.converted(&ColumnType::Int64, value).as_text().map(String::from);
    found.unwrap().into_iter().map(|row| row.into_iter().map(text).collect()).sorted().collect()
}

pub fn assert_mirrored(source: &Source, index: &mut Index) {
    for rule in RULES {
        let table = rule.table(&source.table);
        let context = format!("table {table}. Its log:\n{}", source.describe());
        let (found, expected) = match rule {
            Rule::Keyless => (rows(index, &table, "v"), expected_without_keys(source)),
            Rule::Journal => (journal(index, &table), expected_journal(source)),
            _ => with_keys(source, rule, index),
        };
        assert_eq!(found, expected.into_iter().sorted().collect_vec(), "{context}");
    }
}

type Rows = Vec<Vec<Option<String>>>;

/// The rows that are found, and those that are expected.
fn with_keys(source: &Source, rule: Rule, index: &mut Index) -> (Rows, Rows) {
    let cells = match rule {
        Rule::Soft | Rule::FilterAndSoft => {
            "id, step, a, b, CASE WHEN _freshet_deleted_at IS NOT NULL THEN 1 END"
        }
        Rule::Masks => "id, step, a, c, CAST(NULL AS TEXT)",
        _ => "id, step, a, b, CAST(NULL AS TEXT)",
    };
    let found = rows(index, &rule.table(&source.table), cells);
    let masker = Masker::new(SECRET);
    let stored = |value: i64| match rule {
        Rule::Masks => masker
            .apply(&Mask::Hash(String::new()), &ColumnType::Int64, value.into())
            .as_text()
            .unwrap()
            .to_owned(),
        _ => value.to_string(),
    };
    let row = |(id, Known { step, large: [a, b], is_deleted, .. })| {
        let mut row = vec![
            Some(stored(id)),
            Some(step.to_string()),
            a.map(|a| a.to_string()),
            b.map(stored),
            is_deleted.then(|| "1".into()),
        ];
        // Once a key has been used again, a large value may stay unresolved.
        if let Some(theirs) = found.iter().find(|theirs| theirs[0] == row[0] && source.has_reuse) {
            for at in [2, 3].into_iter().filter(|at| theirs[*at].is_none()) {
                row[at] = None;
            }
        }
        row
    };
    let expected = model(source, rule).into_iter().map(row).collect();
    (found, expected)
}

fn expected_without_keys(source: &Source) -> Rows {
    let changes = keyless_changes(source);
    let mut rows = Vec::new();
    for event in in_order(source) {
        rows.retain(|_| event.op != Op::Truncate);
        for &(op, value) in &changes[&(event.version.partition, event.version.offset)] {
            match (op, rows.iter().position(|row| *row == value)) {
                (Op::Create, _) => rows.push(value),
                (_, at) => drop(at.map(|at| rows.remove(at))),
            }
        }
    }
    rows.into_iter().map(|value| vec![(value != 0).then(|| value.to_string())]).collect()
}

fn journal(index: &mut Index, table: &str) -> Rows {
    let name = format!("{table}_history");
    // Until a row comes, a journal that has only truncates has none of the source's columns.
    let entry = index.read(|tx| tx.ledger().catalog().get(&name)).unwrap();
    let has_columns = entry.is_some_and(|entry| entry.position("id").is_some());
    rows(
        index,
        &name,
        if has_columns { "_freshet_operation, id, a" } else { "_freshet_operation, NULL, NULL" },
    )
}

fn expected_journal(source: &Source) -> Rows {
    let row = |event: &Event| {
        let operation = format!("{:?}", event.op).to_lowercase().replace("create", "insert");
        let id = (event.op != Op::Truncate).then(|| event.id.to_string());
        vec![Some(operation), id, event.large[0].map(|a| a.to_string())]
    };
    in_order(source).into_iter().map(row).collect()
}
