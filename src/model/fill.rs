//! What a new column holds in the rows that were there before it. The source sends no change for those.

use serde::{Deserialize, Serialize};

use super::value::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fill {
    pub value: Value<'static>,
    /// If not, the column becomes suspect once it has such rows.
    pub is_certain: bool,
}

impl Fill {
    pub const UNKNOWN: Self = Self { value: Value::Null, is_certain: false };

    /// A value that the history or a column's default could not hold is taken to be unknown.
    pub fn of(value: Value<'_>, is_certain: bool) -> Self {
        match value {
            Value::Float(float) if !float.is_finite() => Self::UNKNOWN,
            Value::Text(text) if text.contains('\0') => Self::UNKNOWN,
            value => Self { value: value.into_owned(), is_certain },
        }
    }
}
