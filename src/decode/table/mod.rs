//! Routes a topic's changes to their tables, and collects them as tablets.

mod columns;
pub mod layout;
mod tombstone;

use std::collections::HashMap;
use std::sync::Arc;

use self::columns::{ColumnReaders, MAX_FIELDS, too_wide};
use self::layout::{DecodedRow, Layout, check_name};
use super::value::toast::Unavailable;
use super::wire::schema::Schema;
use super::wire::token::{Fields, Token};
use crate::config::TableSettings;
use crate::model::{Change, Error, Key, Op, Origin, Result, Shape, Tablet, TabletBuilder, Version};

/// The table that a change is for, as its message describes it.
#[derive(Clone, Copy, Default)]
pub struct SourceTable<'a> {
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

impl SourceTable<'_> {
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
    pub fn is_wanted(&mut self, target: &SourceTable<'_>) -> bool {
        let is_wanted = self.settings.tables.is_empty()
            || self.find(target.names).is_some()
            || self.settings.tables.keeps(&target.qualified(None));
        self.has_excluded |= !is_wanted;
        is_wanted
    }

    /// Reads `fields` as a row of the target, widening its layout if need be.
    pub fn read<'a>(&mut self, target: &SourceTable<'_>, fields: &Fields<'a>) -> Result<DecodedRow<'a>> {
        if fields.0.len() > MAX_FIELDS {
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
        let mut slots = earlier.map_or_else(
            || ColumnReaders::of_schema(target, &self.settings),
            |layout| Ok(layout.slots().clone()),
        )?;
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
    pub fn push(&mut self, op: Op, version: Version, row: &DecodedRow<'_>, link: Option<&Key>) {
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

    pub fn truncate(&mut self, target: &SourceTable<'_>, version: Version) -> Result<()> {
        let table = self.table_name(target.names)?;
        check_name(&table)?;
        let shape = Shape { table, origin: self.origin(target), columns: Vec::new(), key: Vec::new() };
        let mut builder = TabletBuilder::new(Arc::new(shape));
        self.bytes +=
            builder.push(&Change { op: Op::Truncate, version, values: &[], missing: &[], link: None });
        self.rows += 1;
        self.finished.extend(builder.finish());
        Ok(())
    }

    fn origin(&self, target: &SourceTable<'_>) -> Origin {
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
