//! Applies a new entry of a table's history to the stored rows and notes, as conforming applies it to changes.
//!
//! One statement revises the rows, and picks them by their versions. A row with a note has a version for each column,
//! so it is then corrected from its note. The caller holds the exclusive lock on the table.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::notes::{Notes, each_page};
use super::resolve::revise_notes;
use super::stored::{Patch, StoredRows};
use super::version_sql::VersionSql;
use crate::index::ledger::all_rows_changed;
use crate::index::sql::{Connection, ReadCell, Row};
use crate::index::table::{Table, TableColumn, VERSION};
use crate::model::{Key, Reach, Result, Value};
use crate::policy::history::{Padding, scale_of};
use crate::policy::note::Note;

const PAGE_NOTES: usize = 500;

pub struct Reviser<'a> {
    db: &'a mut dyn Connection,
    table: &'a Table,
    sql: VersionSql,
}

impl<'a> Reviser<'a> {
    pub fn new(db: &'a mut dyn Connection, table: &'a Table) -> Self {
        Self { sql: VersionSql(db.dialect()), db, table }
    }

    pub fn has_rows_to_fill(&mut self, column: usize, reach: &Reach) -> Result<bool> {
        let is_null = format!("{} IS NULL", self.table.columns[column].quoted());
        let is_fillable = if reach.may_replace { "1 = 1" } else { &is_null };
        // A row that has a note may have columns that are older than its version.
        let is_reached = if Notes::new(self.db, self.table.id).has_live()? {
            "1 = 1".into()
        } else {
            self.sql.is_reached(reach)
        };
        StoredRows::new(self.db, self.table).has_any(&format!("{is_fillable} AND {is_reached}"))
    }

    pub fn has_rows_beyond(&mut self, reach: &Reach) -> Result<bool> {
        StoredRows::new(self.db, self.table).has_any(&format!("NOT {}", self.sql.is_reached(reach)))
    }

    /// The two columns must have one type. Returns false if some row's value had been overwritten already.
    pub fn move_column(&mut self, from: usize, to: usize, reach: &Reach) -> Result<bool> {
        let [old, new] = [from, to].map(|at| self.table.columns[at].quoted());
        self.rewrite_rows(&format!(
            "UPDATE {} SET {new} = CASE WHEN {} THEN {old} ELSE coalesce({new}, {old}) END, {old} = NULL
             WHERE {} AND coalesce({old}, {new}) IS NOT NULL",
            self.table.quoted(),
            self.sql.is_replaced(reach),
            self.sql.is_reached(reach),
        ))?;
        let mut is_whole = true;
        self.finish_noted_rows(reach, |note| {
            is_whole &= !note.has_lost_column(from, to, reach);
            note.move_column(from, to, reach);
        })?;
        Ok(is_whole)
    }

    pub fn fill_column(&mut self, at: usize, value: &Value<'static>, reach: &Reach) -> Result<()> {
        let column = &self.table.columns[at];
        let name = column.quoted();
        let is_replaced = self.sql.is_replaced(reach);
        let changes = match value {
            Value::Null => format!("{name} IS NOT NULL AND {is_replaced}"),
            _ => format!("({name} IS NULL OR {is_replaced})"),
        };
        self.rewrite_rows(&format!(
            "UPDATE {} SET {name} = {} WHERE {} AND {changes}",
            self.table.quoted(),
            self.sql.0.literal(&column.ty, value.borrowed()),
            self.sql.is_reached(reach),
        ))?;
        self.finish_noted_rows(reach, |note| note.fill_column(at, value, reach))
    }

    /// Runs a statement that may change any number of rows.
    fn rewrite_rows(&mut self, sql: &str) -> Result<()> {
        all_rows_changed(self.db, self.table)?;
        self.db.script(sql)
    }

    /// A row that the statement has not reached may still have older columns, whose values must be read.
    fn finish_noted_rows(&mut self, reach: &Reach, revise: impl FnMut(&mut Note)) -> Result<()> {
        let was_passed_over =
            |note: &Note| note.upserted().is_some_and(|version| reach.effect(version).is_none());
        revise_notes(self.db, self.table, was_passed_over, revise)
    }

    /// Converts the values that notes hold for a column, after the database has converted those in the rows.
    pub fn convert_notes(
        &mut self,
        at: usize,
        convert: impl Fn(Value<'static>) -> Value<'static>,
    ) -> Result<()> {
        self.rewrite_notes(Key::clone, |note| note.map_values(at, &convert))
    }

    /// Puts NULL for the chosen values of a column, in the rows alone.
    pub fn blank_values(&mut self, at: usize, is_chosen: impl Fn(Value<'static>) -> bool) -> Result<()> {
        const PAGE_ROWS: usize = 1000;
        let dialect = self.db.dialect();
        let table = self.table;
        let columns: Vec<usize> = [at].into_iter().chain(table.key.iter().copied()).collect();
        let key_value = |(stored, column): (&Value<'static>, &TableColumn)| {
            let sent = dialect.as_sent(column.read(stored.clone()), true);
            column.ty.of_stored(sent).unwrap_or(Value::Null)
        };
        let key_of = |row: &Row| Key::of(row[2..].iter().zip(table.key_columns()).map(key_value));
        let mut after: Option<String> = None;
        loop {
            let page =
                self.db.query(&dialect.page_rows(table, &columns, after.as_deref(), PAGE_ROWS), &[])?;
            let Some(last) = page.last() else { return Ok(()) };
            after = Some(last.text(0).to_owned());
            let keys: Vec<Key> = page
                .iter()
                .filter(|row| is_chosen(table.columns[at].read(row[1].clone())))
                .map(key_of)
                .collect();
            let mut rows = StoredRows::new(self.db, table);
            let stored = rows.get(&keys.iter().collect::<Vec<_>>(), false)?;
            let patches = keys.iter().zip(stored).filter_map(|(key, row)| {
                Some(Patch { key, version: row?.version.to_bytes(), values: vec![Value::Null] })
            });
            rows.patch(&[at], &patches.collect::<Vec<_>>())?;
        }
    }

    /// Fills the column `old` from the column `new`, where it has no value. The two must have one type.
    pub fn join_columns(&mut self, old: usize, new: usize) -> Result<()> {
        revise_notes(self.db, self.table, Note::is_live, |note| note.join_columns(old, new))?;
        let [old, new] = [old, new].map(|at| self.table.columns[at].quoted());
        let table = self.table.quoted();
        self.rewrite_rows(&format!(
            "UPDATE {table} SET {old} = {new} WHERE {old} IS NULL AND {new} IS NOT NULL"
        ))
    }

    /// Call this when a column leaves the table's entry, since notes refer to columns by position.
    pub fn remove_from_notes(&mut self, at: usize) -> Result<()> {
        self.rewrite_notes(Key::clone, |note| note.remove_column(at))
    }

    /// The scales in which a decimal column of the key is stored. If there are more than two, some may be left out.
    /// `in_key` is the column's position within the key.
    pub fn key_scales(&mut self, in_key: usize) -> Result<BTreeSet<usize>> {
        let text = format!("CAST({} AS TEXT)", self.table.columns[self.table.key[in_key]].quoted());
        let sql = format!(
            "SELECT DISTINCT CAST(CASE WHEN {text} LIKE '%.%' THEN length({text}) - length(rtrim({text}, '0123456789'))
             ELSE 0 END AS BIGINT) FROM {} LIMIT 2",
            self.table.quoted()
        );
        let mut scales: BTreeSet<usize> =
            self.db.query(&sql, &[])?.iter().map(|row| row.int(0) as usize).collect();
        each_page(self.db, self.table.id, PAGE_NOTES, |_, page| {
            let values = page.iter().filter_map(|(key, _)| key.values().nth(in_key));
            scales.extend(values.filter_map(|value| value.as_text().map(scale_of)));
            Ok(())
        })?;
        Ok(scales)
    }

    /// Takes the zeros off the end of a decimal column of the key, as the history now says.
    pub fn trim_key(&mut self, at: usize) -> Result<()> {
        let column = &self.table.columns[at];
        let name = column.quoted();
        // A numeric column takes 1.0 and 1 for the same key already, so only text needs rewriting.
        if ["text", "char"].iter().any(|word| column.sql_type.to_lowercase().contains(word)) {
            self.respell(
                at,
                &format!("CASE WHEN {name} LIKE '%.%' THEN rtrim(rtrim({name}, '0'), '.') ELSE {name} END"),
            )?;
        }
        self.respell_notes(|_| {})
    }

    pub fn pad_column(&mut self, at: usize, padding: &Padding) -> Result<()> {
        let column = &self.table.columns[at];
        let name = column.quoted();
        let padded = self.sql.0.padded(column, padding.length);
        self.respell(
            at,
            &format!("CASE WHEN length({name}) < {} THEN {padded} ELSE {name} END", padding.length),
        )?;
        self.respell_notes(|note| note.map_values(at, |value| padding.pad(value)))
    }

    /// Sets a column to an expression. Of rows that would then share a key, the newest stays.
    fn respell(&mut self, at: usize, expression: &str) -> Result<()> {
        let table = self.table.quoted();
        if self.table.key.contains(&at) {
            let key = self.table.column_list(self.table.key.clone());
            let respelled = |&own: &usize| {
                if own == at { expression.to_owned() } else { self.table.columns[own].quoted() }
            };
            let new_key = self.table.key.iter().map(respelled).join(", ");
            self.rewrite_rows(&format!(
                "DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM (
                     SELECT {key}, row_number() OVER (PARTITION BY {new_key} ORDER BY {VERSION} DESC NULLS LAST) AS _freshet_age
                     FROM {table}) AS ranked WHERE _freshet_age > 1)"
            ))?;
        }
        let name = self.table.columns[at].quoted();
        self.rewrite_rows(&format!("UPDATE {table} SET {name} = {expression} WHERE {name} <> {expression}"))
    }

    /// Files each note under its key as the history now spells it. A delete marker then meets the row that it was for.
    fn respell_notes(&mut self, revise: impl Fn(&mut Note)) -> Result<()> {
        let table = self.table;
        let names: Vec<&str> = table.key_names().collect();
        let respelled = |key: &Key| table.history.respelled_key(key, &names, Default::default());
        self.rewrite_notes(respelled, |note| {
            note.map_keys(respelled);
            revise(note);
        })?;
        revise_notes(self.db, table, |_| false, |_| {})
    }

    /// Changes notes without looking at their rows. Of two that get one key, the newer stays.
    fn rewrite_notes(&mut self, new_key: impl Fn(&Key) -> Key, revise: impl Fn(&mut Note)) -> Result<()> {
        each_page(self.db, self.table.id, PAGE_NOTES, |db, page| {
            let mut notes = Notes::new(db, self.table.id);
            let mut moving = Vec::new();
            for (key, stored) in page {
                let mut note = stored.clone();
                revise(&mut note);
                if new_key(&key) != key {
                    moving.push((key, note));
                } else if note != stored {
                    notes.store(&[(&key, &note)])?;
                }
            }
            for (old, note) in moving {
                let key = new_key(&old);
                notes.delete(&[&old])?;
                if notes.get(&[&key])?.get(&key).is_none_or(|other| note.is_newer_than(other)) {
                    notes.store(&[(&key, &note)])?;
                }
            }
            Ok(())
        })
    }
}
