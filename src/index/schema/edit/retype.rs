//! `freshet table retype`, for a column outside the key or for a key that only grows.

use itertools::Itertools;

use super::Editor;
use crate::index::ledger::suspect_column;
use crate::index::rows::Reviser;
use crate::index::schema::dependents::Dependents;
use crate::index::schema::diagnose;
use crate::model::{ColumnType, Error, REPAIR_COMMAND, Result, SuspicionKind, Value, table_command};

impl Editor<'_> {
    pub(super) fn retype(&mut self, column: &str, to: &ColumnType, is_forced: bool) -> Result<()> {
        let at = self.column(column)?;
        let old = self.table.columns[at].clone();
        let from = &old.ty;
        let dialect = self.db.dialect();
        let found = self.found()?;
        let Some(found) = found.get(&old.sql_name) else {
            return diagnose::check(self.db, &self.table);
        };
        if from == to && old.nature().is_none() {
            self.say(format!("leave column {column} as {to}"));
            return Ok(());
        }
        let is_widened = from.widen(to).as_ref() == Some(to);
        // SQLite has one type for much that Freshet tells apart, so there its values must be converted all the same.
        let has_type = old.nature().is_none()
            && dialect.same_name(&found.sql_type, &dialect.sql_type(to))
            && (is_widened || !dialect.same_name(&found.sql_type, &dialect.sql_type(from)));
        let mut lost = 0;
        let mut dependents = None;
        if has_type {
            self.say(format!("record that column {column} is {to}"));
        } else {
            lost = if is_widened { 0 } else { self.count_uncastable(at, to, is_forced)? };
            dependents = Some(Dependents::of(self.db, &self.table, Some(&old.sql_name))?);
            self.say(format!(
                "convert column {column} from {from} to {to}. Readers wait while the table is rewritten"
            ));
        }
        if lost > 0 {
            self.say(format!("put NULL for the {lost} of its values that cannot be converted"));
        }
        if let Some(dependents) = &dependents {
            self.say_what_is_made_again(dependents);
        }
        let is_certain = is_widened || (*to == ColumnType::Text && from.has_one_spelling());
        if !is_certain {
            let zone = if from.is_time() || to.is_time() {
                ", with times that have no zone taken as UTC"
            } else {
                ""
            };
            self.say(format!("convert changes that have it as {from} alike{zone}"));
            self.say(format!("mark it suspect, since the source may have converted it otherwise. {REPAIR_COMMAND} clears that"));
        }

        let Some(now) = self.now else { return Ok(()) };
        let cast = |stored: Value<'static>| from.of_stored(stored).and_then(|value| to.cast(from, value));
        if lost > 0 {
            Reviser::new(self.db, &self.table).blank_values(at, |stored| cast(stored).is_none())?;
        }
        let new = &mut self.table.columns[at];
        new.ty = to.clone();
        new.nature = None;
        new.sql_type = dialect.sql_type(to);
        new.own = Default::default();
        if let Some(dependents) = dependents {
            dependents.around(self.db, &dialect.retype_column(&self.table, &self.table.columns[at], from))?;
        }
        Reviser::new(self.db, &self.table).convert_notes(at, |stored| cast(stored).unwrap_or(Value::Null))?;
        self.table.history.converted.insert(column.to_owned());
        let was_narrowed = self.table.history.retype(column, from, to, now);
        if was_narrowed || !is_certain {
            suspect_column(self.db, &self.table, column, SuspicionKind::Retyped)?;
        }
        Ok(())
    }

    /// How many of a column's values cannot be cast. If there are any, it fails unless it `is_forced`.
    fn count_uncastable(&mut self, at: usize, to: &ColumnType, is_forced: bool) -> Result<u64> {
        let table = &self.table;
        let own = &table.columns[at];
        let positions: Vec<usize> = [at].into_iter().chain(table.key.iter().copied()).collect();
        let mut rows = 0;
        let mut key = String::new();
        let sql = self.db.dialect().scan_rows(table, &positions);
        self.db.stream(&sql, &mut |mut row| {
            let value = own.ty.of_stored(own.read(row.remove(0)));
            if value.and_then(|value| to.cast(&own.ty, value)).is_none() {
                if rows == 0 {
                    key = row.iter().zip(table.key_columns()).map(|(value, it)| it.ty.show(value)).join(", ");
                }
                rows += 1;
            }
            Ok(())
        })?;
        if rows == 0 || is_forced {
            return Ok(rows);
        }
        let column = &own.name;
        let forced = table_command("retype --force", &[&self.table.name, column, &to.to_string()]);
        Err(Error::conflict(
            format!(
                "{rows} of the values in column {column} cannot be converted to {to}, as in the row ({key})"
            ),
            format!(
                "Nothing was changed. To put NULL for them, run {forced}, and then fill them in with {REPAIR_COMMAND}"
            ),
        ))
    }
}
