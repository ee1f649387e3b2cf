//! Canal's JSON, and TiCDC's version of it.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;

use super::mysql;
use crate::decode::event::{ChangeEvent, Content, Images, LogPlace, Statement, Style, TypesSent};
use crate::decode::outcome::Skip;
use crate::decode::wire::connect::SchemaCache;
use crate::decode::wire::schema::{Schema, SchemaColumn};
use crate::decode::wire::token::{Fields, Str, Token};
use crate::model::{ColumnType, Encoding, Error, Op, Result, SourcePosition};

/// Whether the message has the fields of one of Canal's.
pub fn recognizes(fields: &Fields<'_>) -> bool {
    let is_batch = |name: &str| matches!(fields.token(name), Token::Json(json) if json.starts_with('['));
    let has_rows = |op: Op| is_batch("data") || (op == Op::Delete && is_batch("old"));
    (fields.has("isDdl") && fields.has("type"))
        || (fields.has("data") && fields.has("old") && op(fields).is_some_and(has_rows))
}

fn op(fields: &Fields<'_>) -> Option<Op> {
    match &*fields.text("type") {
        // INIT is what Alibaba's DTS calls a snapshot's rows.
        "INSERT" | "INIT" => Some(Op::Create),
        "UPDATE" => Some(Op::Update),
        "DELETE" => Some(Op::Delete),
        "TRUNCATE" => Some(Op::Truncate),
        _ => None,
    }
}

/// Changes that TiCDC sends again, below a watermark, are applied like any others. Dropping them would
/// depend on which lane had seen the watermark, and a replay that is only partly dropped leaves old rows.
pub fn parse<'a>(
    fields: &Fields<'a>,
    schemas: &mut SchemaCache,
    message_bytes: usize,
) -> Result<Content<'a>> {
    let tidb = fields.token("_tidb").fields();
    let tso = tidb.as_ref().and_then(|tidb| tidb.token("commitTs").int()).map(|tso| tso as u64);
    let place = LogPlace {
        position: tso.unwrap_or(0),
        is_tso: tso.is_some(),
        sent_ms: fields.token("ts").int(),
        source_ms: tso.map(SourcePosition::time_of_tso).or(fields.token("es").int()).unwrap_or(0),
    };
    // Without its extension field, TiCDC is known by numbering every batch 0.
    let is_ticdc = tidb.is_some() || fields.token("id").int() == Some(0);
    match &*fields.text("type") {
        // A truncate is DDL too, but it changes rows.
        "TRUNCATE" => {}
        "TIDB_WATERMARK" => {
            let tso = tidb.and_then(|tidb| tidb.token("watermarkTs").int());
            return Ok(Content::Watermark(tso.map(|tso| tso as u64)));
        }
        "MHEARTBEAT" | "HEARTBEAT" => return Ok(Content::Skipped(Skip::Heartbeat)),
        _ if matches!(fields.token("isDdl"), Token::Json("true")) => {
            return Ok(Content::Statement(Statement {
                sql: fields.text("sql"),
                source: mysql::source_name(fields),
                types: if is_ticdc { TypesSent::ByName } else { TypesSent::InFull },
                place,
            }));
        }
        // With its DML filter off, Canal also sends the statements behind the rows.
        "QUERY" => return Ok(Content::Skipped(Skip::Statement)),
        _ => {}
    }
    let Some(op) = op(fields) else {
        return Err(malformed(&format!("its type is {}", fields.token("type").excerpt())));
    };
    if let Some(tidb) = &tidb
        && (matches!(tidb.token("onlyHandleKey"), Token::Json("true"))
            || !tidb.text("claimCheckLocation").is_empty())
    {
        return Err(Error::bad_record(
            "TiCDC cut this row down to its key, because it was too large",
            "Set large-message-handle-option=none on the changefeed, and raise its max-message-bytes",
        ));
    }
    let rows = if op == Op::Truncate { Vec::new() } else { rows(fields, op, message_bytes)? };
    let key = fields.token("pkNames").items().unwrap_or_default();
    let schema = match fields.token("mysqlType") {
        // TiCDC lists the types in a new order each time, which would make each message a new schema.
        types @ Token::Json(_) if is_ticdc => Some(learn(schemas, &in_order_of(types, rows.first()))?),
        Token::Json(types) => Some(learn(schemas, types)?),
        _ => None,
    };
    Ok(Content::Change(ChangeEvent {
        op,
        style: Style::Binlog {
            key: key.iter().filter_map(|name| name.text().map(Str)).collect(),
            // TiDB has no minimal row images.
            may_be_minimal: !is_ticdc,
        },
        source: mysql::source_name(fields),
        schema,
        rows,
        place,
        provenance: None,
    }))
}

fn malformed(what: &str) -> Error {
    Error::bad_record(format!("not Canal's JSON: {what}"), "Check decode.format, and the producer's protocol")
}

/// Pairs each row of `data` with the one at the same place in `old`.
fn rows<'a>(fields: &Fields<'a>, op: Op, message_bytes: usize) -> Result<Vec<Images<'a>>> {
    // All rows are held at once, and take far more memory than their text if their values are short.
    let budget = message_bytes.max(1 << 20);
    let (max_rows, max_values) = (budget / 1024, budget / 128);
    let too_many = |what: &str, max: usize| {
        Error::bad_record(
            format!("the message has more than {max} {what}"),
            "Have the producer send fewer rows at once. Or raise decode.max.message.size, and memory.limit with it",
        )
    };
    if ["data", "old"].iter().any(|name| fields.token(name).has_more_items_than(max_rows)) {
        return Err(too_many("rows", max_rows));
    }
    let mut olds = fields.token("old").items().unwrap_or_default().into_iter();
    let data = match fields.token("data").items() {
        Some(data) => data,
        // Some producers that imitate Canal put a deleted row in `old`.
        None if op == Op::Delete => olds.by_ref().collect(),
        None => Vec::new(),
    };
    if data.is_empty() {
        return Err(malformed("`data` holds no rows"));
    }
    let mut rows = Vec::with_capacity(data.len());
    let mut values = 0;
    for row in data {
        let mut row = row.fields().ok_or_else(|| malformed("a row in `data` is no object"))?;
        values += row.0.len();
        if values > max_values {
            return Err(too_many("values", max_values));
        }
        if !rows.is_empty() {
            row.0.shrink_to_fit();
        }
        rows.push(Images { row, before: olds.next().unwrap_or_default() });
    }
    Ok(rows)
}

fn learn(schemas: &mut SchemaCache, types: &str) -> Result<Arc<Schema>> {
    schemas
        .learn(types, || schema_of(Token::Json(types)).ok_or_else(|| malformed("`mysqlType` is no object")))
}

/// The object `types` with its members in a fixed order: those that the row lacks by name, and then the
/// others as the row has them.
fn in_order_of(types: Token<'_>, first: Option<&Images<'_>>) -> String {
    let order: HashMap<&str, usize> = first.iter().flat_map(|images| images.row.names()).zip(0..).collect();
    let mut types = types.fields().unwrap_or_default().0;
    types.sort_by_cached_key(|(name, _)| (order.get(&**name).copied(), name.0.clone()));
    let mut members =
        types.iter().filter_map(|(name, ty)| Some(format!("{}:{}", Token::Text(name).json()?, ty.json()?)));
    format!("{{{}}}", members.join(","))
}

/// Compiles `mysqlType`, which maps each column to its declaration.
fn schema_of(types: Token<'_>) -> Option<Schema> {
    let columns = types.fields()?.0.into_iter().map(|(name, ty)| {
        let encoding = mysql::encoding(&ty.text().unwrap_or_default());
        let is_bare = matches!(
            encoding,
            Encoding::Plain(ColumnType::Text | ColumnType::Int16 | ColumnType::Int32 | ColumnType::Int64)
        );
        SchemaColumn {
            name: name.0.into_owned(),
            encoding,
            is_bare,
            lacks_placeholder: false,
            is_required: false,
            default: None,
            nature: None,
        }
    });
    Some(Schema { name: None, columns: columns.collect(), lacks_op: false })
}
