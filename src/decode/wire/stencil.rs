//! A faster way through JSON that is written like an earlier message.
//!
//! One producer's messages for one table differ only in their values. A stencil keeps the text between those,
//! with a *hole* for each value, so reading the next message is a comparison and a scan for each hole. It never
//! decides that a message is bad: whatever it does not match goes to the full parser.

use serde_json::value::RawValue;

/// `R` says what the value in a hole is for.
pub struct Stencil<R> {
    /// For each hole, the text that leads up to it and its role.
    holes: Vec<(Box<str>, R)>,
    /// The text after the last hole.
    tail: Box<str>,
}

/// Counts the messages that no stencil has matched. Cutting one costs several parses, which a topic of many tables must
/// not pay for each message.
#[derive(Default)]
pub struct Misses(u32);

impl Misses {
    /// Returns whether to cut a stencil from the message that has just missed.
    pub fn count(&mut self) -> bool {
        /// One is not enough: the first message of a schema is seen with Connect's frame still around it.
        const EARLY_MISSES: u32 = 4;
        const MISSES_PER_CUT: u32 = 32;
        self.0 = self.0.wrapping_add(1);
        self.0 <= EARLY_MISSES || self.0.is_multiple_of(MISSES_PER_CUT)
    }
}

impl<R> Stencil<R> {
    /// Cuts a hole for each of `values`. `json` must be valid, and they must be slices of it that are whole
    /// JSON values, in order.
    pub fn cut<'a>(json: &'a str, values: impl IntoIterator<Item = (&'a str, R)>) -> Option<Self> {
        let mut holes = Vec::new();
        let mut end = 0;
        for (value, role) in values {
            let start = offset_in(json.as_bytes(), value)?;
            holes.push((json.get(end..start)?.into(), role));
            end = start + value.len();
        }
        Some(Self { holes, tail: json[end..].into() })
    }

    /// Hands `fill` each hole's role, the text before it and its value. `None` unless all of `json` matches, and `fill`
    /// takes every value.
    #[inline]
    pub fn read<'a>(
        &self,
        json: &'a str,
        mut fill: impl FnMut(&R, &'a str, &'a str) -> Option<()>,
    ) -> Option<()> {
        let mut rest = json;
        for (lead, role) in &self.holes {
            let (found, from_value) = rest.split_at_checked(lead.len())?;
            if !is_same(found.as_bytes(), lead.as_bytes()) {
                return None;
            }
            let length = plain_length(from_value.as_bytes()).or_else(|| any_length(from_value))?;
            let (value, after_value) = from_value.split_at_checked(length)?;
            fill(role, found, value)?;
            rest = after_value;
        }
        if rest == &*self.tail { Some(()) } else { None }
    }
}

/// Where `part` begins in `whole`. `None` if it is empty, or is not a slice of `whole` itself.
pub fn offset_in(whole: &[u8], part: &str) -> Option<usize> {
    whole.element_offset(part.as_bytes().first()?)
}

/// Compares two texts of the same length. The text before a hole is mostly under 16 bytes long, and for those a
/// call of `memcmp` costs more than the comparison.
#[inline(always)]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        4..8 => a.first_chunk::<4>() == b.first_chunk() && a.last_chunk::<4>() == b.last_chunk(),
        8..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
        _ => a == b,
    }
}

/// The length of the value that `bytes` begin with, if it is a scalar in its usual spelling. `None` leaves
/// the value to [`any_length`].
#[inline(always)]
fn plain_length(bytes: &[u8]) -> Option<usize> {
    let word = |word: &str| bytes.starts_with(word.as_bytes()).then_some(word.len());
    match bytes.first()? {
        b'"' => string_length(bytes),
        b'n' => word("null"),
        b't' => word("true"),
        b'f' => word("false"),
        _ => number_length(bytes),
    }
}

#[inline(always)]
fn string_length(bytes: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += run_length(bytes.get(at..)?, |word| {
            is_equal(word, b'"') | is_equal(word, b'\\') | is_below(word, 0x20)
        })?;
        match bytes[at..] {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'n' | b'r' | b't', ..] => at += 2,
            _ => return None,
        }
    }
}

#[inline(always)]
fn number_length(bytes: &[u8]) -> Option<usize> {
    let first = usize::from(bytes[0] == b'-');
    let whole_end = digits_end(bytes, first)?;
    // JSON allows no leading zeros.
    if bytes[first] == b'0' && whole_end > first + 1 {
        return None;
    }
    let end = if bytes[whole_end] == b'.' { digits_end(bytes, whole_end + 1)? } else { whole_end };
    if matches!(bytes[end], b'e' | b'E') { None } else { Some(end) }
}

/// The end of a run of one or more digits. Something must follow it, so that is a valid index.
#[inline(always)]
fn digits_end(bytes: &[u8], from: usize) -> Option<usize> {
    let count = run_length(&bytes[from..], |word| !(is_below(word, b'9' + 1) & !is_below(word, b'0')))?;
    if count > 0 { Some(from + count) } else { None }
}

/// A word whose every byte is 1.
const ONES: u64 = u64::MAX / 0xFF;
const HIGH_BITS: u64 = 0x80 * ONES;

/// How many bytes come before the first that ends a run. `None` if none does. They are tested eight at a time:
/// `ends` is given them as a word, and sets the high bit of each that ends the run.
#[inline(always)]
fn run_length(bytes: &[u8], ends: impl Fn(u64) -> u64) -> Option<usize> {
    let (words, rest) = bytes.as_chunks();
    for (number, word) in words.iter().enumerate() {
        let found = ends(u64::from_le_bytes(*word)) & HIGH_BITS;
        if found != 0 {
            return Some(8 * number + found.trailing_zeros() as usize / 8);
        }
    }
    Some(8 * words.len() + rest.iter().position(|&byte| ends(byte.into()) & 0x80 != 0)?)
}

/// Sets the high bit of each byte that is below `limit`, which must be ASCII. The other bits mean nothing.
#[inline(always)]
fn is_below(word: u64, limit: u8) -> u64 {
    // With its high bit set, no byte borrows from the next.
    !((word | HIGH_BITS) - u64::from(limit) * ONES) & !word
}

#[inline(always)]
fn is_equal(word: u64, byte: u8) -> u64 {
    is_below(word ^ (u64::from(byte) * ONES), 1)
}

/// The length of any valid JSON value that `text` begins with.
#[cold]
fn any_length(text: &str) -> Option<usize> {
    let value = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>().next()?.ok()?.get();
    text.starts_with(value).then_some(value.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_accepts_exactly_the_values_that_the_full_parser_does() {
        let model = r#"{"a":1,"b":2}"#;
        let stencil = Stencil::cut(model, [(&model[5..6], ()), (&model[11..12], ())]).unwrap();
        let pieces = [
            "\"",
            "\"",
            "\\",
            "0",
            "7",
            "-",
            ".",
            "e",
            "u00e9",
            "n",
            "null",
            "true",
            "é",
            "\t",
            "[",
            "]",
            "{}",
            ",",
            "12345678901234",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..100_000 {
            let value: String = (0..random.usize(..6)).map(|_| random.choice(pieces).unwrap()).collect();
            let json = format!(r#"{{"a":{value},"b":{value}}}"#);
            let mut found = Vec::new();
            let read = stencil
                .read(&json, |(), _, value| Some(value).map(|value| found.push(value)))
                .map(|()| found);
            let is_valid =
                serde_json::from_str::<&RawValue>(&value).is_ok_and(|parsed| parsed.get() == value);
            assert_eq!(read, is_valid.then(|| vec![&*value; 2]), "{json}");
            accepted += usize::from(is_valid);
        }
        assert!(accepted > 5000);
    }
}
