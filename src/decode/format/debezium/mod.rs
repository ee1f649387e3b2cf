//! Debezium's envelope, in JSON or Avro.

mod stencils;

use std::ffi::CStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

pub use self::stencils::Stencils;
use crate::decode::event::{ChangeEvent, Content, Images, Style};
use crate::decode::wire::connect::MaybeWrapped;
use crate::decode::wire::schema::Schema;
use crate::decode::wire::token::{Fields, Str, Token, excerpt};
use crate::model::{Error, Op, Result};

pub const NEW_KEY_HEADER: &CStr = c"__debezium.newkey";
pub const OLD_KEY_HEADER: &CStr = c"__debezium.oldkey";
/// Added to keys by Debezium's topic router. It is no column of the table.
pub const ROUTED_KEY_FIELD: &str = "__dbz__physicalTableIdentifier";

/// Most messages are this, so JSON is parsed straight into it, in one pass.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Envelope<'a> {
    schema: Option<&'a RawValue>,
    #[serde(deserialize_with = "even_if_null")]
    payload: Option<&'a RawValue>,
    before: Token<'a>,
    after: Option<Fields<'a>>,
    source: Option<SourceBlock<'a>>,
    op: Option<Str<'a>>,
    ts_ms: Token<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct SourceBlock<'a> {
    name: Token<'a>,
    db: Token<'a>,
    schema: Token<'a>,
    table: Token<'a>,
    ts_ms: Token<'a>,
    lsn: Token<'a>,
    file: Token<'a>,
    pos: Token<'a>,
    row: Token<'a>,
    commit_lsn: Token<'a>,
    scn: Token<'a>,
}

type SourceField = for<'s, 'a> fn(&'s mut SourceBlock<'a>) -> &'s mut Token<'a>;

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

impl<'a> MaybeWrapped<'a> for Envelope<'a> {
    fn frame(&self) -> Option<(Option<&'a str>, &'a str)> {
        Some((self.schema.map(RawValue::get), self.payload.filter(|_| self.op.is_none())?.get()))
    }
}

impl<'a> Envelope<'a> {
    pub fn of(fields: &Fields<'a>) -> Self {
        Self {
            before: fields.token("before"),
            after: fields.token("after").fields(),
            source: fields.token("source").fields().as_ref().map(SourceBlock::of),
            op: fields.token("op").text().map(Str),
            ts_ms: fields.token("ts_ms"),
            ..Self::default()
        }
    }

    /// A plain row may have a column named `op`, but hardly one of these beside it.
    pub fn is_one(&self) -> bool {
        self.op.is_some() && (self.source.is_some() || self.after.is_some() || self.before.is_object())
    }

    pub fn into_message(self, schema: Option<Arc<Schema>>) -> Result<Content<'a>> {
        let op = match self.op.as_deref() {
            Some("c" | "r") => Op::Create,
            Some("u") => Op::Update,
            Some("d") => Op::Delete,
            Some("t") => Op::Truncate,
            Some("m") => return Ok(Content::Passed("logical_message")),
            Some(other) => {
                return Err(Error::bad_record(
                    format!("unknown op {:?}", excerpt(other)),
                    "Send c, r, u, d or t",
                ));
            }
            None => {
                return Err(Error::bad_record(
                    "not a Debezium change: it has no `op`",
                    "Set decode.format to the format that the producer sends",
                ));
            }
        };
        let row = match op {
            Op::Truncate => None,
            Op::Delete => Some(self.before.fields().unwrap_or_default()),
            Op::Create | Op::Update => Some(self.after.ok_or_else(|| {
                Error::bad_record(
                    "the change has no row in `after`",
                    "Have the connector send whole rows; MongoDB's documents need ExtractNewDocumentState",
                )
            })?),
        };
        let source = self.source.unwrap_or_default();
        Ok(Content::Change(ChangeEvent {
            op,
            style: Style::Debezium,
            names: [source.name, source.db, source.schema, source.table]
                .map(|name| Str(name.text().unwrap_or_default())),
            schema,
            rows: Vec::from_iter(row.map(|row| Images { row, before: self.before })),
            position: source.position(),
            sent_ms: self.ts_ms.int(),
            source_ms: source.ts_ms.int().unwrap_or(0),
        }))
    }
}

/// The label of one of Debezium's messages that have no `op`.
pub fn notice(fields: &Fields<'_>) -> Option<&'static str> {
    if (fields.has("ddl") || fields.has("tableChanges")) && fields.token("source").is_object() {
        Some("schema_change")
    } else if matches!(&*fields.text("status"), "BEGIN" | "END")
        && fields.has("event_count")
        && fields.has_only(&["status", "id", "event_count", "data_collections", "ts_ms"])
    {
        Some("transaction")
    } else {
        (fields.has("ts_ms") && fields.has_only(&["ts_ms", "ts_us", "ts_ns", "source"]))
            .then_some("heartbeat")
    }
}

impl<'a> SourceBlock<'a> {
    fn of(fields: &Fields<'a>) -> Self {
        let mut source = Self::default();
        for (name, token) in &fields.0 {
            Self::field(name).into_iter().for_each(|field| *field(&mut source) = *token);
        }
        source
    }

    fn field(name: &str) -> Option<SourceField> {
        Some(match name {
            "name" => |source| &mut source.name,
            "db" => |source| &mut source.db,
            "schema" => |source| &mut source.schema,
            "table" => |source| &mut source.table,
            "ts_ms" => |source| &mut source.ts_ms,
            "lsn" => |source| &mut source.lsn,
            "file" => |source| &mut source.file,
            "pos" => |source| &mut source.pos,
            "row" => |source| &mut source.row,
            "commit_lsn" => |source| &mut source.commit_lsn,
            "scn" => |source| &mut source.scn,
            _ => return None,
        })
    }

    /// The source's position as one number. It only breaks ties between partitions within a
    /// millisecond, for changes to one row or around a truncate, which the source's locks keep in
    /// this order. So PostgreSQL's `lsn` will do, and high bits may be dropped.
    fn position(&self) -> u64 {
        let number = |token: Token<'_>| token.int().map(|number| number as u64);
        let mysql = || {
            let file: u64 = self.file.text()?.rsplit('.').next()?.parse().ok()?;
            Some(
                file << 44
                    | (number(self.pos)? & 0xFFFF_FFFF) << 12
                    | number(self.row).unwrap_or(0).min(0xFFF),
            )
        };
        let sql_server = || {
            let lsn = self.commit_lsn.text()?;
            let mut parts = lsn.split(':').map(|part| u64::from_str_radix(part, 16).ok());
            Some(parts.next()?? << 48 | parts.next()?? << 16 | parts.next()??)
        };
        number(self.lsn).or_else(mysql).or_else(sql_server).or_else(|| number(self.scn)).unwrap_or(0)
    }
}
