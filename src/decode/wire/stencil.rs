//! A faster way through JSON that is written like an earlier message.
//!
//! One producer's messages for one table differ only in their values. A stencil keeps the text between those,
//! so reading the next message is a comparison and a scan for each value. It never decides that a message is
//! bad: whatever it does not match goes to the full parser.

use serde_json::value::RawValue;

/// `R` says what the value in a hole is for.
pub struct Stencil<R> {
    /// Each with the text that leads up to it.
    holes: Vec<(Box<str>, R)>,
    tail: Box<str>,
}

impl<R> Stencil<R> {
    /// `values` are whole values within `json`, in order, and `json` is valid.
    pub fn cut<'a>(json: &'a str, values: impl IntoIterator<Item = (&'a str, R)>) -> Option<Self> {
        let (mut holes, mut end) = (Vec::new(), 0);
        for (value, role) in values {
            let start = json.as_bytes().element_offset(value.as_bytes().first()?)?;
            holes.push((json.get(end..start)?.into(), role));
            end = start + value.len();
        }
        Some(Self { holes, tail: json[end..].into() })
    }

    /// Hands `fill` each hole's role, the text before it and its value. `None` unless all of `json` matches.
    #[inline]
    pub fn read<'a>(&self, json: &'a str, mut fill: impl FnMut(&R, &'a str, &'a str)) -> Option<()> {
        let mut rest = json;
        for (lead, role) in &self.holes {
            let (found, after) = rest.split_at_checked(lead.len()).filter(|(found, _)| *found == &**lead)?;
            let value;
            (value, rest) =
                after.split_at_checked(plain_length(after.as_bytes()).or_else(|| any_length(after))?)?;
            fill(role, found, value);
        }
        (rest == &*self.tail).then_some(())
    }
}

/// The length of the value that `bytes` begin with, if it is of the kinds that nearly all are.
#[inline]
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

#[inline]
fn string_length(bytes: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += bytes.get(at..)?.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..0x20))?;
        match bytes[at..] {
            [b'"', ..] => return Some(at + 1),
            [b'\\', b'"' | b'\\' | b'/' | b'n' | b'r' | b't', ..] => at += 2,
            _ => return None,
        }
    }
}

#[inline]
fn number_length(bytes: &[u8]) -> Option<usize> {
    let digits = |from: usize| {
        Some(from + bytes[from..].iter().position(|byte| !byte.is_ascii_digit())?).filter(|to| *to > from)
    };
    let first = usize::from(bytes[0] == b'-');
    let whole = digits(first).filter(|whole| bytes[first] != b'0' || *whole == first + 1)?;
    let end = if bytes[whole] == b'.' { digits(whole + 1)? } else { whole };
    (!matches!(bytes[end], b'e' | b'E')).then_some(end)
}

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
            "\"", "\"", "\\", "0", "7", "-", ".", "e", "u00e9", "n", "null", "true", "é", "\t", "[", "]",
            "{}", ",",
        ];
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..100_000 {
            let value = String::from_iter((0..random.usize(..6)).map(|_| random.choice(pieces).unwrap()));
            let (json, mut found) = (format!(r#"{{"a":{value},"b":{value}}}"#), Vec::new());
            let read = stencil.read(&json, |(), _, value| found.push(value)).map(|()| found);
            let is_valid =
                serde_json::from_str::<&RawValue>(&value).is_ok_and(|parsed| parsed.get() == value);
            assert_eq!(read, is_valid.then(|| vec![&*value; 2]), "{json}");
            accepted += usize::from(is_valid);
        }
        assert!(accepted > 5000);
    }
}
