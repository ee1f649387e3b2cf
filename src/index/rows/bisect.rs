//! Finds the records whose rows the database refuses, so that the rest of their batch can go on.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::target;
use super::write::{foresee_refusals, write};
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
    // A truncate changes its table's entry.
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
                // Halving finds a value that cannot even be cast, and a check that works only on the table itself.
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

    /// What passes stays written, since a later change may be good only on top of it.
    fn refusal(&mut self, tablets: &[Tablet]) -> Result<Option<Error>> {
        match write(
            self.db,
            &SortedBatch::new(tablets.to_vec()).all(),
            &self.locked,
            Queue::default(),
            &mut None,
        ) {
            Ok(()) => self.db.script("RELEASE trial; SAVEPOINT trial").map(|()| None),
            Err(error) if error.kind == ErrorKind::BadRecord => {
                self.db.script("ROLLBACK TO trial").map(|()| Some(error))
            }
            Err(error) => Err(error),
        }
    }
}
