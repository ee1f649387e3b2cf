//! A reason to think that a column differs from its source, although every change was applied.

use serde::Deserialize;

use super::paste::{REPAIR_COMMAND, table_command};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Suspicion {
    /// As the source names it, or [`Suspicion::EVERY_COLUMN`].
    pub column: String,
    pub kind: SuspicionKind,
    /// The suspicion holds only if the table has the column as an array or as JSON. The messages did not tell.
    pub needs_collection: bool,
    /// For [`SuspicionKind::PerhapsRenamed`], the column that went.
    pub old_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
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
    Retyped,
    Excluded,
    NotErased,
    MadeEmpty,
    MadeIncomplete,
    NameReused,
    NotReshaped,
    FilterUndecided,
    RemovalMissed,
    /// A transaction that the table may have had a part in was applied without all its changes.
    TransactionIncomplete,
    SnapshotRestarted,
    RepeatedNearTruncate,
    TruncateOutOfOrder,
}

impl Suspicion {
    /// Stands in for a column's name where whole rows may be missing or left over.
    pub const EVERY_COLUMN: &str = "*";

    pub fn new(column: &str, kind: SuspicionKind) -> Self {
        Self { column: column.to_owned(), kind, needs_collection: false, old_name: None }
    }

    pub fn of_table(kind: SuspicionKind) -> Self {
        Self::new(Self::EVERY_COLUMN, kind)
    }

    pub fn of_renaming(old: &str, new: &str) -> Self {
        Self { old_name: Some(old.to_owned()), ..Self::new(new, SuspicionKind::PerhapsRenamed) }
    }

    /// What the ledger stores beside the column's name.
    pub fn stored(&self) -> String {
        debug_assert!(
            Self::from_stored("", self.kind.name()).is_some(),
            "a kind's name must be its variant's"
        );
        match &self.old_name {
            Some(old_name) => format!("{}:{old_name}", self.kind.name()),
            None => self.kind.name().to_owned(),
        }
    }

    /// `None` for a kind that only a later release knows.
    pub fn from_stored(column: &str, stored: &str) -> Option<Self> {
        let (name, old_name) = stored.split_once(':').map_or((stored, None), |(name, old)| (name, Some(old)));
        let kind = serde_json::from_value(name.into()).ok()?;
        Some(Self { old_name: old_name.map(String::from), ..Self::new(column, kind) })
    }

    pub fn remedy(&self, table: &str) -> String {
        use SuspicionKind::*;
        let column = self.column.as_str();
        let by_hand = "`freshet topic acknowledge` on the table's topic";
        let repair = format!("{REPAIR_COMMAND}, or snapshot the table again and run {by_hand}");
        let refill = table_command("refill", &[table]);
        let drop = table_command("drop", &[table]);
        let drop_column = table_command("drop-column", &[table, column]);
        if let (PerhapsRenamed, Some(old)) = (self.kind, &self.old_name) {
            let rename = table_command("rename-column", &[table, old, column]);
            return format!("If so, run {rename}. If not, run {by_hand}");
        }
        match self.kind {
            UnknownOlderValues | PerhapsRenamed | SpelledAsText | Retyped | MadeIncomplete => {
                format!("Run {repair}")
            }
            NotReshaped => format!("Run {refill}"),
            FilterUndecided => format!(
                "Have the source send whole rows: REPLICA IDENTITY FULL on PostgreSQL, binlog_row_image=FULL on MySQL. \
                 Then run {REPAIR_COMMAND}"
            ),
            RemovalMissed => format!(
                "If the source has altered its columns, follow that with the table commands, and run {refill}. Otherwise \
                 run {drop}, and snapshot the table again"
            ),
            NullForLargeValue => format!(
                "Set REPLICA IDENTITY FULL on the source table; from PostgreSQL 18 on, if that has a generated \
                 column, first give the publication publish_generated_columns=stored. Then run {repair}"
            ),
            ShardsShareKeys => format!(
                "If the source tables never share a key, set table.key to the table's key and run {by_hand}. Otherwise \
                 write to a new table with table.name, and run `freshet topic reset`"
            ),
            AlteredOutOfOrder => format!("Run {refill} and {by_hand}. Or run {REPAIR_COMMAND}"),
            UnfollowedStatement
            | TruncateOfUnknownRows
            | TombstoneMayMiss
            | TransactionIncomplete
            | SnapshotRestarted
            | RepeatedNearTruncate
            | TruncateOutOfOrder => format!(
                "Run {REPAIR_COMMAND}. Or delete the rows that the source no longer has, snapshot the table again if \
                 any are missing, and run {by_hand}"
            ),
            TruncateDatedAhead => format!(
                "Correct the producer's clock. Once the truncate's timestamp has passed, run {repair}"
            ),
            Excluded => format!("Run {drop_column} to remove it for good, or {by_hand} to keep it"),
            NameReused => format!(
                "Run {drop}. Once a change has made each of the two tables again, run {REPAIR_COMMAND}"
            ),
            NotErased => format!("Run {drop_column} again"),
            MadeEmpty => {
                format!("Run {refill} if the archive or Kafka has them, and otherwise {REPAIR_COMMAND}")
            }
        }
    }
}

impl SuspicionKind {
    /// The ledger stores this, and `status --json` shows it. It is read back as the variant's name in snake case.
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
            Self::Retyped => "retyped",
            Self::Excluded => "excluded",
            Self::NotErased => "not_erased",
            Self::MadeEmpty => "made_empty",
            Self::MadeIncomplete => "made_incomplete",
            Self::NameReused => "name_reused",
            Self::NotReshaped => "not_reshaped",
            Self::FilterUndecided => "filter_undecided",
            Self::RemovalMissed => "removal_missed",
            Self::TransactionIncomplete => "transaction_incomplete",
            Self::SnapshotRestarted => "snapshot_restarted",
            Self::RepeatedNearTruncate => "repeated_near_truncate",
            Self::TruncateOutOfOrder => "truncate_out_of_order",
        }
    }

    /// Whether the suspicion is lifted once every row has been found equal to the source's.
    pub fn is_mended_by_repair(self) -> bool {
        !matches!(
            self,
            Self::ShardsShareKeys | Self::Excluded | Self::NotErased | Self::NameReused | Self::NotReshaped
        )
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::NullForLargeValue => {
                "an update had it as NULL, which Debezium also sends for a large value of its type that has not \
                 changed, so values may have been wiped"
            }
            Self::TransactionIncomplete => {
                "a source transaction was applied although some of its changes had not come, or were discarded"
            }
            Self::SnapshotRestarted => {
                "the connector has taken a second snapshot, and may have sent no delete for a row that went before it"
            }
            Self::RepeatedNearTruncate => {
                "the connector's producer repeated a batch at about the time of a truncate, so rows may be missing or \
                 left over. producer.enable.idempotence=true on the Connect worker prevents that"
            }
            Self::TruncateOutOfOrder => {
                "a truncate may have left rows, because a change that came before it, or a duplicate of such a change, \
                 has a later timestamp, and its group could not correct that"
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
            Self::Retyped => {
                "its type was changed, and the source may have converted its older values otherwise than Freshet has"
            }
            Self::Excluded => {
                "the lists of columns now leave it out, so only rows that have not changed since have a value"
            }
            Self::NotErased => "it was dropped, and its values are not yet all erased from the archive",
            Self::NotReshaped => {
                "its filter, masks, deletes or history have changed, and its old rows are not yet reshaped"
            }
            Self::FilterUndecided => {
                "a change left out a column that the filter needed, so its row may be wrongly there or wrongly absent"
            }
            Self::RemovalMissed => {
                "it has no key, and an update or a delete found no row that equals its own, so rows may be left over"
            }
            Self::MadeEmpty => "it had been dropped, and was made again without its rows",
            Self::MadeIncomplete => "it was made again without some of its rows or values",
            Self::NameReused => {
                "the source has given its former name to another table, whose changes have been written here too"
            }
        }
    }
}
