//! The facts about each table.

use serde::Serialize;

use crate::model::Suspicion;
use crate::policy::ledger::view::{IndexSummary, TableSummary};

const UNRESOLVED_REMEDY: &str = "Once the topic has no gap, run `freshet verify --source URL --repair`, or take an incremental snapshot of these rows; REPLICA IDENTITY FULL on the source prevents more";

#[derive(Debug, Serialize)]
pub struct TableStatus {
    pub name: String,
    pub unresolved_values: i64,
    /// What to do about the unresolved values, if there are any.
    pub remedy: Option<&'static str>,
    pub suspect: Vec<SuspectColumn>,
    pub indexes: Vec<IndexSummary>,
}

/// A column that may differ from its source, although every change was applied.
#[derive(Debug, Serialize)]
pub struct SuspectColumn {
    pub column: String,
    pub kind: &'static str,
    pub cause: &'static str,
    pub remedy: String,
}

impl TableStatus {
    pub(super) fn of(table: &TableSummary) -> Self {
        Self {
            name: table.name.clone(),
            unresolved_values: table.unresolved,
            remedy: (table.unresolved > 0).then_some(UNRESOLVED_REMEDY),
            suspect: table.suspicions.iter().map(|it| SuspectColumn::of(it, &table.name)).collect(),
            indexes: table.indexes.clone(),
        }
    }
}

impl SuspectColumn {
    pub fn of(suspicion: &Suspicion, table: &str) -> Self {
        let Suspicion { column, kind, .. } = suspicion;
        Self {
            column: column.clone(),
            kind: kind.name(),
            cause: kind.cause(),
            remedy: suspicion.remedy(table),
        }
    }

    pub fn describe(&self, table: &str) -> String {
        let Self { column, cause, remedy, .. } = self;
        if column == Suspicion::EVERY_COLUMN {
            format!("table {table} is suspect: {cause}. {remedy}.")
        } else {
            format!("table {table}: column {column} is suspect: {cause}. {remedy}.")
        }
    }
}
