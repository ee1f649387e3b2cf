//! One source table's columns, and the tablet that its changes are going into.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;

use super::columns::{ColumnReader, ColumnReaders};
use super::key_column::{KeyColumn, no_key_value};
use super::source::SourceTable;
use crate::config::TableSettings;
use crate::decode::value::shortcut::Shortcut;
use crate::decode::value::toast::Unavailable;
use crate::decode::wire::schema::Schema;
use crate::decode::wire::token::{Fields, Token};
use crate::model::{
    Column, ColumnType, Encoding, Error, Key, Millis, Origin, RESERVED_PREFIX, Result, Shape, SourceTag,
    Suspicion, SuspicionKind, TabletBuilder, Value,
};
use crate::policy::shaping::Shaper;

/// A layout never changes. A row that does not fit it leads to a new one, and so to a new tablet.
pub struct Layout {
    schema: Option<Arc<Schema>>,
    pub(super) readers: ColumnReaders,
    /// One for each column.
    shortcuts: Vec<Shortcut>,
    /// Each known field's position among the columns, or `None` for a field that is skipped.
    by_name: HashMap<String, Option<usize>>,
    key: Vec<KeyColumn>,
    /// The positions of the columns whose NULL may stand for a large value.
    may_hide_large_values: Vec<usize>,
    /// The date of the message that it was made for.
    pub(super) dated_ms: Option<Millis>,
    tag: Option<SourceTag>,
    pub builder: TabletBuilder,
}

/// A message's columns in the layout's order.
pub struct DecodedRow<'a> {
    pub values: Vec<Value<'a>>,
    /// The columns that the message did not carry. The position after the last column stands for every column
    /// that the layout does not have.
    pub missing: Vec<usize>,
    /// How many values are NULL because they were dates that no calendar has.
    pub zero_dates: u64,
}

impl<'a> DecodedRow<'a> {
    #[inline]
    pub fn of(values: Vec<Value<'a>>) -> Self {
        Self { values, missing: Vec::new(), zero_dates: 0 }
    }

    /// Roughly how much memory the row takes.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.values[..])
            + size_of_val(&self.missing[..])
            + self.values.iter().filter_map(Value::as_text).map(str::len).sum::<usize>()
    }
}

impl Layout {
    /// It fails if a name is not allowed, or if one of the key's columns is not among the readers.
    pub fn new(
        table: String,
        origin: Origin,
        source: &SourceTable<'_>,
        readers: ColumnReaders,
        settings: &TableSettings,
    ) -> Result<Self> {
        for reader in &readers.kept {
            check_name(&reader.name)?;
        }
        check_name(&table)?;
        let kept = readers.kept.iter().enumerate().map(|(at, reader)| (reader.name.clone(), Some(at)));
        let mut by_name: HashMap<String, Option<usize>> = kept.collect();
        if by_name.len() < readers.kept.len() {
            return Err(Error::bad_record(
                "the schema lists a column twice",
                "Correct the producer's schema",
            ));
        }
        by_name.extend(readers.skipped.iter().map(|name| (name.clone(), None)));
        let key_column = |name: &&str| {
            let at = by_name.get(*name).copied().flatten().ok_or_else(|| no_key_value(name))?;
            KeyColumn::new(at, &readers.kept[at], settings)
        };
        let key: Vec<KeyColumn> = source.key.iter().map(key_column).collect::<Result<_>>()?;
        let key_positions: Vec<usize> = key.iter().map(|column| column.at).collect();
        let column = |reader: &ColumnReader| Column {
            is_inferred: reader.is_inferred,
            is_hidden: readers.hidden.contains(&reader.name),
            nature: reader.nature.clone(),
            ..reader.encoding.column(&reader.name)
        };
        let fills =
            readers.kept.iter().enumerate().filter_map(|(at, reader)| Some((at, reader.fill.clone()?)));
        let (key_fills, fills) = fills.partition(|(at, _)| key_positions.contains(at));
        let tag = source.tag(&origin, settings);
        let shape = Shape {
            table,
            origin,
            columns: readers.kept.iter().map(column).collect(),
            fills,
            key_fills,
            key: key_positions,
            former_columns: readers.former.clone(),
            ignores_case: source.is_binlog || source.is_of_connector(&["mysql", "mariadb", "vitess"]),
            ..Shape::default()
        };
        // The rules are applied only when the tablet is taken. They are tried now, while an error can name a record.
        Shaper::new(&shape, &readers.rules)?;
        Ok(Self {
            tag,
            dated_ms: source.dated_ms,
            may_hide_large_values: readers.kept.iter().positions(|it| it.may_hide_large_value()).collect(),
            builder: TabletBuilder::new(Arc::new(shape)),
            schema: source.schema.cloned(),
            shortcuts: readers.kept.iter().map(|it| Shortcut::of(&it.encoding, it.is_inferred)).collect(),
            readers,
            by_name,
            key,
        })
    }

    pub fn shape(&self) -> &Shape {
        self.builder.shape()
    }

    /// The `row` in the version of a message's first change. It has the source table's tag, unless the message has
    /// too many changes to leave room for that.
    #[inline]
    pub fn first_number(&self, changes: usize) -> u32 {
        match self.tag {
            Some(tag) if changes <= SourceTag::MAX_ROWS as usize => tag.0,
            _ => 0,
        }
    }

    /// Whether the layout was made for this message's schema and key. Schemas are cached, so the same
    /// schema is the same allocation.
    pub fn describes(&self, source: &SourceTable<'_>) -> bool {
        self.schema.as_ref().map(Arc::as_ptr) == source.schema.map(Arc::as_ptr)
            && self.key.iter().map(|column| column.name.as_str()).eq(source.key.iter().copied())
    }

    /// Reads a row. `None` if a field is new, or its value does not fit its column.
    ///
    /// A column that the message lacks is marked as missing if the schema lists it, or with `keeps_absent`.
    /// Otherwise the source has dropped the column, and it is NULL.
    pub fn read<'a>(
        &self,
        fields: &Fields<'a>,
        unavailable: &Unavailable,
        keeps_absent: bool,
    ) -> Option<DecodedRow<'a>> {
        let readers = &self.readers.kept;
        let mut row = DecodedRow::of(vec![Value::Null; readers.len()]);
        let mut next = 0;
        let mut found = 0;
        for (name, token) in &fields.0 {
            // Fields nearly always come in the layout's order, which saves looking them up.
            let is_next = readers.get(next).is_some_and(|reader| *reader.name == **name);
            let position = if is_next { Some(next) } else { *self.by_name.get(&**name)? };
            let Some(at) = position else { continue };
            next = at + 1;
            found += 1;
            self.read_cell(&mut row, at, *token, unavailable)?;
        }
        if found < readers.len() {
            let is_left_out =
                |at: &usize| (keeps_absent || readers[*at].is_listed) && !fields.has(&readers[*at].name);
            row.missing.extend((0..readers.len()).filter(is_left_out));
        }
        if keeps_absent {
            row.missing.push(readers.len());
        }
        Some(row)
    }

    /// `None` if the token does not fit the column at this position.
    #[inline(always)]
    pub fn read_cell<'a>(
        &self,
        row: &mut DecodedRow<'a>,
        at: usize,
        token: Token<'a>,
        unavailable: &Unavailable,
    ) -> Option<()> {
        let Some(value) = self.shortcuts[at].read(token, unavailable) else {
            return self.read_cell_in_full(row, at, token, unavailable);
        };
        row.values[at] = value;
        Some(())
    }

    #[inline(never)]
    fn read_cell_in_full<'a>(
        &self,
        row: &mut DecodedRow<'a>,
        at: usize,
        token: Token<'a>,
        unavailable: &Unavailable,
    ) -> Option<()> {
        if unavailable.is(token) {
            row.missing.push(at);
        } else {
            row.values[at] = self.readers.kept[at].read(token)?;
            row.zero_dates += u64::from(matches!(row.values[at], Value::Null) && !token.is_null());
        }
        Some(())
    }

    /// Whether the field is a column, or is known to be skipped.
    pub fn knows(&self, field: &str) -> bool {
        self.by_name.contains_key(field)
    }

    /// A field's position among the columns. `None` if it has none, as when it is skipped.
    pub fn position(&self, field: &str) -> Option<usize> {
        *self.by_name.get(field)?
    }

    /// Like [`Self::settle_key`] for one of the key's columns, whose NULL is the source's own.
    #[inline]
    pub fn settle_key_column(&self, row: &mut DecodedRow<'_>, number: usize, token: Token<'_>) -> Result<()> {
        let column = &self.key[number];
        column.settle(&mut row.values[column.at], || Some(token), true)
    }

    /// Reads a key from `fields`, taking the columns that they lack from `rest`. `None` if a column is
    /// absent, NULL or not of its type.
    pub fn read_key(&self, fields: &Fields<'_>, rest: &Fields<'_>) -> Option<Key> {
        let values = self
            .key
            .iter()
            .map(|column| column.read(fields.get(&column.name).or_else(|| rest.get(&column.name))?));
        values.collect::<Option<Vec<_>>>().map(Key::of)
    }

    pub fn key_of(&self, row: &DecodedRow<'_>) -> Key {
        Key::of(self.shape().key.iter().map(|&at| row.values[at].borrowed()))
    }

    /// Refuses a row that was read from `fields`, unless its key can be stored just as it is.
    pub fn settle_key(&self, row: &mut DecodedRow<'_>, fields: &Fields<'_>, is_nullable: bool) -> Result<()> {
        for column in &self.key {
            column.settle(&mut row.values[column.at], || fields.get(&column.name), is_nullable)?;
        }
        Ok(())
    }

    /// Suspects each column whose NULL in this row may stand for a large value that PostgreSQL left out as unchanged.
    pub fn suspect_nulls(&mut self, row: &DecodedRow<'_>) {
        for &at in &self.may_hide_large_values {
            if row.values[at] == Value::Null && !row.missing.contains(&at) {
                let reader = &self.readers.kept[at];
                self.builder.suspect(Suspicion {
                    needs_collection: reader.encoding == Encoding::Plain(ColumnType::Unknown),
                    ..Suspicion::new(&reader.name, SuspicionKind::NullForLargeValue)
                });
            }
        }
    }

    /// The columns that the message's schema lists.
    pub fn listed_columns(&self) -> Vec<Column> {
        let columns = self.shape().columns.iter().zip(&self.readers.kept);
        columns.filter(|(_, reader)| reader.is_listed).map(|(column, _)| column.clone()).collect()
    }

    /// A delete's values: the key, and NULL elsewhere.
    pub fn key_row(&self, key: &Key) -> DecodedRow<'static> {
        let mut values = vec![Value::Null; self.readers.kept.len()];
        for (&at, value) in self.shape().key.iter().zip(key.values()) {
            values[at] = value;
        }
        DecodedRow::of(values)
    }
}

/// Refuses a name for a table or a column that a database cannot take, or that Freshet keeps for itself.
pub fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.contains('\0') || name.to_ascii_lowercase().starts_with(RESERVED_PREFIX) {
        return Err(Error::bad_record(
            format!("the name {name:?} is empty, holds a NUL or begins with {RESERVED_PREFIX}"),
            "Leave the column out with column.exclude.list, or rename the table with table.name",
        ));
    }
    Ok(())
}
