//! Finds the rows of a table's files that a rebuild does not need. It reads only keys and Freshet's own
//! columns, and sorts them on disk.

use std::collections::HashSet;

use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};

use super::columns::{Mask, OwnColumns};
use super::errors::no_scratch;
use super::reader::{RowsOfGroup, SegmentReader};
use super::scratch::ScratchDatabase;
use crate::model::{Key, Millis, Op, ROW_ID, Result, Shape, Version};
use crate::policy::archive::prune::{Change, Columns, Fact, KeyPruner, Limits};
use crate::policy::history::History;

pub struct Pruning {
    limits: Limits,
    /// What each change says about its key, to be read back in the order of the keys.
    facts: ScratchDatabase,
    /// For each file, a bit for each row.
    kept: Vec<BooleanBufferBuilder>,
    /// The truncates before the cutoff, each with its file's number and its row's.
    truncates: Vec<((u32, u32), Version)>,
    /// The source positions of partial creates that have no link. The write path takes a delete at the
    /// same position for the other half of a key change.
    unlinked: HashSet<u64>,
}

impl Pruning {
    pub fn new(cutoff_ms: Millis, horizon_ms: Millis, memory: usize) -> Result<Self> {
        let facts = ScratchDatabase::new("CREATE TABLE facts (key BLOB, rank INTEGER, fact BLOB)", memory)?;
        let limits = Limits { cutoff_ms, horizon_ms: horizon_ms.min(cutoff_ms), floor: None };
        Ok(Self { limits, facts, kept: Vec::new(), truncates: Vec::new(), unlinked: HashSet::new() })
    }

    /// Every file of the table must be added, or a delete could go while what it hides stays.
    pub fn add(&mut self, reader: &SegmentReader, history: &History) -> Result<()> {
        let names: Vec<&str> = reader.heading.key.iter().map(String::as_str).collect();
        let file = self.kept.len() as u32;
        // In a journal, or a table whose source has no key, each insert and each delete has an id of its own as its
        // key. Neither hides the other, so both are kept like whole rows.
        let has_ids = names == [ROW_ID];
        let key = reader.heading.key_positions().collect();
        let shape = Shape { columns: reader.heading.columns.clone(), key, ..Shape::default() };
        let mut kept = BooleanBufferBuilder::new(0);
        kept.append_n(reader.group_sizes().sum(), true);
        let mut first = 0;
        for (group, rows) in reader.group_sizes().enumerate() {
            let all = RowsOfGroup::range(group, 0..rows);
            let own = reader.own_columns(&all)?;
            let key = reader.cells(&all, &reader.key_columns())?;
            for row in 0..rows {
                let version = own.version(row);
                let is_recent = version.timestamp_ms >= self.limits.cutoff_ms;
                let place = (file, (first + row) as u32);
                if own.op(row)? == Op::Truncate {
                    if !is_recent {
                        self.truncates.push((place, version));
                    }
                } else if history.is_void(&shape, version) {
                    kept.set_bit(first + row, is_recent);
                } else {
                    let respelled = |key: Key| history.respelled_key(&key, &names, version);
                    let key = respelled(Key::of(key.iter().flatten().map(|cells| cells.value(row))));
                    let link = own.link(row).map(respelled);
                    let speaks_for =
                        if has_ids { Columns::All } else { self.classify(&own, row, &key, link, history)? };
                    self.add_fact(&key, Fact::Change(Change { place, version, speaks_for }))?;
                }
            }
            first += rows;
        }
        self.kept.push(kept);
        Ok(())
    }

    /// Says which columns a change sets. If it is half of a key change, this also records the facts about that.
    fn classify(
        &mut self,
        own: &OwnColumns,
        row: usize,
        key: &Key,
        link: Option<Key>,
        history: &History,
    ) -> Result<Columns> {
        let version = own.version(row);
        Ok(match (own.op(row)?, own.mask(row), link) {
            (Op::Delete, _, None) if history.has_soft_deletes() => Columns::Some(0),
            (Op::Delete | Op::Evict, _, link) => {
                if link.is_some() {
                    self.add_fact(key, Fact::Moved(version))?;
                }
                Columns::Deleted
            }
            (Op::Amend, None, _) => Columns::Some(1),
            (_, None, _) => Columns::All,
            (_, Some(_), Some(old)) => {
                self.add_fact(&old, Fact::IsInheritedFrom)?;
                Columns::Inherits
            }
            (Op::Create, Some(_), None) if version.source_position() != 0 => {
                self.unlinked.insert(version.source_position());
                Columns::Inherits
            }
            (op, Some(Mask { names, lists_carried }), None) => {
                // Changes with equal hashes count as setting the same columns. The seed tells apart those with an
                // alteration between them, after which a name may mean another column, and amendments, which unlike
                // updates never make a row.
                let seed = 4 * history.statements_after(version) as u64
                    + 2 * u64::from(op == Op::Amend)
                    + u64::from(lists_carried);
                Columns::Some(twox_hash::XxHash64::oneshot(seed, names.as_bytes()))
            }
        })
    }

    fn add_fact(&self, key: &Key, fact: Fact) -> Result<()> {
        let mut buffer = [0; 128];
        let bytes: &[u8] = postcard::to_slice(&fact, &mut buffer).map_err(no_scratch)?;
        self.facts.run("INSERT INTO facts VALUES (?, ?, ?)", (key.as_bytes(), fact.rank(), bytes))
    }

    fn each_fact(&self, sql: &str, mut each: impl FnMut(&[u8], Fact) -> Result<()>) -> Result<()> {
        self.facts.each_row(sql, [], |row| each(row.blob(0)?, row.decode(1)?))
    }

    /// Treats each delete at the position of an unlinked create as the first half of a key change.
    fn link_by_position(&self) -> Result<()> {
        if self.unlinked.is_empty() {
            return Ok(());
        }
        // Rank 2 is that of `Fact::Change`.
        self.each_fact("SELECT key, fact FROM facts WHERE rank = 2", |key, fact| {
            if let Fact::Change(Change { version, speaks_for: Columns::Deleted, .. }) = fact
                && self.unlinked.contains(&version.source_position())
            {
                let key = Key::from_bytes(key);
                self.add_fact(&key, Fact::IsInheritedFrom)?;
                self.add_fact(&key, Fact::Moved(version))?;
            }
            Ok(())
        })
    }

    /// The rows to keep of each file, in the order that they were added, and the time of the newest
    /// delete that is not among them.
    pub fn finish(mut self) -> Result<(Vec<BooleanBuffer>, Option<Millis>)> {
        self.link_by_position()?;
        let mut kept = std::mem::take(&mut self.kept);
        let mut forgotten_ms = None;
        // A source table's latest truncate hides all of it that came before, earlier truncates included.
        let mut floors = Vec::new();
        for (_, version) in &self.truncates {
            version.keep_as_newest_of_source(&mut floors);
        }
        for ((file, row), _) in self.truncates.iter().filter(|(_, version)| !floors.contains(version)) {
            kept[*file as usize].set_bit(*row as usize, false);
        }
        let floor = floors.iter().copied().find(|floor| floor.source().is_none());
        let is_truncated_with_its_source = |change: Version| {
            change.source().is_some()
                && floors.iter().any(|floor| floor.source() == change.source() && floor.supersedes(&change))
        };
        let limits = Limits { floor, ..self.limits };
        let mut discard = |change: &Change| {
            let (file, row) = change.place;
            kept[file as usize].set_bit(row as usize, false);
            if change.speaks_for == Columns::Deleted && change.version.timestamp_ms < limits.horizon_ms {
                forgotten_ms = forgotten_ms.max(Some(change.version.timestamp_ms));
            }
        };
        let mut last_key = Vec::new();
        let mut pruner = KeyPruner::new(limits);
        self.each_fact("SELECT key, fact FROM facts ORDER BY key, rank", |key, fact| {
            if key != last_key {
                std::mem::replace(&mut pruner, KeyPruner::new(limits)).finish(&mut discard);
                key.clone_into(&mut last_key);
            }
            match fact {
                Fact::Change(change) if is_truncated_with_its_source(change.version) => discard(&change),
                fact => pruner.offer(fact, &mut discard),
            }
            Ok(())
        })?;
        pruner.finish(&mut discard);
        Ok((kept.iter_mut().map(BooleanBufferBuilder::finish).collect(), forgotten_ms))
    }
}
