//! `freshet table list`.

use itertools::Itertools;
use serde::Serialize;

use crate::archive::open_ledger;
use crate::config::Config;
use crate::index::Index;
use crate::model::Result;
use crate::status::SuspectColumn;
use crate::telemetry::now_ms;

/// This is what `--json` prints, so it only gains fields.
#[derive(Serialize)]
pub struct ListedTable {
    pub name: String,
    /// Differs from `name` only if the database could not take that.
    pub stored_as: String,
    pub topics: Vec<String>,
    pub sources: Vec<String>,
    pub key: Vec<String>,
    pub columns: Vec<ListedColumn>,
    pub former_names: Vec<String>,
    pub dropped_columns: Vec<String>,
    pub unresolved_values: i64,
    pub suspect: Vec<SuspectColumn>,
    /// What someone has done to the table that keeps Freshet from writing it, with the remedy.
    pub fault: Option<String>,
}

#[derive(Serialize)]
pub struct ListedColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: String,
}

pub fn list(config: &Config) -> Result<Vec<ListedTable>> {
    let mut index = Index::for_command(config);
    open_ledger(config, &mut index)?;
    index.read(|tx| {
        let view = tx.ledger().view_for_status(now_ms())?;
        let mut listed = Vec::new();
        for summary in view.tables() {
            let table = tx.ledger().catalog().existing(&summary.catalog_name)?;
            let columns =
                table.columns.iter().map(|it| ListedColumn { name: it.name.clone(), ty: it.ty.to_string() });
            let former_names = table.history.former_table_names().filter(|former| *former != table.name);
            listed.push(ListedTable {
                stored_as: table.sql_name.clone(),
                topics: summary.topics.iter().cloned().collect(),
                sources: table.sources().map(String::from).collect(),
                key: table.key_names().map(String::from).collect(),
                columns: columns.collect(),
                former_names: former_names.unique().map(String::from).collect(),
                dropped_columns: table.history.dropped_columns().map(String::from).collect(),
                unresolved_values: summary.unresolved,
                suspect: summary.suspicions.iter().map(|it| SuspectColumn::of(it, &table.name)).collect(),
                fault: tx.schema().fault(&table.name)?.map(|fault| fault.to_string()),
                name: table.name,
            });
        }
        Ok(listed)
    })
}
