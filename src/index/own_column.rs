//! What sets a column that the user made apart from one that Freshet would make.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use crate::model::temporal::{self, INFINITY, NEG_INFINITY};
use crate::model::{ColumnType, Unit, Value};

/// The default describes a column that takes the source's values as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct OwnColumn {
    /// The database computes it, so it is neither written nor compared.
    pub is_generated: bool,
    pub capacity: Option<Capacity>,
    pub spelling: Option<Spelling>,
}

/// A limit beyond which the database would round or cut a value, with no error. For an array it is the elements'.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Capacity {
    Float {
        /// How many significant digits always survive.
        digits: usize,
        /// Whether every 64-bit integer survives all the same.
        keeps_integers: bool,
    },
    /// Digits after a number's point. A negative scale rounds to tens, hundreds and so on.
    Scale(i32),
    /// Digits after the point of a time's seconds.
    SecondDigits(u32),
    Characters(usize),
    /// A day, without a time.
    Date,
}

/// How a column spells values that the database cannot cast to its type, or would cast otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spelling {
    /// A time as the number that the messages have for it: days for a date, and otherwise this unit.
    Count(Unit),
    /// A timestamp as ISO 8601 text.
    Iso,
    /// A JSON object as PostgreSQL's `hstore`.
    Hstore,
    /// Debezium's struct of `x` and `y` as PostgreSQL's `point`.
    Point,
    /// Debezium's struct of `wkb` and `srid` as PostGIS's `geometry` or `geography`.
    Geometry,
}

impl Spelling {
    /// The text that the database reads as the column's value. A value that has no such spelling is left as it
    /// is, for the database to refuse.
    pub fn write<'a>(self, ty: &ColumnType, value: Value<'a>) -> Value<'a> {
        let value = ty.widened(value);
        let spelled = match (self, &value) {
            (Self::Count(unit), _) => count(ty, &value, unit).map(|count| count.to_string()),
            (Self::Hstore, Value::Text(json)) => hstore(json),
            (Self::Point, Value::Text(json)) => point(json),
            (Self::Geometry, Value::Text(json)) => geometry(json),
            _ => None,
        };
        spelled.map_or_else(|| ty.readable(value), Value::from)
    }

    /// Undoes [`Self::write`] for a count. The dialect's own SQL reads the other spellings back.
    pub fn read(self, ty: &ColumnType, stored: Value<'static>) -> Value<'static> {
        let (Self::Count(unit), &Value::Int(count)) = (self, &stored) else { return stored };
        let nanos = i128::from(count) * unit.nanos();
        let saturated = |number: i128| number.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        match ty {
            ColumnType::Time | ColumnType::Interval => temporal::time_text(nanos).into(),
            ColumnType::TimestampNanos => temporal::timestamp_nanos_text(saturated(nanos)).into(),
            ColumnType::Date => stored,
            _ => saturated(nanos / 1000).into(),
        }
    }
}

fn count(ty: &ColumnType, value: &Value<'_>, unit: Unit) -> Option<i128> {
    let nanos = match (ty, value) {
        (ColumnType::Date, &Value::Int(count)) | (_, &Value::Int(count @ (INFINITY | NEG_INFINITY))) => {
            return Some(count.into());
        }
        (_, &Value::Int(micros)) => i128::from(micros) * 1000,
        (ColumnType::TimestampNanos, Value::Text(text)) => temporal::parse_timestamp_nanos(text)?,
        (_, Value::Text(text)) => temporal::parse_time(text)?,
        _ => return None,
    };
    Some(nanos / unit.nanos())
}

fn hstore(json: &str) -> Option<String> {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
    let pair = |(key, value): (&String, &Json)| match value {
        Json::Null => Some(format!("{}=>NULL", quoted(key))),
        value => Some(format!("{}=>{}", quoted(key), quoted(value.as_str()?))),
    };
    let object: serde_json::Map<String, Json> = serde_json::from_str(json).ok()?;
    Some(object.iter().map(pair).collect::<Option<Vec<_>>>()?.join(", "))
}

fn point(json: &str) -> Option<String> {
    let object: HashMap<&str, &RawValue> = serde_json::from_str(json).ok()?;
    // An infinite coordinate comes in quotes.
    let [x, y] = [object.get("x")?, object.get("y")?].map(|number| number.get().trim_matches('"'));
    Some(format!("({x},{y})"))
}

/// The WKB from a PostgreSQL source holds its SRID, and has a flag that says so. That from MySQL needs it put in front.
fn geometry(json: &str) -> Option<String> {
    const HAS_SRID: u8 = 0x20;
    let object: Json = serde_json::from_str(json).ok()?;
    let bytes = BASE64_STANDARD.decode(object["wkb"].as_str()?).ok()?;
    let is_little_endian = *bytes.first()? == 1;
    let flags = bytes.get(if is_little_endian { 4 } else { 1 })?;
    Some(match object["srid"].as_i64() {
        Some(srid) if flags & HAS_SRID == 0 => format!("SRID={srid};{}", hex::encode(&bytes)),
        _ => hex::encode(&bytes),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_geometry_gets_its_srid_once_and_other_json_is_left_for_postgis_to_read() {
        let point = "000000000000f03f0000000000000040";
        let struct_of = |head: &str, srid: Json| {
            let wkb = BASE64_STANDARD.encode(hex::decode(format!("{head}{point}")).unwrap());
            serde_json::json!({"wkb": wkb, "srid": srid}).to_string()
        };
        let geo_json = r#"{"type":"Point","coordinates":[1,2]}"#;
        for (json, text) in [
            (struct_of("0101000000", Json::Null), format!("0101000000{point}")),
            (struct_of("0101000000", 4326.into()), format!("SRID=4326;0101000000{point}")),
            (struct_of("0101000020e6100000", 4326.into()), format!("0101000020e6100000{point}")),
            (geo_json.to_owned(), geo_json.to_owned()),
        ] {
            assert_eq!(Spelling::Geometry.write(&ColumnType::Json, json.into()), text.into());
        }
    }

    #[test]
    fn a_count_is_read_back_as_the_time_that_it_was_made_from() {
        use ColumnType::*;
        for (ty, unit, time, count) in [
            (Date, Unit::Millis, Value::Int(-3), "-3"),
            (Timestamp, Unit::Millis, Value::Int(-1000), "-1"),
            (Timestamp, Unit::Millis, Value::Int(INFINITY), "9223372036854775807"),
            (Timestamp, Unit::Micros, Value::Int(253_402_300_799_999_999), "253402300799999999"),
            (TimestampNanos, Unit::Nanos, "1969-12-31T23:59:59.9999999".into(), "-100"),
            (Time, Unit::Millis, "01:00:00.25".into(), "3600250"),
            (Interval, Unit::Micros, "-30:00:00.000001".into(), "-108000000001"),
        ] {
            let spelling = Spelling::Count(unit);
            assert_eq!(spelling.write(&ty, time.clone()), count.into());
            assert_eq!(spelling.read(&ty, Value::Int(count.parse().unwrap())), time);
        }
    }
}
