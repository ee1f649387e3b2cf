//! What an operator has done to a table with `freshet table`. This is a stored format, as part of its history.
//!
//! A source's statement has a place in the log, and reaches the changes before it. An edit has none, since the
//! operator may act before the source does or long after. It reaches every change that has the old shape, until one
//! shows that the source means something new by that shape.

use serde::{Deserialize, Serialize};

use crate::model::{Column, ColumnType, Millis, Offset, Origin, Tablet, TopicNumber, Version};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    pub kind: EditKind,
    pub made_ms: Millis,
    /// The first change that it does not reach. For a renamed table, the first that the source sent under the new name.
    pub until: Option<Version>,
    /// See [`History::mark_shown`](super::History::mark_shown).
    pub shown_from: Option<Offset>,
}

/// An edit calls columns by the names that the earlier edits have left them with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EditKind {
    TableRenamed {
        from: String,
    },
    /// An earlier table of this name was dropped. The changes from its origins before these `ends` are kept nowhere.
    TableDropped {
        origins: Vec<Origin>,
        ends: Vec<PartitionEnd>,
    },
    Renamed {
        from: String,
        to: String,
    },
    Dropped {
        column: String,
    },
    /// What `Dropped` becomes when a statement gives the name to a column that was not dropped. Only the values that
    /// the statement displaces are still erased.
    Displaced {
        column: String,
    },
    Retyped {
        column: String,
        from: ColumnType,
        to: ColumnType,
    },
    /// The rows were stated again under a new key, since a delete by the old one does not say which row it means.
    /// The changes that made them are *void*: those with the old key, from before the `ends` of their partitions.
    Rekeyed {
        old_key: Vec<Column>,
        ends: Vec<PartitionEnd>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartitionEnd {
    pub log: TopicNumber,
    pub partition: i32,
    pub end: Offset,
}

impl Edit {
    pub fn reaches(&self, change: Version) -> bool {
        let is_before = |ends: &[PartitionEnd]| {
            let own = ends.iter().find(|end| (end.log, end.partition) == change.archived_under());
            own.map(|own| change.place().1 < own.end)
        };
        match &self.kind {
            _ if change.is_restated_since(self.shown_from) => false,
            // The offsets of a topic that has been reset since say nothing.
            EditKind::Rekeyed { ends, .. } => is_before(ends).unwrap_or(change.timestamp_ms <= self.made_ms),
            // To reset a topic is to ask for its tables again.
            EditKind::TableDropped { ends, .. } => is_before(ends).unwrap_or(false),
            _ => self.until.is_none_or(|until| until.supersedes(&change)),
        }
    }

    pub(super) fn reaches_any(&self, tablet: &Tablet) -> bool {
        tablet.versions().any(|change| self.reaches(change))
    }
}

impl EditKind {
    /// Updates the edit for a column that the source has renamed, since a change goes through that renaming before any
    /// edit. Returns false if the later edits mean another column by the old name.
    pub(super) fn follow_rename(&mut self, old: &str, new: &str) -> bool {
        let goes_on = !matches!(self, Self::Renamed { from, to } if from == old || to == old);
        if matches!(self, Self::Dropped { column } if column == new) {
            *self = Self::Displaced { column: new.to_owned() };
        }
        let names = match self {
            Self::TableRenamed { .. } | Self::TableDropped { .. } | Self::Displaced { .. } => Vec::new(),
            Self::Renamed { from: column, .. } | Self::Dropped { column } | Self::Retyped { column, .. } => {
                vec![column]
            }
            Self::Rekeyed { old_key, .. } => old_key.iter_mut().map(|column| &mut column.name).collect(),
        };
        for name in names.into_iter().filter(|name| *name == old) {
            new.clone_into(name);
        }
        goes_on
    }
}
