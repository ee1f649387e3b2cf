//! Deletes the files that the ledger does not name, once no reader should still be using them.

use std::collections::HashSet;
use std::time::Duration;

use super::{Archive, TABLES, named_ms};
use crate::index::{Counter, Index, Transaction};
use crate::model::Result;
use crate::telemetry::now_ms;

impl Archive {
    /// Returns how many it deleted.
    pub fn sweep(&self, index: &mut Index) -> Result<usize> {
        let grace_ms = self.config.settings.sweep_grace_ms;
        let before_ms = now_ms().saturating_sub(grace_ms);
        let mut orphans = self.store.list(TABLES)?;
        orphans.retain(|path| named_ms(path).is_some_and(|ms| ms < before_ms));
        let keep_unnamed = |tx: &mut Transaction<'_>, paths: &mut Vec<String>| {
            let live = tx
                .ledger()
                .manifest(now_ms())?
                .segments
                .into_iter()
                .flat_map(|segment| segment.files)
                .map(|file| file.path);
            let named =
                HashSet::<String>::from_iter(live.chain(tx.ledger().archive().retired()?.into_keys()));
            paths.retain(|path| !named.contains(path));
            Ok(())
        };
        index.read(|tx| keep_unnamed(tx, &mut orphans))?;
        // An orphan may belong to a controller that is only frozen. From here on, its commit is refused.
        if let Some(newest_ms) = orphans.iter().filter_map(|path| named_ms(path)).max() {
            index.transact(|tx| {
                tx.ledger()
                    .counters()
                    .raise(Counter::SweptMs, newest_ms)
                    .and_then(|()| keep_unnamed(tx, &mut orphans))
            })?;
        }
        let mut retired = index.read(|tx| tx.ledger().archive().retired())?;
        retired.retain(|_, since_ms| *since_ms < before_ms);
        // The store's manifest must have let go of them first.
        self.publish(index)?;
        orphans.iter().chain(retired.keys()).try_for_each(|path| self.store.delete(path))?;
        if !retired.is_empty() {
            index.transact(|tx| {
                retired.keys().try_for_each(|path| tx.ledger().archive().forget_retired(path))
            })?;
        }
        self.store.delete_unfinished(Duration::from_millis(grace_ms as u64));
        Ok(orphans.len() + retired.len())
    }
}
