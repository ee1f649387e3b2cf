//! Canal's JSON, and TiCDC's version of it.

use std::borrow::Cow;
use std::collections::HashMap;

use super::mysql;
use crate::decode::event::{ChangeEvent, Content, Images, Style};
use crate::decode::wire::connect::SchemaCache;
use crate::decode::wire::schema::{Schema, SchemaColumn};
use crate::decode::wire::token::{Fields, Str, Token};
use crate::model::{ColumnType, Encoding, Error, Op, Result};

/// A TiDB timestamp is milliseconds, and then a counter of this many bits.
const TSO_COUNTER_BITS: u32 = 18;

pub fn is_one(fields: &Fields<'_>) -> bool {
    let is_batch = || matches!(fields.token("data"), Token::Json(json) if json.starts_with('['));
    (fields.has("isDdl") && fields.has("type")) || (op(fields).is_some() && is_batch() && fields.has("old"))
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
pub fn message<'a>(fields: &Fields<'a>, schemas: &mut SchemaCache) -> Result<Content<'a>> {
    let malformed = |what: &str| {
        Error::bad_record(
            format!("not Canal's JSON: {what}"),
            "Check decode.format, and the producer's protocol",
        )
    };
    let op = match (op(fields), &*fields.text("type")) {
        (Some(Op::Truncate), _) => Op::Truncate,
        (_, "TIDB_WATERMARK") => return Ok(Content::Passed("watermark")),
        (_, "MHEARTBEAT" | "HEARTBEAT") => return Ok(Content::Passed("heartbeat")),
        _ if matches!(fields.token("isDdl"), Token::Json("true")) => {
            return Ok(Content::Passed("schema_change"));
        }
        // With its DML filter off, Canal also sends the statements behind the rows.
        (_, "QUERY") => return Ok(Content::Passed("statement")),
        (Some(op), _) => op,
        (None, _) => return Err(malformed(&format!("its type is {}", fields.token("type").excerpt()))),
    };
    let tidb = fields.token("_tidb").fields();
    if let Some(tidb) = &tidb
        && (matches!(tidb.token("onlyHandleKey"), Token::Json("true"))
            || !tidb.text("claimCheckLocation").is_empty())
    {
        return Err(Error::bad_record(
            "TiCDC cut this row down to its key, because it was too large",
            "Set large-message-handle-option=none on the changefeed, and raise its max-message-bytes",
        ));
    }
    let mut rows = Vec::new();
    if op != Op::Truncate {
        let mut olds = fields.token("old").items().unwrap_or_default().into_iter();
        // Some imitators put a deleted row in `old`.
        let data =
            fields.token("data").items().or_else(|| (op == Op::Delete).then(|| olds.by_ref().collect()));
        for row in data.filter(|data| !data.is_empty()).ok_or_else(|| malformed("`data` holds no rows"))? {
            let row = row.fields().ok_or_else(|| malformed("a row in `data` is no object"))?;
            rows.push(Images { row, before: olds.next().unwrap_or_default() });
        }
    }
    let commit_ts = tidb.as_ref().and_then(|tidb| tidb.token("commitTs").int());
    let key = fields.token("pkNames").items().unwrap_or_default();
    // TiDB has no minimal row images. Its batches all have the number 0.
    let is_ticdc = tidb.is_some() || fields.token("id").int() == Some(0);
    let types = fields.token("mysqlType");
    let schema = match types {
        // TiCDC lists the types in a new order each time.
        Token::Json(_) if is_ticdc => Some(in_order_of(types, rows.first()).into()),
        Token::Json(text) => Some(Cow::Borrowed(text)),
        _ => None,
    };
    let compile =
        |text: &str| schema_of(Token::Json(text)).ok_or_else(|| malformed("`mysqlType` is no object"));
    let schema = schema.map(|text| schemas.learn(&text, || compile(&text))).transpose()?;
    Ok(Content::Change(ChangeEvent {
        op,
        style: Style::Binlog {
            key: key.iter().filter_map(|name| name.text().map(Str)).collect(),
            may_be_minimal: !is_ticdc,
        },
        names: [Str::default(), fields.text("database"), Str::default(), fields.text("table")],
        schema,
        rows,
        position: commit_ts.unwrap_or(0) as u64,
        sent_ms: fields.token("ts").int(),
        source_ms: commit_ts.map(|ts| ts >> TSO_COUNTER_BITS).or(fields.token("es").int()).unwrap_or(0),
    }))
}

/// The same object, with its members in the row's order and then by name.
fn in_order_of(types: Token<'_>, first: Option<&Images<'_>>) -> String {
    let order: HashMap<&str, usize> = first.iter().flat_map(|images| images.row.names()).zip(0..).collect();
    let mut types = types.fields().unwrap_or_default().0;
    types.sort_by_cached_key(|(name, _)| (order.get(&**name).copied(), name.0.clone()));
    let members =
        types.iter().filter_map(|(name, ty)| Some(format!("{}:{}", Token::Text(name).json()?, ty.json()?)));
    format!("{{{}}}", Vec::from_iter(members).join(","))
}

fn schema_of(types: Token<'_>) -> Option<Schema> {
    let columns = types.fields()?.0.into_iter().map(|(name, ty)| {
        let encoding = mysql::encoding(&ty.text().unwrap_or_default());
        let is_bare = matches!(
            encoding,
            Encoding::Plain(ColumnType::Text | ColumnType::Int16 | ColumnType::Int32 | ColumnType::Int64)
        );
        SchemaColumn { name: name.0.into_owned(), encoding, is_bare }
    });
    Some(Schema { name: None, columns: columns.collect() })
}
