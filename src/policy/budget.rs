//! How `memory.limit` is shared out.

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// A row group that is being written or compacted.
    pub row_group: usize,
    /// The prefetch of a consumer that reads a stretch of the log again.
    pub side_prefetch: usize,
    /// One write of `load` or `rebuild`.
    pub batch: usize,
}

impl Budget {
    pub fn of(limit: usize) -> Self {
        Self { row_group: (limit / 32).min(16 << 20), side_prefetch: limit / 2, batch: limit / 8 }
    }
}
