//! Refuses the values that a column would round or cut, since the database does that with no error.

use crate::index::own_column::{Capacity, Spelling};
use crate::index::sql::{Dialect, TimeSpelling};
use crate::index::table::{Table, TableColumn};
use crate::model::temporal::{INFINITY, NEG_INFINITY, fraction_digits};
use crate::model::{ColumnType, Error, Nature, Result, Unit, Value, table_command};

/// The finest time that PostgreSQL holds. The manual says that finer ones are rounded to this, except in a key.
const MICROSECONDS: Capacity = Capacity::SecondDigits(6);

/// Checks values that are about to go into the column at this position.
pub fn check<'v>(
    dialect: &dyn Dialect,
    table: &Table,
    at: usize,
    values: impl Iterator<Item = Value<'v>>,
) -> Result<()> {
    let column = &table.columns[at];
    if column.own.is_generated {
        return Ok(());
    }
    let is_key = table.key.contains(&at);
    let capacity = if column.is_adopted {
        column.own.capacity
    } else if column.nature() == Some(&Nature::Number) {
        dialect.capacity(&column.sql_type)
    } else if is_key {
        dialect.capacity(&column.sql_type).filter(|capacity| *capacity == MICROSECONDS)
    } else {
        None
    };
    let capacity = capacity.filter(|capacity| is_key || *capacity != MICROSECONDS);
    let is_cast_from_text = column.is_adopted && column.ty == ColumnType::Text;
    if capacity.is_none() && !is_cast_from_text {
        return Ok(());
    }
    let is_key_of_numbers =
        is_key && matches!(dialect.time_spelling(&column.sql_type), Some(TimeSpelling::Number));
    for value in values {
        if is_cast_from_text
            && let Some(text) = value.as_text()
            && ((is_key_of_numbers && has_padding(text)) || loses_part_of_time(&column.sql_type, text))
        {
            return Err(misfit(column, "", "Make it text"));
        }
        if let Some(capacity) = capacity
            && !fits(&value, &column.ty, capacity)
        {
            if capacity == MICROSECONDS {
                return Err(Error::finer_key(&column.name));
            }
            let limit = format!(" with {}", describe(capacity));
            return Err(misfit(column, &limit, &remedy(dialect, table, column, capacity)));
        }
    }
    Ok(())
}

fn misfit(column: &TableColumn, limit: &str, remedy: &str) -> Error {
    Error::bad_record(
        format!(
            "column {} is {}{limit}, which cannot hold a change's value exactly",
            column.name, column.sql_type
        ),
        format!("{remedy}, then start the topic again"),
    )
}

fn remedy(dialect: &dyn Dialect, table: &Table, column: &TableColumn, capacity: Capacity) -> String {
    if column.nature().is_some() {
        return format!(
            "To hold it as exact text, run {}",
            table_command("retype", &[&table.name, &column.name, "decimal"])
        );
    }
    let ty = match (&column.ty, capacity) {
        (ColumnType::Text, Capacity::Scale(_)) => dialect.sql_type(&ColumnType::Decimal),
        (ty, _) => dialect.sql_type(ty),
    };
    if column.own.spelling != Some(Spelling::Count(Unit::Millis)) {
        return format!("Make it {ty}");
    }
    let start = if ty.starts_with("timestamp") { "'epoch'" } else { "'00:00'" };
    let name = column.quoted();
    format!(
        "Run `ALTER TABLE {} ALTER {name} TYPE {ty} USING {start}::{ty} + {name} * interval '1 ms'`",
        table.quoted()
    )
}

/// Whether a number's text has more than it needs, as 007 has. Another key may be the same number.
fn has_padding(number: &str) -> bool {
    let digits = number.trim_start_matches('-');
    digits != digits.trim()
        || digits.starts_with('+')
        || (digits.starts_with('0') && digits[1..].starts_with(|next: char| next.is_ascii_digit()))
}

/// PostgreSQL drops the date from text that it casts to a time of day, and an offset where the type has no zone.
fn loses_part_of_time(sql_type: &str, text: &str) -> bool {
    if !sql_type.starts_with("time") {
        return false;
    }
    let Some((before, after)) = text.split_once(':') else { return false };
    let has_offset =
        after.find(['+', '-']).is_some_and(|at| after[at..].contains(|digit| ('1'..='9').contains(&digit)));
    (sql_type.starts_with("time ") && before.contains('-'))
        || (has_offset && sql_type.ends_with("without time zone"))
}

fn describe(capacity: Capacity) -> String {
    match capacity {
        Capacity::Float { digits, .. } => format!("{digits} significant digits"),
        Capacity::Scale(scale) => format!("a scale of {scale}"),
        Capacity::SecondDigits(digits) => format!("{digits} digits after the seconds"),
        Capacity::Characters(length) => format!("a length of {length}"),
        Capacity::Date => "no time of day".to_owned(),
    }
}

fn fits(value: &Value<'_>, ty: &ColumnType, capacity: Capacity) -> bool {
    match (capacity, ty, value) {
        (_, ColumnType::Array(element), Value::Text(json)) => {
            elements(json).iter().all(|value| fits(value, element, capacity))
        }
        (Capacity::Float { digits, keeps_integers }, ..) => fits_a_float(value, ty, digits, keeps_integers),
        (Capacity::Scale(_), ColumnType::Text, Value::Text(text)) if text.contains(['e', 'E']) => {
            text.parse().map_or(true, |float| fits(&Value::Float(float), &ColumnType::Float64, capacity))
        }
        (Capacity::Date, _, Value::Text(text)) => text
            .split_once(['T', ' '])
            .is_none_or(|(_, time)| !time.contains(|digit| ('1'..='9').contains(&digit))),
        (Capacity::Scale(scale), ..) => ColumnType::Decimal
            .widened(value.borrowed())
            .as_text()
            .is_none_or(|text| least_scale(text) <= scale),
        (
            Capacity::SecondDigits(digits),
            ColumnType::Timestamp | ColumnType::TimestampTz,
            Value::Int(micros),
        ) => {
            [INFINITY, NEG_INFINITY].contains(micros) || micros % 10i64.pow(6u32.saturating_sub(digits)) == 0
        }
        (Capacity::SecondDigits(digits), _, Value::Text(text)) => {
            fraction_digits(text).len() <= digits as usize
        }
        // Longer text is an error, unless only spaces are cut or the column's type is a domain.
        (Capacity::Characters(length), _, Value::Text(text)) => {
            text.len() <= length || text.chars().count() <= length
        }
        _ => true,
    }
}

fn elements(array: &str) -> Vec<Value<'static>> {
    let elements: Vec<serde_json::Value> = serde_json::from_str(array).unwrap_or_default();
    let value = |element: serde_json::Value| match element {
        serde_json::Value::String(text) => Some(text.into()),
        number => number.as_i64().map(Value::Int).or(number.as_f64().map(Value::Float)),
    };
    elements.into_iter().filter_map(value).collect()
}

/// The smallest scale that holds a number exactly.
fn least_scale(number: &str) -> i32 {
    let whole = number.split('.').next().unwrap_or_default();
    let significant = whole.trim_end_matches('0');
    match fraction_digits(number).len() {
        0 if !significant.ends_with(|last: char| last.is_ascii_digit()) => i32::MIN,
        0 => significant.len() as i32 - whole.len() as i32,
        digits => digits as i32,
    }
}

fn fits_a_float(value: &Value<'_>, ty: &ColumnType, digits: usize, keeps_integers: bool) -> bool {
    let is_single = digits == f32::DIGITS as usize;
    let is_short = |number: &str| number.replace(['-', '.'], "").trim_matches('0').len() <= digits;
    match (value, ty) {
        (Value::Int(int), ColumnType::Int32 | ColumnType::Int53 | ColumnType::Int64) => {
            let exact_bits = if is_single { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS };
            keeps_integers || int.unsigned_abs() <= 1 << exact_bits
        }
        (Value::Float(float), ColumnType::Float64) => {
            !is_single
                || !float.is_finite()
                || f64::from(*float as f32) == *float
                || is_short(&float.to_string())
        }
        (Value::Text(text), ColumnType::Decimal) => {
            is_short(text) || (keeps_integers && text.parse::<i64>().is_ok())
        }
        // A decimal that is sent as text goes into a column of floats if its digits survive.
        (Value::Text(text), ColumnType::Text)
            if !keeps_integers && text.parse::<f64>().is_ok() && !has_padding(text) =>
        {
            is_short(text)
                || (!is_single && text.parse::<f64>().is_ok_and(|number| number.to_string() == *text))
        }
        // Text such as 007 would be stored as a number, and read back otherwise.
        (Value::Text(text), ColumnType::Text | ColumnType::Bits) => {
            !text.trim().parse::<f64>().is_ok_and(|number| number.is_finite() && number.to_string() != *text)
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_at_the_end_of_a_number_need_no_scale() {
        let numbers = ["12.3400", "12.000", "-1200.0", "0.05", "0.00", "NaN"];
        assert_eq!(numbers.map(least_scale), [2, 0, -2, 2, i32::MIN, i32::MIN]);
    }
}
