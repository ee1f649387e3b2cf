//! A reason to think that a column differs from its source, although every change was applied.

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Suspicion {
    /// As the source names it, or [`Suspicion::EVERY_COLUMN`].
    pub column: String,
    pub kind: SuspicionKind,
    /// It holds only if the table has the column as an array or as JSON, which the messages have not shown.
    pub needs_collection: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SuspicionKind {
    /// An update had NULL for a type of which Debezium also sends NULL when a large value has not changed.
    NullForLargeValue,
    /// The table's key lacks the field by which Debezium's topic router tells source tables apart.
    ShardsShareKeys,
    UnknownOlderValues,
    PerhapsRenamed,
    SpelledAsText,
    AlteredOutOfOrder,
    UnfollowedStatement,
    TruncateOfUnknownRows,
    TruncateDatedAhead,
    /// A tombstone came, on a topic whose rows have had other keys than their records.
    TombstoneMayMiss,
}

impl Suspicion {
    /// It stands where whole rows may be missing or left over.
    pub const EVERY_COLUMN: &str = "*";

    pub fn new(column: &str, kind: SuspicionKind) -> Self {
        Self { column: column.to_owned(), kind, needs_collection: false }
    }
}

impl SuspicionKind {
    const ALL: [Self; 10] = [
        Self::NullForLargeValue,
        Self::ShardsShareKeys,
        Self::UnknownOlderValues,
        Self::PerhapsRenamed,
        Self::SpelledAsText,
        Self::AlteredOutOfOrder,
        Self::UnfollowedStatement,
        Self::TruncateOfUnknownRows,
        Self::TruncateDatedAhead,
        Self::TombstoneMayMiss,
    ];

    /// The ledger stores this, and `status --json` shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::NullForLargeValue => "null_for_large_value",
            Self::ShardsShareKeys => "shards_share_keys",
            Self::UnknownOlderValues => "unknown_older_values",
            Self::PerhapsRenamed => "perhaps_renamed",
            Self::SpelledAsText => "spelled_as_text",
            Self::AlteredOutOfOrder => "altered_out_of_order",
            Self::UnfollowedStatement => "unfollowed_statement",
            Self::TruncateOfUnknownRows => "truncate_of_unknown_rows",
            Self::TruncateDatedAhead => "truncate_dated_ahead",
            Self::TombstoneMayMiss => "tombstone_may_miss",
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
            Self::UnknownOlderValues => {
                "it was added at the source, and the messages do not say for sure what older rows got for it"
            }
            Self::PerhapsRenamed => {
                "it came to the messages' schema as another column went. If that was renamed, older rows lack their \
                 values here"
            }
            Self::SpelledAsText => {
                "it became text, and the source may have spelled its older values otherwise than Freshet has"
            }
            Self::AlteredOutOfOrder => {
                "a statement that altered it was read after a later change, so older rows may have another column's values"
            }
            Self::UnfollowedStatement => {
                "the source ran a statement that Freshet cannot follow, such as renaming the table or dropping a \
                 partition, so rows may be missing or left over. The log has the statement"
            }
            Self::TruncateOfUnknownRows => {
                "one of its source tables was truncated, and of some older rows it is not known whether they were its \
                 own. Those were kept"
            }
            Self::TruncateDatedAhead => {
                "a truncate is dated after changes that the source made later, so those were discarded"
            }
            Self::TombstoneMayMiss => {
                "its records' keys have not been what table.key holds, so a tombstone may have missed its row"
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
            Self::UnknownOlderValues | Self::PerhapsRenamed | Self::SpelledAsText => {
                "Compare an older row with the source. If it differs, snapshot the table again. Then run `freshet topic \
                 acknowledge`"
            }
            Self::AlteredOutOfOrder => {
                "Run `freshet rebuild`, or snapshot the table again. Then run `freshet topic acknowledge`"
            }
            Self::UnfollowedStatement | Self::TruncateOfUnknownRows | Self::TombstoneMayMiss => {
                "Delete the rows that the source no longer has, and snapshot the table again if any are missing. Then \
                 run `freshet topic acknowledge`"
            }
            Self::TruncateDatedAhead => {
                "Correct the producer's clock. Once the truncate's timestamp has passed, snapshot the table again and \
                 run `freshet topic acknowledge`"
            }
        }
    }
}
