//! Messages that are just the row: plain upserts, and Debezium's after `ExtractNewRecordState`.

use std::sync::Arc;

use crate::config::Format;
use crate::decode::event::{ChangeEvent, Content, Images, LogPlace, Style};
use crate::decode::source_name::SourceName;
use crate::decode::wire::schema::Schema;
use crate::decode::wire::token::{Fields, Str, Token};
use crate::model::Op;

/// What `add.fields` can copy from the envelope and its `source`, less the `__` that it puts in front.
const ADDED: [&str; 26] = [
    "op",
    "deleted",
    "table",
    "db",
    "schema",
    "name",
    "connector",
    "version",
    "snapshot",
    "ts_ms",
    "ts_us",
    "ts_ns",
    "lsn",
    "txId",
    "xmin",
    "sequence",
    "file",
    "pos",
    "row",
    "gtid",
    "server_id",
    "thread",
    "scn",
    "commit_lsn",
    "change_lsn",
    "event_serial_no",
];

/// Whether a field is Debezium's own, and no column of the source.
pub fn is_added(name: &str) -> bool {
    name.strip_prefix("__").is_some_and(|name| {
        ADDED.contains(&name) || name.starts_with("source_") || name.starts_with("transaction_")
    })
}

/// Whether the row shows that Debezium wrote it: a field that it adds, or a schema that it has named.
pub fn is_flattened(fields: &Fields<'_>, schema: Option<&Schema>) -> bool {
    fields.names().any(is_added) || schema_path(schema).is_some()
}

/// `server.schema.table`, if the value's schema is named as Debezium names them.
fn schema_path(schema: Option<&Schema>) -> Option<&str> {
    schema?.name.as_deref()?.strip_suffix(".Value")
}

/// Any object is a row, so this cannot fail. In the format `Flattened`, the fields that Debezium adds say what
/// happened and to which table. Otherwise it is an upsert, to the table that the schema or the topic names. The
/// format `Auto` means that the message showed no sign of any producer.
pub fn parse<'a>(row: Fields<'a>, schema: Option<Arc<Schema>>, topic: &str, format: Format) -> Content<'a> {
    let mut added = Fields::default();
    if format == Format::Flattened {
        added.0.extend(row.0.iter().filter(|(name, _)| is_added(name)).cloned());
    }
    // A field of the envelope's `source` is added as `__NAME` or as `__source_NAME`.
    let of_source = |name: &str| {
        let named = |(field, _): &&(Str<'_>, Token<'a>)| field[2..].trim_start_matches("source_") == name;
        added.0.iter().find(named).map_or(Token::Null, |(_, token)| *token)
    };
    let name = |field: &str, otherwise: &str| {
        Str(of_source(field).text().unwrap_or_else(|| otherwise.to_owned().into()))
    };
    let path = SourceName::of_path(schema_path(schema.as_deref()).unwrap_or(topic));
    let op = match &*added.text("__op") {
        _ if added.token("__deleted").scalar().is_some_and(|deleted| deleted == "true") => Op::Delete,
        "d" => Op::Delete,
        "c" | "r" => Op::Create,
        _ => Op::Update,
    };
    Content::Change(ChangeEvent {
        provenance: None,
        op,
        style: Style::Flat { is_guess: format == Format::Auto },
        source: SourceName {
            server: Str::default(),
            database: name("db", path.schema),
            schema: name("schema", path.schema),
            table: name("table", path.table),
        },
        place: LogPlace {
            is_tso: false,
            position: of_source("lsn").int().unwrap_or(0) as u64,
            sent_ms: added.token("__ts_ms").int(),
            source_ms: added.token("__source_ts_ms").int().unwrap_or(0),
        },
        rows: vec![Images { row, before: Token::Null }],
        schema,
    })
}
