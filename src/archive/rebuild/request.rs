//! What a rebuild is asked to do.

use crate::config::IndexUrl;
use crate::model::{Error, Result};

pub struct Rebuild<'a> {
    pub topic: Option<&'a str>,
    pub into: Option<IndexUrl>,
    /// The id of the index whose archive is meant.
    pub archive: Option<&'a str>,
    /// Go on even if rows would be lost.
    pub is_forced: bool,
    /// Told how many changes are written, and of how many.
    pub progress: &'a dyn Fn(u64, u64),
}

impl Rebuild<'_> {
    /// Refuses to lose data for this cause, unless it is forced to.
    pub(super) fn risk(&self, cause: &str) -> Result<()> {
        if !self.is_forced {
            let remedy = "Rebuilding would lose data, so nothing was changed. Add --force to do it anyway";
            return Err(Error::conflict(cause, remedy));
        }
        tracing::warn!("{cause}");
        Ok(())
    }
}
