//! Which of a message's fields become columns, and how each is read.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::source::SourceTable;
use super::{declared, fills};
use crate::config::{Format, TableSettings};
use crate::decode::format::flat;
use crate::decode::value::{cell, infer};
use crate::decode::wire::limits::{MAX_FIELDS, MAX_NESTING, nests_too_deep};
use crate::decode::wire::schema::SchemaColumn;
use crate::decode::wire::token::{Fields, Token};
use crate::model::{Column, ColumnType, Encoding, Error, Fill, FormerColumns, Nature, Result, Value};
use crate::policy::shaping::Rules;

/// PostgreSQL allows 1,600, and Freshet needs some for itself.
const MAX_COLUMNS: usize = 1590;

#[derive(Clone, Default)]
pub struct ColumnReaders {
    pub kept: Vec<ColumnReader>,
    /// The fields whose values are never read: excluded columns, and what a producer adds of its own.
    pub skipped: BTreeSet<String>,
    /// The columns in `kept` that are not stored, and are read only for the filter.
    pub hidden: BTreeSet<String>,
    /// The target's rules.
    pub rules: Arc<Rules>,
    pub former: FormerColumns,
}

#[derive(Clone)]
pub struct ColumnReader {
    pub name: String,
    pub encoding: Encoding,
    /// The encoding was guessed from the values so far, so it may widen to fit another.
    pub is_inferred: bool,
    /// The schema of the record's value lists the column.
    pub is_listed: bool,
    /// See [`SchemaColumn::lacks_placeholder`].
    lacks_placeholder: bool,
    /// What older rows have if the column is new, unless that is NULL.
    pub fill: Option<Fill>,
    pub nature: Option<Nature>,
}

impl ColumnReaders {
    /// The columns that the message's schema lists. There are none if it has no schema.
    pub fn of_schema(source: &SourceTable<'_>, settings: &TableSettings, rules: &Arc<Rules>) -> Result<Self> {
        let mut readers = Self { rules: rules.clone(), ..Self::default() };
        let is_document = source.is_document();
        for column in source.schema.iter().flat_map(|schema| &schema.columns) {
            if !readers.should_keep(&column.name, source, settings)? {
                continue;
            }
            // A document's schema calls every NULL a string, and a NULL says nothing about a column's type.
            let may_be_null = is_document && column.encoding == Encoding::Plain(ColumnType::Text);
            let reader = if may_be_null && !settings.types.contains_key(&column.name) {
                ColumnReader::undescribed(&column.name, settings, &[])
            } else {
                ColumnReader::described(column, settings)?
            };
            let fill = fills::of_schema(column, &reader.encoding, source.is_of_connector(&["postgresql"]));
            readers.kept.push(ColumnReader { is_listed: true, fill, ..reader });
        }
        Ok(readers)
    }

    /// Adds and widens columns until they hold `fields` too. `known` are the columns that the target had in earlier runs.
    pub fn widen(
        &mut self,
        fields: &Fields<'_>,
        source: &SourceTable<'_>,
        settings: &TableSettings,
        known: &[Column],
    ) -> Result<()> {
        let mut next = 0;
        for (name, token) in &fields.0 {
            // Fields nearly always come in the readers' order, which saves a search.
            let is_next = self.kept.get(next).is_some_and(|reader| *reader.name == **name);
            let position =
                if is_next { Some(next) } else { self.kept.iter().position(|reader| *reader.name == **name) };
            let at = match position {
                Some(at) => at,
                None if self.skipped.contains(&**name) || !self.should_keep(name, source, settings)? => {
                    continue;
                }
                None => {
                    self.kept.push(ColumnReader::unlisted(name, source, settings, known)?);
                    self.kept.len() - 1
                }
            };
            next = at + 1;
            let reader = &mut self.kept[at];
            if reader.read(*token).is_none() {
                let widened = if reader.is_inferred { infer::widen(&reader.encoding, *token) } else { None };
                let is_private =
                    self.hidden.contains(&**name) || self.rules.applied.shaping.mask_of(name).is_some();
                reader.encoding = widened.ok_or_else(|| reader.misfit(*token, is_private))?;
            }
        }
        Ok(())
    }

    /// Decides whether a new field becomes a column, and enters it as skipped if not.
    fn should_keep(
        &mut self,
        name: &str,
        source: &SourceTable<'_>,
        settings: &TableSettings,
    ) -> Result<bool> {
        if self.skipped.len() > MAX_FIELDS {
            return Err(too_wide());
        }
        let names = source.name.column_names(name, settings);
        let is_kept = if source.key.contains(&name) {
            if settings.columns.excludes(&names) {
                let cause = format!("column.exclude.list takes in {name}, which is part of the key");
                return Err(Error::conflict(cause, "Narrow the list, or set table.key to other columns"));
            }
            true
        } else {
            let is_debeziums_own = source.is_flat && settings.format != Format::Plain && flat::is_added(name);
            settings.columns.keeps(&names) && !is_debeziums_own
        };
        let is_read = is_kept || self.rules.filters_on(name);
        if !is_read {
            self.skipped.insert(name.to_owned());
        } else if self.kept.len() == MAX_COLUMNS {
            return Err(too_wide());
        } else if !is_kept {
            self.hidden.insert(name.to_owned());
        }
        Ok(is_read)
    }
}

fn declared_nature(column: &str, settings: &TableSettings) -> Option<Nature> {
    settings.padded.contains(column).then_some(Nature::Padded)
}

pub fn too_wide() -> Error {
    Error::bad_record(
        format!("the row has more than {MAX_COLUMNS} columns"),
        "Leave some out with column.exclude.list",
    )
}

impl ColumnReader {
    /// A column that a schema describes.
    fn described(column: &SchemaColumn, settings: &TableSettings) -> Result<Self> {
        let (encoding, nature) = match settings.types.get(&column.name) {
            Some(declared) => (declared::obey(column, declared)?, declared_nature(&column.name, settings)),
            None => (column.encoding.clone(), column.nature.clone()),
        };
        Ok(Self {
            name: column.name.clone(),
            encoding,
            is_inferred: false,
            is_listed: false,
            lacks_placeholder: column.lacks_placeholder,
            nature,
            fill: None,
        })
    }

    /// A column that the value's schema does not list. The row may have taken it from the record's key, whose
    /// schema then describes it.
    fn unlisted(
        name: &str,
        source: &SourceTable<'_>,
        settings: &TableSettings,
        known: &[Column],
    ) -> Result<Self> {
        if (source.is_flat || source.schema.is_some())
            && let Some(column) = source.key_schema.and_then(|schema| schema.column(name))
        {
            return Self::described(column, settings);
        }
        Ok(Self::undescribed(name, settings, known))
    }

    /// A column with no schema. Its type is that of `table.column.NAME.type`, or else is inferred.
    fn undescribed(name: &str, settings: &TableSettings, known: &[Column]) -> Self {
        let declared = settings.types.get(name).cloned();
        // A quoted NaN in a column of numbers, or a string in a column of JSON, would by itself be inferred as
        // text. So these types carry over from earlier runs.
        let first_guess = match known.iter().find(|column| column.name == name).map(|column| &column.ty) {
            Some(number @ (ColumnType::Float64 | ColumnType::Decimal)) => Encoding::Plain(number.clone()),
            Some(ColumnType::Json) => Encoding::Document,
            _ => match settings.stand_ins.get(name) {
                Some(stand_in) if stand_in.parse::<i64>().is_ok() => {
                    let is_small = stand_in.parse::<i32>().is_ok();
                    Encoding::Plain(if is_small { ColumnType::Int53 } else { ColumnType::Int64 })
                }
                Some(_) => Encoding::Plain(ColumnType::Text),
                None => Encoding::Plain(ColumnType::Unknown),
            },
        };
        Self {
            name: name.to_owned(),
            is_inferred: declared.is_none(),
            encoding: declared.unwrap_or(first_guess),
            is_listed: false,
            lacks_placeholder: false,
            nature: declared_nature(name, settings),
            fill: None,
        }
    }

    /// Whether a NULL from PostgreSQL may stand for a large value that has not changed. Without a schema that is
    /// taken to hold for every array and struct, and for a column that has had only NULLs and so may be one.
    pub fn may_hide_large_value(&self) -> bool {
        use ColumnType::*;
        match &self.encoding {
            _ if self.is_listed => self.lacks_placeholder,
            Encoding::Array(element) => {
                !matches!(element.column_type(), Text | Json | Uuid | Int32 | Int64 | Date | Bytes)
            }
            encoding => matches!(encoding, Encoding::Document | Encoding::Plain(Unknown)),
        }
    }

    /// `None` if the token does not fit the column.
    #[inline]
    pub fn read<'a>(&self, token: Token<'a>) -> Option<Value<'a>> {
        if self.is_inferred { infer::read(token, &self.encoding) } else { cell::read(token, &self.encoding) }
    }

    /// The error for a token that the column cannot take. The value of a masked or hidden column is not shown.
    fn misfit(&self, token: Token<'_>, is_private: bool) -> Error {
        let name = &self.name;
        if token.text().or(token.json()).is_some_and(|json| nests_too_deep(&json)) {
            let cause = format!("column {name} nests more than {MAX_NESTING} deep");
            return Error::bad_record(
                cause,
                "Correct the producer, or leave the column out with column.exclude.list",
            );
        }
        let shown = if is_private { "its value".to_owned() } else { token.excerpt() };
        Error::bad_record(
            format!("column {name}: {shown} is not of type {}", self.encoding.column_type()),
            format!("Correct the producer, or set table.column.{name}.type to match it"),
        )
    }
}
