//! The query of `TABLE_versions`, which gives each version of a row with its span.
//!
//! Changes reach a journal in any order, so neither the end of a span nor a left-out value can be stored. Each is
//! looked up through the journal's index on its table's key.

use itertools::Itertools;

use crate::index::sql::Dialect;
use crate::index::table::{Table, TableColumn};
use crate::model::{ColumnType, Op, ROW_ID};
use crate::policy::shaping::journal::{ALL_BUT, LEFT_OUT, OPERATION, SOURCE_TIME, TIME, operation};

const VALID_FROM: &str = "_freshet_valid_from";
pub const VALID_TO: &str = "_freshet_valid_to";

/// The source's columns come last, so that the view can gain one without being dropped.
pub fn column_names(journal: &Table) -> impl Iterator<Item = &str> {
    [ROW_ID, OPERATION, VALID_FROM, VALID_TO]
        .into_iter()
        .chain(source_columns(journal).map(|column| &*column.sql_name))
}

fn source_columns(journal: &Table) -> impl Iterator<Item = &TableColumn> {
    journal.columns.iter().filter(|column| !column.is_own())
}

/// `keys` has the positions in the journal of its table's key, and then of each key that the table has had before. In
/// the query, `v` is a version and `o` another change.
pub fn query(dialect: &dyn Dialect, journal: &Table, keys: &[Vec<usize>]) -> String {
    let name = journal.quoted();
    let key = || keys[0].iter().map(|&at| journal.columns[at].quoted());
    let is_same = |key: &[usize]| {
        key.iter().map(|&at| format!("o.{0} = v.{0}", journal.columns[at].quoted())).join(" AND ")
    };
    let has_same_key = is_same(&keys[0]);
    let has_no_key = key().map(|column| format!("o.{column} IS NULL")).join(" AND ");
    let is_truncate = format!("{has_no_key} AND o.{OPERATION} = '{}'", operation(Op::Truncate));
    let lacks_key = key().map(|column| format!("o.{column} IS NULL OR v.{column} IS NULL")).join(" OR ");
    let by_earlier_keys = keys[1..].iter().map(|earlier| format!("{} AND ({lacks_key})", is_same(earlier)));
    let ends_it = [has_same_key.clone(), is_truncate].into_iter().chain(by_earlier_keys);
    let [insert, update, amend] = [Op::Create, Op::Update, Op::Amend].map(operation);
    let first_later = |condition: &str| {
        format!(
            "SELECT * FROM (SELECT o.{ROW_ID}, coalesce(o.{SOURCE_TIME}, o.{TIME}) AS began FROM {name} AS o
             WHERE {condition} AND o.{ROW_ID} > v.{ROW_ID} ORDER BY 1 LIMIT 1) AS later"
        )
    };
    let filled_in = |column: &TableColumn| {
        let own = column.quoted();
        format!(
            "CASE WHEN v.{LEFT_OUT} IS NULL OR v.{own} IS NOT NULL THEN v.{own} ELSE (SELECT o.{own} FROM {name} AS o
             WHERE {has_same_key} AND o.{ROW_ID} <= v.{ROW_ID} AND {} ORDER BY o.{ROW_ID} DESC LIMIT 1) END AS {own}",
            carries(dialect, journal, column)
        )
    };
    let cell = |column: &TableColumn| match key().contains(&column.quoted()) {
        true => format!("v.{0} AS {0}", column.quoted()),
        false => filled_in(column),
    };
    // An amendment makes no row, so it is a version only if the last other change has left one.
    format!(
        "SELECT v.{ROW_ID}, v.{OPERATION}, coalesce(v.{SOURCE_TIME}, v.{TIME}) AS {VALID_FROM},
         (SELECT began FROM ({}) AS ends ORDER BY ends.{ROW_ID} LIMIT 1) AS {VALID_TO}, {}
         FROM {name} AS v WHERE CASE v.{OPERATION} WHEN '{amend}' THEN (SELECT o.{OPERATION} FROM {name} AS o
             WHERE {has_same_key} AND o.{ROW_ID} < v.{ROW_ID} AND o.{OPERATION} <> '{amend}' ORDER BY o.{ROW_ID} DESC LIMIT 1)
         ELSE v.{OPERATION} END IN ('{insert}', '{update}')",
        ends_it.map(|condition| first_later(&condition)).join(" UNION ALL "),
        source_columns(journal).map(cell).join(", "),
    )
}

/// Whether the change `o` carried the column, under any name that it has had.
fn carries(dialect: &dyn Dialect, journal: &Table, column: &TableColumn) -> String {
    let names = journal.history.all_names_of(&column.name);
    let lists = |name: &&str| {
        let listed = dialect.literal(&ColumnType::Text, serde_json::Value::from(*name).to_string().into());
        format!("replace(o.{LEFT_OUT}, {listed}, '') <> o.{LEFT_OUT}")
    };
    format!(
        "(o.{LEFT_OUT} IS NULL OR (o.{LEFT_OUT} LIKE '{ALL_BUT}%') = ({}))",
        names.iter().map(lists).join(" OR ")
    )
}
