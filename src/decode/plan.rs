//! The fast path: a plan takes each value of a Debezium envelope, in JSON or Avro, straight to its column.
//!
//! A plan is compiled from an insert or an update that the plain path has just added. It takes another only if that has
//! the same schema, the same bytes between its values, and the same source table and key columns, so that every decision
//! of the plain path would come out the same. It never refuses a record, and adds nothing unless it adds all of it.

use std::sync::Arc;

use itertools::Itertools;

use super::event::{ChangeEvent, Style};
use super::format::debezium::{Hole, Holes, OLD_KEY_HEADER, Part, Parts};
use super::marks::Marker;
use super::outcome::Decoded;
use super::table::{DecodedRow, Layout};
use super::to_rows::RowMaker;
use super::wire::avro::AvroStencil;
use super::wire::pattern::{Cuttable, Pattern, Payload};
use super::wire::registry::Framed;
use super::wire::stencil::Stencil;
use super::wire::token::Token;
use crate::config::Absent;
use crate::model::{Mark, Op, Record, Shape, TableHash, Value, Version};

pub struct Plan {
    value: Pattern<Role>,
    /// `None` for records with no key. The row holds the key's values too, so only its form is checked.
    key: Option<Pattern<()>>,
    /// The position of the layout that the plan fills.
    layout: usize,
    /// That layout's shape. While another layout holds the position, the plan fits nothing.
    shape: Arc<Shape>,
    table: TableHash,
    is_from_postgres: bool,
    /// Always empty between records. It is kept so that each row can reuse its allocation.
    values: Vec<Value<'static>>,
}

/// What the value in a hole is.
enum Role {
    Column(usize),
    /// A column's position, and its number within the key.
    KeyColumn(usize, usize),
    Other(Part),
}

impl Plan {
    /// Compiles a plan from a record that the plain path has just added to the current layout, and parsed as `event`.
    /// `framed` is its value, if that names its schema in a registry. `None` if such records need the plain path.
    pub fn compile(
        record: &Record<'_>,
        payload: Payload<'_>,
        framed: Option<&Framed<'_>>,
        event: &ChangeEvent<'_>,
        table: TableHash,
        rows: &mut RowMaker,
    ) -> Option<Self> {
        let Style::Debezium { connector, .. } = event.style else { return None };
        // Under `table.key`, the row as it was may show a change of key.
        let may_have_before = rows.keys.declared.is_empty();
        if (!may_have_before && !event.rows[0].before.is_null())
            || rows.tables.settings.absent == Absent::Unchanged
        {
            return None;
        }
        let key = match record.key {
            Some(_) => Some(rows.keys.pattern_of(record)?),
            None => None,
        };
        let layout = rows.tables.layout();
        let value = match payload {
            Payload::Json { text, .. } => Pattern::Json {
                schema: event.schema.clone(),
                stencil: Stencil::cut(text, roles(text, layout, may_have_before)?)?,
            },
            Payload::Framed { id, .. } => {
                let whole = framed?.avro()?;
                Pattern::Avro {
                    id,
                    stencil: AvroStencil::cut(whole, roles(whole, layout, may_have_before)?)?,
                }
            }
        };
        value.has_schema_of(payload).then(|| Self {
            value,
            key,
            layout: rows.tables.current,
            shape: layout.builder.shape().clone(),
            table,
            is_from_postgres: connector.is_text("postgresql"),
            values: Vec::new(),
        })
    }

    /// A quick test of whether [`Self::add`] could take the record.
    #[inline]
    pub fn may_fit(&self, payload: Payload<'_>, rows: &RowMaker) -> bool {
        self.value.has_schema_of(payload)
            && Arc::ptr_eq(&self.shape, rows.tables.layout_at(self.layout).builder.shape())
    }

    /// Adds the record's change, and gives its mark if that is wanted. The payload must have passed [`Self::may_fit`].
    #[inline]
    pub fn add(
        &mut self,
        record: &Record<'_>,
        payload: Payload<'_>,
        rows: &mut RowMaker,
        marking: &mut Option<(&mut Marker, &mut Mark)>,
    ) -> Option<Decoded> {
        self.check_key(record, rows)?;
        let mut values = emptied(std::mem::take(&mut self.values));
        values.resize_with(self.shape.columns.len(), || Value::Null);
        let mut row = DecodedRow::of(values);
        let mut parts = Parts::default();
        self.read(payload, rows, &mut row, &mut parts)?;

        let (op, is_read) = match parts.op {
            Token::Json(r#""u""#) | Token::Text("u") => (Op::Update, false),
            Token::Json(r#""c""#) | Token::Text("c") => (Op::Create, false),
            Token::Json(r#""r""#) | Token::Text("r") => (Op::Create, true),
            _ => return None,
        };
        // The row is half of a change of key, and must inherit the columns that it lacks. The plain path links it.
        if !row.missing.is_empty() && record.headers.last(OLD_KEY_HEADER).is_some() {
            return None;
        }

        let place = parts.source.place(parts.sent_ms);
        if let Some((marker, mark)) = marking {
            let provenance = parts.source.provenance(parts.transaction_id, parts.number);
            **mark = marker.of_envelope(&provenance, self.table, op, place).unwrap_or(Mark::Unmarked);
        }
        rows.tables.current = self.layout;
        let mut version =
            rows.versions.of_message(record, place.sent_ms, Version::position_of(place.position, true));
        version.row = rows.tables.layout().first_number(1);
        rows.tables.push(op, version, &row, None);
        rows.may_be_half = false;
        rows.has_snapshot_rows |= is_read && !parts.source.is_incremental();
        if op == Op::Update && parts.before.is_null() && self.is_from_postgres {
            rows.tables.layout_mut().suspect_nulls(&row);
        }
        self.values = emptied(row.values);
        Some(Decoded::Change(place.source_ms.max(0)))
    }

    #[inline]
    fn check_key(&self, record: &Record<'_>, rows: &RowMaker) -> Option<()> {
        match (&self.key, record.key) {
            (None, None) => Some(()),
            (Some(pattern), Some(bytes)) => {
                let payload =
                    rows.keys.payload_of(bytes, record).filter(|payload| pattern.has_schema_of(*payload))?;
                pattern.read(payload, |(), _| Some(()))
            }
            _ => None,
        }
    }

    #[inline]
    fn read<'a>(
        &'a self,
        payload: Payload<'a>,
        rows: &RowMaker,
        row: &mut DecodedRow<'a>,
        parts: &mut Parts<'a>,
    ) -> Option<()> {
        let layout = rows.tables.layout_at(self.layout);
        let unavailable = &rows.tables.unavailable;
        self.value.read(
            payload,
            #[inline(always)]
            |role, token| match *role {
                Role::Column(at) => layout.read_cell(row, at, token, unavailable),
                Role::KeyColumn(at, number) => {
                    layout.read_cell(row, at, token, unavailable)?;
                    layout.settle_key_column(row, number, token).ok()
                }
                Role::Other(part) => {
                    parts.set(part, token);
                    Some(())
                }
            },
        )
    }
}

/// The holes to cut in an envelope. The fields that name the source table get none, so they must match exactly.
/// `None` unless the row has each of the layout's columns.
fn roles<'a, V: Cuttable<'a>>(envelope: V, layout: &Layout, may_have_before: bool) -> Option<Vec<(V, Role)>> {
    let key = &layout.shape().key;
    let mut roles = Vec::new();
    let mut columns = 0;
    for (value, hole) in Holes::of(envelope).filter(|holes| !holes.has_capture_type)?.values {
        let role = match hole {
            Hole::Naming(_) => continue,
            Hole::Other(Part::Before) if !may_have_before => continue,
            Hole::Other(part) => Role::Other(part),
            Hole::Column(name) => layout.position(&name).map_or(Role::Other(Part::Unused), |at| {
                columns += 1;
                key.iter()
                    .position(|own| *own == at)
                    .map_or(Role::Column(at), |number| Role::KeyColumn(at, number))
            }),
        };
        roles.push((value, role));
    }
    (columns == layout.shape().columns.len() && !key.is_empty() && key.iter().all_unique()).then_some(roles)
}

/// Empties the vector and gives it a new lifetime, keeping its allocation, so that it can borrow from another record.
#[inline]
fn emptied<'a>(mut values: Vec<Value<'_>>) -> Vec<Value<'a>> {
    values.clear();
    values.into_iter().map(|_| Value::Null).collect()
}
