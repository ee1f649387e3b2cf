//! Which changes a table's truncates have done away with.

use crate::model::{SourceTag, Version};

#[derive(Clone, Copy)]
pub struct Floors<'a> {
    /// The newest truncate that emptied the whole table.
    pub whole: Option<Version>,
    /// The newest truncate of each source table that took only its own rows.
    pub by_source: &'a [Version],
    /// If the table has just one source table, a change with no tag is of that.
    pub only_source: Option<SourceTag>,
}

impl Floors<'_> {
    pub fn is_empty(&self) -> bool {
        self.whole.is_none() && self.by_source.is_empty()
    }

    /// The truncates that concern this change's source table, whether they came before it or after.
    pub fn of(&self, change: Version) -> impl Iterator<Item = Version> {
        // A source table that is first seen after a truncate had no part in it.
        let whole = self.whole.filter(|floor| !floor.is_from_another_source(&change));
        let source = change.source().or(self.only_source);
        let own = self.by_source.iter().copied().filter(move |floor| floor.source() == source);
        whole.into_iter().chain(own)
    }

    /// The truncate that has done away with this change, if any has.
    pub fn hiding(&self, change: Version) -> Option<Version> {
        self.of(change).find(|floor| !change.supersedes(floor))
    }
}
