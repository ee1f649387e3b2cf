//! The ledger's account of the archive.
//!
//! Every change to it takes the next `archive` number, which orders the manifests and is also the lock
//! that keeps a sweep and a commit apart.

use std::collections::{BTreeMap, HashSet};

use super::partitions::{from_json, to_json};
use crate::index::Transaction;
use crate::index::sql::connection::Lock;
use crate::model::{Error, Millis, OffsetRange, Result, Tablet, Value};
use crate::policy::archive::manifest::{Archived, FORMAT, Manifest, TopicRecord, Uploaded};
use crate::policy::ledger::partition::{PartitionLedger, Segment};

impl Transaction<'_> {
    pub fn archived(&mut self) -> Result<Vec<Archived>> {
        self.query("SELECT state FROM _freshet_archive", &[])?.iter().map(|row| from_json(&row[0])).collect()
    }

    pub fn manifest(&mut self, now: Millis) -> Result<Manifest> {
        let (index, mut topics) = (self.meta("id")?, BTreeMap::new());
        for (name, (ledger, partitions)) in self.snapshot()?.topics {
            topics.insert(
                name,
                TopicRecord { dead_letters: self.dead_letters(ledger.log)?, ledger, partitions },
            );
        }
        let mut segments = self.archived()?;
        segments.sort_by_key(|segment| (segment.log, segment.partition, segment.range.from));
        Ok(Manifest {
            format: FORMAT,
            index: format!("{index:016x}"),
            lineage: format!("{:016x}", Some(self.meta("lineage")?).filter(|id| *id != 0).unwrap_or(index)),
            revision: self.meta("archive")?,
            written_ms: now,
            topics,
            tables: self.outlines()?,
            segments,
        })
    }

    /// The sealed segments of a log that are not archived, by partition.
    pub fn unarchived(&mut self, log: u32) -> Result<Vec<(i32, OffsetRange)>> {
        let sql =
            "SELECT partition_id, from_offset, to_offset FROM _freshet_segments WHERE log = $1 ORDER BY 2, 1";
        let segment = |row: &Vec<Value<'_>>| {
            Some((row[0].as_int()? as i32, OffsetRange::new(row[1].as_int()?, row[2].as_int()?)))
        };
        Ok(self.query(sql, &[i64::from(log).into()])?.iter().filter_map(segment).collect())
    }

    /// Names the files of a sealed segment, or of its first part. Returns false if that was done already,
    /// which is how a change is archived once, whoever tries.
    pub fn archive_sealed(
        &mut self,
        segment: &Archived,
        sealed: OffsetRange,
        began_ms: Millis,
    ) -> Result<bool> {
        let mut ledgers = self.lock_partitions(segment.log, &[segment.partition], false)?;
        let place = [segment.log.into(), segment.partition.into(), sealed.from, sealed.to, segment.range.to]
            .map(Value::Int);
        let this = "log = $1 AND partition_id = $2 AND from_offset = $3 AND to_offset = $4";
        let is_split = segment.range.to < sealed.to;
        let found = match is_split {
            true => self.query(
                &format!("UPDATE _freshet_segments SET from_offset = $5 WHERE {this} RETURNING log"),
                &place,
            ),
            false => {
                self.query(&format!("DELETE FROM _freshet_segments WHERE {this} RETURNING log"), &place[..4])
            }
        };
        if found?.is_empty() {
            return Ok(false);
        }
        for ledger in ledgers.values_mut() {
            (ledger.segments, ledger.archived) = (ledger.segments + i64::from(is_split), ledger.archived + 1);
            ledger.missed.extend(&segment.missed);
        }
        self.put_partitions(segment.log, &ledgers)?;
        self.replace_archived(&[], std::slice::from_ref(segment), began_ms).and(Ok(true))
    }

    /// Puts one segment in the place of a run of them.
    pub fn merge_archived(&mut self, run: &[&Archived], merged: &Archived, began_ms: Millis) -> Result<()> {
        let fewer = run.iter().filter(|segment| !segment.is_supplement).count().saturating_sub(1) as i64;
        // A log that has been started afresh keeps its files, but has no partitions left to count them.
        if fewer > 0 && !self.partitions(merged.log)?.is_empty() {
            let mut ledgers = self.lock_partitions(merged.log, &[merged.partition], false)?;
            ledgers.values_mut().for_each(|ledger| {
                (ledger.segments, ledger.archived) = (ledger.segments - fewer, ledger.archived - fewer)
            });
            self.put_partitions(merged.log, &ledgers)?;
        }
        self.replace_archived(run, std::slice::from_ref(merged), began_ms)
    }

    /// `began_ms` is from before the first new file was named. Files that no longer appear are retired.
    pub fn replace_archived(&mut self, old: &[&Archived], new: &[Archived], began_ms: Millis) -> Result<()> {
        self.next_number("archive")?;
        if !new.is_empty() && began_ms <= self.meta("swept_ms")? {
            return Err(Error::outage(
                "its files took so long that they may have been swept",
                "If this repeats, raise segment.sweep.grace",
            ));
        }
        let kept: HashSet<&str> =
            new.iter().flat_map(|segment| &segment.files).map(|file| file.path.as_str()).collect();
        for segment in old {
            if self
                .query(
                    "DELETE FROM _freshet_archive WHERE id = $1 RETURNING id",
                    &[segment.id.as_str().into()],
                )?
                .is_empty()
            {
                return Err(Error::outage(
                    "another compaction has just replaced these segments",
                    "Try again",
                ));
            }
            for file in segment.files.iter().filter(|file| !kept.contains(file.path.as_str())) {
                self.query(
                    "INSERT INTO _freshet_retired VALUES ($1, $2)",
                    &[file.path.as_str().into(), crate::telemetry::now_ms().into()],
                )?;
            }
        }
        new.iter().try_for_each(|segment| {
            self.query(
                "INSERT INTO _freshet_archive VALUES ($1, $2)",
                &[segment.id.as_str().into(), to_json(segment)],
            )
            .map(drop)
        })
    }

    /// Retires the files of tables that are gone, and the segments of a topic whose offsets are forgotten.
    pub fn drop_archived(&mut self, topic: Option<&str>, tables: &[String]) -> Result<()> {
        self.lock(Lock::Numbering)?;
        let is_dropped = |segment: &Archived| Some(segment.topic.as_str()) == topic;
        let mut old = self.archived()?;
        old.retain(|segment| {
            is_dropped(segment) || segment.files.iter().any(|file| tables.contains(&file.table))
        });
        let mut new = Vec::from_iter(old.iter().filter(|segment| !is_dropped(segment)).cloned());
        for segment in &mut new {
            segment.id = new_id();
            segment.files.retain(|file| !tables.contains(&file.table));
        }
        self.replace_archived(&Vec::from_iter(&old), &new, Millis::MAX)
    }

    /// Makes every archived segment a sealed one again.
    pub fn unarchive(&mut self) -> Result<()> {
        let mut logs = Vec::new();
        for (topic, partitions) in self.snapshot()?.topics.into_values() {
            logs.push((
                topic.log,
                self.lock_partitions(topic.log, &Vec::from_iter(partitions.into_keys()), false)?,
            ));
        }
        let all = self.archived()?;
        let for_good = all
            .iter()
            .filter(|segment| segment.has_supplement || !logs.iter().any(|(log, _)| *log == segment.log));
        self.note_unarchived(for_good.flat_map(|segment| &segment.files).map(|file| file.table.as_str()))?;
        for (log, mut ledgers) in logs {
            for (&partition, ledger) in &mut ledgers {
                (ledger.archived, ledger.missed) = (0, Vec::new());
                for segment in
                    all.iter().filter(|segment| segment.is_of(log, partition) && !segment.is_supplement)
                {
                    let sealed = Segment {
                        range: segment.range,
                        rows: 0,
                        bytes: segment.bytes(),
                        opened_ms: 0,
                        first_ms: 0,
                    };
                    self.add_segment(log, partition, sealed, false)?;
                }
            }
            self.put_partitions(log, &ledgers)?;
        }
        self.replace_archived(&Vec::from_iter(&all), &[], 0)
    }

    /// For changes that reach the index outside any lane. Without a segment, their tables are marked.
    pub fn add_supplement(&mut self, uploaded: Option<Uploaded>, tablets: &[Tablet]) -> Result<()> {
        match uploaded {
            Some(Uploaded { segment, began_ms }) => self.replace_archived(&[], &[segment], began_ms),
            None => self.note_unarchived(tablets.iter().map(|tablet| tablet.shape().table.as_str())),
        }
    }

    /// Before a topic's offsets are forgotten: what is not archived by now never will be.
    pub fn abandon_unarchived(&mut self, topic: &str, log: u32) -> Result<()> {
        let partitions = Vec::from_iter(self.partitions(log)?.into_keys());
        let is_behind = |ledger: &PartitionLedger| {
            ledger.segments > ledger.archived || ledger.open_segments().any(|open| open.rows > 0)
        };
        if !self.lock_partitions(log, &partitions, false)?.values().any(is_behind) {
            return Ok(());
        }
        let tables = self.tables_of(topic)?;
        self.note_unarchived(tables.iter().map(|table| table.name.as_str()))
    }

    /// Each retired file, and since when.
    pub fn retired(&mut self) -> Result<BTreeMap<String, Millis>> {
        let entry = |row: &Vec<Value<'_>>| Some((row[0].as_text()?.to_owned(), row[1].as_int()?));
        Ok(self.query("SELECT path, since_ms FROM _freshet_retired", &[])?.iter().filter_map(entry).collect())
    }

    pub fn forget_retired(&mut self, path: &str) -> Result<()> {
        self.query("DELETE FROM _freshet_retired WHERE path = $1", &[path.into()]).map(drop)
    }
}

pub fn new_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}
