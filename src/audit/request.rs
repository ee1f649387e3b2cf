//! What a comparison is asked to do, and how fast it may read.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use crate::config::SourceUrl;

pub struct Request<'a> {
    pub url: SourceUrl,
    /// `None` for all.
    pub topic: Option<&'a str>,
    pub repairs: bool,
    /// Whether a repair may delete rows that could be right, such as most of a table's.
    pub is_forced: bool,
    /// Rows of the source a second.
    pub rate: Option<NonZeroU32>,
    /// How long a connector may be silent while it still has a change to send.
    pub settle: Duration,
    /// How many differences the report shows.
    pub limit: u64,
    /// Told how many of the source's rows have been read, and of about how many.
    pub progress: &'a (dyn Fn(u64, u64) + Sync),
}

pub struct Pace<'a> {
    request: &'a Request<'a>,
    rows: u64,
    estimate: u64,
    /// When the rows so far are paid for.
    due: Instant,
}

impl<'a> Pace<'a> {
    pub fn new(request: &'a Request<'a>, estimate: u64) -> Self {
        Self { request, rows: 0, estimate, due: Instant::now() }
    }

    pub fn is_repairing(&self) -> bool {
        self.request.repairs
    }

    /// Under a cap, a query reads no more than a tenth of a second's rows.
    pub fn page_rows(&self, most: usize) -> usize {
        self.request.rate.map_or(most, |rate| (rate.get() as usize / 10).clamp(1, most))
    }

    /// Call it between queries, so that no transaction waits. Time that was spent on other things earns no burst.
    pub fn has_read(&mut self, rows: usize) {
        self.rows += rows as u64;
        (self.request.progress)(self.rows, self.estimate);
        if let Some(rate) = self.request.rate {
            let cost = Duration::from_secs(rows as u64) / rate.get();
            self.due = (self.due + cost).max(Instant::now());
            std::thread::sleep(self.due.saturating_duration_since(Instant::now()));
        }
    }
}
