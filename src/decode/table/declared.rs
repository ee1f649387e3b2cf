//! What `table.column.NAME.type` means for a column that a schema describes too.

use crate::decode::wire::schema::SchemaColumn;
use crate::model::{BinaryText, ColumnType, Encoding, Error, Result};

/// How to read the column so that it has the declared type. It fails if that would misread the values.
pub fn obey(column: &SchemaColumn, declared: &Encoding) -> Result<Encoding> {
    if column.is_bare {
        return Ok(match (&column.encoding, declared) {
            // Unscaled bytes would be described as bytes, so this text holds the digits themselves.
            (Encoding::Plain(ColumnType::Text), Encoding::Scaled { .. }) => {
                Encoding::Plain(ColumnType::Decimal)
            }
            _ => declared.clone(),
        });
    }
    reconcile(&column.encoding, declared).ok_or_else(|| {
        let name = &column.name;
        Error::conflict(
            format!(
                "table.column.{name}.type contradicts the messages' schema, which has the column as {} with \
                 another unit, scale or meaning",
                column.encoding.column_type()
            ),
            "Remove the property from this topic, or set it to text",
        )
    })
}

/// `own` comes from a logical type, so it says what the values mean.
fn reconcile(own: &Encoding, declared: &Encoding) -> Option<Encoding> {
    use ColumnType::{
        Boolean, Date, Decimal, Float32, Float64, Int32, Int64, Json, Text, TimeTz, TimestampTz,
    };
    use Encoding::{
        Binary, BitNumber, Bits, Document, Duration, Instant, Plain, Scaled, Time, Timestamp, Unsigned,
    };
    let encoding = match (own, declared) {
        // The property says nothing that the schema does not.
        _ if own == declared => own,
        (Encoding::Padded { .. }, Binary(BinaryText::Latin1)) => own,
        (_, Plain(ty)) if own.column_type() == *ty => own,
        (Plain(Decimal), Scaled { .. } | Unsigned) | (Plain(Json), Document) => own,

        (Encoding::Array(own), Encoding::Array(declared)) => {
            return Some(Encoding::Array(reconcile(own, declared)?.into()));
        }
        (Encoding::Array(_), Document | Plain(Json)) => return Some(Document),

        // The same count or text, as another type.
        (Time(a) | Duration(a), Time(b) | Duration(b)) if a == b => declared,
        (Timestamp(a) | Instant(a), Timestamp(b) | Instant(b)) if a == b => declared,
        (Timestamp(unit), Plain(TimestampTz)) => return Some(Instant(*unit)),
        (Plain(TimestampTz), Timestamp(_) | Instant(_)) => declared,
        (Bits { .. }, Bits { .. }) | (BitNumber { .. }, BitNumber { .. } | Unsigned) => declared,
        (Plain(Boolean | Float32 | Float64 | Decimal) | Unsigned, Plain(ty)) if ty.is_number() => declared,

        // The count or the text as it was sent.
        (Plain(Date) | Timestamp(_) | Instant(_) | Time(_) | Duration(_), Plain(Int32 | Int64)) => declared,
        (Plain(TimestampTz | TimeTz | Json) | Binary(_) | Encoding::Padded { .. }, Plain(Text)) => declared,

        (_, Plain(Text)) => return Some(Encoding::AsText(Box::new(own.clone()))),
        _ => return None,
    };
    Some(encoding.clone())
}
