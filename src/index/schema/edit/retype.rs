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
use crate::policy::history::EditKind;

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
        if from == to {
            self.say(format!("leave column {column} as {to}"));
            return Ok(());
        }
        let is_widened = from.widen(to).as_ref() == Some(to);
        // SQLite has one type for much that Freshet tells apart, so there its values must be converted all the same.
        let has_type = dialect.same_name(&found.sql_type, &dialect.sql_type(to))
            && (is_widened || !dialect.same_name(&found.sql_type, &dialect.sql_type(from)));
        let mut keeps_values = true;
        let mut dependents = None;
        if has_type {
            self.say(format!("record that column {column} is {to}"));
        } else {
            keeps_values = is_widened || self.has_only_castable(at, to, is_forced)?;
            dependents = Some(Dependents::of(self.db, &self.table, Some(&old.sql_name))?);
            self.say(match keeps_values {
                true => format!(
                    "convert column {column} from {from} to {to}. Readers wait while the table is rewritten"
                ),
                false => format!("make column {column} {to}, and NULL in every row"),
            });
        }
        self.say_what_is_made_again(dependents.as_ref());
        let is_certain = is_widened || (keeps_values && *to == ColumnType::Text && from.has_one_spelling());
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
        let new = &mut self.table.columns[at];
        new.ty = to.clone();
        new.sql_type = dialect.sql_type(to);
        new.own = Default::default();
        if let Some(dependents) = dependents {
            dependents.around(
                self.db,
                &dialect.retype_column(&self.table, &self.table.columns[at], from, keeps_values),
            )?;
        }
        let cast = |value: Value<'static>| {
            let cast = from.of_stored(value).and_then(|value| to.cast(from, value));
            cast.filter(|_| keeps_values).unwrap_or(Value::Null)
        };
        Reviser::new(self.db, &self.table).convert_notes(at, cast)?;
        if !is_certain {
            Suspicions::new(self.db).raise(self.table.id, &Suspicion::new(column, SuspicionKind::Retyped))?;
        }
        self.table.history.converted.insert(column.clone());
        if !to.holds(from) {
            let kind = EditKind::Retyped {
                column: column.clone(),
                from: from.clone(),
                to: to.clone(),
                keeps_values,
            };
            self.table.history.edit(kind, now);
        }
        Ok(())
    }

    pub(super) fn say_what_is_made_again(&mut self, dependents: Option<&Dependents>) {
        let names = dependents.into_iter().flat_map(Dependents::descriptions).join(", ");
        if !names.is_empty() {
            self.say(format!("drop and make again, as they are: {names}"));
        }
    }

    /// Whether each of a column's values can be cast. If not, it fails unless it `is_forced`.
    fn has_only_castable(&mut self, at: usize, to: &ColumnType, is_forced: bool) -> Result<bool> {
        let Some((key, rows)) = uncastable(self.db, &self.table, at, to)? else { return Ok(true) };
        if is_forced {
            return Ok(false);
        }
        let column = &self.table.columns[at].name;
        let forced = table_command("retype --force", &[&self.table.name, column, &to.to_string()]);
        Err(Error::conflict(
            format!(
                "{rows} of the values in column {column} cannot be converted to {to}, as in the row ({key})"
            ),
            format!(
                "Nothing was changed. To empty the column, run {forced}, and then fill it with {REPAIR_COMMAND}"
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
