//! Routes a topic's changes to their tables, and collects them as tablets.

use std::collections::HashMap;
use std::sync::Arc;

use super::flat;
use super::key::RecordKey;
use super::layout::{Layout, Row};
use super::schema::Schema;
use super::slots::{MOST_FIELDS, Slot, Slots, too_wide};
use super::token::{Fields, Token};
use super::unavailable::Unavailable;
use crate::config::TableSettings;
use crate::model::{
    Change, Column, Encoding, Error, Key, Op, Origin, Result, Shape, Tablet, TabletBuilder, Version,
};

/// The table that a change is for, as its message describes it.
#[derive(Clone, Copy, Default)]
pub struct Target<'a> {
    /// Server, database, schema and table.
    pub names: [&'a str; 4],
    pub schema: Option<&'a Arc<Schema>>,
    pub key: &'a [&'a str],
    pub key_schema: Option<&'a Schema>,
    /// The message is just the row.
    pub is_flat: bool,
    /// Fields such as `__op` are Debezium's own.
    pub is_flattened: bool,
    /// A column that the message lacks is unchanged.
    pub keeps_absent: bool,
}

impl Target<'_> {
    /// The names by which a list may mean the table, or one of its columns.
    pub fn qualified(&self, column: Option<&str>) -> Vec<String> {
        let [_, database, schema, table] = self.names;
        let paths = [&[][..], &[table], &[schema, table], &[database, table], &[database, schema, table]];
        let paths =
            paths.iter().filter(|path| !path.contains(&"")).map(|path| [path, column.as_slice()].concat());
        paths.filter(|path| !path.is_empty()).map(|path| path.join(".")).collect()
    }
}

pub struct Tables {
    pub topic: String,
    /// Whether the topic is real, or only the name under which a dump is loaded.
    is_kafka: bool,
    pub settings: TableSettings,
    unavailable: Unavailable,
    layouts: Vec<([String; 4], Layout)>,
    by_names: HashMap<[String; 4], usize>,
    /// Consecutive changes are nearly always for one table.
    last: usize,
    /// Rises whenever a layout is made, after which rows that were read before may no longer fit.
    pub revision: u64,
    has_excluded: bool,
    /// The tables that earlier runs filled from this topic.
    remembered: Vec<Shape>,
    finished: Vec<Tablet>,
    /// Since the last `take`.
    pub bytes: usize,
    pub rows: usize,
    pub zero_dates: u64,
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
            revision: 0,
            has_excluded: false,
            remembered,
            finished: Vec::new(),
            bytes: 0,
            rows: 0,
            zero_dates: 0,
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

    fn shapes(&self) -> impl Iterator<Item = &Shape> + Clone {
        self.layouts.iter().map(|(_, layout)| layout.shape()).chain(&self.remembered)
    }

    /// Whether the topic is known to have carried bare rows, or else rows in envelopes.
    pub fn has_carried(&self, flat: bool) -> bool {
        self.shapes().any(|shape| !shape.origin.source.is_empty() && shape.origin.is_flat == flat)
    }

    #[inline]
    pub fn is_wanted(&mut self, target: &Target<'_>) -> bool {
        let is_wanted = self.settings.tables.is_empty()
            || self.find(target.names).is_some()
            || self.settings.tables.keeps(&target.qualified(None));
        self.has_excluded |= !is_wanted;
        is_wanted
    }

    /// Reads `fields` as a row of the target, widening its layout if need be.
    pub fn read<'a>(&mut self, target: &Target<'_>, fields: &Fields<'a>) -> Result<Row<'a>> {
        if fields.0.len() > MOST_FIELDS {
            return Err(too_wide());
        }
        let earlier = self.find(target.names).map(|at| &self.layouts[at].1).filter(|layout| {
            layout.has_schema(target.schema) && layout.key_names().eq(target.key.iter().copied())
        });
        if let Some(row) =
            earlier.and_then(|layout| layout.read(fields, &self.unavailable, target.keeps_absent))
        {
            self.layout().check_key(&row)?;
            return Ok(row);
        }
        // A stand-in says nothing about its column's type.
        let mut telling = fields.clone();
        telling
            .0
            .iter_mut()
            .filter(|(_, token)| self.unavailable.is(*token))
            .for_each(|(_, token)| *token = Token::Null);
        let table = self.table_name(target.names)?;
        let known =
            self.remembered.iter().find(|shape| shape.table == table).map_or(&[][..], |shape| &shape.columns);
        let mut slots = earlier
            .map_or_else(|| Slots::of_schema(target, &self.settings), |layout| Ok(layout.slots().clone()))?;
        slots.widen(&telling, target, &self.settings, known)?;
        let layout = Layout::new(table, self.origin(target), target.schema.cloned(), slots, target.key)?;
        let row = layout.read(fields, &self.unavailable, target.keeps_absent);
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
        self.revision += 1;
        self.last = *self.by_names.entry(names.clone()).or_insert(self.layouts.len());
        match self.layouts.get_mut(self.last) {
            Some((_, old)) => self.finished.extend(std::mem::replace(old, layout).builder.finish()),
            None => self.layouts.push((names, layout)),
        }
    }

    /// Adds a change to the current layout's tablet.
    pub fn push(&mut self, op: Op, version: Version, row: &Row<'_>, link: Option<&Key>) {
        let missing = if op == Op::Delete { &[][..] } else { &row.missing };
        self.bytes += self.layouts[self.last].1.builder.push(&Change {
            op,
            version,
            values: &row.values,
            missing,
            link,
        });
        self.rows += 1;
        self.zero_dates += row.zero_dates;
    }

    pub fn delete(&mut self, key: &Key, version: Version, moves_to: Option<&Key>) {
        self.push(Op::Delete, version, &self.layout().key_row(key), moves_to);
    }

    pub fn truncate(&mut self, target: &Target<'_>, version: Version) -> Result<()> {
        let table = self.table_name(target.names)?;
        let shape = Shape { table, origin: self.origin(target), columns: Vec::new(), key: Vec::new() };
        let mut builder = TabletBuilder::new(Arc::new(shape));
        self.bytes +=
            builder.push(&Change { op: Op::Truncate, version, values: &[], missing: &[], link: None });
        self.rows += 1;
        self.finished.extend(builder.finish());
        Ok(())
    }

    /// Chooses the layout for a tombstone, which has only its key to go by: the table with that key
    /// schema's name, else the only table with such a key, else the one that the schema's or the
    /// topic's name spells out.
    pub fn find_by_key(&mut self, key: &RecordKey<'_>) -> Result<bool> {
        let name = key.schema.as_ref().and_then(|schema| schema.name.as_deref());
        // A router gives all its tables one key schema, so then, and beside tables that are left out, the
        // name must be the table's own.
        let path = key.routed.as_deref().or(spelled_by(key).filter(|_| !self.settings.tables.is_empty()));
        let is_named = |shape: &Shape| {
            path.is_none_or(|path| {
                shape.origin.is_flat || flat::last_names(&shape.origin.source)[1] == flat::last_names(path)[1]
            })
        };
        // A table that only tombstones have named was a guess, and yields to any that rows have named.
        let has_rows = self.has_carried(true) || self.has_carried(false);
        let fits = |shape: &Shape| {
            let named_alike = name.is_none()
                || shape.origin.key_schema.is_none()
                || shape.origin.key_schema.as_deref() == name;
            named_alike
                && is_named(shape)
                && !(has_rows && name.is_none() && shape.origin.source.is_empty())
                && shape.key.iter().all(|&at| key.fields.has(&shape.columns[at].name))
        };
        let mut shapes = self.shapes().filter(|shape| fits(shape));
        let first = shapes.next();
        if first.is_some_and(|first| shapes.any(|other| other.table != first.table)) {
            return Ok(false);
        }
        drop(shapes);
        let is_its = |shape: &Shape| {
            first.is_some_and(|first| first.table == shape.table && shape.key.len() == first.key.len())
        };
        if let Some(at) = self.layouts.iter().position(|(_, layout)| {
            fits(layout.shape()) || (layout.shape().origin.source.is_empty() && is_its(layout.shape()))
        }) {
            self.last = at;
            return Ok(true);
        }
        let table = match (first, spelled_by(key)) {
            (Some(shape), _) => Some(shape.table.clone()),
            (None, _) if key.routed.is_some() => None,
            // Another key than the topic's rows have, or a name that only their envelopes give in full.
            (None, None) if self.has_carried(false) && self.settings.name.contains('{') => None,
            (None, _) if self.settings.name.contains("{database}") && !self.has_carried(true) => None,
            (None, path) => {
                let [schema, table] = flat::last_names(path.unwrap_or(&self.topic));
                self.table_name(["", schema, schema, table]).ok()
            }
        };
        let key_names: Vec<&str> = match first {
            Some(shape) => shape.key.iter().map(|&at| shape.columns[at].name.as_str()).collect(),
            None if self.settings.key.is_empty() => key.fields.names().collect(),
            None => self.settings.key.iter().map(String::as_str).collect(),
        };
        let Some(table) = table.filter(|_| key_names.iter().all(|name| key.fields.has(name))) else {
            return Ok(false);
        };
        let target = Target {
            schema: key.schema.as_ref(),
            key: &key_names,
            key_schema: key.schema.as_deref(),
            ..Target::default()
        };
        let mut slots = Slots::of_schema(&target, &self.settings)?;
        slots.widen(&key.fields, &target, &self.settings, &[])?;
        slots.kept.retain(|slot| key_names.contains(&slot.name.as_str()));
        slots
            .kept
            .iter_mut()
            .for_each(|slot| adopt_known_type(slot, first.map_or(&[], |shape| &shape.columns)));
        let layout = Layout::new(table.clone(), self.origin(&target), None, slots, &key_names)?;
        // No message can name a source table so, since names with a NUL are refused.
        self.adopt([table, name.unwrap_or_default().to_owned(), String::new(), "\0".into()], layout);
        Ok(true)
    }

    /// Whether a tombstone is for a table that the lists let in. `None` if that cannot be told.
    pub fn is_tombstone_wanted(&self, key: &RecordKey<'_>, is_flat: bool) -> Option<bool> {
        let keeps = |path: &str| {
            let [schema, table] = flat::last_names(path);
            self.settings
                .tables
                .keeps(&Target { names: ["", "", schema, table], ..Target::default() }.qualified(None))
        };
        match key.routed.as_deref().or(spelled_by(key)) {
            _ if self.settings.tables.is_empty() => Some(true),
            Some(path) => Some(keeps(path)),
            None if self.has_carried(true) => (!self.has_excluded).then_some(true),
            None => Some((is_flat || !self.has_carried(false) && !self.has_excluded) && keeps(&self.topic)),
        }
    }

    fn origin(&self, target: &Target<'_>) -> Origin {
        let topic = if self.is_kafka { self.topic.as_str() } else { "" };
        let [_, _, schema, table] = target.names;
        // Rows are told apart by their topic, since what else they name changes with `add.fields`.
        let names = if target.is_flat { ["rows of", topic, schema, table] } else { target.names };
        let source = Vec::from_iter(names.into_iter().filter(|name| !name.is_empty()))
            .join(if target.is_flat { " " } else { "." });
        Origin {
            topic: topic.to_owned(),
            source,
            key_schema: target.key_schema.and_then(|schema| schema.name.clone()),
            is_flat: target.is_flat,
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
                // MySQL's databases are its schemas.
                "schema" if !schema.is_empty() => schema,
                "database" | "schema" => database,
                "topic" => &self.topic,
                "topic_" => &self.topic.replace('.', "_"),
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

/// `server.schema.table`, if the key's schema is named as Debezium names them.
fn spelled_by<'a>(key: &'a RecordKey<'_>) -> Option<&'a str> {
    key.schema.as_ref()?.name.as_deref()?.strip_suffix(".Key")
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
