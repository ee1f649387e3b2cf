//! Gathers tablets into writes that are large enough to fold well.

use std::collections::HashSet;

use crate::model::{MAX_TABLES_PER_WRITE, Op, Tablet};
use crate::policy::memory::budget::MAX_BATCH_RECORDS;

/// For changes that do not come through a lane's queue: those of a load or a rebuild.
pub struct Gatherer {
    max_bytes: usize,
    tablets: Vec<Tablet>,
    tables: HashSet<String>,
    rows: usize,
    bytes: usize,
}

impl Gatherer {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, tablets: Vec::new(), tables: HashSet::new(), rows: 0, bytes: 0 }
    }

    pub fn push(&mut self, tablet: Tablet) {
        self.rows += tablet.rows();
        self.bytes += tablet.bytes();
        self.tables.insert(tablet.shape().table.clone());
        self.tablets.push(tablet);
    }

    /// Whether it is time to write.
    ///
    /// In an archive of release 0.1, the delete and the create of a key change that has lost its headers are linked only
    /// if one write has both. So a write does not end with a delete until it is half as large again as usual.
    pub fn is_full(&self) -> bool {
        let ends_with_delete = self.tablets.last().is_some_and(|last| last.op(last.rows() - 1) == Op::Delete);
        let limit = |usual: usize| if ends_with_delete { usual + usual / 2 } else { usual };
        self.rows >= limit(MAX_BATCH_RECORDS)
            || self.bytes >= limit(self.max_bytes)
            || self.tables.len() >= limit(MAX_TABLES_PER_WRITE)
    }

    pub fn take(&mut self) -> Vec<Tablet> {
        std::mem::replace(self, Self::new(self.max_bytes)).tablets
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::tests::source::Source;

    #[test]
    fn a_write_does_not_end_between_a_delete_and_the_change_after_it() {
        let mut source = Source::new("t", 2, 1);
        source.emit(Op::Delete, 1, [None; 2], None);
        source.emit(Op::Create, 2, [None; 2], None);
        let [delete, create] = [0, 1].map(|at| source.tablets([&source.partitions[0][at]]).remove(0));
        let mut gatherer = Gatherer::new(delete.bytes());
        gatherer.push(delete);
        assert!(!gatherer.is_full());
        gatherer.push(create);
        assert!(gatherer.is_full());
    }
}
