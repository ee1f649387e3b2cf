//! The query of `TABLE_versions`, which gives each version of a row with its span.
//!
//! Changes reach a journal in any order, so neither the end of a span nor a left-out value can be stored. Each is
//! looked up through the journal's index on its table's key.

use itertools::Itertools;

use crate::index::sql::Dialect;
use crate::index::table::{Table, TableColumn};
use crate::model::{AlterationKind, ColumnType, Op, ROW_ID};
use crate::policy::shaping::journal::{ALL_BUT, LEFT_OUT, OPERATION, SOURCE_TIME, TIME, operation};

const VALID_FROM: &str = "_freshet_valid_from";
pub const VALID_TO: &str = "_freshet_valid_to";

/// The source's come last, so that the view can gain them in place.
pub fn column_names(journal: &Table) -> impl Iterator<Item = &str> {
    [ROW_ID, OPERATION, VALID_FROM, VALID_TO]
        .into_iter()
        .chain(source_columns(journal).map(|column| &*column.sql_name))
}

fn source_columns(journal: &Table) -> impl Iterator<Item = &TableColumn> {
    journal.columns.iter().filter(|column| !column.is_own())
}

/// `key` has the positions of the columns of its table's key. In the query, `v` is a version and `o` another change.
pub fn query(dialect: &dyn Dialect, journal: &Table, key: &[usize]) -> String {
    let name = journal.quoted();
    let key = || key.iter().map(|&at| journal.columns[at].quoted());
    let has_same_key = key().map(|column| format!("o.{column} = v.{column}")).join(" AND ");
    let has_no_key = key().map(|column| format!("o.{column} IS NULL")).join(" AND ");
    let is_truncate = format!("{has_no_key} AND o.{OPERATION} = '{}'", operation(Op::Truncate));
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
    format!(
        "SELECT v.{ROW_ID}, v.{OPERATION}, coalesce(v.{SOURCE_TIME}, v.{TIME}) AS {VALID_FROM},
         (SELECT began FROM ({} UNION ALL {}) AS ends ORDER BY ends.{ROW_ID} LIMIT 1) AS {VALID_TO}, {}
         FROM {name} AS v WHERE v.{OPERATION} IN ('{}', '{}')",
        first_later(&has_same_key),
        first_later(&is_truncate),
        source_columns(journal).map(cell).join(", "),
        operation(Op::Create),
        operation(Op::Update),
    )
}

/// Whether the change `o` carried the column, under any name that it has had.
fn carries(dialect: &dyn Dialect, journal: &Table, column: &TableColumn) -> String {
    let mut names = journal.history.names_of(&column.name);
    for entry in journal.history.entries.iter().rev() {
        if let AlterationKind::Renamed { from, to } = &entry.alteration.kind
            && names.contains(&to.as_str())
        {
            names.push(from);
        }
    }
    let lists = |name: &&str| {
        let listed = dialect.literal(&ColumnType::Text, serde_json::Value::from(*name).to_string().into());
        format!("replace(o.{LEFT_OUT}, {listed}, '') <> o.{LEFT_OUT}")
    };
    format!(
        "(o.{LEFT_OUT} IS NULL OR (o.{LEFT_OUT} LIKE '{ALL_BUT}%') = ({}))",
        names.iter().map(lists).join(" OR ")
    )
}
