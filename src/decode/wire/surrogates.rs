//! Halves of surrogate pairs. JSON can spell one, as when a producer cuts text in the middle of an emoji, but
//! UTF-8 cannot hold it.

use std::borrow::Cow;

use crate::telemetry::metrics::SURROGATES_REPLACED;

/// The length of an escape such as `\ud83c`.
const ESCAPE: usize = 6;

pub fn has_half_a_pair(json: &str) -> bool {
    lone_halves(json).next().is_some()
}

/// JSON text with U+FFFD in place of each half that stands alone.
pub fn replaced(json: Cow<'_, str>) -> Cow<'_, str> {
    let halves: Vec<usize> = lone_halves(&json).collect();
    if halves.is_empty() {
        return json;
    }
    SURROGATES_REPLACED.add([], halves.len() as u64);
    let mut json = json.into_owned();
    for at in halves {
        json.replace_range(at..at + ESCAPE, r"\ufffd");
    }
    json.into()
}

/// Where their escapes begin.
fn lone_halves(json: &str) -> impl Iterator<Item = usize> {
    let unit_at = |at: usize| u16::from_str_radix(json.get(at..at + ESCAPE)?.strip_prefix(r"\u")?, 16).ok();
    let mut next = 0;
    std::iter::from_fn(move || {
        loop {
            let at = next + memchr::memchr(b'\\', json.as_bytes().get(next..)?)?;
            // The second character may be a backslash itself.
            next = at + 2;
            match (unit_at(at), unit_at(at + ESCAPE)) {
                (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => next = at + 2 * ESCAPE,
                (Some(0xD800..=0xDFFF), _) => return Some(at),
                _ => {}
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_halves_that_stand_alone_are_replaced() {
        let json = r#"["\uD83C\udf89", "\\ud83c", "\udf89\ud83c\ud83c\udf89\ud83c"]"#;
        let expected = r#"["\uD83C\udf89", "\\ud83c", "\ufffd\ufffd\ud83c\udf89\ufffd"]"#;
        assert_eq!(replaced(json.into()), expected);
    }
}
