//! The two databases that are compared, and how fast the source may be read.

use std::time::{Duration, Instant};

use super::findings::Findings;
use super::request::Request;
use crate::index::Index;
use crate::policy::memory::budget::Budget;
use crate::source::Source;

/// The most rows that one query reads of a whole table.
pub const PAGE_ROWS: usize = 5000;

/// What `scan` and `confirm` work with.
pub struct Sides<'a> {
    pub index: &'a mut Index,
    pub source: &'a mut Source,
    pub findings: &'a Findings,
    pub pace: Pace<'a>,
    pub budget: Budget,
    pub is_repairing: bool,
}

/// Holds the reading of the source to the request's rate, and reports its progress.
pub struct Pace<'a> {
    request: &'a Request<'a>,
    rows: u64,
    estimate: u64,
    /// The earliest time at which the rate allows the next query.
    due: Instant,
}

impl<'a> Pace<'a> {
    pub fn new(request: &'a Request<'a>, estimate: u64) -> Self {
        Self { request, rows: 0, estimate, due: Instant::now() }
    }

    /// Under a cap, a query reads no more than a tenth of a second's rows.
    pub fn page_rows(&self, most: usize) -> usize {
        self.request.rate.map_or(most, |rate| (rate.get() as usize / 10).clamp(1, most))
    }

    /// Sleeps as long as the rate requires, so call it between queries, when no transaction is open. Time that was
    /// spent on other things is not made up for by reading faster later.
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
