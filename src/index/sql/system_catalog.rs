//! The queries that Freshet puts to a database's system catalog, and the numbers in their answers.

/// `$1` is the name of a table or an index. A query is `None` if the database has no such thing.
pub struct SystemCatalogSql {
    /// Gives a [`Relation`]'s number, or no row if nothing has the name.
    pub relation: &'static str,
    /// Gives for each column the members of a [`FoundColumn`](super::FoundColumn), the last as a number.
    pub columns: &'static str,
    /// Gives the statements that make an empty copy of the table in a scratch session.
    pub empty_copy: &'static str,
    /// Gives the name of the table whose primary key this index is.
    pub table_of_key: Option<&'static str>,
    /// Gives the name of the index and of the constraint for each deferrable key, and 1 if it is primary.
    pub deferrable_keys: Option<&'static str>,
    /// Gives, as SQL spells it, the partitioned table at the top of those that this is a partition of.
    pub partition_root: Option<&'static str>,
    /// Gives the name of each table of the catalog that this is a partition of, with 1, or that is a partition of
    /// this, with 0. Those at the top come first.
    pub relatives: Option<&'static str>,
    /// Gives a row if the table is partitioned.
    pub is_partitioned: Option<&'static str>,
    /// Gives this user's name, as SQL spells it, if row-level security could hide a row from them.
    pub hides_rows: Option<&'static str>,
    /// Gives 1 or 0 for whether this user may alter the table, and the same for writing its rows.
    pub rights: Option<&'static str>,
    /// Gives a row for each foreign key that refers to the table.
    pub referrers: &'static str,
    /// Gives the index's name and the column's, for each column of each unique index or primary key.
    pub unique_columns: &'static str,
    /// Gives for each [`Constraint`] its number, its name or its column's, and 1 if that column has a default.
    pub constraints: &'static str,
    /// Gives a row if the table, or a partition of it, has been rewritten since this transaction's snapshot was taken.
    pub is_rewritten: Option<&'static str>,
    /// Gives one condition on a row that holds the table's checks, or no row if it has none.
    pub row_rule: Option<&'static str>,
    /// Gives the table's name and the column's, for each column of a plain index, in order.
    pub index_columns: &'static str,
    /// Gives the name of the table that an index is on, unless the index is unique.
    pub index_table: &'static str,
    /// `$2` is a column, or empty for any. Gives what must be dropped before the column can change its type, in the
    /// order in which it is made again: its description, the statement that drops it, and the statements that make
    /// it again, or NULL if Freshet cannot.
    pub dependents: &'static str,
    /// `$2` is a column. Gives the statements that must come before it is dropped.
    pub before_dropping: Option<&'static str>,
    /// `$1` is a unique index as [`Self::unique_columns`] names it. Gives the statement that drops it. `None` if a
    /// table must be made again to get another key.
    pub drop_key: Option<&'static str>,
}

/// What has a name in the database.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    Table,
    View,
    /// Such as an index or a sequence.
    Other,
}

impl Relation {
    pub fn from_number(number: i64) -> Self {
        match number {
            1 => Self::Table,
            2 => Self::View,
            _ => Self::Other,
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Table => "a table",
            Self::View => "a view",
            Self::Other => "an index or some other object",
        }
    }
}

#[derive(Clone, Copy)]
pub enum Constraint {
    ForeignKey,
    Trigger,
    NotNull,
}

impl Constraint {
    pub fn from_number(number: i64) -> Self {
        match number {
            1 => Self::ForeignKey,
            2 => Self::Trigger,
            _ => Self::NotNull,
        }
    }
}

/// Where a column's values come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Filled {
    ByWriter,
    Generated,
    /// An insert may set it, but no update.
    AlwaysIdentity,
}

impl Filled {
    pub fn from_number(number: i64) -> Self {
        match number {
            1 => Self::Generated,
            2 => Self::AlwaysIdentity,
            _ => Self::ByWriter,
        }
    }
}
