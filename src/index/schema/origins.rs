//! Keeps a source table's rows in one table.

use super::existing;
use crate::config::TableSettings;
use crate::index::ledger::{Catalog, Ledger};
use crate::index::rows::StoredRows;
use crate::index::sql::Connection;
use crate::index::table::Table;
use crate::model::{Error, Origin, Result, table_command};

/// To be called before a table gets changes from an origin that it has not had.
pub fn refuse_split(
    db: &mut dyn Connection,
    table: &Table,
    origin: &Origin,
    settings: &TableSettings,
) -> Result<()> {
    let Origin { topic, source, .. } = origin;
    if Catalog::new(db).edited()?.find(topic, &table.name).is_some_and(|renamed| renamed.name != table.name) {
        return Err(Error::fenced("it has just been renamed"));
    }
    let Some(ledger) = Ledger::new(db).topics().get(topic)? else { return Ok(()) };
    // A dump may be loaded into any number of tables.
    if topic.is_empty() {
        return Ok(());
    }
    let others = if origin.has_rows() {
        Catalog::new(db).tables_with(origin)?
    } else if table.is_filled_by(topic) || settings.name.contains('{') {
        // A tombstone goes to the table that its rows went to, unless all go to one.
        Vec::new()
    } else {
        Catalog::new(db).tables_of(topic)?
    };
    for other in
        others.iter().filter(|other| other.name != table.name && other.is_journal() == origin.is_journal)
    {
        // After a reset the whole topic is read again, and so a new table gets all of its rows.
        if existing::has_versions(db, other)? && StoredRows::new(db, other).has_any_from(ledger.log)? {
            let afresh =
                format!("run `freshet topic reset {topic}` to fill {} from what Kafka still has", table.name);
            let remedy = match table.is_created() {
                true => format!("Set table.name back, or {afresh}"),
                false => format!(
                    "To keep them together, run {}. Or {afresh}",
                    table_command("rename", &[&other.name, &table.name])
                ),
            };
            let source = if origin.has_rows() { source } else { topic };
            let cause = format!(
                "table.name has changed, and the rows of {source} so far are in table {}",
                other.name
            );
            return Err(Error::conflict(cause, remedy));
        }
    }
    Ok(())
}
