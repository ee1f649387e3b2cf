//! Secondary indexes. They are never unique: while a gap is open, a new row and a stale one may share a value.

use std::collections::BTreeMap;

use super::entry::{lock_entry, of_whole_table};
use super::existing;
use crate::index::ledger::{Catalog, index_states};
use crate::index::sql::{Connection, Dialect};
use crate::index::table::{SecondaryIndex, Table, quote};
use crate::model::{ColumnType, Error, Response, Result};
use crate::policy::ledger::view::IndexSummary;
use crate::policy::shaping::{IndexSpec, Indexing, RuleBook, Unbuildable};

/// Why the database would not build an index, by its `NAME`. An index that fails stops no topic.
pub type Failures = BTreeMap<String, Error>;

/// An index that the properties ask for, and that the table has the columns for.
pub struct Wanted {
    /// The `NAME` of `table.index.NAME`.
    pub label: String,
    pub items: Vec<String>,
    /// What follows the table's name in `CREATE INDEX`.
    pub definition: String,
}

enum State {
    Built,
    Unbuilt(Wanted),
    /// The table lacks a column of the index. On a topic with several tables, some will never have it.
    Waiting(Error),
    Failed(Error),
}

/// By `NAME`, the state of each index that the properties declare for the table.
fn states(
    dialect: &dyn Dialect,
    table: &Table,
    book: &RuleBook,
    failures: &Failures,
) -> BTreeMap<String, State> {
    if !table.is_created() {
        return BTreeMap::new();
    }
    let state = |label: &String, spec: &IndexSpec| {
        if table.indexes.get(label).is_some_and(|built| built.columns == spec.items) {
            return State::Built;
        }
        let text = |text: &str| dialect.literal(&ColumnType::Text, text.into());
        match spec.sql(&|name| sql_name(table, name), &text, dialect.has_index_methods()) {
            Ok(definition) => match failures.get(label) {
                Some(failure) => State::Failed(failure.clone()),
                None => {
                    State::Unbuilt(Wanted { label: label.clone(), items: spec.items.clone(), definition })
                }
            },
            Err(Unbuildable::Invalid(why)) => State::Failed(Error::conflict(why, "Correct the property")),
            Err(Unbuildable::Lacks(column)) => State::Waiting(Error::conflict(
                format!("there is no column {column} yet"),
                "Check its spelling, and whether it has been renamed, unless it is meant for another table",
            )),
        }
    };
    table.rules(book).indexes.iter().map(|(label, spec)| (label.clone(), state(label, spec))).collect()
}

/// A definition may name a column as the source does or as the index does, and in any case.
fn sql_name<'t>(table: &'t Table, name: &str) -> Option<&'t str> {
    let columns = || table.columns.iter();
    let found = columns()
        .find(|column| column.name == name)
        .or_else(|| columns().find(|column| column.sql_name == name))
        .or_else(|| columns().find(|column| column.name.eq_ignore_ascii_case(name)));
    found.map(|column| column.sql_name.as_str())
}

/// The indexes that the table lacks, or has in another form.
pub fn unbuilt(dialect: &dyn Dialect, table: &Table, book: &RuleBook, failures: &Failures) -> Vec<Wanted> {
    let wanted = |state| if let State::Unbuilt(wanted) = state { Some(wanted) } else { None };
    states(dialect, table, book, failures).into_values().filter_map(wanted).collect()
}

/// Why each index that waits or has failed is not built.
pub fn obstacles(dialect: &dyn Dialect, table: &Table, book: &RuleBook, failures: &Failures) -> Vec<Error> {
    let obstacle = |(label, state)| match state {
        State::Waiting(why) | State::Failed(why) => {
            Some(why.at(format!("table.index.{label} is not built here")))
        }
        State::Built | State::Unbuilt(_) => None,
    };
    states(dialect, table, book, failures).into_iter().filter_map(obstacle).collect()
}

/// Tells `status` how far each index that this topic declares has got.
pub fn report(
    db: &mut dyn Connection,
    table: &Table,
    topic: &str,
    book: &RuleBook,
    failures: &Failures,
    indexing: Indexing,
) -> Result<()> {
    let summary = |(name, state)| {
        let (state, cause) = match state {
            State::Built => ("built", None),
            State::Unbuilt(_) if indexing == Indexing::AfterLoad => (
                "waiting",
                Some("it is built once the topic's backlog or snapshot is in the table".to_owned()),
            ),
            State::Unbuilt(_) => ("building", None),
            State::Waiting(why) => ("waiting", Some(why.to_string())),
            State::Failed(why) => ("failed", Some(why.to_string())),
        };
        IndexSummary { name, state: state.into(), cause }
    };
    let summaries: Vec<IndexSummary> =
        states(db.dialect(), table, book, failures).into_iter().map(summary).collect();
    index_states::store(db, table.id, topic, &summaries)
}

/// Builds the secondary indexes that a table lacks. Its writers wait meanwhile, but only if there are any.
pub fn add_indexes(
    db: &mut dyn Connection,
    name: &str,
    book: &RuleBook,
    failures: &mut Failures,
) -> Result<()> {
    let known = Catalog::new(db).get(name)?;
    if known.is_none_or(|table| unbuilt(db.dialect(), &table, book, failures).is_empty()) {
        return Ok(());
    }
    let mut table = lock_entry(db, name)?;
    build(db, &mut table, book, failures).map_err(|error| of_whole_table(error, name))?;
    Catalog::new(db).store(&table)
}

/// Builds what the table lacks, in this transaction, and records that in its entry.
pub fn build(
    db: &mut dyn Connection,
    table: &mut Table,
    book: &RuleBook,
    failures: &mut Failures,
) -> Result<()> {
    for wanted in unbuilt(db.dialect(), table, book, failures) {
        db.script("SAVEPOINT building")?;
        if let Err(error) = build_one(db, table, &wanted) {
            failures.insert(wanted.label, as_failure(error)?);
            db.script("ROLLBACK TO building")?;
        }
        db.script("RELEASE building")?;
    }
    Ok(())
}

pub fn build_one(db: &mut dyn Connection, table: &mut Table, wanted: &Wanted) -> Result<()> {
    if let Some(outdated) = table.indexes.get(&wanted.label) {
        drop_if_ours(db, table, outdated)?;
    }
    let name = free_name(db, table, &wanted.label)?;
    tracing::info!(table = table.sql_name, index = name, "building index");
    db.script(&format!("CREATE INDEX {} ON {} {}", quote(&name), table.quoted(), wanted.definition))?;
    table.indexes.insert(wanted.label.clone(), SecondaryIndex::new(name, &wanted.items));
    Ok(())
}

/// Turns a build's error into the failure to remember. An error that calls for another try is returned as `Err`.
pub fn as_failure(error: Error) -> Result<Error> {
    if error.response() == Response::Retry {
        return Err(error);
    }
    Ok(Error::conflict(error.cause, "Correct the property. To try it again as it is, unset it and set it"))
}

fn drop_if_ours(db: &mut dyn Connection, table: &Table, index: &SecondaryIndex) -> Result<()> {
    if existing::is_as_built(db, table, index)? {
        db.script(&format!("DROP INDEX {}", quote(&index.sql_name)))?;
    }
    Ok(())
}

/// Drops the indexes that use a column within an expression or a condition, so that the column can go.
pub fn drop_all_using(db: &mut dyn Connection, table: &mut Table, at: usize) -> Result<()> {
    let column = &table.columns[at];
    let mut names = table.history.names_of(&column.name);
    names.push(&column.sql_name);
    let uses_it = |index: &SecondaryIndex| {
        let mut words =
            index.columns.iter().flat_map(|item| item.split(|it: char| !it.is_alphanumeric() && it != '_'));
        words.any(|word| names.iter().any(|name| name.eq_ignore_ascii_case(word)))
    };
    let (using, others): (BTreeMap<_, _>, _) =
        table.indexes.clone().into_iter().partition(|(_, index)| uses_it(index));
    using.values().try_for_each(|index| drop_if_ours(db, table, index))?;
    table.indexes = others;
    Ok(())
}

/// A name for an index that nothing in the database has.
pub fn free_name(db: &mut dyn Connection, table: &Table, label: &str) -> Result<String> {
    let wanted = format!("{}_{label}_idx", table.sql_name);
    let mut name = db.dialect().fit_name(&wanted, false);
    let mut longer = wanted;
    while existing::relation(db, &name)?.is_some() {
        name = db.dialect().fit_name(&longer, true);
        longer.push('_');
    }
    Ok(name)
}
