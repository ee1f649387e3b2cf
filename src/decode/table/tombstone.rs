//! Finds the table of a tombstone, which has only its key to go by.

use super::columns::{ColumnReader, ColumnReaders};
use super::layout::Layout;
use super::{SourceTable, Tables};
use crate::decode::format::flat;
use crate::decode::wire::key::RecordKey;
use crate::model::{Column, Encoding, Result, Shape};

impl Tables {
    /// Chooses the layout of the table with the key schema's name, else the only table with such a key, else
    /// the one that the schema's or the topic's name spells out.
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
        let target = SourceTable {
            schema: key.schema.as_ref(),
            key: &key_names,
            key_schema: key.schema.as_deref(),
            ..SourceTable::default()
        };
        let mut slots = ColumnReaders::of_schema(&target, &self.settings)?;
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
            self.settings.tables.keeps(
                &SourceTable { names: ["", "", schema, table], ..SourceTable::default() }.qualified(None),
            )
        };
        match key.routed.as_deref().or(spelled_by(key)) {
            _ if self.settings.tables.is_empty() => Some(true),
            Some(path) => Some(keeps(path)),
            None if self.has_carried(true) => (!self.has_excluded).then_some(true),
            None => Some((is_flat || !self.has_carried(false) && !self.has_excluded) && keeps(&self.topic)),
        }
    }
}

/// `server.schema.table`, if the key's schema is named as Debezium names them.
fn spelled_by<'a>(key: &'a RecordKey<'_>) -> Option<&'a str> {
    key.schema.as_ref()?.name.as_deref()?.strip_suffix(".Key")
}

/// Where only one of key and value has a schema, the key must be read as the value's columns were.
fn adopt_known_type(slot: &mut ColumnReader, known: &[Column]) {
    if let Some(column) = known.iter().find(|column| {
        column.name == slot.name
            && (slot.is_inferred || column.ty.widen(&slot.encoding.column_type()).is_none())
    }) {
        (slot.encoding, slot.is_inferred) = (Encoding::Plain(column.ty.clone()), false);
    }
}
