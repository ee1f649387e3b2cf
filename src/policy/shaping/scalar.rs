//! A value as a filter compares it.

use std::borrow::Cow;
use std::cmp::Ordering;

use bigdecimal::{BigDecimal, ToPrimitive};

use super::expression::{Expression, exact_number};
use crate::model::{Column, ColumnType, Nature, Value};

/// Booleans, dates and timestamps are whole numbers here.
#[derive(Clone)]
pub enum Scalar<'a> {
    Int(i64),
    Exact(BigDecimal),
    Float(f64),
    Text(Cow<'a, str>),
}

/// Whether a filter can compare the values of this type. Of the others it can only ask whether they are NULL.
pub fn is_ordered(ty: &ColumnType) -> bool {
    use ColumnType::*;
    !matches!(ty, Bytes | Bits | Json | TimeTz | Interval | Array(_))
}

impl<'a> Scalar<'a> {
    /// `None` for NULL.
    pub fn of_value(column: &Column, value: Value<'a>) -> Option<Self> {
        Some(match value {
            Value::Null | Value::Bytes(_) => return None,
            Value::Bool(flag) => Self::Int(flag.into()),
            Value::Int(int) => Self::Int(int),
            Value::Float(float) => Self::Float(float),
            Value::Text(text) if column.ty == ColumnType::Decimal => match text.parse() {
                Ok(number) => Self::Exact(number),
                // NaN, or an infinity.
                Err(_) => Self::Float(text.parse().ok()?),
            },
            Value::Text(text) if column.nature == Some(Nature::Padded) => {
                Self::Text(text.trim_end_matches(' ').to_owned().into())
            }
            Value::Text(text) => Self::Text(text),
        })
    }

    /// A literal that is compared with this column. `None` if it is not of the column's type.
    pub fn of_literal(column: &Column, literal: &Expression) -> Option<Self> {
        let ty = &column.ty;
        let number = |number: &BigDecimal| match number.to_i64() {
            Some(int) if number.is_integer() => Self::Int(int),
            _ => Self::Exact(number.clone()),
        };
        // MySQL's booleans are numbers.
        let is_numeric = ty.is_number() || *ty == ColumnType::Boolean;
        match literal {
            Expression::Bool(flag) if is_numeric => Some(Self::Int((*flag).into())),
            Expression::Number(digits) if is_numeric => Some(number(digits)),
            Expression::Text(text) if ty.is_number() => exact_number(text).as_ref().map(number),
            Expression::Text(text) => {
                let at_midnight = || ty.parse(&format!("{text}T00:00:00"));
                Self::of_value(column, ty.parse(text).or_else(at_midnight)?)
            }
            _ => None,
        }
    }

    /// Both must be text, or both numbers. As in PostgreSQL, NaN equals itself and is above every number.
    pub fn compare(&self, other: &Scalar<'_>) -> Ordering {
        match (self, other) {
            (Self::Int(a), Scalar::Int(b)) => a.cmp(b),
            (Self::Text(a), Scalar::Text(b)) => (**a).cmp(b),
            (Self::Exact(a), Scalar::Exact(b)) => a.cmp(b),
            (Self::Exact(a), Scalar::Int(b)) => a.cmp(&BigDecimal::from(*b)),
            (Self::Int(a), Scalar::Exact(b)) => BigDecimal::from(*a).cmp(b),
            _ => {
                let [a, b] = [self.float(), other.float()];
                a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
            }
        }
    }

    fn float(&self) -> f64 {
        match self {
            Self::Int(int) => *int as f64,
            // Parsing gives the nearest float, as it did for the column's own values.
            Self::Exact(number) => number.to_plain_string().parse().unwrap_or(f64::NAN),
            Self::Float(float) => *float,
            Self::Text(_) => f64::NAN,
        }
    }
}
