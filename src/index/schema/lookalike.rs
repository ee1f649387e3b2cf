//! Refuses to make an unmasked table that may be a masked one under a new name. If the source renames a table, the
//! masks that were set for its old name or its old topic no longer apply, and only its columns show what it is.

use std::collections::BTreeSet;

use crate::index::ledger::{Catalog, with_other_masks};
use crate::index::sql::Connection;
use crate::index::table::Table;
use crate::model::{Error, Result, table_command};
use crate::policy::shaping::RuleBook;

pub fn check(db: &mut dyn Connection, table: &Table, book: &RuleBook) -> Result<()> {
    let rules = table.rules(book);
    let names = |table: &Table| -> BTreeSet<String> {
        table.columns.iter().filter(|column| !column.is_own()).map(|column| column.name.clone()).collect()
    };
    let own = names(table);
    for (id, history) in with_other_masks(db, &rules.applied.shaping)? {
        let Some(column) = own.iter().find(|name| history.is_masked(name) && !rules.speaks_of_mask(name))
        else {
            continue;
        };
        let is_alike = |other: &Table| {
            let kept = own.iter().filter_map(|name| history.present_name(name));
            other.id == id
                && !other.is_journal()
                && kept.map(String::from).collect::<BTreeSet<_>>() == names(other)
        };
        if let Some(other) = Catalog::new(db).all()?.into_iter().find(is_alike) {
            return Err(Error::conflict(
                format!(
                    "it has the columns of {}, where {column} is masked, and it has no such mask",
                    other.name
                ),
                format!(
                    "Set tables.{}.column.{column}.mask, to none if it needs none. If the source has renamed the table, \
                     also run {}. Then start the topic again",
                    table.name,
                    table_command("rename", &[&other.name, &table.name])
                ),
            ));
        }
    }
    Ok(())
}
