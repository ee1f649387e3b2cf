//! Finds the table of a tombstone, which has no value to name it.
//!
//! A tombstone is for the one known table that its key fits. If it fits several, it has no table. If it fits
//! none, as at the start of a compacted topic, the target is worked out from the name of the key's schema or
//! of the topic, unless that could give another target than the table's rows would.

use super::columns::{ColumnReader, ColumnReaders};
use super::layout::Layout;
use super::source::SourceTable;
use super::tables::{LayoutId, Tables};
use crate::decode::format::lookalikes;
use crate::decode::source_name::SourceName;
use crate::decode::wire::key::RecordKey;
use crate::model::{Column, Encoding, Result, Shape};

/// What `table.include.list` and `table.exclude.list` say about a tombstone's table.
#[derive(Clone, Copy, PartialEq)]
pub enum Listing {
    Included,
    Excluded,
    /// The topic carries flat rows of both included and excluded tables, and the key names neither.
    Unknown,
}

/// `is_flat` says that the topic's rows have no envelopes.
pub fn listing(tables: &Tables, key: &RecordKey<'_>, is_flat: bool) -> Listing {
    if tables.settings.tables.is_empty() {
        return Listing::Included;
    }
    let listing_of = |path: &str| {
        if SourceName::of_path(path).is_included(&tables.settings) {
            Listing::Included
        } else {
            Listing::Excluded
        }
    };
    if let Some(path) = key.routed.as_deref().or(key.schema_path()) {
        return listing_of(path);
    }
    if tables.has_flat_rows() {
        return if tables.has_excluded { Listing::Unknown } else { Listing::Included };
    }
    if !is_flat && (tables.has_envelopes() || tables.has_excluded) {
        // Envelopes bring their own deletes, so it is safer to drop this one than to guess its table.
        return Listing::Excluded;
    }
    listing_of(&tables.targets.topic)
}

/// Makes the layout of the tombstone's table the current one. Returns false if the table cannot be told.
pub fn select_layout(tables: &mut Tables, key: &RecordKey<'_>) -> Result<bool> {
    match Router::new(tables, key).route()? {
        Route::Existing(position) => tables.current = position,
        Route::New(id, layout) => {
            if let Some(replaced) = tables.install(id, *layout) {
                tables.retire(replaced);
            }
        }
        Route::Nowhere => return Ok(false),
    }
    Ok(true)
}

enum Route {
    /// The layout at this position.
    Existing(usize),
    New(LayoutId, Box<Layout>),
    Nowhere,
}

struct Router<'a> {
    tables: &'a Tables,
    key: &'a RecordKey<'a>,
    /// The name that the source table must have, where matching the key's schema is not enough.
    source_table: Option<&'a str>,
    /// Whether rows have named any of the topic's tables.
    has_rows: bool,
}

impl<'a> Router<'a> {
    fn new(tables: &'a Tables, key: &'a RecordKey<'a>) -> Self {
        let path = match key.routed.as_deref() {
            // Debezium's topic router gives all its tables one key schema.
            Some(path) => Some(path),
            // An excluded table is never known, so its tombstone could fit just one table: the wrong one.
            None if !tables.settings.tables.is_empty() => key.schema_path(),
            None => None,
        };
        Self {
            tables,
            key,
            source_table: path.map(|path| SourceName::of_path(path).table),
            has_rows: tables.shapes().any(|shape| shape.origin.has_rows()),
        }
    }

    fn route(&self) -> Result<Route> {
        let mut fitting = self.tables.shapes().filter(|shape| self.fits(shape));
        let known = fitting.next();
        if let Some(known) = known
            && fitting.any(|other| other.table != known.table)
        {
            return Ok(Route::Nowhere);
        }
        if let Some(position) = self.tables.layout_shapes().position(|shape| self.can_use(shape, known)) {
            return Ok(Route::Existing(position));
        }
        let Some(target) = known.map(|shape| shape.table.clone()).or_else(|| self.guess_target()) else {
            return Ok(Route::Nowhere);
        };
        let key_names = self.key_names(known);
        if !key_names.iter().all(|name| self.key.fields.has(name)) {
            return Ok(Route::Nowhere);
        }
        let layout = self.key_layout(&target, &key_names, known)?;
        let key_schema = self.key.schema_name().unwrap_or_default().to_owned();
        Ok(Route::New(LayoutId::Tombstones { target, key_schema }, Box::new(layout)))
    }

    /// Whether the tombstone could be for the table of this shape.
    fn fits(&self, shape: &Shape) -> bool {
        let origin = &shape.origin;
        if shape.key.is_empty() {
            return false;
        }
        if let Some(ours) = self.key.schema_name()
            && let Some(theirs) = &origin.key_schema
            && ours != theirs
        {
            return false;
        }
        if let Some(table) = self.source_table
            && !origin.is_flat
            && SourceName::of_path(&origin.source).table != table
        {
            return false;
        }
        // A table that only tombstones have named was a guess. Without a schema's name to confirm it, it
        // gives way to the tables that rows have named.
        if !origin.has_rows() && self.has_rows && self.key.schema_name().is_none() {
            return false;
        }
        // If the source's key has gained a column, the table's would find another row too.
        let is_own_key = self.tables.settings.key.is_empty() && self.key.routed.is_none();
        (!is_own_key || shape.key.len() == self.key.fields.0.len())
            && shape.key_names().all(|name| self.key.fields.has(name))
    }

    /// Whether a layout of this shape can take the tombstone: it fits, or it was made for earlier tombstones
    /// of the `known` table.
    fn can_use(&self, shape: &Shape, known: Option<&Shape>) -> bool {
        let is_for = |known: &Shape| known.table == shape.table && known.key.len() == shape.key.len();
        self.fits(shape) || (!shape.origin.has_rows() && known.is_some_and(is_for))
    }

    /// The target of a tombstone that fits no known table. `None` where a guess could be wrong.
    fn guess_target(&self) -> Option<String> {
        let template = &self.tables.settings.name;
        let path = self.key.schema_path();
        // A routed key's schema and topic are named after the router, and not after the table.
        if self.key.routed.is_some() {
            return None;
        }
        // Envelopes name the topic's tables, and this key is of none of them.
        if path.is_none() && template.contains('{') && self.tables.has_envelopes() {
            return None;
        }
        // Only an envelope names the database.
        if template.contains("{database}") && !self.tables.has_flat_rows() {
            return None;
        }
        let name = SourceName::of_path(path.unwrap_or(&self.tables.targets.topic));
        self.tables.targets.of(SourceName { database: name.schema, ..name }).ok()
    }

    /// The key's columns: those of the known table, or else of `table.key`, or else of the record's key.
    fn key_names(&self, known: Option<&'a Shape>) -> Vec<&'a str> {
        let declared = &self.tables.settings.key;
        match known {
            Some(shape) => shape.key_names().collect(),
            None if declared.is_empty() => self.key.fields.names().collect(),
            None => declared.iter().map(String::as_str).collect(),
        }
    }

    /// A layout of only the key's columns.
    fn key_layout(&self, target: &str, key_names: &[&str], known: Option<&Shape>) -> Result<Layout> {
        let settings = &self.tables.settings;
        let source = SourceTable {
            schema: self.key.schema.as_ref(),
            key: key_names,
            key_schema: self.key.schema.as_deref(),
            ..SourceTable::default()
        };
        lookalikes::refuse_wrapped_values(&self.key.fields, key_names)?;
        let mut readers = ColumnReaders::of_schema(&source, settings, self.tables.rules_of(target))?;
        readers.widen(&self.key.fields, &source, settings, &[])?;
        readers.kept.retain(|reader| key_names.contains(&reader.name.as_str()));
        if let Some(known) = known {
            // The table has a masked column as text, whatever the source has.
            let shaping = &readers.rules.applied.shaping;
            for reader in readers.kept.iter_mut().filter(|reader| shaping.mask_of(&reader.name).is_none()) {
                use_known_type(reader, &known.columns);
            }
        }
        Layout::new(
            target.to_owned(),
            self.tables.targets.origin(&source),
            &SourceTable { schema: None, ..source },
            readers,
            settings,
        )
    }
}

/// A key must be read as the table's rows were, even where only one of the key and the value has a schema.
/// So the table's type replaces one that was inferred, or that does not widen to it.
fn use_known_type(reader: &mut ColumnReader, known: &[Column]) {
    let Some(column) = known.iter().find(|column| column.name == reader.name) else { return };
    if reader.is_inferred || column.ty.widen(&reader.encoding.column_type()).is_none() {
        reader.encoding = Encoding::Plain(column.ty.clone());
        reader.is_inferred = false;
    }
}
