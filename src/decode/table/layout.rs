//! One source table's columns, and the tablet that its changes are going into.

use std::collections::HashMap;
use std::sync::Arc;

use super::columns::{ColumnReader, ColumnReaders};
use crate::decode::value::toast::Unavailable;
use crate::decode::wire::schema::Schema;
use crate::decode::wire::token::Fields;
use crate::model::{Column, Error, Key, Origin, RESERVED_PREFIX, Result, Shape, TabletBuilder, Value};

pub struct Layout {
    schema: Option<Arc<Schema>>,
    slots: ColumnReaders,
    /// `None` for a field that is passed over.
    by_name: HashMap<String, Option<usize>>,
    pub builder: TabletBuilder,
}

/// A message's columns in the layout's order.
pub struct DecodedRow<'a> {
    pub values: Vec<Value<'a>>,
    pub missing: Vec<usize>,
    /// Values that are NULL because they were MySQL's zero dates.
    pub zero_dates: u64,
}

impl DecodedRow<'_> {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.values[..])
            + size_of_val(&self.missing[..])
            + self.values.iter().filter_map(Value::as_text).map(str::len).sum::<usize>()
    }
}

impl Layout {
    pub fn new(
        table: String,
        origin: Origin,
        schema: Option<Arc<Schema>>,
        slots: ColumnReaders,
        key: &[&str],
    ) -> Result<Self> {
        slots.kept.iter().map(|slot| &slot.name).chain([&table]).try_for_each(|name| check_name(name))?;
        let kept = slots.kept.iter().enumerate().map(|(at, slot)| (slot.name.clone(), Some(at)));
        let mut by_name: HashMap<String, Option<usize>> = kept.collect();
        if by_name.len() < slots.kept.len() {
            return Err(Error::bad_record(
                "the schema lists a column twice",
                "Correct the producer's schema",
            ));
        }
        by_name.extend(slots.passed_over.iter().map(|name| (name.clone(), None)));
        let key =
            key.iter().map(|name| by_name.get(*name).copied().flatten().ok_or_else(|| no_key_value(name)));
        let columns =
            slots.kept.iter().map(|slot| Column { name: slot.name.clone(), ty: slot.encoding.column_type() });
        let shape = Shape { table, origin, columns: columns.collect(), key: key.collect::<Result<_>>()? };
        Ok(Self { schema, slots, by_name, builder: TabletBuilder::new(Arc::new(shape)) })
    }

    pub fn shape(&self) -> &Shape {
        self.builder.shape()
    }

    pub fn slots(&self) -> &ColumnReaders {
        &self.slots
    }

    fn key_slots(&self) -> impl Iterator<Item = &ColumnReader> {
        self.shape().key.iter().map(|&at| &self.slots.kept[at])
    }

    pub fn key_names(&self) -> impl Iterator<Item = &str> {
        self.key_slots().map(|slot| slot.name.as_str())
    }

    pub fn has_schema(&self, schema: Option<&Arc<Schema>>) -> bool {
        self.schema.as_ref().map(Arc::as_ptr) == schema.map(Arc::as_ptr)
    }

    /// `None` if a field is new or does not fit its column. A column that the message lacks no longer
    /// exists and is NULL, unless its schema lists it or `keeps_absent`: then it was left out.
    pub fn read<'a>(
        &self,
        fields: &Fields<'a>,
        unavailable: &Unavailable,
        keeps_absent: bool,
    ) -> Option<DecodedRow<'a>> {
        let slots = &self.slots.kept;
        let mut row =
            DecodedRow { values: vec![Value::Null; slots.len()], missing: Vec::new(), zero_dates: 0 };
        let (mut next, mut found) = (0, 0);
        for (name, token) in &fields.0 {
            let in_place = slots.get(next).is_some_and(|slot| *slot.name == **name);
            let Some(at) = (if in_place { Some(next) } else { *self.by_name.get(&**name)? }) else {
                continue;
            };
            (next, found) = (at + 1, found + 1);
            if unavailable.is(*token) {
                row.missing.push(at);
            } else {
                row.values[at] = slots[at].read(*token)?;
                row.zero_dates += u64::from(matches!(row.values[at], Value::Null) && !token.is_null());
            }
        }
        if found < slots.len() {
            let is_left_out =
                |at: &usize| (keeps_absent || slots[*at].is_listed) && !fields.has(&slots[*at].name);
            row.missing.extend((0..slots.len()).filter(is_left_out));
        }
        if keeps_absent {
            row.missing.push(slots.len());
        }
        Some(row)
    }

    /// The key that `fields` hold, or that they and `rest` do between them.
    pub fn read_key(&self, fields: &Fields<'_>, rest: &Fields<'_>) -> Option<Key> {
        let values = self.key_slots().map(|slot| {
            let token = fields.get(&slot.name).or_else(|| rest.get(&slot.name))?;
            slot.read_leniently(token).filter(|value| *value != Value::Null)
        });
        values.collect::<Option<Vec<_>>>().map(Key::of)
    }

    pub fn key_of(&self, row: &DecodedRow<'_>) -> Key {
        Key::of(self.shape().key.iter().map(|&at| row.values[at].borrowed()))
    }

    pub fn check_key(&self, row: &DecodedRow<'_>) -> Result<()> {
        let absent = self.shape().key.iter().find(|&&at| row.values[at] == Value::Null);
        absent.map_or(Ok(()), |&at| Err(no_key_value(&self.slots.kept[at].name)))
    }

    /// A delete's values: the key, and NULL elsewhere.
    pub fn key_row(&self, key: &Key) -> DecodedRow<'static> {
        let mut values = vec![Value::Null; self.slots.kept.len()];
        self.shape().key.iter().zip(key.values()).for_each(|(&at, value)| values[at] = value);
        DecodedRow { values, missing: Vec::new(), zero_dates: 0 }
    }
}

pub fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.contains('\0') || name.to_ascii_lowercase().starts_with(RESERVED_PREFIX) {
        return Err(Error::bad_record(
            format!("the name {name:?} is empty, holds a NUL or begins with {RESERVED_PREFIX}"),
            "Leave the column out with column.exclude.list, or rename the table with table.name",
        ));
    }
    Ok(())
}

fn no_key_value(name: &str) -> Error {
    Error::bad_record(
        format!("key column {name} is absent or NULL"),
        "Set table.key to columns that every change carries, or have the source send whole rows: \
         binlog_row_image=FULL on MySQL, REPLICA IDENTITY FULL on PostgreSQL",
    )
}
