//! Which of a message's fields become columns, and how each is read.

use std::collections::BTreeSet;

use super::SourceTable;
use crate::config::TableSettings;
use crate::decode::format::flat;
use crate::decode::value::{cell, infer};
use crate::decode::wire::schema::SchemaColumn;
use crate::decode::wire::token::{Fields, MAX_NESTING, Token, nests_too_deep};
use crate::model::{Column, ColumnType, Encoding, Error, Result, Value};

/// PostgreSQL allows 1,600, and Freshet needs some for itself.
const MAX_COLUMNS: usize = 1590;
/// Those that are left out included.
pub const MAX_FIELDS: usize = 20_000;

#[derive(Clone, Default)]
pub struct ColumnReaders {
    pub kept: Vec<ColumnReader>,
    /// Excluded columns, whose values are never even read, and what a producer adds of its own.
    pub passed_over: BTreeSet<String>,
}

#[derive(Clone)]
pub struct ColumnReader {
    pub name: String,
    pub encoding: Encoding,
    /// Guessed from the values so far, and free to widen.
    pub is_inferred: bool,
    /// The value's schema has it.
    pub is_listed: bool,
}

impl ColumnReaders {
    pub fn of_schema(target: &SourceTable<'_>, settings: &TableSettings) -> Result<Self> {
        let mut slots = Self::default();
        for column in target.schema.iter().flat_map(|schema| &schema.columns) {
            if slots.admit(&column.name, target, settings)? {
                slots
                    .kept
                    .push(ColumnReader { is_listed: true, ..ColumnReader::described(column, settings) });
            }
        }
        Ok(slots)
    }

    /// Adds and widens columns until they hold `fields` too. `known` is what the table has held before.
    pub fn widen(
        &mut self,
        fields: &Fields<'_>,
        target: &SourceTable<'_>,
        settings: &TableSettings,
        known: &[Column],
    ) -> Result<()> {
        for (name, token) in &fields.0 {
            let at = match self.kept.iter().position(|slot| *slot.name == **name) {
                Some(at) => at,
                None if self.passed_over.contains(&**name) || !self.admit(name, target, settings)? => {
                    continue;
                }
                None => {
                    let in_key =
                        target.key_schema.and_then(|schema| schema.column(name)).filter(|_| target.is_flat);
                    self.kept.push(in_key.map_or_else(
                        || ColumnReader::undescribed(name, settings, known),
                        |column| ColumnReader::described(column, settings),
                    ));
                    self.kept.len() - 1
                }
            };
            let slot = &mut self.kept[at];
            if slot.read(*token).is_none() {
                let widened = slot.is_inferred.then(|| infer::widen(&slot.encoding, *token)).flatten();
                slot.encoding = widened.ok_or_else(|| slot.misfit(*token))?;
            }
        }
        Ok(())
    }

    /// Whether a new field is to be a column.
    fn admit(&mut self, name: &str, target: &SourceTable<'_>, settings: &TableSettings) -> Result<bool> {
        if self.passed_over.len() > MAX_FIELDS {
            return Err(too_wide());
        }
        let names = [target.qualified(Some(name)), vec![format!("{}.{name}", settings.name)]].concat();
        let is_kept = if target.key.contains(&name) {
            if settings.columns.excludes(&names) {
                let cause = format!("column.exclude.list takes in {name}, which is part of the key");
                return Err(Error::conflict(cause, "Narrow the list, or set table.key to other columns"));
            }
            true
        } else {
            settings.columns.keeps(&names) && !(target.is_flattened && flat::is_added(name))
        };
        if !is_kept {
            self.passed_over.insert(name.to_owned());
        }
        if is_kept && self.kept.len() == MAX_COLUMNS { Err(too_wide()) } else { Ok(is_kept) }
    }
}

pub fn too_wide() -> Error {
    Error::bad_record(
        format!("the row has more than {MAX_COLUMNS} columns"),
        "Leave some out with column.exclude.list",
    )
}

impl ColumnReader {
    pub fn described(column: &SchemaColumn, settings: &TableSettings) -> Self {
        let encoding = match settings.types.get(&column.name).filter(|_| column.is_bare) {
            // The schema says that it is text, so it is no base64.
            Some(Encoding::Scaled { .. }) if column.encoding == Encoding::Plain(ColumnType::Text) => {
                &Encoding::Plain(ColumnType::Decimal)
            }
            declared => declared.unwrap_or(&column.encoding),
        };
        Self { name: column.name.clone(), encoding: encoding.clone(), is_inferred: false, is_listed: false }
    }

    fn undescribed(name: &str, settings: &TableSettings, known: &[Column]) -> Self {
        let declared = settings.types.get(name).cloned();
        // By itself, a quoted NaN would make a column of numbers look like text, as a string would one of JSON.
        let first_guess = match known.iter().find(|column| column.name == name).map(|column| &column.ty) {
            Some(number @ (ColumnType::Float64 | ColumnType::Decimal)) => Encoding::Plain(number.clone()),
            Some(ColumnType::Json) => Encoding::Document,
            _ => Encoding::Plain(ColumnType::Unknown),
        };
        Self {
            name: name.to_owned(),
            is_inferred: declared.is_none(),
            encoding: declared.unwrap_or(first_guess),
            is_listed: false,
        }
    }

    #[inline]
    pub fn read<'a>(&self, token: Token<'a>) -> Option<Value<'a>> {
        if self.is_inferred { infer::read(token, &self.encoding) } else { cell::read(token, &self.encoding) }
    }

    /// For keys, which may have been serialised in another way than the row.
    pub fn read_leniently<'a>(&self, token: Token<'a>) -> Option<Value<'a>> {
        cell::read(token, &self.encoding)
    }

    fn misfit(&self, token: Token<'_>) -> Error {
        let name = &self.name;
        if token.text().or(token.json()).is_some_and(|json| nests_too_deep(&json)) {
            let cause = format!("column {name} nests more than {MAX_NESTING} deep");
            return Error::bad_record(
                cause,
                "Correct the producer, or leave the column out with column.exclude.list",
            );
        }
        Error::bad_record(
            format!("column {name}: {} is not of type {}", token.excerpt(), self.encoding.column_type()),
            format!("Correct the producer, or set table.column.{name}.type to match it"),
        )
    }
}
