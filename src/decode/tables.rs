//! Routes a topic's changes to their tables, and collects them as tablets.

use std::collections::HashMap;
use std::sync::Arc;

use super::connect::Schema;
use super::json::{Fields, Str};
use super::layout::{Layout, Row, Slot};
use super::unavailable::Unavailable;
use crate::config::TableSettings;
use crate::model::{
    Change, Column, Encoding, Error, Key, Op, Origin, Result, Shape, Tablet, TabletBuilder, Value, Version,
};

/// The table that a change is for, as its message describes it.
pub struct Target<'a> {
    /// Server, database, schema and table.
    pub names: [&'a str; 4],
    pub schema: Option<&'a Arc<Schema>>,
    pub key: &'a [&'a str],
    pub key_schema: Option<&'a str>,
}

pub struct Tables {
    topic: String,
    /// Whether the topic is real, or only the name under which a dump is loaded.
    is_kafka: bool,
    pub settings: TableSettings,
    unavailable: Unavailable,
    layouts: Vec<([String; 4], Layout)>,
    by_names: HashMap<[String; 4], usize>,
    /// Consecutive changes are nearly always for one table.
    last: usize,
    /// The tables that earlier runs filled from this topic.
    remembered: Vec<Shape>,
    finished: Vec<Tablet>,
    /// Bytes and rows since the last `take`.
    pub bytes: usize,
    pub rows: usize,
}

impl Tables {
    pub fn new(topic: &str, is_kafka: bool, settings: TableSettings, mut remembered: Vec<Shape>) -> Self {
        // Earlier dumps may have been of any table, and an earlier table.name is no target now.
        remembered.retain(
            |shape| if settings.name.contains('{') { is_kafka } else { shape.table == settings.name },
        );
        Self {
            topic: topic.to_owned(),
            is_kafka,
            unavailable: Unavailable::new(&settings.unavailable),
            settings,
            layouts: Vec::new(),
            by_names: HashMap::new(),
            last: 0,
            remembered,
            finished: Vec::new(),
            bytes: 0,
            rows: 0,
        }
    }

    pub fn take(&mut self) -> Vec<Tablet> {
        self.finished.extend(self.layouts.iter_mut().filter_map(|(_, layout)| layout.builder.finish()));
        (self.bytes, self.rows) = (0, 0);
        std::mem::take(&mut self.finished)
    }

    /// The layout that the last `read` or `find_by_key` chose.
    pub fn layout(&self) -> &Layout {
        &self.layouts[self.last].1
    }

    /// Reads `fields` as a row of the target, widening its layout if need be.
    pub fn read<'a>(&mut self, target: &Target<'_>, fields: &Fields<'a>) -> Result<Row<'a>> {
        let found = self.find(target.names);
        let earlier = found.map(|at| &self.layouts[at].1);
        let current = earlier.filter(|layout| {
            layout.has_schema(target.schema) && layout.key_names().eq(target.key.iter().copied())
        });
        if let Some(row) = current.and_then(|layout| layout.read(fields, &self.unavailable)) {
            self.layout().check_key(&row)?;
            return Ok(row);
        }
        // A stand-in says nothing about its column's type.
        let known = |token: &'a str| if self.unavailable.is(token) { "null" } else { token };
        let telling =
            Fields(fields.0.iter().map(|(name, token)| (Str(name.0.clone()), known(token))).collect());
        let table = self.table_name(target.names)?;
        let known =
            self.remembered.iter().find(|shape| shape.table == table).map_or(&[][..], |shape| &shape.columns);
        let slots = Layout::slots_for(earlier, target.schema, &telling, &self.settings, known)?;
        let origin = self.origin(target.names, target.key_schema);
        let layout = Layout::new(table, origin, target.schema.cloned(), slots, target.key)?;
        let row = layout.read(fields, &self.unavailable);
        let row = row.ok_or_else(|| Error::bad_record("a column appears twice", "Correct the producer"))?;
        layout.check_key(&row)?;
        self.adopt(target.names.map(String::from), layout);
        Ok(row)
    }

    fn find(&mut self, names: [&str; 4]) -> Option<usize> {
        if self.layouts.get(self.last).is_none_or(|(last, _)| *last != names) {
            self.last = *self.by_names.get(&names.map(String::from))?;
        }
        Some(self.last)
    }

    fn adopt(&mut self, names: [String; 4], layout: Layout) {
        self.last = *self.by_names.entry(names.clone()).or_insert(self.layouts.len());
        match self.layouts.get_mut(self.last) {
            Some((_, old)) => self.finished.extend(std::mem::replace(old, layout).builder.finish()),
            None => self.layouts.push((names, layout)),
        }
    }

    /// Adds a change to the current layout's tablet.
    pub fn push(
        &mut self,
        op: Op,
        version: Version,
        values: &[Value<'_>],
        missing: &[usize],
        link: Option<&Key>,
    ) {
        self.bytes += self.layouts[self.last].1.builder.push(&Change { op, version, values, missing, link });
        self.rows += 1;
    }

    pub fn delete(&mut self, key: &Key, version: Version, moves_to: Option<&Key>) {
        self.push(Op::Delete, version, &self.layout().key_row(key), &[], moves_to);
    }

    pub fn truncate(&mut self, names: [&str; 4], version: Version) -> Result<()> {
        let table = self.table_name(names)?;
        let shape = Shape { table, origin: self.origin(names, None), columns: Vec::new(), key: Vec::new() };
        let mut builder = TabletBuilder::new(Arc::new(shape));
        self.bytes +=
            builder.push(&Change { op: Op::Truncate, version, values: &[], missing: &[], link: None });
        self.rows += 1;
        self.finished.extend(builder.finish());
        Ok(())
    }

    /// Chooses the layout for a tombstone, which has only its key to go by: the table with that key
    /// schema's name, else the only table with such a key, else the one that the name spells out.
    pub fn find_by_key(&mut self, key_schema: Option<&Arc<Schema>>, key: &Fields<'_>) -> Result<bool> {
        let name = key_schema.and_then(|schema| schema.name.as_deref());
        let fits = |shape: &Shape| {
            let named_alike = name.is_none()
                || shape.origin.key_schema.is_none()
                || shape.origin.key_schema.as_deref() == name;
            named_alike && shape.key.iter().all(|&at| key.get(&shape.columns[at].name).is_some())
        };
        let live = self.layouts.iter().map(|(_, layout)| layout.shape());
        let mut shapes = live.chain(&self.remembered).filter(|shape| fits(shape));
        let first = shapes.next();
        if first.is_some_and(|first| shapes.any(|other| other.table != first.table)) {
            return Ok(false);
        }
        if let Some(at) = self.layouts.iter().position(|(_, layout)| fits(layout.shape())) {
            self.last = at;
            return Ok(true);
        }
        let spelled = name.and_then(|name| name.strip_suffix(".Key")?.rsplit('.').next());
        let table = match (first, spelled) {
            (Some(shape), _) => shape.table.clone(),
            (None, Some(table))
                if !self.settings.name.contains("{schema}") && !self.settings.name.contains("{database}") =>
            {
                self.table_name(["", "", "", table])?
            }
            (None, _) if !self.settings.name.contains('{') => self.settings.name.clone(),
            (None, _) => return Ok(false),
        };
        let key_names: Vec<&str> = match first {
            Some(shape) => shape.key.iter().map(|&at| shape.columns[at].name.as_str()).collect(),
            None => self.key_names(key),
        };
        let mut slots = Layout::slots_for(None, key_schema, key, &self.settings, &[])?;
        slots.retain(|slot| key_names.contains(&slot.name.as_str()));
        if slots.len() < key_names.len() {
            return Ok(false);
        }
        slots.iter_mut().for_each(|slot| adopt_known_type(slot, first.map_or(&[], |shape| &shape.columns)));
        let layout = Layout::new(table.clone(), self.origin([""; 4], name), None, slots, &key_names)?;
        // No message can name a source table so, since names with a NUL are refused.
        self.adopt([table, name.unwrap_or_default().to_owned(), String::new(), "\0".into()], layout);
        Ok(true)
    }

    /// `table.key`, or else the fields of the record's key.
    fn key_names<'a>(&'a self, key: &'a Fields<'_>) -> Vec<&'a str> {
        if self.settings.key.is_empty() {
            key.names().collect()
        } else {
            self.settings.key.iter().map(String::as_str).collect()
        }
    }

    fn origin(&self, names: [&str; 4], key_schema: Option<&str>) -> Origin {
        Origin {
            topic: if self.is_kafka { self.topic.clone() } else { String::new() },
            source: names.into_iter().filter(|name| !name.is_empty()).collect::<Vec<_>>().join("."),
            key_schema: key_schema.map(String::from),
        }
    }

    /// Fills in `table.name` in one pass, so that braces in a source's names stay text.
    fn table_name(&self, [_, database, schema, table]: [&str; 4]) -> Result<String> {
        let mut pieces = self.settings.name.split(['{', '}']);
        let mut name = String::new();
        while let Some(literal) = pieces.next() {
            name += literal;
            let Some(word) = pieces.next() else { break };
            let part = match word {
                "database" => database,
                // MySQL's databases are its schemas.
                "schema" => {
                    if schema.is_empty() {
                        database
                    } else {
                        schema
                    }
                }
                "topic" => &self.topic,
                _ => table,
            };
            if part.is_empty() {
                return Err(Error::bad_record(
                    format!("the message does not name its {word}"),
                    "Set table.name to the target's name",
                ));
            }
            name += part;
        }
        Ok(name)
    }
}

/// Where only one of key and value has a schema, the key must be read as the value's columns were.
fn adopt_known_type(slot: &mut Slot, known: &[Column]) {
    if let Some(column) = known.iter().find(|column| {
        column.name == slot.name
            && (slot.is_inferred || column.ty.widen(&slot.encoding.column_type()).is_none())
    }) {
        (slot.encoding, slot.is_inferred) = (Encoding::Plain(column.ty.clone()), false);
    }
}
