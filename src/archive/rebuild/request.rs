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
    /// Told how many changes are written, and of how many.
    pub progress: &'a dyn Fn(u64, u64),
    /// Set once force has been needed.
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

    /// Refuses to lose data for this cause, unless it is forced to.
    pub(in crate::archive) fn risk(&self, cause: &str) -> Result<()> {
        if !self.is_forced {
            let remedy = "Rebuilding would lose data, so nothing was changed. Add --force to do it anyway";
            return Err(Error::conflict(cause, remedy));
        }
        tracing::warn!("{cause}");
        self.has_lost.set(true);
        Ok(())
    }
}
