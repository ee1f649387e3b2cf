//! Maxwell's JSON.

use std::collections::HashSet;

use super::mysql;
use crate::decode::event::{ChangeEvent, Content, Images, LogPlace, Statement, Style, TypesSent};
use crate::decode::outcome::Skip;
use crate::decode::wire::token::{Fields, Str, Token};
use crate::model::{Error, Op, Result};

enum MessageType {
    Row(Op),
    Other(Skip),
}

/// Whether the message has the fields of one of Maxwell's.
pub fn recognizes(fields: &Fields<'_>) -> bool {
    let is_about_a_table = fields.has("database") && fields.has("ts");
    match message_type(fields) {
        Some(MessageType::Row(_)) => {
            fields.has("database") && fields.has("table") && fields.token("data").is_object()
        }
        Some(MessageType::Other(_)) => is_about_a_table && (fields.has("sql") || fields.has("data")),
        None => false,
    }
}

fn message_type(fields: &Fields<'_>) -> Option<MessageType> {
    Some(match &*fields.text("type") {
        "insert" | "bootstrap-insert" => MessageType::Row(Op::Create),
        "update" => MessageType::Row(Op::Update),
        "delete" => MessageType::Row(Op::Delete),
        "bootstrap-start" | "bootstrap-complete" => MessageType::Other(Skip::Bootstrap),
        "heartbeat" => MessageType::Other(Skip::Heartbeat),
        ddl if ddl.starts_with("table-") || ddl.starts_with("database-") => {
            MessageType::Other(Skip::SchemaChange)
        }
        _ => return None,
    })
}

/// `record_key` names the key's columns if the message does not.
pub fn parse<'a>(fields: &Fields<'a>, record_key: Option<&'a [u8]>) -> Result<Content<'a>> {
    let malformed =
        |what: &str| Error::bad_record(format!("not Maxwell's JSON: {what}"), "Check decode.format");
    let op = match message_type(fields) {
        Some(MessageType::Row(op)) => op,
        Some(MessageType::Other(Skip::SchemaChange)) => {
            // Unlike a row's, a statement's time is in milliseconds.
            let source_ms = fields.token("ts").int().unwrap_or(0);
            return Ok(Content::Statement(Statement {
                sql: fields.text("sql"),
                source: mysql::source_name(fields),
                types: TypesSent::Never,
                place: LogPlace { source_ms, ..LogPlace::default() },
            }));
        }
        Some(MessageType::Other(skip)) => return Ok(Content::Skipped(skip)),
        None => return Err(malformed(&format!("its type is {}", fields.token("type").excerpt()))),
    };
    let mut row = fields.token("data").fields().ok_or_else(|| malformed("`data` is no object"))?;
    let before = fields.token("old");
    // With `output_nulls=false`, a column that has changed and is left out has become NULL.
    let mut nulls = before.fields().unwrap_or_default();
    if !nulls.0.is_empty() {
        let carried: HashSet<&str> = row.names().collect();
        nulls.0.retain(|(name, _)| !carried.contains(&**name));
        row.0.extend(nulls.0.into_iter().map(|(name, _)| (name, Token::Null)));
    }
    let listed = fields.token("primary_key_columns").items();
    let key = listed.map(|names| names.iter().filter_map(|name| name.text().map(Str)).collect());
    let source_ms = fields.token("ts").int().map(|seconds| seconds.saturating_mul(1000));
    Ok(Content::Change(ChangeEvent {
        provenance: None,
        op,
        style: Style::Binlog {
            key: key.or_else(|| key_names(record_key?)).unwrap_or_default(),
            may_be_minimal: true,
        },
        source: mysql::source_name(fields),
        schema: None,
        rows: vec![Images { row, before }],
        place: LogPlace { sent_ms: source_ms, source_ms: source_ms.unwrap_or(0), ..LogPlace::default() },
    }))
}

/// The columns that a key names, in either of its forms: `{"database": "d", "table": "t", "pk.id": 1}`
/// or `["d", "t", [{"id": 1}]]`.
fn key_names(key: &[u8]) -> Option<Vec<Str<'_>>> {
    let key: Token<'_> = serde_json::from_slice(key).ok()?;
    if let Some(fields) = key.fields() {
        let names = fields.names().filter_map(|name| name.strip_prefix("pk."));
        return Some(names.map(|name| Str(name.to_owned().into())).collect());
    }
    let columns = key.items()?.get(2)?.items()?.into_iter().filter_map(Token::fields);
    Some(columns.flat_map(|column| column.0).map(|(name, _)| name).collect())
}
