//! What a rebuild is asked to do.

use std::cell::Cell;

use crate::config::IndexUrl;
use crate::model::{Error, Result};
use crate::policy::archive::manifest::Manifest;

pub struct Rebuild<'a> {
    pub topic: Option<&'a str>,
    /// Only this table, for `freshet table refill`.
    pub table: Option<&'a str>,
    pub into: Option<IndexUrl>,
    /// The id of the index whose archive is meant.
    pub archive: Option<&'a str>,
    /// Go on even if rows would be lost.
    pub is_forced: bool,
    /// Called with the number of changes written so far, and the total.
    pub progress: &'a dyn Fn(u64, u64),
    /// Set once `is_forced` has let the rebuild go on past a loss of data.
    pub has_lost: Cell<bool>,
}

impl Rebuild<'_> {
    /// Removes from a manifest what is not to be rebuilt.
    pub(super) fn narrow(&self, manifest: &mut Manifest) -> Result<()> {
        if let Some(table) = self.table {
            manifest.narrow_to_table(table);
        }
        manifest.narrow_to(self.topic)
    }

    /// Reports that data would be lost. That is an error, or only a warning if the rebuild is forced.
    pub(in crate::archive) fn risk(&self, cause: &str) -> Result<()> {
        if !self.is_forced {
            let remedy = "Rebuilding would lose data, so nothing was changed. Add --force to do it anyway";
            return Err(Error::conflict(cause, remedy));
        }
        tracing::warn!("{cause}");
        self.has_lost.set(true);
        Ok(())
    }

    pub(super) fn risk_in(&self, table: &str, cause: &str) -> Result<()> {
        self.risk(&format!("table {table}: {cause}"))
    }
}
