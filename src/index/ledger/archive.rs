//! `_freshet_archive` and `_freshet_retired`: the segments whose files are in the store, and the files that
//! they no longer use.
//!
//! Every change raises [`Counter::Archive`]. That orders the manifests, and its lock keeps a change apart from
//! a sweep of the store.

use std::collections::{BTreeMap, HashSet};

use super::catalog::Catalog;
use super::counters::{Counter, Counters};
use super::json::{all_from_json, to_json};
use super::partitions::PartitionLedgers;
use super::segments::{SealedSegment, Segments};
use super::topics::Topics;
use crate::index::sql::{Connection, ReadCell};
use crate::model::{Error, Millis, OffsetRange, Result, Tablet};
use crate::policy::archive::manifest::{Archived, Uploaded};
use crate::policy::ledger::partition::Segment;

/// Where a method takes `began_ms`, that is a time from before the first of the new files was named.
pub struct ArchiveLedger<'a> {
    db: &'a mut dyn Connection,
}

impl<'a> ArchiveLedger<'a> {
    pub(in crate::index) fn new(db: &'a mut dyn Connection) -> Self {
        Self { db }
    }

    /// In no order.
    pub fn all(&mut self) -> Result<Vec<Archived>> {
        all_from_json(&self.db.query("SELECT state FROM _freshet_archive", &[])?)
    }

    /// Lists the uploaded files of the sealed segment `sealed`, or of its first part. Returns false if that was done
    /// already, so each change is archived once, however many controllers try.
    pub fn add_sealed(&mut self, uploaded: &Uploaded, sealed: OffsetRange) -> Result<bool> {
        let segment = &uploaded.segment;
        let Archived { log: topic, partition, range, .. } = *segment;
        let mut ledgers = PartitionLedgers::new(self.db).lock(topic, &[partition])?;
        if !Segments::new(self.db).remove(topic, SealedSegment { partition, range: sealed }, range)? {
            return Ok(false);
        }
        for ledger in ledgers.values_mut() {
            // The rest of it is now a segment of its own.
            ledger.segments += i64::from(range.to < sealed.to);
            ledger.archived += 1;
            ledger.missed = OffsetRange::joined(ledger.missed.iter().chain(&segment.missed).copied());
        }
        PartitionLedgers::new(self.db).store(topic, &ledgers)?;
        self.add_uploaded(uploaded)?;
        Ok(true)
    }

    /// For changes that reach the index outside any lane. If nothing was uploaded, their tables are marked as having
    /// unarchived changes.
    pub fn add_supplement(&mut self, uploaded: Option<Uploaded>, tablets: &[Tablet]) -> Result<()> {
        match uploaded {
            Some(uploaded) => self.add_uploaded(&uploaded),
            None => {
                Catalog::new(self.db).mark_unarchived(tablets.iter().map(|tablet| &*tablet.shape().table))
            }
        }
    }

    /// Lists a segment, unless a table has been edited since its files were made.
    pub fn add_uploaded(&mut self, uploaded: &Uploaded) -> Result<()> {
        self.add(std::slice::from_ref(&uploaded.segment), uploaded.began_ms)?;
        self.check_edits(uploaded.edits)
    }

    /// Fails unless this is still the [revision](crate::policy::archive::manifest::EditedTables::revision) of the edits.
    pub fn check_edits(&mut self, revision: i64) -> Result<()> {
        let mut counters = Counters::new(self.db);
        counters.lock()?;
        if counters.get(Counter::Edits)? != revision {
            return Err(Error::outage(
                "a table was edited while files were made for the archive",
                "Try again",
            ));
        }
        Ok(())
    }

    /// Lists a table's files under its new name.
    pub fn rename_table(&mut self, from: &str, to: &str) -> Result<()> {
        Counters::new(self.db).lock()?;
        let mut all = self.all()?;
        all.retain(|segment| segment.files.iter().any(|file| file.table == from));
        let mut new = all.clone();
        for segment in &mut new {
            segment.id = new_id();
            for file in segment.files.iter_mut().filter(|file| file.table == from) {
                to.clone_into(&mut file.table);
            }
        }
        // No file is new or retired, so the times play no part.
        self.replace(&all.iter().collect::<Vec<_>>(), &new, Millis::MAX, 0)
    }

    /// Lists segments, and leaves their partitions' counts to the caller.
    pub fn add(&mut self, segments: &[Archived], began_ms: Millis) -> Result<()> {
        // Nothing is retired, so the present time plays no part.
        self.replace(&[], segments, began_ms, 0)
    }

    /// Puts one segment in the place of a run of them.
    pub fn merge(
        &mut self,
        run: &[&Archived],
        merged: &Archived,
        began_ms: Millis,
        now: Millis,
    ) -> Result<()> {
        let fewer = run.iter().filter(|segment| !segment.is_supplement).count().saturating_sub(1) as i64;
        let mut partitions = PartitionLedgers::new(self.db);
        // A topic that has been started afresh keeps its old files, but no partitions are left to count them.
        if fewer > 0 && !partitions.of(merged.log)?.is_empty() {
            let mut ledgers = partitions.lock(merged.log, &[merged.partition])?;
            for ledger in ledgers.values_mut() {
                ledger.segments -= fewer;
                ledger.archived -= fewer;
            }
            partitions.store(merged.log, &ledgers)?;
        }
        self.replace(run, std::slice::from_ref(merged), began_ms, now)
    }

    /// Lists `new` in the place of `old`, and retires the files that only `old` use. It fails unless all of `old` are
    /// still listed, or if a sweep may have deleted the files of `new`.
    pub fn replace(
        &mut self,
        old: &[&Archived],
        new: &[Archived],
        began_ms: Millis,
        now: Millis,
    ) -> Result<()> {
        let mut counters = Counters::new(self.db);
        counters.increment(Counter::Archive)?;
        if !new.is_empty() && began_ms <= counters.get(Counter::SweptMs)? {
            return Err(Error::outage(
                "its files may have been swept, because they took so long or a table command ran meanwhile",
                "Try again. If this repeats with no table command running, raise segment.sweep.grace",
            ));
        }
        let kept: HashSet<&str> =
            new.iter().flat_map(|segment| &segment.files).map(|file| &*file.path).collect();
        for segment in old {
            let sql = "DELETE FROM _freshet_archive WHERE id = $1 RETURNING id";
            if !self.db.finds(sql, &[segment.id.as_str().into()])? {
                return Err(Error::outage(
                    "another compaction has just replaced these segments",
                    "Try again",
                ));
            }
            for file in segment.files.iter().filter(|file| !kept.contains(&*file.path)) {
                let row = [file.path.as_str().into(), now.into()];
                self.db.execute("INSERT INTO _freshet_retired VALUES ($1, $2)", &row)?;
            }
        }
        for segment in new {
            let row = [segment.id.as_str().into(), to_json(segment)];
            self.db.execute("INSERT INTO _freshet_archive VALUES ($1, $2)", &row)?;
        }
        Ok(())
    }

    /// Retires all the segments of these topics, and these tables' files in any other segment.
    pub fn remove(&mut self, topics: &HashSet<&str>, tables: &HashSet<&str>, now: Millis) -> Result<()> {
        Counters::new(self.db).lock()?;
        let all = self.all()?;
        let mut old = Vec::new();
        let mut new = Vec::new();
        for segment in &all {
            if topics.contains(&*segment.topic) {
                old.push(segment);
            } else if segment.files.iter().any(|file| tables.contains(&*file.table)) {
                let mut rest = Archived { id: new_id(), ..segment.clone() };
                rest.files.retain(|file| !tables.contains(&*file.table));
                old.push(segment);
                new.push(rest);
            }
        }
        // No file is new, so none can have been swept.
        self.replace(&old, &new, Millis::MAX, now)
    }

    /// Gives up every file, and makes each archived segment a sealed one again.
    pub fn start_over(&mut self, now: Millis) -> Result<()> {
        let mut topics = BTreeMap::new();
        for topic in Topics::new(self.db).all()?.into_values() {
            let mut ledgers = PartitionLedgers::new(self.db).lock_all(topic.log)?;
            for ledger in ledgers.values_mut() {
                ledger.archived = 0;
                ledger.missed.clear();
            }
            PartitionLedgers::new(self.db).store(topic.log, &ledgers)?;
            topics.insert(topic.log, ledgers);
        }
        let all = self.all()?;
        let mut lose_changes = Vec::new();
        for segment in &all {
            let is_current = topics.get(&segment.log).is_some_and(|all| all.contains_key(&segment.partition));
            if is_current && !segment.is_supplement {
                let sealed = Segment {
                    range: segment.range,
                    rows: 0,
                    bytes: segment.bytes(),
                    opened_ms: 0,
                    first_ms: 0,
                };
                Segments::new(self.db).add(segment.log, segment.partition, sealed, false)?;
            }
            if !is_current || segment.has_supplement {
                lose_changes.extend(segment.files.iter().map(|file| file.table.as_str()));
            }
        }
        Catalog::new(self.db).mark_unarchived(lose_changes)?;
        self.replace(&all.iter().collect::<Vec<_>>(), &[], 0, now)
    }

    /// The path of each retired file, and when it was retired.
    pub fn retired(&mut self) -> Result<BTreeMap<String, Millis>> {
        let rows = self.db.query("SELECT path, since_ms FROM _freshet_retired", &[])?;
        Ok(rows.iter().map(|row| (row.text(0).to_owned(), row.int(1))).collect())
    }

    /// For a retired file that has been deleted.
    pub fn forget_retired(&mut self, path: &str) -> Result<()> {
        self.db.execute("DELETE FROM _freshet_retired WHERE path = $1", &[path.into()])
    }
}

pub fn new_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}
