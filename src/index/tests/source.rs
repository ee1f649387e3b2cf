//! A source table put through a random history, and the log that Debezium would make of it.
//! The source's own rows are the oracle: they share no logic with the write path.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use itertools::Itertools;

use crate::index::Index;
use crate::model::{
    Change, Column, ColumnType, Key, Op, Origin, Shape, Tablet, TabletBuilder, TopicNumber, Value, Version,
};

/// The step that last changed the row, and two large columns that an update may leave out.
pub type Row = (i64, [i64; 2]);

/// A value that no change has carried.
const UNSEEN: i64 = -1;

pub fn seen(value: i64) -> Option<i64> {
    (value != UNSEEN).then_some(value)
}

#[derive(Clone, Debug)]
pub struct Event {
    pub op: Op,
    pub id: i64,
    pub step: i64,
    pub large: [Option<i64>; 2],
    pub link: Option<i64>,
    pub version: Version,
}

pub struct Source {
    pub table: String,
    pub log: TopicNumber,
    pub rows: BTreeMap<i64, Row>,
    pub partitions: Vec<Vec<Event>>,
    /// A key was used again after its row had moved, so a moved value may stay unresolved.
    pub has_reuse: bool,
    moved_from: BTreeSet<i64>,
    pub step: i64,
    clock_ms: i64,
}

impl Source {
    pub fn new(table: &str, topic_number: u32, partitions: usize) -> Self {
        Self {
            table: table.into(),
            log: TopicNumber(topic_number),
            rows: BTreeMap::new(),
            partitions: vec![Vec::new(); partitions],
            has_reuse: false,
            moved_from: BTreeSet::new(),
            step: 0,
            clock_ms: 1,
        }
    }

    pub fn clock_ms(&self) -> i64 {
        self.clock_ms
    }

    pub fn change(&mut self, random: &mut Rng, may_reuse: bool) {
        // Many changes share a millisecond.
        self.change_at(self.clock_ms + random.i64(0..2), random, may_reuse);
    }

    /// The events that are emitted next have this time, and a source position of their own.
    pub fn begin_step(&mut self, clock_ms: i64) {
        self.step += 1;
        self.clock_ms = clock_ms;
    }

    pub fn change_at(&mut self, clock_ms: i64, random: &mut Rng, may_reuse: bool) {
        self.begin_step(clock_ms);
        let step = self.step;
        let free = |id: &i64| !self.rows.contains_key(id) && (may_reuse || !self.moved_from.contains(id));
        let free = (0..).filter(free).nth(random.usize(..2)).unwrap();
        let chosen = random.choice(&self.rows).map(|(id, row)| (*id, row.1));
        let mut carried = [(); 2].map(|()| (random.u8(..3) == 0).then_some(step));
        let after = |old: [i64; 2]| [0, 1].map(|at| carried[at].unwrap_or(old[at]));
        match (random.u8(..100), chosen) {
            (0..3, _) => {
                self.rows.clear();
                self.emit(Op::Truncate, random.i64(0..9), [None; 2], None);
            }
            (3..6, _) => self.partitions.push(Vec::new()),
            (6..22, Some((id, _))) => {
                self.rows.remove(&id);
                for _ in 0..random.u8(1..=2) {
                    self.emit(Op::Delete, id, [None; 2], None);
                }
            }
            (22..36, Some((id, old))) => {
                self.rows.remove(&id);
                self.moved_from.insert(id);
                for _ in 0..random.u8(1..=2) {
                    self.emit(Op::Delete, id, [None; 2], Some(free));
                }
                self.create(free, after(old), carried, Some(id));
            }
            // Some updates send the whole row, with one of its columns as it was.
            (36..78, Some((id, [_, unchanged]))) if step % 4 == 0 && unchanged != UNSEEN => {
                self.rows.insert(id, (step, [step, unchanged]));
                self.emit(Op::Update, id, [Some(step), Some(unchanged)], None);
            }
            (36..78, Some((id, old))) => {
                self.rows.insert(id, (step, after(old)));
                self.emit(Op::Update, id, carried, None);
            }
            // Its insert is from before the start, or was lost.
            (78..82, _) if !self.moved_from.contains(&free) => {
                self.rows.insert(free, (step, after([UNSEEN; 2])));
                self.emit(Op::Update, free, carried, None);
            }
            _ => {
                carried = [Some(step); 2];
                self.create(free, [step; 2], carried, None);
            }
        }
    }

    fn create(&mut self, id: i64, large: [i64; 2], carried: [Option<i64>; 2], from: Option<i64>) {
        self.has_reuse |= self.moved_from.contains(&id);
        self.rows.insert(id, (self.step, large));
        self.emit(Op::Create, id, carried, if carried.contains(&None) { from } else { None });
    }

    pub fn emit(&mut self, op: Op, id: i64, large: [Option<i64>; 2], link: Option<i64>) {
        let position = Version::position_of(self.step as u64, matches!(op, Op::Create | Op::Update));
        let version = Version { position, log: self.log, ..Version::default() };
        self.produce(Event { op, id, step: self.step, large, link, version });
    }

    /// Appends an event to its key's partition, and returns it with the timestamp and the place that it has there.
    fn produce(&mut self, mut event: Event) -> Event {
        let partition = event.id as usize % self.partitions.len();
        let events = &mut self.partitions[partition];
        event.version.timestamp_ms = self.clock_ms;
        event.version.partition = partition as u32;
        event.version.offset = events.len() as u64;
        events.push(event.clone());
        event
    }

    /// Sends the changes after this step again, as a restarted connector does. The copies keep their source positions,
    /// but have new offsets and timestamps.
    pub fn resend_after(&mut self, step: i64) -> Vec<Event> {
        let events = self.partitions.iter().flatten().filter(|event| event.step > step).cloned();
        let in_order = events.sorted_by_key(|event| event.version.position);
        self.clock_ms += 1;
        in_order.map(|event| self.produce(event)).collect()
    }

    pub fn tablets<'a>(&self, events: impl IntoIterator<Item = &'a Event>) -> Vec<Tablet> {
        let shape = |names: &[&str], key: Vec<usize>| {
            let columns = names.iter().map(|name| Column::new(name, ColumnType::Int64)).collect();
            let origin = Origin { topic: self.table.clone(), ..Origin::default() };
            TabletBuilder::new(Arc::new(Shape {
                table: self.table.clone(),
                origin,
                columns,
                key,
                ..Shape::default()
            }))
        };
        let mut rows = shape(&["id", "step", "a", "b"], vec![0]);
        let mut truncates = shape(&[], vec![]);
        let mut tablets = Vec::new();
        for &Event { op, id, step, large, link, version } in events {
            if op == Op::Truncate {
                truncates.push(&Change { op, version, values: &[], missing: &[], link: None });
                tablets.extend(truncates.finish());
                continue;
            }
            let values =
                [Some(id), Some(step), large[0], large[1]].map(|value| value.map_or(Value::Null, Value::Int));
            let missing: Vec<_> = (2..4).filter(|at| op != Op::Delete && large[at - 2].is_none()).collect();
            let link = link.map(|id| Key::of([id.into()]));
            rows.push(&Change { op, version, values: &values, missing: &missing, link: link.as_ref() });
        }
        tablets.into_iter().chain(rows.finish()).collect()
    }

    /// Each row's step and large columns.
    pub fn mirrored(&self, index: &mut Index) -> BTreeMap<i64, (i64, [Option<i64>; 2])> {
        let rows = index.read(|tx| {
            match tx.ledger().catalog().get(&self.table)?.filter(|table| !table.key.is_empty()) {
                Some(_) => tx.query(&format!("SELECT id, step, a, b FROM {}", self.table), &[]),
                None => Ok(Vec::new()),
            }
        });
        let ints = |row: Vec<Value<'_>>| row.iter().map(Value::as_int).collect::<Vec<_>>();
        rows.unwrap()
            .into_iter()
            .map(ints)
            .map(|row| (row[0].unwrap(), (row[1].unwrap(), [row[2], row[3]])))
            .collect()
    }

    /// The table must equal the source. A value may be NULL only if unseen or after a reuse, and then it is counted.
    pub fn assert_mirrored(&self, index: &mut Index, context: &str) {
        let mut found = self.mirrored(index);
        let nulls = found.values().flat_map(|row| row.1).filter(Option::is_none).count() as i64;
        let view = index.read(|tx| tx.ledger().view_for_status(1)).unwrap();
        let counted: i64 =
            view.tables().iter().filter(|table| table.name == self.table).map(|table| table.unresolved).sum();
        for (id, (_, large)) in
            found.iter_mut().filter(|(id, _)| self.has_reuse && self.rows.contains_key(id))
        {
            for (found, expected) in large.iter_mut().zip(self.rows[id].1) {
                *found = found.or(seen(expected));
            }
        }
        let expected: BTreeMap<_, _> =
            self.rows.iter().map(|(id, (step, large))| (*id, (*step, large.map(seen)))).collect();
        assert_eq!((found, counted), (expected, nulls), "{context}. Its log:\n{}", self.describe());
    }

    /// A line for each change, in the source's order.
    pub fn describe(&self) -> String {
        let events = self.partitions.iter().flatten().sorted_by_key(|event| event.version.position);
        let line = |Event { op, id, step, large, link, version }: &Event| {
            format!("{step} at {:?}: {op:?} {id} {large:?}, linked to {link:?}", version.place())
        };
        events.map(line).join("\n")
    }
}
