//! What a column that is new at the source holds in the rows from before it.

use crate::decode::format::ddl::OlderRows;
use crate::decode::format::mysql;
use crate::decode::value::{cell, decimal};
use crate::decode::wire::schema::SchemaColumn;
use crate::decode::wire::token::Token;
use crate::model::{AlterationKind, ColumnType, Encoding, Fill, Value};

/// Going by a schema, which does not say whether the column is new. `None` for NULL.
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

/// Going by a statement. `has_types` says that the producer's messages describe their columns, and `is_declared`
/// that a property does.
pub fn added_column(
    name: &str,
    declaration: &str,
    default: &OlderRows,
    has_types: bool,
    is_declared: bool,
) -> AlterationKind {
    let encoding = if declaration.is_empty() || is_declared { None } else { as_sent(declaration, has_types) };
    let fill = match (default, &encoding) {
        (OlderRows::Null, _) => Some(Fill::of(Value::Null, true)),
        (OlderRows::Literal(text), Some(encoding)) => read(text, encoding, declaration),
        (OlderRows::Zero, Some(encoding)) => zero(encoding, declaration),
        _ => None,
    };
    let fill = fill.unwrap_or(Fill::UNKNOWN);
    // With no types in the messages, a NULL must leave the type to later values.
    let encoding = encoding.filter(|_| has_types || fill.value != Value::Null);
    let ty = encoding.map_or(ColumnType::Unknown, |encoding| encoding.column_type());
    AlterationKind::Added { column: name.to_owned(), ty, fill, is_stated: true }
}

/// How to read a literal so that it is like the column's values in the messages.
fn as_sent(declaration: &str, has_types: bool) -> Option<Encoding> {
    use ColumnType::*;
    let encoding = match mysql::encoding(declaration) {
        Encoding::Ordinal(_) => Encoding::Plain(Text),
        Encoding::Bitmask(_) if has_types => Encoding::Plain(Text),
        encoding => encoding,
    };
    Some(Encoding::Plain(match encoding {
        _ if has_types => return Some(encoding),
        Encoding::Plain(Int16 | Int32 | Int64) | Encoding::Unsigned => Int53,
        Encoding::Plain(Float32 | Float64 | Decimal) => Float64,
        Encoding::Plain(ty @ (Text | Boolean)) => ty,
        _ => return None,
    }))
}

fn read(literal: &str, encoding: &Encoding, declaration: &str) -> Option<Fill> {
    let value = match encoding {
        Encoding::Plain(ColumnType::Decimal) => {
            let scale = declaration.split([',', ')']).nth(1).and_then(|scale| scale.trim().parse().ok());
            decimal::from_text(literal, scale.unwrap_or(0))?.into()
        }
        _ => cell::read(Token::Text(literal), encoding)?,
    };
    Some(Fill::of(value, true))
}

fn zero(encoding: &Encoding, declaration: &str) -> Option<Fill> {
    match (mysql::encoding(declaration), encoding.column_type()) {
        (Encoding::Ordinal(labels), _) => read(labels.first()?, encoding, declaration),
        (_, ColumnType::Text) => read("", encoding, declaration),
        (_, ty) if ty.is_number() || ty == ColumnType::Boolean => read("0", encoding, declaration),
        _ => None,
    }
}
