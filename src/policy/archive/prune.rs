//! Which of one key's archived changes a rebuild can do without.
//!
//! A change *displaces* an older one if it sets every column that the older one set. Only changes from before
//! the cutoff displace others, so the table as it was at any later time can still be read from the archive.

use serde::{Deserialize, Serialize};

use crate::model::{Millis, Version};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Changes from this time on are kept, unless the truncate in `floor` supersedes them.
    pub cutoff_ms: Millis,
    /// Every change from before this time is in the archive. So no older change can still arrive for a delete
    /// from before it to hide, and that delete may be dropped. It is never after the cutoff.
    pub horizon_ms: Millis,
    /// The newest truncate from before the cutoff.
    pub floor: Option<Version>,
}

/// What the archive holds that concerns a key. Facts must be offered in the order of [`Fact::rank`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Fact {
    /// A row that moved from this key to another takes the value of a column from here.
    IsInheritedFrom,
    /// The key's row moved to another key, by the delete with this version. That delete is also offered as a
    /// `Change`.
    Moved(Version),
    Change(Change),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Change {
    /// The file's number and the row's.
    pub place: (u32, u32),
    pub version: Version,
    pub speaks_for: Columns,
}

/// Which columns a change sets.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Columns {
    All,
    /// All, by deleting the row.
    Deleted,
    /// Only some, which are identified by a hash of their names.
    Some(u64),
    /// Only some. The others come from the row's previous key.
    Inherits,
}

/// Is offered every fact about one key, and then finished. It calls `drop` with each change that is not needed.
pub struct KeyPruner {
    limits: Limits,
    is_inherited_from: bool,
    /// The moves whose values another key may still need. A change after a move does not displace one before it.
    moves: Vec<Version>,
    /// Changes from before the cutoff that nothing has displaced so far.
    kept: Vec<Change>,
    /// In each partition, the first change from after the cutoff.
    first_recent: Vec<Version>,
}

impl Fact {
    pub fn rank(&self) -> u8 {
        match self {
            Self::IsInheritedFrom => 0,
            Self::Moved(_) => 1,
            Self::Change(_) => 2,
        }
    }
}

impl KeyPruner {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            is_inherited_from: false,
            moves: Vec::new(),
            kept: Vec::new(),
            first_recent: Vec::new(),
        }
    }

    pub fn offer(&mut self, fact: Fact, drop: &mut impl FnMut(&Change)) {
        match fact {
            Fact::IsInheritedFrom => self.is_inherited_from = true,
            Fact::Moved(at) => {
                if self.is_inherited_from || at.timestamp_ms >= self.limits.horizon_ms {
                    self.moves.push(at);
                }
            }
            Fact::Change(change) => self.offer_change(change, drop),
        }
    }

    fn offer_change(&mut self, change: Change, drop: &mut impl FnMut(&Change)) {
        let version = change.version;
        if self.limits.floor.is_some_and(|floor| floor.supersedes(&version)) {
            drop(&change);
        } else if version.timestamp_ms >= self.limits.cutoff_ms {
            match self.first_recent.iter_mut().find(|first| first.same_partition(&version)) {
                Some(first) if first.supersedes(&version) => *first = version,
                Some(_) => {}
                None => self.first_recent.push(version),
            }
        } else if self.moves.contains(&version) {
            // The delete of a move that is still needed stays, and displaces nothing.
        } else if self.kept.iter().any(|kept| displaces(kept, &change, &self.moves)) {
            drop(&change);
        } else {
            for displaced in self.kept.extract_if(.., |kept| displaces(&change, kept, &self.moves)) {
                drop(&displaced);
            }
            self.kept.push(change);
        }
    }

    /// Drops each delete that is past the horizon and has no older change left to hide.
    pub fn finish(self, drop: &mut impl FnMut(&Change)) {
        let others = || self.kept.iter().map(|kept| &kept.version).chain(&self.first_recent);
        let is_needless = |change: &&Change| {
            change.speaks_for == Columns::Deleted
                && change.version.timestamp_ms < self.limits.horizon_ms
                && self.moves.is_empty()
                && !others().any(|other| change.version.supersedes(other))
        };
        for change in self.kept.iter().filter(is_needless) {
            drop(change);
        }
    }
}

fn displaces(newer: &Change, older: &Change, moves: &[Version]) -> bool {
    let covers = match newer.speaks_for {
        Columns::All | Columns::Deleted => true,
        Columns::Some(_) => newer.speaks_for == older.speaks_for,
        Columns::Inherits => false,
    };
    let is_between = |moved: &Version| moved.supersedes(&older.version) != moved.supersedes(&newer.version);
    covers && newer.version.supersedes(&older.version) && !moves.iter().any(is_between)
}
