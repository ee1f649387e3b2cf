//! Writes a cut: the rows and the ledgers of all of a group's topics, and the group's entry, in one transaction.

use super::fenced::Fenced;
use super::reread::{Log, Reread, reread};
use super::turn::{Committed, Turn};
use crate::config::Settings;
use crate::index::{FOREIGN_KEY_REMEDY, Index, Transaction};
use crate::model::{Error, LaneKind, Response, Result, Tablet};
use crate::pipeline::spools::Spools;
use crate::policy::ledger::dead_letter::Refusals;
use crate::policy::ledger::group::Reason;
use crate::scheduler::{CutOutcome, CutWrite, Outcome};

pub struct CutWriter<'a> {
    pub leader: &'a str,
    pub settings: &'a Settings,
    pub spools: Option<&'a Spools>,
    pub log: &'a mut dyn Log,
}

/// Why a try at a cut was given up, with the position of the part that it concerns.
enum Obstacle {
    /// These tablets were being written.
    Rows(usize, Vec<Tablet>),
    Undecoded(usize, Refusals),
    /// These tablets have been read again, and need a new table or column. That is made outside the cut's
    /// transaction, which has deferred checks and so cannot alter its tables, and which would keep readers out of
    /// them until it ends.
    Unprepared(usize, Vec<Tablet>),
}

impl CutWriter<'_> {
    pub fn write(mut self, index: &mut Index, cut: &CutWrite) -> Result<CutOutcome> {
        let has_store = self.settings.store.is_some();
        let mut turns = Vec::new();
        let mut shapes = Vec::new();
        for part in &cut.parts {
            let turn = Turn::only(Fenced { job: &part.job, has_store }, part.write());
            shapes.push(turn.prepare(index, !part.unread.is_empty())?);
            turns.push(turn);
        }
        let mut prepared = 0;
        let (entered, is_consistent) = loop {
            let mut obstacle = None;
            let result = index.transact(|tx| self.commit(tx, cut, &turns, &mut prepared, &mut obstacle));
            match (result, obstacle) {
                (Ok(committed), _) => break committed,
                (Err(_), Some(Obstacle::Unprepared(at, tablets))) => {
                    let job = &cut.parts[at].job;
                    index.prepare(&tablets, &job.settings.table, job.indexing)?;
                    shapes[at] = turns[at].prepare(index, true)?;
                }
                (Err(error), obstacle) => return blame(index, &turns, obstacle, error),
            }
        };
        let mut parts = Vec::new();
        for (((part, turn), committed), shapes) in cut.parts.iter().zip(&turns).zip(entered).zip(shapes) {
            // The archiver reads from Kafka what a spool lacks.
            let spools = if part.unread.is_empty() { self.spools } else { None };
            parts.push(Outcome { shapes, ..turn.finish(vec![committed], spools) });
        }
        Ok(CutOutcome::Committed { parts, is_consistent })
    }

    /// One try at the cut. `prepared` counts the batches read again whose tables some try has checked. They are not
    /// checked twice, so each try gets further than the last.
    fn commit(
        &mut self,
        tx: &mut Transaction<'_>,
        cut: &CutWrite,
        turns: &[Turn<'_>],
        prepared: &mut usize,
        obstacle: &mut Option<Obstacle>,
    ) -> Result<(Vec<Committed>, bool)> {
        // All partitions are locked before any table.
        let entered = turns.iter().map(|turn| turn.enter(tx)).collect::<Result<_>>()?;
        tx.defer_constraints()?;
        let mut batches = 0;
        for (at, (part, turn)) in cut.parts.iter().zip(turns).enumerate() {
            *obstacle = Some(Obstacle::Rows(at, turn.tablets().to_vec()));
            turn.write_rows(tx)?;
            reread(part, self.log, self.settings, &mut |reread| match reread {
                Reread::Batch(tablets) => {
                    batches += 1;
                    if batches > *prepared {
                        *prepared = batches;
                        if !tx.schema().is_ready(&tablets, &part.job.settings.table)? {
                            *obstacle = Some(Obstacle::Unprepared(at, tablets));
                            return Err(Error::outage(
                                "a table must be altered first",
                                "The cut is tried again",
                            ));
                        }
                    }
                    *obstacle = Some(Obstacle::Rows(at, tablets.clone()));
                    tx.rows().of_lane(LaneKind::Head).write(&tablets)
                }
                Reread::Bad(place, error) => {
                    *obstacle = Some(Obstacle::Undecoded(at, [(place, error.clone())].into()));
                    Err(error)
                }
            })?;
            for correction in &part.corrections {
                tx.ledger().corrections().add(part.job.number, correction)?;
            }
        }
        *obstacle = None;
        Ok((entered, self.store_entry(tx, cut)?))
    }

    /// Stores the group's entry. Returns whether that tells readers that the cut is consistent.
    fn store_entry(&self, tx: &mut Transaction<'_>, cut: &CutWrite) -> Result<bool> {
        if let Some(kind) = cut.suspicion {
            tx.ledger().cuts().suspect(cut.standing.topics.keys(), kind)?;
        }
        let mut is_consistent = cut.is_consistent;
        // The scheduler learns of a suspect table only when it next polls the ledger.
        if is_consistent && cut.was_consistent != Some(true) {
            is_consistent = !tx.ledger().view()?.inconsistency(&cut.standing).contains(&Reason::Incomplete);
        }
        tx.ledger().cuts().store(self.leader, &cut.standing, is_consistent, cut.was_consistent.is_none())?;
        Ok(is_consistent)
    }
}

/// Singles out the records that made a cut fail. If none fails alone, the error stands.
fn blame(
    index: &mut Index,
    turns: &[Turn<'_>],
    obstacle: Option<Obstacle>,
    error: Error,
) -> Result<CutOutcome> {
    let (part, refusals) = match obstacle {
        _ if error.response() != Response::DeadLetter => return Err(error),
        // With a foreign key, every record of the child table would fail when tried alone.
        _ if error.remedy == FOREIGN_KEY_REMEDY => return Err(error),
        Some(Obstacle::Rows(part, tablets)) => (part, turns[part].find_refused(index, &tablets)?),
        Some(Obstacle::Undecoded(part, refusals)) => (part, refusals),
        Some(Obstacle::Unprepared(..)) | None => return Err(error),
    };
    if refusals.is_empty() { Err(error) } else { Ok(CutOutcome::Refused { part, refusals }) }
}
