//! Gathers tablets into writes that are large enough to fold well.

use crate::model::{Op, Tablet};
use crate::policy::memory::budget::MAX_BATCH_RECORDS;

/// For changes that do not come through a lane's queue: those of a load or a rebuild.
pub struct Gatherer {
    max_bytes: usize,
    tablets: Vec<Tablet>,
    rows: usize,
    bytes: usize,
}

impl Gatherer {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, tablets: Vec::new(), rows: 0, bytes: 0 }
    }

    pub fn push(&mut self, tablet: Tablet) {
        self.rows += tablet.rows();
        self.bytes += tablet.bytes();
        self.tablets.push(tablet);
    }

    /// Whether it is time to write. The halves of a key change that has lost its headers are linked only within
    /// one write, so a write does not end with a delete unless it has grown half as large again.
    pub fn is_full(&self) -> bool {
        let ends_with_delete = self.tablets.last().is_some_and(|last| last.op(last.rows() - 1) == Op::Delete);
        if ends_with_delete {
            self.bytes >= self.max_bytes / 2 * 3
        } else {
            self.rows >= MAX_BATCH_RECORDS || self.bytes >= self.max_bytes
        }
    }

    pub fn take(&mut self) -> Vec<Tablet> {
        std::mem::replace(self, Self::new(self.max_bytes)).tablets
    }
}
