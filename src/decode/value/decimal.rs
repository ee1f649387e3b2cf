//! Decimals as exact text. Nothing here passes through a float.

use num_bigint::BigInt;

/// PostgreSQL's own limits, which also keep a hostile exponent from filling memory.
const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_FRACTION_DIGITS: i64 = 16_383;

/// The text of a decimal whose unscaled value is these big-endian two's-complement bytes.
pub fn from_unscaled(bytes: &[u8], scale: i32) -> Option<String> {
    let text_of =
        |digits: &str| place_point(digits.starts_with('-'), digits.trim_start_matches('-'), scale.into());
    match bytes.len() {
        1..=8 => {
            let sign = i64::from(bytes[0] as i8 >> 7);
            let number = bytes.iter().fold(sign, |number, &byte| number << 8 | i64::from(byte));
            text_of(itoa::Buffer::new().format(number))
        }
        9..=65_536 => text_of(&BigInt::from_signed_bytes_be(bytes).to_string()),
        _ => None,
    }
}

/// The spellings of values that are no numbers, in any case, and what each is stored as.
const NON_NUMBERS: [(&str, &str); 5] = [
    ("nan", "NaN"),
    ("infinity", "Infinity"),
    ("positive_infinity", "Infinity"),
    ("-infinity", "-Infinity"),
    ("negative_infinity", "-Infinity"),
];

/// The text of a number in any notation, without an exponent, and padded with zeros to `min_scale`.
pub fn from_text(text: &str, min_scale: i32) -> Option<String> {
    if let Some(&(_, name)) = NON_NUMBERS.iter().find(|(word, _)| text.eq_ignore_ascii_case(word)) {
        return Some(name.into());
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let mut digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let scale = fraction.len() as i64 - i64::from(exponent.parse::<i32>().ok()?);
    let padding = (i64::from(min_scale) - scale).clamp(0, MAX_FRACTION_DIGITS);
    digits.extend(std::iter::repeat_n('0', padding as usize));
    place_point(text.starts_with('-'), &digits, scale + padding)
}

/// Writes `digits` with `scale` of them after the point. `None` if the number is beyond PostgreSQL's limits.
fn place_point(negative: bool, digits: &str, scale: i64) -> Option<String> {
    let digits = digits.trim_start_matches('0');
    let whole = digits.len() as i64 - scale;
    if scale > MAX_FRACTION_DIGITS || whole > MAX_WHOLE_DIGITS {
        return None;
    }
    let zeros = |count: i64| std::iter::repeat_n('0', count.max(0) as usize);
    let (before, after) = digits.split_at(whole.clamp(0, digits.len() as i64) as usize);
    let mut text = String::with_capacity(digits.len() + 4);
    if negative && !digits.is_empty() {
        text.push('-');
    }
    text.push_str(before);
    text.extend(zeros(if before.is_empty() { 1 } else { -scale }));
    if scale > 0 {
        text.push('.');
        text.extend(zeros(-whole));
        text.push_str(after);
    }
    Some(text)
}

/// Whether a double holds this JSON number so closely that printing it gives the same digits.
pub fn fits_a_double(number: &str) -> bool {
    let Ok(float) = number.parse::<f64>() else { return false };
    let significant = |number: &str| {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    // A double holds any 15 decimal digits.
    if number.len() <= 15 && float.is_normal() {
        return true;
    }
    let digits = significant(number);
    let precision = digits.len().saturating_sub(1);
    precision < 17 && float.is_finite() && digits == significant(&format!("{float:.precision$e}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unscaled_bytes() {
        for (bytes, scale, text) in [
            (&[0x03, 0x16][..], 2, "7.90"),
            (&[0xFF], 3, "-0.001"),
            (&[0x00], 2, "0.00"),
            (&[0x00], -2, "0"),
            (&[0x0C], -2, "1200"),
            (&[0, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF], 0, "18446744073709551615"),
        ] {
            assert_eq!(from_unscaled(bytes, scale).unwrap(), text);
        }
        assert_eq!(from_unscaled(&[1], i32::MIN), None);
    }

    #[test]
    fn numbers_in_any_notation() {
        for (number, scale, text) in [
            ("12345.11", 3, "12345.110"),
            ("-1.5E-3", 0, "-0.0015"),
            ("1.2e+5", 1, "120000.0"),
            ("2222222222222222300000001111.1234567890", 0, "2222222222222222300000001111.1234567890"),
            ("NAN", 2, "NaN"),
        ] {
            assert_eq!(from_text(number, scale).unwrap(), text);
        }
        assert_eq!(
            ["1e999999999", "AxY=", "", "--1"].map(|text| from_text(text, 0)),
            [None, None, None, None]
        );
    }

    #[test]
    fn only_numbers_that_survive_a_double_fit_one() {
        assert!(
            ["5.099999904632568", "0.0", "1.9999999999999998E23", "9007199254740992"]
                .into_iter()
                .all(fits_a_double)
        );
        assert!(
            !["0.12345678901234567891", "9007199254740993", "1e999", "1e-999"].into_iter().any(fits_a_double)
        );
    }
}
