//! Reads the usual values of the usual columns in a few instructions. Whatever it passes over, `cell` reads.

use super::toast::Unavailable;
use crate::decode::wire::token::Token;
use crate::model::{ColumnType, Encoding, Unit, Value};

#[derive(Clone, Copy)]
pub enum Shortcut {
    /// An integer whose magnitude is at most `max` is stored as it is.
    Int {
        max: u64,
    },
    Float,
    Bool,
    Text,
    None,
}

impl Shortcut {
    pub fn of(encoding: &Encoding, is_inferred: bool) -> Self {
        use ColumnType::*;
        match encoding {
            Encoding::Plain(Int16) => Self::Int { max: i16::MAX as u64 },
            Encoding::Plain(Int32) => Self::Int { max: i32::MAX as u64 },
            Encoding::Plain(Int53) => Self::Int { max: 1 << 53 },
            Encoding::Plain(Int64) => Self::Int { max: u64::MAX },
            // Debezium's counts for infinite dates and timestamps lie beyond these two limits.
            Encoding::Plain(Date) => Self::Int { max: 2_000_000_000 },
            Encoding::Timestamp(Unit::Micros) | Encoding::Instant(Unit::Micros) => Self::Int { max: 1 << 62 },
            // An inferred column must widen for a number that a double would round.
            Encoding::Plain(Float32 | Float64) if !is_inferred => Self::Float,
            Encoding::Plain(Boolean) => Self::Bool,
            Encoding::Plain(Text) => Self::Text,
            _ => Self::None,
        }
    }

    /// `None` says nothing about whether the token fits.
    #[inline(always)]
    pub fn read<'a>(self, token: Token<'a>, unavailable: &Unavailable) -> Option<Value<'a>> {
        let within = |int: i64, max: u64| (int.unsigned_abs() <= max).then_some(Value::Int(int));
        match (self, token) {
            (_, Token::Null) => Some(Value::Null),
            (Self::Int { max }, Token::Int(int)) => within(int, max),
            (Self::Int { max }, Token::Json(json)) => within(json.parse().ok()?, max),
            (Self::Float, Token::Float(float)) => Some(Value::Float(float)),
            (Self::Float, Token::Json(json)) => json.parse().ok().map(Value::Float),
            (Self::Bool, Token::Bool(flag)) => Some(Value::Bool(flag)),
            (Self::Bool, Token::Json(json)) => json.parse().ok().map(Value::Bool),
            (Self::Text, _) if !unavailable.is_scalar(token) => token.plain_text().map(Value::from),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;
    use crate::decode::value::{cell, infer};

    #[test]
    fn a_shortcut_gives_what_the_long_way_does() {
        use ColumnType::*;
        let plain =
            [Int16, Int32, Int53, Int64, Date, Float32, Float64, Boolean, Text, Decimal].map(Encoding::Plain);
        let timed =
            [Unit::Micros, Unit::Millis].map(|unit| [Encoding::Timestamp(unit), Encoding::Instant(unit)]);
        let edges = [0, 1 << 15, 2_000_000_000, 2_145_042_906, 1 << 31, 1 << 53, 1 << 62, i64::MAX - 1];
        let ints: Vec<i64> =
            iproduct!(edges, [-1, 0, 1], [1, -1]).map(|(edge, step, sign)| (edge + step) * sign).collect();
        let others =
            r#"-0 1.5 1e3 0.12345678901234567891 true false "true" "7" "NaN" "" "a\nb" "?" "Pw==" ["?"] {}"#;
        let texts: Vec<String> =
            ints.iter().map(i64::to_string).chain(others.split(' ').map(String::from)).collect();
        let mut tokens: Vec<Token<'_>> = texts.iter().map(|text| Token::Json(text)).collect();
        tokens.extend(ints.into_iter().map(Token::Int));
        tokens.extend([Token::Null, Token::Bool(true), Token::Float(0.1), Token::Bytes(b"?")]);
        tokens.extend(["?", "7", "a"].map(Token::Text));

        let unavailable = Unavailable::new("?");
        let mut taken = 0;
        for (encoding, is_inferred, &token) in
            iproduct!(plain.iter().chain(timed.as_flattened()), [false, true], &tokens)
        {
            let Some(value) = Shortcut::of(encoding, is_inferred).read(token, &unavailable) else { continue };
            let expected =
                if is_inferred { infer::read(token, encoding) } else { cell::read(token, encoding) };
            assert_eq!(
                (Some(value), false),
                (expected, unavailable.is(token)),
                "{encoding:?} {}",
                token.excerpt()
            );
            taken += 1;
        }
        assert!(taken > 500, "only {taken} tokens took a shortcut");
    }
}
