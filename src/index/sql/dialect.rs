//! The statements and rules that differ from one database to another.

use itertools::Itertools;

use super::system_catalog::SystemCatalogSql;
use crate::index::own_column::{Capacity, Spelling};
use crate::index::table::{Table, TableColumn, VERSION};
use crate::model::{ColumnType, Nature, Value, Version};

/// The longest name that PostgreSQL takes. A name that has to be changed is cut to this in every database.
const MAX_NAME_BYTES: usize = 63;

/// In these comments, "Bulk:" marks a statement for [`Connection::bulk`](super::connection::Connection::bulk) and lists
/// its parameters. What a statement "gives" is its result.
pub trait Dialect: Sync {
    fn ledger(&self) -> &'static LedgerSql;

    fn system_catalog(&self) -> &'static SystemCatalogSql;

    /// Whether a secondary index can be built without shutting writers out.
    fn has_concurrent_indexes(&self) -> bool;

    /// Follows the `CREATE TABLE` of a table whose rows may be updated.
    fn room_for_updates(&self) -> &'static str {
        ""
    }

    /// Whether write transactions run side by side, and so can wait for each other's rows.
    fn has_row_locks(&self) -> bool;

    /// Puts the checks that can wait off until the transaction commits.
    fn defer_constraints(&self) -> &'static str;

    /// Bulk: every column, then the version. Writes each row unless the table holds a newer one.
    fn upsert_rows(&self, table: &Table) -> String;

    /// Bulk: the key, these columns, then the version. Sets them, whatever version the row has.
    fn patch_rows(&self, table: &Table, columns: &[usize]) -> String;

    /// Bulk: the key.
    fn delete_rows(&self, table: &Table) -> String;

    /// Bulk: the key, then any number. For each row that exists it gives that number, the version and, if
    /// asked, every column in a form that can be written again.
    fn select_rows(&self, table: &Table, with_values: bool) -> String;

    /// An expression for a column of the table `t`, in a form that can be written again.
    fn read_back(&self, column: &TableColumn) -> String;

    /// An expression that spells the key of a row of `t` as a list of SQL literals.
    fn key_literals(&self, table: &Table) -> String;

    /// Gives these columns of every row, in a form that can be written again.
    fn scan_rows(&self, table: &Table, columns: &[usize]) -> String {
        let cells = columns.iter().map(|&at| self.read_back(&table.columns[at])).join(", ");
        format!("SELECT {cells} FROM {} AS t", table.quoted())
    }

    /// Gives the next `rows` in the order of their keys. Each has its [`Self::key_literals`], which the next call takes
    /// as `after`, and then these columns as [`Self::scan_rows`] gives them.
    fn page_rows(&self, table: &Table, columns: &[usize], after: Option<&str>, rows: usize) -> String {
        let cells = columns.iter().map(|&at| self.read_back(&table.columns[at])).join(", ");
        let key = table.key_columns().map(|column| format!("t.{}", column.quoted())).join(", ");
        let condition = after.map(|after| format!("WHERE ({key}) > ({after})")).unwrap_or_default();
        format!(
            "SELECT {}, {cells} FROM {} AS t {condition} ORDER BY {key} LIMIT {rows}",
            self.key_literals(table),
            table.quoted(),
        )
    }

    /// Gives every row's key as text, and its version.
    fn scan_keys(&self, table: &Table) -> String;

    /// Bulk: every column, then any number. For each row that exists it gives the key as text, the version,
    /// that number, and for each column NULL if it is as given, or else the start of its text.
    fn compare_rows(&self, table: &Table) -> String;

    /// Bulk: as for [`Self::upsert_rows`]. Gives the version of each row for which `rule` is false. `None` if the
    /// database has no [`SystemCatalogSql::row_rule`].
    fn rows_that_break(&self, _table: &Table, _rule: &str) -> Option<String> {
        None
    }

    /// Gives a column the wider type that its entry now has. `None` if it can take the values already.
    fn widen_column(&self, table: &Table, column: &TableColumn, from: &ColumnType) -> Option<String>;

    /// Gives a column the type that its entry now has, which may be narrower. Each value is converted as
    /// [`ColumnType::cast`] converts it, so the caller must first blank those that cannot be cast.
    fn retype_column(&self, table: &Table, column: &TableColumn, from: &ColumnType) -> String;

    /// Adds a column that has the `literal` in every row, without writing to any.
    fn add_filled_column(&self, table: &Table, column: &TableColumn, literal: &str) -> String;

    /// A value of this type, which is no array, as a statement spells it. Text must hold no NUL.
    fn literal(&self, ty: &ColumnType, value: Value<'_>) -> String;

    /// Undoes what was done to a value to make the database take it, as far as that can be undone.
    fn as_sent(&self, stored: Value<'static>, _is_key: bool) -> Value<'static> {
        stored
    }

    /// An expression for a column of bytes, with zeros added up to this length.
    fn padded(&self, column: &TableColumn, length: usize) -> String;

    fn sql_type(&self, ty: &ColumnType) -> String;

    /// The type and the collation, which may be empty, of a column that has this nature. `None` if the database
    /// has no special type for it.
    fn type_for(&self, nature: &Nature) -> Option<(String, &'static str)>;

    /// The type of a column that Freshet makes.
    fn column_type(&self, column: &TableColumn) -> String {
        column
            .nature()
            .and_then(|nature| self.type_for(nature))
            .map_or_else(|| self.sql_type(&column.ty), |(ty, _)| ty)
    }

    /// [`Self::column_type`] with its collation, as the column's definition has it.
    fn declared_type(&self, column: &TableColumn) -> String {
        let collation =
            column.nature().and_then(|nature| self.type_for(nature)).map_or("", |(_, collation)| collation);
        self.column_type(column) + collation
    }

    /// Whether an index may name a method, such as GIN.
    fn has_index_methods(&self) -> bool;

    /// Whether a view can gain columns without being dropped.
    fn replaces_views(&self) -> bool;

    /// Whether a column of the type `sql_type` would round or cut most values of `ty`, without an error.
    fn loses_most_values(&self, sql_type: &str, ty: &ColumnType) -> bool;

    /// `Some` if a column of this type rounds or cuts some values, without an error.
    fn capacity(&self, sql_type: &str) -> Option<Capacity>;

    /// `Some` if a column of this type must be given times in a spelling of its own.
    fn time_spelling(&self, sql_type: &str) -> Option<TimeSpelling>;

    /// `Some` if a column of this type must be given JSON values in a spelling of its own.
    fn json_spelling(&self, sql_type: &str) -> Option<Spelling>;

    /// The schema of a session's own temporary tables. `None` if a scratch session has a database to itself.
    fn temporary_schema(&self) -> Option<&'static str>;

    fn same_name(&self, a: &str, b: &str) -> bool;

    /// Whether names are limited to 63 bytes.
    fn limits_names(&self) -> bool;

    fn is_reserved_table_name(&self, name: &str) -> bool;

    fn is_reserved_column_name(&self, name: &str) -> bool;

    /// `name`, unless it is too long or `is_taken`: then as much of it as fits, and a hash of it all.
    fn fit_name(&self, name: &str, is_taken: bool) -> String {
        let is_too_long = self.limits_names() && name.len() > MAX_NAME_BYTES;
        if !is_taken && !is_too_long {
            return name.to_owned();
        }
        let suffix = format!("_{:08x}", twox_hash::XxHash64::oneshot(0, name.as_bytes()) as u32);
        format!("{}{suffix}", &name[..name.floor_char_boundary(MAX_NAME_BYTES - suffix.len())])
    }
}

/// Statements on Freshet's own tables.
pub struct LedgerSql {
    /// Follows a `CREATE TABLE` whose rows are best stored in the order of their key.
    pub clustered: &'static str,
    /// Bulk: `log`, `partition_id`. Gives `partition_id` and `state`.
    pub select_partitions: &'static str,
    /// Bulk: every column of `_freshet_partitions`.
    pub put_partitions: &'static str,
    /// Bulk: every column of `_freshet_anchors`. It leaves a later anchor alone.
    pub raise_anchors: &'static str,
    /// Bulk: `table_id`, `key`. Gives `key`.
    pub select_note_keys: &'static str,
    /// Bulk: `table_id`, `key`. Gives `key` and `history`.
    pub select_notes: &'static str,
    /// Bulk: every column of `_freshet_notes`.
    pub put_notes: &'static str,
    /// Bulk: `table_id`, `key`.
    pub delete_notes: &'static str,
}

/// How a column holds times, if its type is not a date or time type.
#[derive(Clone, Copy)]
pub enum TimeSpelling {
    Number,
    Text,
}

/// Makes an `INSERT INTO ... AS t` replace an older row and leave a newer one alone. This is the version guard.
pub fn replace_if_newer(table: &Table) -> String {
    let names = table.updated_columns().map(|at| table.columns[at].quoted()).chain([VERSION.into()]);
    format!(
        "ON CONFLICT ({}) DO UPDATE SET {} WHERE {}",
        table.column_list(table.key.clone()),
        names.map(|name| format!("{name} = excluded.{name}")).join(", "),
        Version::supersedes_sql(&format!("excluded.{VERSION}"), &format!("t.{VERSION}")),
    )
}
