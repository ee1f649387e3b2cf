//! Writes a cut: the rows and the ledgers of all of a group's topics, and the group's entry, in one transaction.

use std::sync::Arc;

use super::fenced::Fenced;
use super::reread::{Log, Reread, reread};
use super::turn::{Committed, Turn};
use crate::config::Settings;
use crate::index::{Index, Transaction};
use crate::model::{Error, Response, Result, SortedBatch, SuspicionKind, Tablet};
use crate::pipeline::spools::Spools;
use crate::policy::ledger::dead_letter::Refusals;
use crate::policy::ledger::group::Reason;
use crate::scheduler::{CutOutcome, CutPart, CutWrite, Outcome, Task};

pub struct CutWriter<'a> {
    pub leader: &'a str,
    pub settings: &'a Settings,
    pub spools: Option<&'a Spools>,
    pub log: &'a mut dyn Log,
}

/// What was being written when a cut failed.
enum Suspect {
    /// The tablets of the part at this position.
    Rows(usize, Vec<Tablet>),
    Undecoded(usize, Refusals),
}

impl CutWriter<'_> {
    pub fn write(mut self, index: &mut Index, cut: &mut CutWrite) -> Result<CutOutcome> {
        let sorted: Vec<Arc<SortedBatch>> = cut.parts.iter_mut().map(sort).collect();
        let has_store = self.settings.store.is_some();
        let mut turns = Vec::new();
        let mut shapes = Vec::new();
        for (CutPart { job, .. }, sorted) in cut.parts.iter().zip(&sorted) {
            let Task::Write(write) = &job.task else { unreachable!("a cut's parts are writes") };
            let turn = Turn::only(Fenced { job, has_store }, write, sorted);
            shapes.push(turn.prepare(index, false)?);
            turns.push(turn);
        }
        let mut suspect = None;
        let written = index.transact(|tx| {
            // All partitions are locked before any table.
            let entered: Vec<Committed> = turns.iter().map(|turn| turn.enter(tx)).collect::<Result<_>>()?;
            tx.defer_constraints()?;
            for (at, (part, turn)) in cut.parts.iter().zip(&turns).enumerate() {
                suspect = Some(Suspect::Rows(at, sorted[at].tablets().to_vec()));
                turn.write_rows(tx)?;
                if !part.unread.is_empty() {
                    self.write_unread(tx, at, part, &mut suspect)?;
                    shapes[at] = Some(tx.ledger().catalog().shapes_of(&part.job.topic)?);
                }
                account_for(tx, part)?;
            }
            suspect = None;
            Ok((entered, self.store_entry(tx, cut)?))
        });
        let (entered, is_consistent) = match written {
            Err(error) if error.response() == Response::DeadLetter => {
                return blame(index, &turns, suspect, error);
            }
            written => written?,
        };
        let mut parts = Vec::new();
        for (((part, turn), committed), shapes) in cut.parts.iter().zip(&turns).zip(entered).zip(shapes) {
            // The archiver reads from Kafka what a spool lacks.
            let spools = self.spools.filter(|_| part.unread.is_empty());
            parts.push(Outcome { shapes, ..turn.finish(vec![committed], spools) });
        }
        Ok(CutOutcome::Committed { parts, is_consistent })
    }

    fn write_unread(
        &mut self,
        tx: &mut Transaction<'_>,
        at: usize,
        part: &CutPart,
        suspect: &mut Option<Suspect>,
    ) -> Result<()> {
        reread(part, self.log, self.settings, &mut |reread| match reread {
            Reread::Batch(tablets) => {
                *suspect = Some(Suspect::Rows(at, tablets.clone()));
                tx.schema().prepare(&tablets, &part.job.settings.table)?;
                tx.rows().write(&tablets)
            }
            Reread::Bad(place, error) => {
                *suspect = Some(Suspect::Undecoded(at, [(place, error.clone())].into()));
                Err(error)
            }
        })
    }

    /// Returns what it tells readers.
    fn store_entry(&self, tx: &mut Transaction<'_>, cut: &CutWrite) -> Result<bool> {
        let mut is_consistent = cut.is_consistent;
        // The scheduler learns of a suspect table only when it next polls the ledger.
        if is_consistent && !cut.was_consistent {
            is_consistent = !tx.ledger().view()?.inconsistency(&cut.standing).contains(&Reason::Incomplete);
        }
        tx.ledger().cuts().store(self.leader, &cut.standing, is_consistent)?;
        Ok(is_consistent)
    }
}

fn sort(part: &mut CutPart) -> Arc<SortedBatch> {
    let Task::Write(write) = &mut part.job.task else { unreachable!("a cut's parts are writes") };
    write.batch.sort()
}

fn account_for(tx: &mut Transaction<'_>, part: &CutPart) -> Result<()> {
    for correction in &part.corrections {
        tx.ledger().corrections().add(part.job.number, correction)?;
    }
    if part.has_restarted_snapshot {
        tx.ledger().cuts().suspect(&part.job.topic, SuspicionKind::SnapshotRestarted)?;
    }
    Ok(())
}

/// Singles out the records that made a cut fail. If none fails alone, the error stands.
fn blame(
    index: &mut Index,
    turns: &[Turn<'_>],
    suspect: Option<Suspect>,
    error: Error,
) -> Result<CutOutcome> {
    // Any record of a child table would fail alone.
    let is_between_tables = error.cause.to_lowercase().contains("foreign key");
    let (part, refusals) = match suspect {
        _ if is_between_tables => {
            return Err(Error::conflict(
                error.cause,
                "Make the foreign key DEFERRABLE, with no action on delete or update. If it is so already, drop it until \
                 `freshet status` says that the group is consistent. Then start this topic again",
            ));
        }
        Some(Suspect::Rows(part, tablets)) => (part, turns[part].find_refused(index, &tablets)?),
        Some(Suspect::Undecoded(part, refusals)) => (part, refusals),
        None => return Err(error),
    };
    if refusals.is_empty() { Err(error) } else { Ok(CutOutcome::Refused { part, refusals }) }
}
