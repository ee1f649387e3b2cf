//! What a command is asked to do.

use crate::index::Edit;

pub enum Action {
    Edit(Edit),
    /// `fills` has a value for each column that some rows lack.
    Rekey {
        columns: Vec<String>,
        fills: Vec<(String, String)>,
    },
    Refill,
}

pub struct Request<'a> {
    pub table: &'a str,
    pub action: Action,
    pub is_dry_run: bool,
    /// Go on even if values or rows are lost.
    pub is_forced: bool,
    /// Told each thing that is about to be done.
    pub will: &'a dyn Fn(&str),
    /// Told how many rows are written, and of how many.
    pub progress: &'a dyn Fn(u64, u64),
}
