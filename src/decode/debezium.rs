//! The parts of Debezium's envelope and key that Freshet reads.

use std::ffi::CStr;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::connect::Framed;
use super::json::{Fields, Str};
use crate::model::Millis;

pub const NEW_KEY_HEADER: &CStr = c"__debezium.newkey";
pub const OLD_KEY_HEADER: &CStr = c"__debezium.oldkey";
/// Added to keys by Debezium's topic router. It is no column of the table.
pub const ROUTED_KEY_FIELD: &str = "__dbz__physicalTableIdentifier";

#[derive(Deserialize)]
pub struct Envelope<'a> {
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "even_if_null")]
    payload: Option<&'a RawValue>,
    #[serde(borrow)]
    pub before: Option<&'a RawValue>,
    #[serde(borrow)]
    pub after: Option<Fields<'a>>,
    #[serde(borrow)]
    pub source: Option<Source<'a>>,
    #[serde(borrow)]
    pub op: Option<Str<'a>>,
    pub ts_ms: Option<Millis>,
    ddl: Option<IgnoredAny>,
    #[serde(rename = "tableChanges")]
    table_changes: Option<IgnoredAny>,
    #[serde(borrow)]
    status: Option<&'a RawValue>,
}

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

impl Envelope<'_> {
    pub fn is_schema_change(&self) -> bool {
        self.ddl.is_some() || self.table_changes.is_some()
    }

    pub fn is_transaction_boundary(&self) -> bool {
        self.status.is_some_and(|status| matches!(status.get(), "\"BEGIN\"" | "\"END\""))
    }
}

impl<'a> Framed<'a> for Envelope<'a> {
    fn frame(&self) -> Option<(Option<&'a str>, &'a str)> {
        Some((self.schema.map(RawValue::get), self.payload.filter(|_| self.op.is_none())?.get()))
    }
}

impl<'a> Framed<'a> for Fields<'a> {
    fn frame(&self) -> Option<(Option<&'a str>, &'a str)> {
        // A key may well have a column named `payload`, but not one that holds an object.
        let payload = self.get("payload").filter(|payload| payload.starts_with('{') || *payload == "null")?;
        let is_frame = self.names().all(|name| name == "schema" || name == "payload");
        is_frame.then(|| (self.get("schema").filter(|schema| *schema != "null"), payload))
    }
}

#[derive(Default, Deserialize)]
pub struct Source<'a> {
    #[serde(borrow)]
    name: Option<Str<'a>>,
    #[serde(borrow)]
    db: Option<Str<'a>>,
    #[serde(borrow)]
    schema: Option<Str<'a>>,
    #[serde(borrow)]
    table: Option<Str<'a>>,
    pub ts_ms: Option<Millis>,
    #[serde(borrow)]
    lsn: Option<&'a RawValue>,
    #[serde(borrow)]
    file: Option<&'a RawValue>,
    #[serde(borrow)]
    pos: Option<&'a RawValue>,
    #[serde(borrow)]
    row: Option<&'a RawValue>,
    #[serde(borrow)]
    commit_lsn: Option<&'a RawValue>,
    #[serde(borrow)]
    scn: Option<&'a RawValue>,
}

impl Source<'_> {
    /// Server, database, schema and table, each empty if the connector has none.
    pub fn names(&self) -> [&str; 4] {
        [&self.name, &self.db, &self.schema, &self.table].map(|name| name.as_deref().unwrap_or_default())
    }

    /// The source's position as one number. It only breaks ties between partitions within a
    /// millisecond, for changes to one row or around a truncate, which the source's locks keep in
    /// this order. So PostgreSQL's `lsn` will do, and high bits may be dropped.
    pub fn position(&self) -> u64 {
        fn text(raw: Option<&RawValue>) -> Option<&str> {
            Some(raw?.get().trim_matches('"'))
        }
        let number = |raw| text(raw)?.parse::<u64>().ok();
        let mysql = || {
            let file: u64 = text(self.file)?.rsplit('.').next()?.parse().ok()?;
            Some(
                file << 44
                    | (number(self.pos)? & 0xFFFF_FFFF) << 12
                    | number(self.row).unwrap_or(0).min(0xFFF),
            )
        };
        let sql_server = || {
            let mut parts = text(self.commit_lsn)?.split(':').map(|part| u64::from_str_radix(part, 16).ok());
            Some(parts.next()?? << 48 | parts.next()?? << 16 | parts.next()??)
        };
        number(self.lsn).or_else(mysql).or_else(sql_server).or_else(|| number(self.scn)).unwrap_or(0)
    }
}
