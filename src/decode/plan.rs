//! The fast path: a plan takes each value of a Debezium envelope straight to its column.
//!
//! A plan is compiled from an insert or an update that the plain path has just added. It takes another only if that has
//! the same schema, the same text between its values, and the same source table and key columns, so that every decision
//! of the plain path would come out the same. It never refuses a record, and adds nothing unless it adds all of it.

use std::sync::Arc;

use itertools::Itertools;

use super::event::{ChangeEvent, Style};
use super::format::debezium::{Hole, Holes, OLD_KEY_HEADER, Part, Parts};
use super::marks::{Marker, Placed};
use super::outcome::Decoded;
use super::table::{DecodedRow, Layout};
use super::to_rows::RowMaker;
use super::wire::schema::Schema;
use super::wire::stencil::Stencil;
use super::wire::token::Token;
use crate::config::Absent;
use crate::model::{Mark, Op, Record, Shape, TableHash, Value, Version};

pub struct Plan {
    schema: Option<Arc<Schema>>,
    value: Stencil<Role>,
    /// `None` for records with no key. The row holds the key's values too, so only its form is checked.
    key: Option<Stencil<()>>,
    /// The position of its layout, and the shape by which that is told from any that has replaced it.
    layout: usize,
    shape: Arc<Shape>,
    table: TableHash,
    is_from_postgres: bool,
    /// Kept only for its memory.
    values: Vec<Value<'static>>,
}

/// What the value in a hole is.
enum Role {
    Column(usize),
    /// A column's position, and its number within the key.
    KeyColumn(usize, usize),
    Other(Part),
}

/// A record's value, with Connect's frame taken off if its schema is known.
pub struct Payload<'a> {
    pub schema: Option<Arc<Schema>>,
    pub json: &'a str,
}

impl Plan {
    /// `event` is what the record was parsed to, and the current layout is the one that it was added to. `None` if such
    /// records need the plain path.
    pub fn compile(
        record: &Record<'_>,
        payload: Payload<'_>,
        event: &ChangeEvent<'_>,
        rows: &mut RowMaker,
        table: TableHash,
    ) -> Option<Self> {
        let Style::Debezium { connector, .. } = event.style else { return None };
        // Spanner's updates are checked value by value.
        let is_checked = payload.json.contains("value_capture_type");
        // Under `table.key`, the row as it was may show a change of key.
        let may_have_before = rows.keys.declared.is_empty();
        if is_checked
            || (!may_have_before && !event.rows[0].before.is_null())
            || rows.tables.settings.absent == Absent::Unchanged
            || !is_same(&payload.schema, &event.schema)
        {
            return None;
        }
        let key = match record.key {
            Some(_) => Some(rows.keys.stencil_of(record)?),
            None => None,
        };
        let layout = rows.tables.layout();
        Some(Self {
            value: stencil_for(payload.json, layout, may_have_before)?,
            schema: payload.schema,
            key,
            layout: rows.tables.position(),
            shape: layout.builder.shape().clone(),
            table,
            is_from_postgres: connector.text().is_some_and(|name| name == "postgresql"),
            values: Vec::new(),
        })
    }

    /// A quick test of whether [`Self::add`] could take it.
    #[inline]
    pub fn may_fit(&self, payload: &Payload<'_>, rows: &RowMaker) -> bool {
        is_same(&self.schema, &payload.schema)
            && Arc::ptr_eq(&self.shape, rows.tables.layout_at(self.layout).builder.shape())
    }

    /// Adds the record's change, and gives its mark if that is wanted. It must have passed [`Self::may_fit`].
    #[inline]
    pub fn add(
        &mut self,
        record: &Record<'_>,
        json: &str,
        rows: &mut RowMaker,
        marking: &mut Option<(&mut Marker, &mut Mark)>,
    ) -> Option<Decoded> {
        self.check_key(record, rows)?;
        let mut values = emptied(std::mem::take(&mut self.values));
        values.resize_with(self.shape.columns.len(), || Value::Null);
        let mut row = DecodedRow { values, missing: Vec::new(), zero_dates: 0 };
        let mut parts = Parts::default();
        self.read(json, rows, &mut row, &mut parts)?;

        let op = match parts.op {
            Token::Json(r#""c""# | r#""r""#) => Op::Create,
            Token::Json(r#""u""#) => Op::Update,
            _ => return None,
        };
        // It is half of a change of key, and inherits what it lacks.
        if !row.missing.is_empty() && record.headers.last(OLD_KEY_HEADER).is_some() {
            return None;
        }

        let position = parts.source.position();
        let source_ms = parts.source.committed_ms();
        if let Some((marker, mark)) = marking {
            let provenance = parts.source.provenance(parts.transaction_id, parts.number);
            let placed = Placed { table: self.table, op, position, source_ms };
            **mark = marker.of_envelope(&provenance, placed).unwrap_or(Mark::Unmarked);
        }
        rows.tables.select(self.layout);
        let version =
            rows.versions.of_message(record, parts.sent_ms.int(), Version::position_of(position, true));
        let tag = rows.tables.layout().tag.map_or(0, |tag| tag.0);
        rows.tables.push(op, Version { row: tag, ..version }, &row, None);
        rows.may_be_half = false;
        if op == Op::Update && parts.before.is_null() && self.is_from_postgres {
            rows.tables.layout_mut().suspect_nulls(&row);
        }
        self.values = emptied(row.values);
        Some(Decoded::Change(source_ms.max(0)))
    }

    #[inline]
    fn check_key(&self, record: &Record<'_>, rows: &RowMaker) -> Option<()> {
        match (&self.key, record.key) {
            (None, None) => Some(()),
            (Some(stencil), Some(bytes)) if rows.keys.is_unframed(record) => {
                stencil.read(simdutf8::basic::from_utf8(bytes).ok()?, |(), _, _| Some(()))
            }
            _ => None,
        }
    }

    #[inline]
    fn read<'a>(
        &self,
        json: &'a str,
        rows: &RowMaker,
        row: &mut DecodedRow<'a>,
        parts: &mut Parts<'a>,
    ) -> Option<()> {
        let layout = rows.tables.layout_at(self.layout);
        self.value.read(json, |role, _, value| {
            let at = match *role {
                Role::Column(at) | Role::KeyColumn(at, _) => at,
                Role::Other(part) => {
                    parts.set(part, value);
                    return Some(());
                }
            };
            let token = Token::of_json(value);
            layout.read_cell(row, at, token, &rows.tables.unavailable)?;
            match *role {
                Role::KeyColumn(_, number) => layout.settle_key_column(row, number, token).ok(),
                _ => Some(()),
            }
        })
    }
}

/// It has no hole for what names the source table. `None` unless the row has each of the layout's columns once.
fn stencil_for(json: &str, layout: &Layout, may_have_before: bool) -> Option<Stencil<Role>> {
    let key = &layout.shape().key;
    let mut roles = Vec::new();
    let mut positions = Vec::new();
    for (value, hole) in Holes::of(json)?.values {
        let role = match hole {
            Hole::Naming(_) => continue,
            Hole::Before(_) if !may_have_before => continue,
            Hole::Before(part) | Hole::Other(part) => Role::Other(part),
            Hole::Column(name) => layout.position(&name).map_or(Role::Other(Part::UNUSED), |at| {
                positions.push(at);
                key.iter()
                    .position(|own| *own == at)
                    .map_or(Role::Column(at), |number| Role::KeyColumn(at, number))
            }),
        };
        roles.push((value, role));
    }
    let is_whole = positions.into_iter().sorted().eq(0..layout.shape().columns.len());
    if is_whole && !key.is_empty() && key.iter().all_unique() { Stencil::cut(json, roles) } else { None }
}

/// Schemas are cached, so the same schema is the same allocation.
#[inline]
fn is_same(a: &Option<Arc<Schema>>, b: &Option<Arc<Schema>>) -> bool {
    a.as_ref().map(Arc::as_ptr) == b.as_ref().map(Arc::as_ptr)
}

/// The same allocation, for values that borrow from another record.
#[inline]
fn emptied<'a>(mut values: Vec<Value<'_>>) -> Vec<Value<'a>> {
    values.clear();
    values.into_iter().map(|_| Value::Null).collect()
}
