//! Debezium's envelope, and the messages that it sends beside envelopes.

use std::ffi::CStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::decode::event::{ChangeEvent, Content, Images, LogPlace, Provenance, Style};
use crate::decode::outcome::Skip;
use crate::decode::source_name::SourceName;
use crate::decode::wire::connect::{Frame, MaybeWrapped};
use crate::decode::wire::limits::excerpt;
use crate::decode::wire::schema::Schema;
use crate::decode::wire::token::{Fields, Str, Token};
use crate::model::{Error, Op, Result};

/// In a change of key, the delete carries the new key in this header.
pub const NEW_KEY_HEADER: &CStr = c"__debezium.newkey";
/// In a change of key, the create carries the old key in this header.
pub const OLD_KEY_HEADER: &CStr = c"__debezium.oldkey";
/// The fields of an envelope's `transaction` that name the transaction, and number the change within it.
pub(super) const TRANSACTION_ID: &str = "id";
pub(super) const TRANSACTION_NUMBER: &str = "data_collection_order";

/// Most messages are envelopes, so JSON is parsed straight into this, in one pass. `schema` and `payload` are
/// set only if the JSON turns out to be Connect's frame around the envelope.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Envelope<'a> {
    pub(super) schema: Option<&'a RawValue>,
    #[serde(deserialize_with = "even_if_null")]
    pub(super) payload: Option<&'a RawValue>,
    pub(super) before: Token<'a>,
    pub(super) after: Option<Fields<'a>>,
    pub(super) source: Option<SourceBlock<'a>>,
    pub(super) op: Option<Str<'a>>,
    pub(super) ts_ms: Token<'a>,
    /// A row that is no envelope may have any value under this name, so it is opened only when it is needed.
    pub(super) transaction: Token<'a>,
    /// A stencil picks these two out of `transaction`, and leaves that NULL.
    #[serde(skip)]
    pub(super) transaction_id: Token<'a>,
    #[serde(skip)]
    pub(super) number: Token<'a>,
}

/// The fields of `source` that Freshet uses, from all connectors together.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct SourceBlock<'a> {
    connector: Token<'a>,
    name: Token<'a>,
    db: Token<'a>,
    keyspace: Token<'a>,
    schema: Token<'a>,
    table: Token<'a>,
    ts_ms: Token<'a>,
    lsn: Token<'a>,
    file: Token<'a>,
    pos: Token<'a>,
    row: Token<'a>,
    commit_lsn: Token<'a>,
    scn: Token<'a>,
    value_capture_type: Token<'a>,
    version: Token<'a>,
    snapshot: Token<'a>,
    sequence: Token<'a>,
    gtid: Token<'a>,
}

/// Picks one field of a [`SourceBlock`].
pub type SourceField = for<'s, 'a> fn(&'s mut SourceBlock<'a>) -> &'s mut Token<'a>;

/// Tells `null` from an absent field, since a frame whose payload is `null` is a tombstone.
fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

impl<'a> MaybeWrapped<'a> for Envelope<'a> {
    fn frame(&self) -> Option<Frame<'a>> {
        if self.op.is_some() {
            return None;
        }
        Some(Frame { schema: self.schema.map(RawValue::get), payload: self.payload?.get() })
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
            transaction: fields.token("transaction"),
            ..Self::default()
        }
    }

    /// Whether this is really an envelope. A plain row may have a column named `op`, but hardly an object
    /// named `source`, `after` or `before` beside it.
    pub fn is_genuine(&self) -> bool {
        self.op.is_some() && (self.source.is_some() || self.after.is_some() || self.before.is_object())
    }

    pub fn into_content(self, schema: Option<Arc<Schema>>, with_provenance: bool) -> Result<Content<'a>> {
        let op = match self.op.as_deref() {
            Some("c" | "r") => Op::Create,
            Some("u") => Op::Update,
            Some("d") => Op::Delete,
            Some("t") => Op::Truncate,
            Some("m") => return Ok(Content::Skipped(Skip::LogicalMessage)),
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
        if schema.as_ref().is_some_and(|schema| schema.lacks_op) {
            return Err(Error::bad_record(
                "it is an envelope, and its schema lists no `op`",
                "Correct the producer's schema",
            ));
        }
        let rows = match (op, self.after) {
            (Op::Truncate | Op::Evict | Op::Amend | Op::Alter, _) => Vec::new(),
            (Op::Delete, _) => {
                vec![Images { row: self.before.fields().unwrap_or_default(), before: self.before }]
            }
            (Op::Create | Op::Update, Some(row)) => vec![Images { row, before: self.before }],
            (Op::Create | Op::Update, None) => {
                return Err(Error::bad_record(
                    "the change has no row in `after`",
                    "Have the connector send whole rows; MongoDB's documents need ExtractNewDocumentState",
                ));
            }
        };
        let source = self.source.unwrap_or_default();
        let is_snapshot = self.op.as_deref() == Some("r") && !source.is_incremental();
        let mut lacks_large_values = false;
        if op == Op::Update {
            source.check_whole(&rows[0].row)?;
            lacks_large_values = self.before.is_null() && source.connector.is_text("postgresql");
        }
        let provenance = with_provenance.then(|| {
            Box::new(match self.transaction.fields() {
                Some(fields) => {
                    source.provenance(fields.token(TRANSACTION_ID), fields.token(TRANSACTION_NUMBER))
                }
                None => source.provenance(self.transaction_id, self.number),
            })
        });
        Ok(Content::Change(ChangeEvent {
            op,
            style: Style::Debezium { lacks_large_values, connector: source.connector, is_snapshot },
            source: SourceName {
                server: source.name,
                database: source.database(),
                schema: source.schema,
                table: source.table,
            }
            .map(|name| Str(name.text().unwrap_or_default())),
            schema,
            rows,
            place: source.place(self.ts_ms),
            provenance,
        }))
    }
}

/// Recognises those of Debezium's messages that have no `op` and change no row.
pub fn skip_reason(fields: &Fields<'_>) -> Option<Skip> {
    if (fields.has("ddl") || fields.has("tableChanges")) && fields.token("source").is_object() {
        Some(Skip::SchemaChange)
    } else if matches!(&*fields.text("status"), "BEGIN" | "END")
        && fields.has("event_count")
        && fields.has_only(&["status", "id", "event_count", "data_collections", "ts_ms"])
    {
        Some(Skip::Transaction)
    } else if fields.has("ts_ms") && fields.has_only(&["ts_ms", "ts_us", "ts_ns", "source"]) {
        Some(Skip::Heartbeat)
    } else {
        None
    }
}

impl<'a> SourceBlock<'a> {
    fn of(fields: &Fields<'a>) -> Self {
        let mut source = Self::default();
        for (name, token) in &fields.0 {
            if let Some(field) = Self::field(name) {
                *field(&mut source) = *token;
            }
        }
        source
    }

    pub(super) fn field(name: &str) -> Option<SourceField> {
        Some(match name {
            "connector" => |source| &mut source.connector,
            "name" => |source| &mut source.name,
            "db" => |source| &mut source.db,
            "keyspace" => |source| &mut source.keyspace,
            "schema" => |source| &mut source.schema,
            "table" => |source| &mut source.table,
            "ts_ms" => |source| &mut source.ts_ms,
            "lsn" => |source| &mut source.lsn,
            "file" => |source| &mut source.file,
            "pos" => |source| &mut source.pos,
            "row" => |source| &mut source.row,
            "commit_lsn" => |source| &mut source.commit_lsn,
            "scn" => |source| &mut source.scn,
            "value_capture_type" => |source| &mut source.value_capture_type,
            "version" => |source| &mut source.version,
            "snapshot" => |source| &mut source.snapshot,
            "sequence" => |source| &mut source.sequence,
            "gtid" => |source| &mut source.gtid,
            _ => return None,
        })
    }

    /// Whether the row is from an incremental snapshot, which runs beside the stream, perhaps for days.
    pub fn is_incremental(&self) -> bool {
        self.snapshot.is_text("incremental")
    }

    /// `sent_ms` is the envelope's own `ts_ms`.
    #[inline]
    pub fn place(&self, sent_ms: Token<'_>) -> LogPlace {
        LogPlace {
            position: self.position(),
            is_tso: false,
            sent_ms: sent_ms.int(),
            source_ms: self.ts_ms.int().unwrap_or(0),
        }
    }

    #[inline]
    pub fn provenance(&self, transaction_id: Token<'a>, number: Token<'a>) -> Provenance<'a> {
        let Self { version, snapshot, sequence, gtid, file, pos, .. } = *self;
        Provenance { transaction_id, number, version, snapshot, sequence, gtid, file, pos }
    }

    /// Vitess leaves `db` empty, and names its keyspace instead.
    fn database(&self) -> Token<'a> {
        if self.keyspace.is_null() || self.db.text().is_some_and(|db| !db.is_empty()) {
            self.db
        } else {
            self.keyspace
        }
    }

    /// Unless its change stream captures whole rows, Spanner sends NULL for each column that an update left alone.
    fn check_whole(&self, row: &Fields<'_>) -> Result<()> {
        match self.value_capture_type.text().as_deref() {
            Some(capture @ ("OLD_AND_NEW_VALUES" | "NEW_VALUES"))
                if row.0.iter().any(|(_, token)| token.is_null()) =>
            {
                Err(Error::bad_record(
                    format!(
                        "under Spanner's value_capture_type {capture}, a NULL in an update cannot be told from a \
                         column that it left alone"
                    ),
                    "Set the change stream's value_capture_type to NEW_ROW, and capture the table afresh",
                ))
            }
            _ => Ok(()),
        }
    }

    /// The change's position in the source's log as one number, or 0 if the message gives none.
    ///
    /// It only breaks ties between partitions within one millisecond, among changes to one row or around a
    /// truncate. The source's locks keep those in log order, so the position of the change serves as well as
    /// that of its commit, and high bits may be dropped.
    #[inline]
    fn position(&self) -> u64 {
        unsigned(self.lsn)
            .or_else(|| self.mysql_position())
            .or_else(|| self.sql_server_position())
            .or_else(|| unsigned(self.scn))
            .unwrap_or(0)
    }

    /// 20 bits for the binlog file's number, 32 for the place in the file, and 12 for the row in the event.
    fn mysql_position(&self) -> Option<u64> {
        let file: u64 = self.file.text()?.rsplit('.').next()?.parse().ok()?;
        let place = unsigned(self.pos)? & 0xFFFF_FFFF;
        let row = unsigned(self.row).unwrap_or(0).min(0xFFF);
        Some(file << 44 | place << 12 | row)
    }

    /// From an LSN such as `00000027:00000758:0005`.
    fn sql_server_position(&self) -> Option<u64> {
        let lsn = self.commit_lsn.text()?;
        let mut parts = lsn.split(':');
        let mut next_part = || u64::from_str_radix(parts.next()?, 16).ok();
        let file = next_part()?;
        let block = next_part()?;
        let slot = next_part()?;
        Some(file << 48 | block << 16 | slot)
    }
}

fn unsigned(token: Token<'_>) -> Option<u64> {
    token.int().map(|number| number as u64)
}
