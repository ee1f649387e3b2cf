//! What a column that is new at the source holds in the rows from before it.

use crate::decode::event::TypesSent;
use crate::decode::format::ddl::{NewColumn, OlderRows};
use crate::decode::format::mysql;
use crate::decode::value::{cell, decimal};
use crate::decode::wire::schema::SchemaColumn;
use crate::decode::wire::token::Token;
use crate::model::temporal::fraction_digits;
use crate::model::{AlterationKind, ColumnType, Encoding, Fill, Value};

/// What older rows would hold if the column were new, which its schema does not say. `None` for NULL.
pub fn of_schema(column: &SchemaColumn, encoding: &Encoding, is_postgres: bool) -> Option<Fill> {
    let default = match (column.is_required, &column.default) {
        (false, None) => return None,
        (true, Some(default)) => default,
        // The default may have been set after the column was added, or dropped since.
        (false, Some(_)) | (true, None) => return Some(Fill::UNKNOWN),
    };
    let Some(value) = cell::read(Token::of_json(default), encoding) else { return Some(Fill::UNKNOWN) };
    // Debezium gives a default that is a function, such as now() or nextval(), as its type's zero.
    let ty = encoding.column_type();
    let text = ColumnType::Text.converted(&ty, value.borrowed());
    let is_zero = text.as_text().is_some_and(|text| {
        text.trim_start_matches("1970-01-01").chars().all(|char| "0-:.TZ+{}".contains(char))
    });
    let is_stand_in = is_zero && (ty.is_time() || matches!(ty, ColumnType::Uuid | ColumnType::TimeTz));
    if is_stand_in || matches!(ty, ColumnType::Array(_)) {
        return Some(Fill::UNKNOWN);
    }
    Some(Fill::of(value, !(is_zero && is_postgres)))
}

/// The alteration for a column that a statement adds. `is_declared` says that a property gives the column's type.
pub fn added_column(column: &NewColumn, types: TypesSent, is_declared: bool) -> AlterationKind {
    // A statement may leave out a length that the rows' messages then give.
    let declaration = match column.declaration.to_ascii_lowercase() {
        bare if bare == "bit" || bare == "binary" => bare + "(1)",
        _ => column.declaration.clone(),
    };
    let own = if is_declared { None } else { mysql::known_encoding(&declaration) };
    let sent = own.as_ref().and_then(|own| as_sent(own, types));
    let literal = match (&column.default, &own) {
        (OlderRows::Literal(text), Some(own)) if is_canonical(text, own, &declaration) => Some(text.as_str()),
        (OlderRows::Zero, Some(own)) => zero(own),
        _ => None,
    };
    let fill = match (literal, &sent) {
        // With IF NOT EXISTS the column may be an old one, whose NULLs are its own.
        (Some(literal), Some(sent)) if column.is_sure => {
            read(literal, sent, &declaration).map_or(Fill::UNKNOWN, |value| Fill::of(value, true))
        }
        _ => Fill::of(Value::Null, column.default == OlderRows::Null),
    };
    let ty = match sent {
        // With no types in the messages, a NULL must leave the type to later values.
        Some(encoding) if types != TypesSent::Never || fill.value != Value::Null => encoding.column_type(),
        _ => ColumnType::Unknown,
    };
    AlterationKind::Added { column: column.name.clone(), ty, fill, is_stated: column.is_sure }
}

/// How to read a literal so that it is like the column's values in the messages. `None` if that is not known.
fn as_sent(own: &Encoding, types: TypesSent) -> Option<Encoding> {
    use ColumnType::*;
    use Encoding::{BitNumber, Bitmask, Ordinal, Plain};
    Some(Plain(match (own, types) {
        (Ordinal(_) | Bitmask(_) | BitNumber { .. } | Plain(Boolean), TypesSent::ByName) => return None,
        (Ordinal(_), _) | (Bitmask(_), TypesSent::InFull) => Text,
        (_, TypesSent::InFull | TypesSent::ByName) => return Some(own.clone()),
        (Plain(Int16 | Int32 | Int64) | Encoding::Unsigned, TypesSent::Never) => Int53,
        (Plain(Float32 | Float64 | Decimal), TypesSent::Never) => Float64,
        (Plain(ty @ (Text | Boolean)), TypesSent::Never) => ty.clone(),
        _ => return None,
    }))
}

/// Whether MySQL stores the literal as it is written. Otherwise it rounds, trims or looks it up first.
fn is_canonical(literal: &str, own: &Encoding, declaration: &str) -> bool {
    let is_label = |labels: &[String]| labels.iter().any(|label| label == literal);
    match own {
        Encoding::Ordinal(labels) => is_label(labels),
        Encoding::Bitmask(labels) => literal.is_empty() || is_label(labels),
        Encoding::Plain(ColumnType::Decimal) => fraction_digits(literal).len() <= scale(declaration) as usize,
        Encoding::Plain(ColumnType::Text) => !literal.ends_with(' '),
        Encoding::Binary(_) | Encoding::Padded { .. } => literal.is_ascii(),
        Encoding::Timestamp(_) | Encoding::Duration(_) => {
            !literal.contains('.') && literal.matches(':').count() == 2
        }
        _ => !declaration.to_ascii_lowercase().starts_with("year") || literal.len() == 4,
    }
}

fn scale(declaration: &str) -> u8 {
    declaration.split([',', ')']).nth(1).and_then(|scale| scale.trim().parse().ok()).unwrap_or(0)
}

fn read<'a>(literal: &'a str, encoding: &Encoding, declaration: &str) -> Option<Value<'a>> {
    match encoding {
        Encoding::Plain(ColumnType::Decimal) => {
            decimal::from_text(literal, scale(declaration).into()).map(Value::from)
        }
        _ => cell::read(Token::Text(literal), encoding),
    }
}

/// What MySQL gives a column that is `NOT NULL` and has no default.
fn zero(own: &Encoding) -> Option<&str> {
    match (own, own.column_type()) {
        (Encoding::Ordinal(labels), _) => labels.first().map(String::as_str),
        (_, ColumnType::Text) => Some(""),
        (_, ty) => (ty.is_number() || ty == ColumnType::Boolean).then_some("0"),
    }
}
