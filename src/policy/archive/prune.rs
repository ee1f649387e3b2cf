//! Which of one key's archived changes a rebuild can do without.
//!
//! Only a change from before the history's cutoff displaces others, so the table at any later time can
//! still be read from the archive.

use serde::{Deserialize, Serialize};

use crate::model::{Millis, Version};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// History is whole from this time on.
    pub cutoff_ms: Millis,
    /// Everything from before this time is in the archive, so a delete has nothing more to hold off.
    /// It is never after the cutoff.
    pub horizon_ms: Millis,
    /// The newest truncate from before the cutoff.
    pub floor: Option<Version>,
}

/// What the archive holds that concerns a key. They are offered in the order of these variants.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Fact {
    /// Some row that came from this key still inherits a value.
    IsInheritedFrom,
    /// The key's row left for another key. That delete is offered again, as a change.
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Columns {
    All,
    /// All, by deleting the row.
    Deleted,
    /// Some, by a hash of their names.
    Some(u64),
    /// Some, and it inherits the others.
    Inherits,
}

pub struct KeyPruner {
    limits: Limits,
    is_inherited_from: bool,
    /// The moves whose values may still be needed. Each keeps the changes before it apart from those after.
    moves: Vec<Version>,
    /// Changes from before the cutoff that nothing has displaced so far.
    kept: Vec<Change>,
    /// In each partition, the first change from after the cutoff.
    first_young: Vec<Version>,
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
            first_young: Vec::new(),
        }
    }

    pub fn offer(&mut self, fact: Fact, drop: &mut impl FnMut(&Change)) {
        match fact {
            Fact::IsInheritedFrom => self.is_inherited_from = true,
            Fact::Moved(at) if self.is_inherited_from || at.timestamp_ms >= self.limits.horizon_ms => {
                self.moves.push(at)
            }
            Fact::Moved(_) => {}
            Fact::Change(change)
                if self.limits.floor.is_some_and(|floor| floor.supersedes(&change.version)) =>
            {
                drop(&change)
            }
            Fact::Change(Change { version, .. }) if version.timestamp_ms >= self.limits.cutoff_ms => {
                match self.first_young.iter_mut().find(|first| first.same_partition(&version)) {
                    Some(first) if first.supersedes(&version) => *first = version,
                    Some(_) => {}
                    None => self.first_young.push(version),
                }
            }
            Fact::Change(change) if self.moves.contains(&change.version) => {}
            Fact::Change(change) if self.kept.iter().any(|kept| displaces(kept, &change, &self.moves)) => {
                drop(&change)
            }
            Fact::Change(change) => {
                self.kept
                    .extract_if(.., |kept| displaces(&change, kept, &self.moves))
                    .for_each(|kept| drop(&kept));
                self.kept.push(change);
            }
        }
    }

    /// A delete goes last, once nothing that it hides is left.
    pub fn finish(self, drop: &mut impl FnMut(&Change)) {
        let others = || self.kept.iter().map(|kept| &kept.version).chain(&self.first_young);
        let is_spent = |change: &&Change| {
            change.speaks_for == Columns::Deleted
                && change.version.timestamp_ms < self.limits.horizon_ms
                && self.moves.is_empty()
                && !others().any(|other| change.version.supersedes(other))
        };
        self.kept.iter().filter(is_spent).for_each(drop);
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
