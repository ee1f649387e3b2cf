//! Turns an entry for parents that have very many dependants into entries for those, on a thread of its own.
//!
//! Dependants are found when the entry is taken, not when the parent is written. So a row that gets this parent at the
//! same moment is either found here, or is read after its own entry with the parent as it is now.

use std::ops::ControlFlow;
use std::thread::JoinHandle;

use super::editions::has_changed;
use super::lease::Claim;
use crate::index::{Index, Join};
use crate::model::{Error, Key, Result};
use crate::policy::follow::{Entry, Watch};

const KEYS_PER_COMMIT: usize = 20_000;

pub struct Expansion(JoinHandle<Result<()>>);

impl Expansion {
    pub fn start(index: &Index, claim: &Claim, join: &Join, entry: &Entry) -> Result<Self> {
        let (mut reader, mut writer) = (index.another(), index.another());
        let (claim, join, entry) = (claim.clone(), join.clone(), entry.clone());
        let thread = std::thread::Builder::new().name("dependants".into());
        let thread = thread.spawn(move || expand(&mut reader, &mut writer, &claim, &join, &entry));
        thread.map(Self).map_err(|error| Error::outage(error, "Raise the limit on threads"))
    }

    pub fn has_ended(&self) -> bool {
        self.0.is_finished()
    }

    /// After an error the entry is still in the outbox.
    pub fn result(self) -> Result<()> {
        self.0.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// The new entries have the old one's time, so whoever waits for that waits for them.
fn expand(reader: &mut Index, writer: &mut Index, claim: &Claim, join: &Join, entry: &Entry) -> Result<()> {
    let mut found: Vec<Key> = Vec::new();
    let mut append = |keys: &[Key], is_last: bool| {
        writer.transact(|tx| {
            claim.hold(tx)?;
            let mut outbox = tx.ledger().outbox(&claim.follower);
            outbox.append(entry.queue, entry.written_us, Watch::ROOT, keys)?;
            outbox.remove(is_last.then_some(entry))
        })
    };
    let mut appended = Ok(());
    let _ = reader.read(|tx| {
        let parents = tx.ledger().outbox(&claim.follower).keys(entry)?;
        tx.documents().each_concerned(join, &entry.role, &parents, None, &mut |key| {
            found.push(key);
            if found.len() == KEYS_PER_COMMIT {
                appended = append(&std::mem::take(&mut found), false);
            }
            if appended.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })
    })?;
    appended?;
    if reader.read(|tx| tx.documents().is_current(join))? { append(&found, true) } else { Err(has_changed()) }
}
