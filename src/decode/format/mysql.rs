//! MySQL's tables and column types, as the producers that read its binlog name them, and how Canal and TiCDC write
//! values of those types.

use crate::decode::source_name::SourceName;
use crate::decode::wire::schema::warn_once;
use crate::decode::wire::token::{Fields, Str};
use crate::model::{BinaryText, ColumnType, Encoding, Unit};

/// The table that a message of Canal's, TiCDC's or Maxwell's is about.
pub fn source_name<'a>(message: &Fields<'a>) -> SourceName<Str<'a>> {
    SourceName { database: message.text("database"), table: message.text("table"), ..SourceName::default() }
}

/// The encoding for a declaration such as `bigint(20) unsigned` or `enum('a','b')`. An unknown type is text.
pub fn encoding(declaration: &str) -> Encoding {
    known_encoding(declaration).unwrap_or_else(|| {
        warn_once(declaration.split(['(', ' ']).next().unwrap_or_default());
        Encoding::Plain(ColumnType::Text)
    })
}

pub fn known_encoding(declaration: &str) -> Option<Encoding> {
    use ColumnType::*;
    use Encoding::Plain;
    let (name, rest) = declaration.split_at(declaration.find(['(', ' ']).unwrap_or(declaration.len()));
    let (arguments, flags) = rest
        .rsplit_once(')')
        .map_or(("", rest), |(inside, flags)| (inside.trim_start_matches([' ', '(']), flags));
    let is_unsigned = flags.to_ascii_lowercase().contains("unsigned");
    Some(match (name.to_ascii_lowercase().as_str(), is_unsigned) {
        // BOOLEAN is only a name for TINYINT(1), which holds more than 0 and 1.
        ("tinyint" | "bool" | "boolean", _) | ("smallint", false) => Plain(Int16),
        ("smallint" | "mediumint" | "year", _) | ("int" | "integer", false) => Plain(Int32),
        ("int" | "integer", true) | ("bigint", false) => Plain(Int64),
        ("bigint" | "serial", _) => Encoding::Unsigned,
        ("float", _) => Plain(Float32),
        ("double" | "real", _) => Plain(Float64),
        ("decimal" | "numeric" | "fixed" | "dec", _) => Plain(Decimal),
        ("bit", _) if arguments == "1" => Plain(Boolean),
        ("bit", _) => Encoding::BitNumber { length: arguments.parse::<u8>().ok().map(usize::from) },
        ("date", _) => Plain(Date),
        // A TIMESTAMP is an instant, but comes in the producer's own time zone, which is not stated.
        ("datetime" | "timestamp", _) => Encoding::Timestamp(Unit::Micros),
        ("time", _) => Encoding::Duration(Unit::Micros),
        ("json", _) => Plain(Json),
        ("enum", _) if !arguments.is_empty() => Encoding::Ordinal(labels(arguments)),
        ("set", _) if !arguments.is_empty() => Encoding::Bitmask(labels(arguments)),
        ("char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "enum" | "set", _) => {
            Plain(Text)
        }
        ("binary", _) if let Ok(length) = arguments.parse::<u8>() => {
            Encoding::Padded { length: length.into() }
        }
        (
            "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" | "geometry" | "point"
            | "linestring" | "polygon" | "multipoint" | "multilinestring" | "multipolygon"
            | "geometrycollection" | "geomcollection",
            _,
        ) => Encoding::Binary(BinaryText::Latin1),
        _ => return None,
    })
}

/// The labels in a list such as `'a','it''s'`.
fn labels(list: &str) -> std::sync::Arc<[String]> {
    let mut labels: Vec<String> = Vec::new();
    let mut pieces = list.split('\'');
    while let (Some(between), Some(piece)) = (pieces.next(), pieces.next()) {
        match labels.last_mut() {
            // Two quotes in a row stand for one within a label.
            Some(label) if between.is_empty() => *label = format!("{label}'{piece}"),
            _ => labels.push(piece.to_owned()),
        }
    }
    labels.into()
}
