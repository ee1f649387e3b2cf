//! What a comparison is asked to do.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::config::SourceUrl;

pub struct Request<'a> {
    pub url: SourceUrl,
    /// `None` for all.
    pub topic: Option<&'a str>,
    pub repairs: bool,
    /// Whether a repair may delete rows that could be right, such as most of a table's.
    pub is_forced: bool,
    /// The most rows to read from the source in a second.
    pub rate: Option<NonZeroU32>,
    /// How long a connector may be silent while it still has a change to send.
    pub settle: Duration,
    /// How many differences the report shows.
    pub limit: u64,
    /// Called with the number of the source's rows that have been read, and an estimate of the total.
    pub progress: &'a (dyn Fn(u64, u64) + Sync),
}
