//! Finds the records whose rows the database refuses, so that the rest of their batch can go on.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::target;
use super::trial::foresee_refusals;
use super::write::write;
use crate::index::sql::Connection;
use crate::index::table::Table;
use crate::model::{Error, ErrorKind, Op, Result, SortedBatch, Tablet};
use crate::policy::follow::Queue;
use crate::policy::ledger::dead_letter::Refusals;

struct Search<'a> {
    db: &'a mut dyn Connection,
    /// Looking a table up takes longer than trying a few rows, so it is done once.
    locked: HashMap<&'a str, Table>,
    max: usize,
    found: Refusals,
}

/// Finds up to `max` of them, and leaves nothing written. If `max` is 1 it finds the first. Otherwise it may pass
/// some over, and the batch then fails again.
pub fn find_refused(db: &mut dyn Connection, tablets: &[Tablet], max: usize) -> Result<Refusals> {
    let mut locked = HashMap::new();
    // A truncate changes its table's entry, so with one in the batch each trial must read the entries again.
    if tablets.iter().all(|tablet| tablet.op(0) != Op::Truncate) {
        for name in tablets.iter().map(|tablet| tablet.shape().table.as_str()).collect::<BTreeSet<_>>() {
            locked.insert(name, target::lock(db, name, false)?);
        }
    }
    db.script("SAVEPOINT search; SAVEPOINT trial")?;
    let mut search = Search { db, locked, max, found: Refusals::new() };
    if max > 1 {
        search.among_foreseen(tablets)?;
    }
    if search.found.is_empty() {
        search.among(tablets, false)?;
    }
    search.db.script("ROLLBACK TO search")?;
    Ok(search.found)
}

impl Search<'_> {
    /// Halving takes several trials for each refusal, which is slow where there are thousands. So this tries just the
    /// rows that the database expects to refuse.
    fn among_foreseen(&mut self, tablets: &[Tablet]) -> Result<()> {
        let mut foreseen = HashSet::new();
        for table in self.locked.values().filter(|table| table.is_created()) {
            match foresee_refusals(self.db, table, tablets) {
                Ok(versions) => foreseen.extend(versions),
                // The query fails on a value that cannot be cast, and on a check that works only on the table itself.
                // Those are left to the halving.
                Err(error) if error.kind != ErrorKind::Outage => self.db.script("ROLLBACK TO trial")?,
                Err(error) => return Err(error),
            }
        }
        for tablet in tablets {
            for row in (0..tablet.rows()).filter(|&row| foreseen.contains(&tablet.version(row))) {
                self.among(&[tablet.slice(row, 1)], false)?;
            }
        }
        Ok(())
    }

    /// Halves the rows until it has each refused one alone. Returns whether all were written.
    /// `must_fail` spares the trial of rows whose other half has passed.
    fn among(&mut self, tablets: &[Tablet], must_fail: bool) -> Result<bool> {
        if self.found.len() >= self.max {
            return Ok(false);
        }
        let (first, second) = match tablets {
            [] => return Ok(true),
            [only] if only.rows() == 1 => {
                let Some(error) = self.refusal(tablets)? else { return Ok(true) };
                self.found.entry(only.version(0).place()).or_insert(error);
                return Ok(false);
            }
            _ if !must_fail && self.refusal(tablets)?.is_none() => return Ok(true),
            [only] => {
                let half = only.rows() / 2;
                (&[only.slice(0, half)][..], &[only.slice(half, only.rows() - half)][..])
            }
            many => many.split_at(many.len() / 2),
        };
        let has_first_passed = self.among(first, false)?;
        self.among(second, has_first_passed)?;
        Ok(false)
    }

    /// Tries to write the changes. If they pass they stay written, since a later change may be good only on top of them.
    fn refusal(&mut self, tablets: &[Tablet]) -> Result<Option<Error>> {
        let batch = SortedBatch::new(tablets.to_vec());
        match write(self.db, &batch.all(), &self.locked, Queue::default(), &mut None) {
            Ok(()) => {
                self.db.script("RELEASE trial; SAVEPOINT trial")?;
                Ok(None)
            }
            Err(error) if error.kind == ErrorKind::BadRecord => {
                self.db.script("ROLLBACK TO trial")?;
                Ok(Some(error))
            }
            Err(error) => Err(error),
        }
    }
}
