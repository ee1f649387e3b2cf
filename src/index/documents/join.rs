//! What documents are made of, found in the catalog.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::keys;
use crate::index::ledger::{Catalog, index_states};
use crate::index::sql::{Connection, Lock};
use crate::index::table::{Table, TableColumn};
use crate::model::{ColumnType, Error, Key, Result, Value, table_command};
use crate::policy::follow::{DocumentSpec, Embedding, Part, Relation, Watch, link_index_name};

/// It holds for as long as none of its tables is altered.
#[derive(Clone)]
pub struct Join {
    pub(super) root: Side,
    embedded: Vec<Embedded>,
    /// The tables and columns that the properties name, and that are not there. They may yet come.
    pub absent: Vec<String>,
    /// Whether each table has just the watches that these documents need.
    pub is_watched: bool,
}

#[derive(Clone)]
pub(super) struct Side {
    pub table: Table,
    /// The positions of the columns that a document holds.
    pub held: Vec<usize>,
}

#[derive(Clone)]
pub struct Embedded {
    pub name: String,
    pub relation: Relation,
    table_name: String,
    /// `None` until the table has had a row. It then counts as empty.
    pub(super) side: Option<Side>,
    /// Positions in the root table for a parent, and in its own for children.
    pub(super) on: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub name: &'a str,
    pub ty: &'a ColumnType,
}

impl Join {
    pub(super) fn of(db: &mut dyn Connection, follower: &str, spec: &DocumentSpec) -> Result<Self> {
        let mut absent = Vec::new();
        let root = Side::of(db, &spec.root, &mut absent)?.ok_or_else(|| {
            Error::conflict(
                format!("there is no table {} yet", spec.root.table),
                "Check its name with `freshet table list`. A table is made when its first row comes",
            )
        })?;
        let mut embedded = Vec::new();
        for embedding in &spec.embeddings {
            let side = Side::of(db, &embedding.part, &mut absent)?;
            let found = Embedded::of(db, embedding, &root.table, side);
            embedded.push(found.map_err(|error| error.at(format!("the join {}", embedding.name)))?);
        }
        let mut join = Self { root, embedded, absent, is_watched: false };
        let is_watched = join.tables().all(|table| {
            let own: Vec<&Watch> = table.watches.iter().filter(|watch| watch.follower == follower).collect();
            own.into_iter().eq(&spec.watches_of(follower, &table.name))
        });
        join.is_watched = is_watched;
        Ok(join)
    }

    pub(super) fn root(&self) -> &Table {
        &self.root.table
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = &Table> {
        [self.root()].into_iter().chain(self.embedded.iter().filter_map(Embedded::table))
    }

    /// One for each of a document's own values.
    pub fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        self.root.fields()
    }

    pub fn embedded(&self) -> &[Embedded] {
        &self.embedded
    }

    /// Whether a role is that of an embedded parent, so that one of its keys may concern any number of documents.
    pub fn is_parent(&self, role: &str) -> bool {
        self.embedded.iter().any(|embedded| embedded.name == role && embedded.relation == Relation::Parent)
    }

    pub fn key_fields(&self) -> impl Iterator<Item = Field<'_>> {
        self.root().key_columns().map(field)
    }

    /// The key that has these values, as documents have it.
    pub fn key_of(&self, values: impl IntoIterator<Item = Value<'static>>) -> Key {
        keys::canonical(self.root(), values)
    }

    /// For [`Layout::key`](crate::policy::follow::Layout::key).
    pub fn describe_key(&self) -> String {
        describe(self.root(), &self.root().key)
    }

    /// For [`Layout::links`](crate::policy::follow::Layout::links).
    pub fn describe_links(&self) -> String {
        let link = |embedded: &Embedded| {
            let table = embedded.table()?;
            let linking = if embedded.relation == Relation::Parent { self.root() } else { table };
            Some(format!("{} by {}", describe(table, &table.key), describe(linking, &embedded.on)))
        };
        self.embedded.iter().filter_map(link).join("; ")
    }

    pub(super) fn is_current(&self, db: &mut dyn Connection) -> Result<bool> {
        let others = self.embedded.iter().map(|embedded| (&embedded.table_name, embedded.table()));
        for (name, known) in [(&self.root().name, Some(self.root()))].into_iter().chain(others) {
            let found = Catalog::new(db).get_alone(name)?.filter(Table::is_created);
            if found.as_ref().map(outline) != known.map(outline) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Reading needs no lock. But with these, whoever must alter a table can put a frozen reader out of the way.
    pub(super) fn lock(&self, db: &mut dyn Connection) -> Result<()> {
        let names: BTreeSet<&str> = self.tables().map(|table| table.name.as_str()).collect();
        names.into_iter().try_for_each(|name| db.lock(Lock::UseTable(name)))
    }
}

impl Side {
    fn of(db: &mut dyn Connection, part: &Part, absent: &mut Vec<String>) -> Result<Option<Self>> {
        let Some(table) = Catalog::new(db).get(&part.table)?.filter(Table::is_created) else {
            absent.push(format!("table {}", part.table));
            return Ok(None);
        };
        if let Some(relative) = table.relatives.first() {
            return Err(Error::conflict(
                format!(
                    "table {} also gets rows under the name {}, which cannot be followed",
                    table.name, relative.name
                ),
                "Have the connector send a partitioned table under one name, and drop the other with `freshet table drop`",
            ));
        }
        let unknown = part.columns.iter().flatten().filter(|name| table.find_column(name).is_none());
        absent.extend(unknown.map(|name| format!("column {name} of table {}", table.name)));
        Ok(Some(Self { held: table.held_columns(part.columns.as_deref()), table }))
    }

    fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        self.held.iter().map(|&at| field(&self.table.columns[at]))
    }
}

impl Embedded {
    fn of(db: &mut dyn Connection, embedding: &Embedding, root: &Table, side: Option<Side>) -> Result<Self> {
        let Embedding { name, relation, part, on } = embedding;
        let on = match (&side, relation) {
            (None, _) => Vec::new(),
            (Some(side), Relation::Parent) => find_link(db, root, on, &side.table)?,
            (Some(side), Relation::Children) => find_link(db, &side.table, on, root)?,
        };
        Ok(Self { name: name.clone(), relation: *relation, table_name: part.table.clone(), side, on })
    }

    pub(super) fn table(&self) -> Option<&Table> {
        self.side.as_ref().map(|side| &side.table)
    }

    /// One for each value of an embedded row.
    pub fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        self.side.iter().flat_map(Side::fields)
    }
}

/// The positions of the columns of `table` that hold the key of `other`.
fn find_link(db: &mut dyn Connection, table: &Table, on: &[String], other: &Table) -> Result<Vec<usize>> {
    let link = table.find_columns(on).ok_or_else(|| {
        let known = table.columns.iter().map(|column| &column.sql_name).join(", ");
        Error::conflict(
            format!("table {} cannot be joined on {}", table.name, on.join(", ")),
            format!("Name some of {known}"),
        )
    })?;
    if link.len() != other.key.len() {
        return Err(Error::conflict(
            format!(
                "the key of table {} is ({}), which ({}) cannot hold",
                other.name,
                other.key_names().join(", "),
                on.join(", ")
            ),
            "Join on one column for each of the key's, in the same order",
        ));
    }
    for (own, theirs) in link.iter().map(|&at| &table.columns[at]).zip(other.key_columns()) {
        // Otherwise "007" could find the parent 7, which would not find that row in turn.
        if own.ty != ColumnType::Unknown && kind(&own.ty) != kind(&theirs.ty) {
            return Err(Error::conflict(
                format!(
                    "column {} of table {} is {}, and the key that it is joined with is {}",
                    own.sql_name, table.name, own.ty, theirs.ty
                ),
                format!(
                    "Check that `on` names the right column. If it does, run {}",
                    table_command("retype", &[&table.name, &own.name, &theirs.ty.to_string()])
                ),
            ));
        }
    }
    let begins_with_link = |items: &[String]| {
        items.get(..link.len()).and_then(|it| table.find_columns(it)) == Some(link.clone())
    };
    if table.key.starts_with(&link) || table.indexes.values().any(|index| begins_with_link(&index.columns)) {
        return Ok(link);
    }
    let lack = format!("table {} has no secondary index on {} yet", table.name, on.join(", "));
    let mut states = index_states::all(db)?.remove(&table.id).unwrap_or_default().into_iter();
    if let Some(failed) = states.find(|it| it.name == link_index_name(on) && it.state == "failed") {
        return Err(Error::unexplained(format!("{lack}: {}", failed.cause.unwrap_or_default())));
    }
    Err(Error::outage(
        lack,
        "It is built once the table's first backlog is in. `freshet status --detail` shows how far that is",
    ))
}

fn field(column: &TableColumn) -> Field<'_> {
    Field { name: &column.sql_name, ty: &column.ty }
}

/// An integer that widens is still the same value.
fn kind(ty: &ColumnType) -> String {
    if ColumnType::Int64.widen(ty) == Some(ColumnType::Int64) { "integer".into() } else { ty.to_string() }
}

fn describe(table: &Table, columns: &[usize]) -> String {
    let mut columns =
        columns.iter().map(|&at| format!("{} {}", table.columns[at].name, kind(&table.columns[at].ty)));
    format!("{}({})", table.name, columns.join(", "))
}

/// What a join relies on in a table's entry.
#[derive(PartialEq)]
struct Outline<'a> {
    sql_name: &'a str,
    key: &'a [usize],
    columns: Vec<(&'a str, &'a ColumnType)>,
    watches: &'a [Watch],
}

fn outline(table: &Table) -> Outline<'_> {
    let columns = table.columns.iter().map(|column| (&*column.sql_name, &column.ty));
    Outline {
        sql_name: &table.sql_name,
        key: &table.key,
        columns: columns.collect(),
        watches: &table.watches,
    }
}
