//! One source table's columns, and the tablet that its changes are going into.

use std::collections::HashMap;
use std::sync::Arc;

use super::cell;
use super::connect::Schema;
use super::json::{Fields, excerpt};
use super::unavailable::Unavailable;
use crate::config::TableSettings;
use crate::model::{
    Column, ColumnType, Encoding, Error, Key, Origin, RESERVED_PREFIX, Result, Shape, TabletBuilder, Value,
};

/// PostgreSQL allows 1,600, and Freshet needs some for itself.
const MOST_COLUMNS: usize = 1590;

pub struct Layout {
    schema: Option<Arc<Schema>>,
    slots: Vec<Slot>,
    by_name: HashMap<String, usize>,
    pub builder: TabletBuilder,
}

#[derive(Clone)]
pub struct Slot {
    pub name: String,
    pub encoding: Encoding,
    /// Guessed from the values so far, and free to widen.
    pub is_inferred: bool,
}

/// A message's columns in the layout's order.
pub struct Row<'a> {
    pub values: Vec<Value<'a>>,
    pub missing: Vec<usize>,
}

impl Layout {
    pub fn new(
        table: String,
        origin: Origin,
        schema: Option<Arc<Schema>>,
        slots: Vec<Slot>,
        key: &[&str],
    ) -> Result<Self> {
        if slots.len() > MOST_COLUMNS {
            let cause = format!("table {table} has {} columns, and the limit is {MOST_COLUMNS}", slots.len());
            return Err(Error::bad_record(cause, "Leave some out with the connector's column.exclude.list"));
        }
        for name in slots.iter().map(|slot| &slot.name).chain([&table]) {
            if name.is_empty()
                || name.contains('\0')
                || name.to_ascii_lowercase().starts_with(RESERVED_PREFIX)
            {
                let cause =
                    format!("the name {name:?} is empty, holds a NUL or begins with {RESERVED_PREFIX}");
                return Err(Error::bad_record(
                    cause,
                    "Rename the column in the connector, or the table with table.name",
                ));
            }
        }
        let by_name: HashMap<String, usize> =
            slots.iter().enumerate().map(|(at, slot)| (slot.name.clone(), at)).collect();
        if by_name.len() < slots.len() {
            return Err(Error::bad_record(
                "the schema lists a column twice",
                "Correct the producer's schema",
            ));
        }
        let key = key.iter().map(|name| by_name.get(*name).copied().ok_or_else(|| no_key_value(name)));
        let columns =
            slots.iter().map(|slot| Column { name: slot.name.clone(), ty: slot.encoding.column_type() });
        let shape = Shape { table, origin, columns: columns.collect(), key: key.collect::<Result<_>>()? };
        Ok(Self { schema, slots, by_name, builder: TabletBuilder::new(Arc::new(shape)) })
    }

    pub fn shape(&self) -> &Shape {
        self.builder.shape()
    }

    pub fn key_names(&self) -> impl Iterator<Item = &str> {
        self.shape().key.iter().map(|&at| self.slots[at].name.as_str())
    }

    pub fn has_schema(&self, schema: Option<&Arc<Schema>>) -> bool {
        self.schema.as_ref().map(Arc::as_ptr) == schema.map(Arc::as_ptr)
    }

    /// The columns that this layout would need in order to hold `fields` too.
    pub fn slots_for(
        earlier: Option<&Self>,
        schema: Option<&Arc<Schema>>,
        fields: &Fields<'_>,
        settings: &TableSettings,
        known: &[Column],
    ) -> Result<Vec<Slot>> {
        let mut slots = match (earlier.filter(|layout| layout.has_schema(schema)), schema) {
            (Some(layout), _) => layout.slots.clone(),
            (None, schema) => {
                Vec::from_iter(schema.iter().flat_map(|schema| &schema.columns).map(|column| {
                    let declared = match settings.types.get(&column.name).filter(|_| column.is_bare) {
                        // The schema says that it is text, so it is no base64.
                        Some(Encoding::Scaled { .. })
                            if column.encoding == Encoding::Plain(ColumnType::Text) =>
                        {
                            Some(&Encoding::Plain(ColumnType::Decimal))
                        }
                        declared => declared,
                    };
                    Slot {
                        name: column.name.clone(),
                        encoding: declared.unwrap_or(&column.encoding).clone(),
                        is_inferred: false,
                    }
                }))
            }
        };
        for (name, token) in fields.0.iter().take(MOST_COLUMNS + 1) {
            let at = slots.iter().position(|slot| *slot.name == **name).unwrap_or_else(|| {
                let declared = settings.types.get(&**name).cloned();
                let is_inferred = declared.is_none();
                // By itself, a quoted NaN would make a column of numbers look like text.
                let numbers = known.iter().find(|column| {
                    *column.name == **name && [ColumnType::Float64, ColumnType::Decimal].contains(&column.ty)
                });
                let encoding = declared.unwrap_or(Encoding::Plain(
                    numbers.map_or(ColumnType::Unknown, |column| column.ty.clone()),
                ));
                slots.push(Slot { name: name.to_string(), encoding, is_inferred });
                slots.len() - 1
            });
            let slot = &mut slots[at];
            if slot.read(token).is_none() {
                let widened = slot.is_inferred.then(|| cell::widen(&slot.encoding, token)).flatten();
                slot.encoding = widened.ok_or_else(|| slot.misfit(token))?;
            }
        }
        Ok(slots)
    }

    /// `None` if a field is new or does not fit its column. A column that the message lacks
    /// no longer exists and is NULL, unless its schema lists it: then it was left out.
    pub fn read<'a>(&self, fields: &Fields<'a>, unavailable: &Unavailable) -> Option<Row<'a>> {
        let mut row = Row { values: vec![Value::Null; self.slots.len()], missing: Vec::new() };
        for (guess, (name, token)) in fields.0.iter().enumerate() {
            let in_place = self.slots.get(guess).is_some_and(|slot| *slot.name == **name);
            let at = if in_place { guess } else { *self.by_name.get(&**name)? };
            if unavailable.is(token) {
                row.missing.push(at);
            } else {
                row.values[at] = self.slots[at].read(token)?;
            }
        }
        if let Some(schema) = self.schema.as_ref().filter(|schema| fields.0.len() < schema.columns.len()) {
            row.missing
                .extend((0..schema.columns.len()).filter(|&at| fields.get(&self.slots[at].name).is_none()));
        }
        Some(row)
    }

    /// The key that `fields` hold, if they hold all of it.
    pub fn read_key(&self, fields: &Fields<'_>) -> Option<Key> {
        let slots = self.shape().key.iter().map(|&at| &self.slots[at]);
        let values =
            slots.map(|slot| slot.read(fields.get(&slot.name)?).filter(|value| *value != Value::Null));
        values.collect::<Option<Vec<_>>>().map(Key::of)
    }

    pub fn key_of(&self, row: &Row<'_>) -> Key {
        Key::of(self.shape().key.iter().map(|&at| row.values[at].borrowed()))
    }

    pub fn check_key(&self, row: &Row<'_>) -> Result<()> {
        let absent = self.shape().key.iter().find(|&&at| row.values[at] == Value::Null);
        absent.map_or(Ok(()), |&at| Err(no_key_value(&self.slots[at].name)))
    }

    /// A delete's values: the key, and NULL elsewhere.
    pub fn key_row(&self, key: &Key) -> Vec<Value<'static>> {
        let mut values = vec![Value::Null; self.slots.len()];
        self.shape().key.iter().zip(key.values()).for_each(|(&at, value)| values[at] = value);
        values
    }
}

impl Slot {
    #[inline]
    fn read<'a>(&self, token: &'a str) -> Option<Value<'a>> {
        if self.is_inferred {
            cell::read_inferred(token, &self.encoding)
        } else {
            cell::read(token, &self.encoding)
        }
    }

    fn misfit(&self, token: &str) -> Error {
        let cause = format!(
            "column {}: {} is not of type {}",
            self.name,
            excerpt(token),
            self.encoding.column_type()
        );
        Error::bad_record(
            cause,
            format!("Correct the producer, or set table.column.{}.type to match it", self.name),
        )
    }
}

fn no_key_value(name: &str) -> Error {
    Error::bad_record(
        format!("key column {name} is absent or NULL"),
        "Set table.key to columns that every change carries, deletes included",
    )
}
