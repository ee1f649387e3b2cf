//! `freshet table retype`, for a column outside the key or for a key that only grows.

use itertools::Itertools;

use super::Editor;
use crate::index::ledger::Suspicions;
use crate::index::rows::Reviser;
use crate::index::schema::dependents::Dependents;
use crate::index::schema::diagnose;
use crate::index::sql::Connection;
use crate::index::table::Table;
use crate::model::{
    ColumnType, Error, REPAIR_COMMAND, Result, Suspicion, SuspicionKind, Value, table_command,
};

impl Editor<'_> {
    pub(super) fn retype(&mut self, name: &str, to: &ColumnType, is_forced: bool) -> Result<()> {
        let at = self.column(name)?;
        let old = self.table.columns[at].clone();
        let (column, from) = (&old.name, &old.ty);
        let dialect = self.db.dialect();
        let found = self.found()?;
        let Some(found) = found.get(&old.sql_name) else {
            return diagnose::fault(self.db, &self.table)?.map_or(Ok(()), Err);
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
        self.say_what_is_made_again(dependents.as_ref());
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
        self.table.history.converted.insert(column.clone());
        let was_narrowed = self.table.history.retype(column, from, to, now);
        if was_narrowed || !is_certain {
            Suspicions::new(self.db).raise(self.table.id, &Suspicion::new(column, SuspicionKind::Retyped))?;
        }
        Ok(())
    }

    pub(super) fn say_what_is_made_again(&mut self, dependents: Option<&Dependents>) {
        let names = dependents.into_iter().flat_map(Dependents::descriptions).join(", ");
        if !names.is_empty() {
            self.say(format!("drop and make again, as they are: {names}"));
        }
    }

    /// How many of a column's values cannot be cast. If there are any, it fails unless it `is_forced`.
    fn count_uncastable(&mut self, at: usize, to: &ColumnType, is_forced: bool) -> Result<u64> {
        let Some((key, rows)) = uncastable(self.db, &self.table, at, to)? else { return Ok(0) };
        if is_forced {
            return Ok(rows);
        }
        let column = &self.table.columns[at].name;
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

/// The key of the first row whose value in a column cannot be cast, and how many such rows there are.
fn uncastable(
    db: &mut dyn Connection,
    table: &Table,
    at: usize,
    to: &ColumnType,
) -> Result<Option<(String, u64)>> {
    let column = &table.columns[at];
    let positions: Vec<usize> = [at].into_iter().chain(table.key.iter().copied()).collect();
    let mut found = None;
    db.stream(&db.dialect().scan_rows(table, &positions), &mut |mut row| {
        let value = column.ty.of_stored(column.read(row.remove(0)));
        if value.and_then(|value| to.cast(&column.ty, value)).is_none() {
            let key =
                || row.iter().zip(table.key_columns()).map(|(value, own)| own.ty.show(value)).join(", ");
            found.get_or_insert_with(|| (key(), 0)).1 += 1;
        }
        Ok(())
    })?;
    Ok(found)
}
