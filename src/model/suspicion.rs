//! A reason to think that a column differs from its source, although every change was applied.

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Suspicion {
    /// As the source names it.
    pub column: String,
    pub kind: SuspicionKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SuspicionKind {
    /// An update had NULL for a type of which Debezium also sends NULL when a large value has not changed.
    NullForLargeValue,
    /// The table's key lacks the field by which Debezium's topic router tells source tables apart.
    ShardsShareKeys,
}

impl SuspicionKind {
    const ALL: [Self; 2] = [Self::NullForLargeValue, Self::ShardsShareKeys];

    /// The ledger stores this, and `status --json` shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::NullForLargeValue => "null_for_large_value",
            Self::ShardsShareKeys => "shards_share_keys",
        }
    }

    /// `None` for a kind that only a later release knows.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::NullForLargeValue => {
                "an update had it as NULL, which Debezium also sends for a large value of its type that has not \
                 changed, so values may have been wiped"
            }
            Self::ShardsShareKeys => {
                "the table's key lacks this field of the records' keys, so rows of two source tables with equal \
                 keys overwrite each other"
            }
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::NullForLargeValue => {
                "Set REPLICA IDENTITY FULL on the source table, take an incremental snapshot of it, and run \
                 `freshet topic acknowledge`"
            }
            Self::ShardsShareKeys => {
                "If the source tables never share a key, set table.key to the table's key and run `freshet topic \
                 acknowledge`. Otherwise write to a new table with table.name, and run `freshet topic reset`"
            }
        }
    }
}
