//! A change to a source table's columns, and which of its rows that reaches.

use serde::{Deserialize, Serialize};

use super::column_type::ColumnType;
use super::temporal::Millis;
use super::value::Value;
use super::version::{SKEW_MS, Version};

/// This is a stored format, as part of a table's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alteration {
    /// The version of the statement, or of the first change whose schema showed the alteration.
    pub at: Version,
    /// When the source ran the statement, or 0 if that is not known. A statement that is sent again keeps it.
    pub source_ms: Millis,
    pub kind: AlterationKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AlterationKind {
    Renamed {
        from: String,
        to: String,
    },
    Added {
        column: String,
        ty: ColumnType,
        fill: Fill,
        /// A statement added the column. Otherwise it was found in a message's schema, and older changes may have
        /// it too.
        is_stated: bool,
    },
    /// The column stays in the index. This is recorded only because a later column may get its name.
    Dropped {
        column: String,
    },
    /// An online schema change has made its *ghost*: the copy of the table that it alters, fills and swaps in.
    GhostCreated,
    /// This takes effect on the table itself when the ghost is swapped in.
    GhostAltered(Box<AlterationKind>),
    GhostSwappedIn,
}

/// What a new column holds in the rows that were there before it. The source sends no change for those.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fill {
    pub value: Value<'static>,
    /// If the value is not certain, the column becomes suspect as soon as an older row gets it.
    pub is_certain: bool,
}

/// The changes that were made before an alteration, and so do not show it yet.
#[derive(Clone, Copy, Debug)]
pub struct Reach {
    pub at: Version,
    /// For a statement that was sent again, its version the first time. Older changes have been altered already.
    pub after: Option<Version>,
    pub leeway: Leeway,
    /// Whether the alteration may have [`Effect::Replace`].
    pub may_replace: bool,
}

/// How a change in another partition is treated if its date is close to the alteration's, and may mislead.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leeway {
    /// The change's date decides, since a name in it could mean either of two columns.
    None,
    /// If it is dated earlier, only its NULLs are filled.
    Before,
    /// Its NULLs are filled even if it is dated later.
    BeforeAndAfter,
}

/// What an alteration does to the column that it gives a value to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// Whatever the column holds is from an earlier column of its name.
    Replace,
    /// The change may show the alteration already, so a value that it has is kept.
    FillNull,
}

impl AlterationKind {
    /// The columns that the alteration concerns. The last is the one that gets values from it.
    pub fn columns(&self) -> Vec<&str> {
        match self {
            Self::Renamed { from, to } => vec![from, to],
            Self::Added { column, .. } => vec![column],
            Self::Dropped { .. } | Self::GhostCreated | Self::GhostAltered(_) | Self::GhostSwappedIn => {
                Vec::new()
            }
        }
    }

    /// Whether the alteration gives this name to a column. Only MySQL's statements reuse names, and those ignore case.
    pub fn gives(&self, name: &str) -> bool {
        self.columns().last().is_some_and(|given| given.eq_ignore_ascii_case(name))
    }

    /// Whether the alteration takes this name from a column.
    pub fn takes(&self, name: &str) -> bool {
        match self {
            Self::Renamed { from: taken, .. } | Self::Dropped { column: taken } => {
                taken.eq_ignore_ascii_case(name)
            }
            _ => false,
        }
    }
}

impl Fill {
    pub const UNKNOWN: Self = Self { value: Value::Null, is_certain: false };

    /// A value that the history or a column's default could not hold is taken to be unknown.
    pub fn of(value: Value<'_>, is_certain: bool) -> Self {
        match value {
            Value::Float(float) if !float.is_finite() => Self::UNKNOWN,
            Value::Text(text) if text.contains('\0') => Self::UNKNOWN,
            value => Self { value: value.into_owned(), is_certain },
        }
    }
}

impl Reach {
    /// `None` if the change is not reached. `index/rows/version_sql.rs` has the same rule in SQL.
    pub fn effect(&self, version: Version) -> Option<Effect> {
        if version.is_from_another_source(&self.at) || !version.supersedes_any(self.after) {
            return None;
        }
        let is_near = self.leeway != Leeway::None
            && !version.same_partition(&self.at)
            && (self.sure_before_ms()..self.stragglers_before_ms()).contains(&version.timestamp_ms);
        if self.at.supersedes(&version) {
            // A row that a table was adopted with has no date, and may be from any time.
            let is_sure = !is_near && version.timestamp_ms > 0;
            Some(if self.may_replace && is_sure { Effect::Replace } else { Effect::FillNull })
        } else {
            (self.leeway == Leeway::BeforeAndAfter && is_near).then_some(Effect::FillNull)
        }
    }

    pub fn sure_before_ms(&self) -> Millis {
        (self.at.timestamp_ms - SKEW_MS).max(0)
    }

    pub fn stragglers_before_ms(&self) -> Millis {
        self.at.timestamp_ms.saturating_add(SKEW_MS)
    }
}
