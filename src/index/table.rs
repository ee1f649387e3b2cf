//! The catalog's entry for one table.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::own_column::OwnColumn;
use crate::model::{
    Column, ColumnType, DELETED_AT, DIGEST, Millis, Nature, Origin, RESERVED_PREFIX, ROW_ID, Shape,
    SourceTag, Suspicion, TableId, Value, Version,
};
use crate::policy::archive::manifest::TableManifest;
use crate::policy::follow::{Queue, Watch};
use crate::policy::history::{Conformer, Floors, History};
use crate::policy::shaping::{RuleBook, Rules};
use crate::policy::unknown::UnknownFields;

/// The column that Freshet adds to every table. NULL marks a row that it did not write.
pub const VERSION: &str = "_freshet_version";

/// Stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Table {
    pub id: TableId,
    pub name: String,
    /// Differs from `name` only if the database could not take that.
    pub sql_name: String,
    /// Set only if the database would take the bare name for one of its own tables.
    #[serde(skip)]
    pub schema: Option<String>,
    /// Notes refer to columns by position, so to remove one they must all be rewritten.
    pub columns: Vec<TableColumn>,
    /// Positions in `columns`. See [`Self::is_created`].
    pub key: Vec<usize>,
    pub origins: Vec<Origin>,
    /// By the `NAME` of `table.index.NAME`.
    pub indexes: BTreeMap<String, SecondaryIndex>,
    /// A secondary index that is being built or dropped concurrently, or was when that was interrupted.
    pub unfinished_index: Option<String>,
    /// The newest truncate that emptied the whole table. See [`Self::floors`].
    pub floor: Option<Version>,
    /// Delete markers older than this may be gone, so nothing older may be replayed.
    pub horizon_ms: Millis,
    /// It held rows before Freshet first wrote to it, and the archive has no baseline of them.
    pub had_rows: bool,
    /// It has had changes that the archive does not and cannot hold.
    pub has_unarchived: bool,
    /// Release 0.1 would drop these, so it is locked out before any table has one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub watches: Vec<Watch>,
    /// The queue, in the followers' outboxes, to which the present write appends its keys. Each write sets it.
    #[serde(skip)]
    pub queue: Queue,
    /// This and `relatives` are known only in an entry that was read by its name.
    #[serde(skip)]
    pub history: History,
    #[serde(skip)]
    pub relatives: Vec<Relative>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// Another table of the catalog that has some of the same rows, since one is a partition of the other.
#[derive(Clone, Debug, PartialEq)]
pub struct Relative {
    pub name: String,
    pub is_above: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableColumn {
    pub name: String,
    pub sql_name: String,
    pub ty: ColumnType,
    /// Release 0.1 would drop this, so it is locked out before any column has one. See [`Self::nature`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nature: Option<Nature>,
    /// The column's type in the database.
    pub sql_type: String,
    /// The user made the column, so its type is theirs to change.
    pub is_adopted: bool,
    /// Known only in an entry that was read by its name.
    #[serde(skip)]
    pub own: OwnColumn,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecondaryIndex {
    pub sql_name: String,
    /// See [`IndexSpec::items`](crate::policy::shaping::IndexSpec::items).
    pub columns: Vec<String>,
    #[serde(flatten)]
    pub unknown: UnknownFields,
}

/// A name as SQL must spell it. Both databases quote alike.
pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Table {
    /// Whether the database has the table. A truncate alone makes an entry in the catalog, to hold the
    /// floor, but brings no columns to make a table from.
    pub fn is_created(&self) -> bool {
        !self.key.is_empty()
    }

    /// Whether the entry only keeps a dropped table's last changes from making it again.
    pub fn is_only_a_marker(&self) -> bool {
        self.origins.is_empty() && !self.is_created()
    }

    pub fn quoted(&self) -> String {
        self.schema.iter().chain([&self.sql_name]).map(|name| quote(name)).join(".")
    }

    /// The positions of the columns that the database does not compute by itself.
    pub fn written_columns(&self) -> impl Iterator<Item = usize> {
        self.columns.iter().positions(|column| !column.own.is_generated)
    }

    /// The positions of the columns that an update of a row sets: the written ones outside the key.
    pub fn updated_columns(&self) -> impl Iterator<Item = usize> {
        self.written_columns().filter(|at| !self.key.contains(at))
    }

    /// Whether the user made the table, or any of the columns that Freshet fills.
    pub fn is_adopted(&self) -> bool {
        self.columns.iter().any(|column| column.is_adopted)
    }

    /// Only a table that the user made can have relatives. An entry that has had no row yet may stand for such a table.
    pub fn may_have_relatives(&self) -> bool {
        !self.is_created() || self.is_adopted()
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// For a name that a user gives, which may be the index's for the column or the source's.
    pub fn find_column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.sql_name == name).or_else(|| self.position(name))
    }

    /// `None` if any of the names is not found.
    pub fn find_columns(&self, names: &[String]) -> Option<Vec<usize>> {
        names.iter().map(|name| self.find_column(name)).collect()
    }

    /// The positions of the columns that a document holds, given the names that it asks for, if any. The
    /// column that marks a soft delete is always among them.
    pub fn held_columns(&self, names: Option<&[String]>) -> Vec<usize> {
        let named: Option<Vec<usize>> =
            names.map(|names| names.iter().filter_map(|name| self.find_column(name)).collect());
        let is_held = |at: &usize| match (self.columns[*at].name.as_str(), &named) {
            (DELETED_AT, _) => true,
            (name, None) => name != DIGEST,
            (_, Some(named)) => named.contains(at),
        };
        (0..self.columns.len()).filter(is_held).collect()
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &TableColumn> {
        self.key.iter().map(|&at| &self.columns[at])
    }

    pub fn key_names(&self) -> impl Iterator<Item = &str> {
        self.key_columns().map(|column| column.name.as_str())
    }

    /// The columns at these positions, as in `"a", "b"`.
    pub fn column_list(&self, columns: impl IntoIterator<Item = usize>) -> String {
        columns.into_iter().map(|at| self.columns[at].quoted()).join(", ")
    }

    /// The columns as the source names and types them.
    pub fn source_columns(&self) -> Vec<Column> {
        let of_source = |column: &TableColumn| Column {
            nature: match column.nature() {
                // Another index makes the type with all of these labels at once.
                Some(Nature::Enum { labels, .. }) => Some(Nature::of_labels(labels.clone())),
                nature => nature.cloned(),
            },
            ..Column::new(&column.name, column.ty.clone())
        };
        self.columns.iter().map(of_source).collect()
    }

    pub fn is_journal(&self) -> bool {
        self.origins.iter().any(|origin| origin.is_journal)
    }

    /// Whether its source has no key.
    pub fn is_keyless(&self) -> bool {
        self.key_names().eq([ROW_ID]) && !self.is_journal()
    }

    pub fn rules(&self, book: &RuleBook) -> Arc<Rules> {
        book.of_table(&self.name, self.history.former_table_names(), self.is_journal())
    }

    /// Whether changes of this shape have been through the rules that the table has for their topic.
    pub fn has_rules_of(&self, shape: &Shape) -> bool {
        let own = self.history.rules.get(&shape.origin.topic);
        shape.is_archived
            || shape.key.is_empty()
            || own.map_or(shape.shaping.is_plain(), |own| own.shaping == shape.shaping)
    }

    /// As the archive describes it, less its suspicions.
    pub fn manifest(&self) -> TableManifest {
        TableManifest {
            name: self.name.clone(),
            columns: self.source_columns(),
            key: self.key.clone(),
            origins: self.origins.clone(),
            horizon_ms: self.horizon_ms,
            had_rows: self.had_rows,
            has_unarchived: self.has_unarchived,
            history: self.history.clone(),
            floor: self.floor,
            relatives: self.relatives.iter().map(|relative| relative.name.clone()).collect(),
            suspicions: Vec::new(),
        }
    }

    pub fn conformer(&self) -> Conformer<'_> {
        Conformer::new(&self.history, self.source_columns(), &self.key)
    }

    pub fn floors(&self) -> Floors<'_> {
        let by_source = &self.history.source_floors;
        let only_source =
            if by_source.is_empty() { None } else { self.sources().exactly_one().ok().map(SourceTag::of) };
        Floors { whole: self.floor, by_source, only_source }
    }

    /// The source tables that fill it, each once.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.origins.iter().filter(|origin| origin.has_rows()).map(|origin| origin.source.as_str()).unique()
    }

    /// How many of its source tables have this tag.
    pub fn sources_with(&self, tag: SourceTag) -> usize {
        self.sources().filter(|source| SourceTag::of(source) == tag).count()
    }

    /// Whether a truncate or a DDL statement is known to be about a source table that does not fill this one, such as
    /// a table of the same name in another database.
    pub fn is_foreign(&self, statement: Version) -> bool {
        self.is_created() && statement.source().is_some_and(|tag| self.sources_with(tag) == 0)
    }

    /// Whether this is a suspected rename whose old column has been neither renamed nor dropped here.
    pub fn awaits_rename(&self, suspicion: &Suspicion) -> bool {
        suspicion.old_name.as_deref().is_some_and(|old| self.history.present_name(old) == Some(old))
    }

    pub fn is_shared(&self) -> bool {
        self.sources().nth(1).is_some()
    }

    /// The empty name stands for loads.
    pub fn is_filled_by(&self, topic: &str) -> bool {
        self.origins.iter().any(|origin| origin.topic == topic)
    }

    /// The topics that fill it. Loads are not among them.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.origins.iter().map(|origin| origin.topic.as_str()).filter(|topic| !topic.is_empty())
    }

    /// Whether conformed changes of this shape can be written without altering the table or its entry.
    pub fn fits(&self, shape: &Shape) -> bool {
        let has_same_key = shape.key.is_empty() || shape.key_names().eq(self.key_names());
        let has_every_column = shape.columns.iter().enumerate().all(|(at, column)| {
            // Most shapes have their columns in the table's order, which spares a search.
            let in_place = self.columns.get(at).filter(|known| known.name == column.name);
            let known = in_place.or_else(|| self.columns.iter().find(|known| known.name == column.name));
            known.is_some_and(|known| known.ty.widen(&column.ty).as_ref() == Some(&known.ty))
        });
        self.origins.contains(&shape.origin) && has_same_key && has_every_column
    }
}

impl SecondaryIndex {
    pub fn new(sql_name: String, columns: &[String]) -> Self {
        Self { sql_name, columns: columns.to_vec(), unknown: UnknownFields::default() }
    }
}

impl TableColumn {
    /// One that the database does not have yet.
    pub fn new(name: &str, sql_name: String, ty: ColumnType) -> Self {
        Self {
            name: name.to_owned(),
            sql_name,
            ty,
            nature: None,
            sql_type: String::new(),
            is_adopted: false,
            own: OwnColumn::default(),
            unknown: UnknownFields::default(),
        }
    }

    /// The stored nature counts only while it suits the column's type, and never for a column that the user made.
    pub fn nature(&self) -> Option<&Nature> {
        self.nature.as_ref().filter(|nature| self.ty.may_have(nature) && !self.is_adopted)
    }

    /// Whether Freshet has added it.
    pub fn is_own(&self) -> bool {
        self.name.starts_with(RESERVED_PREFIX)
    }

    /// For a column that the user made, and that Freshet is about to make again.
    pub fn disown(&mut self) {
        self.is_adopted = false;
        self.own = OwnColumn::default();
    }

    /// A cell that the dialect has read back from the column, as a value of the source's type.
    pub fn read(&self, cell: Value<'static>) -> Value<'static> {
        match self.own.spelling {
            Some(spelling) => spelling.read(&self.ty, cell),
            None => cell,
        }
    }

    pub fn quoted(&self) -> String {
        quote(&self.sql_name)
    }
}
