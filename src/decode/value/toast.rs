//! Debezium's placeholder for a large value that an update left alone, in each form that it takes.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use md5::{Digest, Md5};
use serde_json::json;

use crate::decode::wire::token::Token;

/// No form takes more than this for each byte of the placeholder, even when it is pretty-printed.
const MAX_BYTES_PER_BYTE: usize = 128;

/// Recognises the placeholder. Debezium converts it to the column's type, so it has a form for each.
pub struct Unavailable {
    bytes: Vec<u8>,
    /// The form for a column of text.
    text: String,
    /// Every form that is a string: `text`, the bytes in each `binary.handling.mode`, and an hstore as JSON.
    strings: Vec<String>,
    /// The same as JSON, so that a JSON string is compared without being read.
    quoted: Vec<String>,
    /// The only element of an array of UUIDs.
    uuid: String,
}

impl Unavailable {
    /// `setting` is the connector's own. PostgreSQL's connector takes what follows `hex:` as the bytes.
    pub fn new(setting: &str) -> Self {
        let from_hex = setting.strip_prefix("hex:").and_then(|digits| hex::decode(digits).ok());
        let bytes = from_hex.clone().unwrap_or_else(|| setting.into());
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let mut strings =
            vec![text.clone(), BASE64_STANDARD.encode(&bytes), json!({ &text: &text }).to_string()];
        // Only the other connectors encode it so. A setting such as `hex:00` must not swallow the text `00`.
        if from_hex.is_none() {
            strings.extend([hex::encode(&bytes), BASE64_URL_SAFE.encode(&bytes)]);
        }
        Self {
            quoted: strings.iter().map(|string| json!(string).to_string()).collect(),
            // This is Java's `UUID.nameUUIDFromBytes`.
            uuid: uuid::Builder::from_md5_bytes(Md5::digest(&bytes).into()).into_uuid().to_string(),
            bytes,
            text,
            strings,
        }
    }

    /// Whether the token is the placeholder, and no real value.
    #[inline]
    pub fn is(&self, token: Token<'_>) -> bool {
        match token {
            Token::Json(json) if json.starts_with(['[', '{']) => self.is_collection(token, json.len()),
            Token::Nested(datum) => self.is_collection(token, datum.bytes.len()),
            scalar => self.is_scalar(scalar),
        }
    }

    /// The same, but false for any array or object.
    #[inline]
    pub fn is_scalar(&self, token: Token<'_>) -> bool {
        match token {
            Token::Json(json) => {
                json.len() > self.bytes.len()
                    && json.starts_with('"')
                    && self.quoted.iter().any(|form| form == json)
            }
            Token::Text(text) => self.strings.iter().any(|form| form == text),
            Token::Bytes(bytes) => bytes == self.bytes,
            _ => false,
        }
    }

    /// `size` is the token's on the wire, by which most arrays and objects are ruled out unread.
    fn is_collection(&self, token: Token<'_>, size: usize) -> bool {
        let shortest = self.bytes.len().min(self.uuid.len());
        if !(shortest..=MAX_BYTES_PER_BYTE * self.bytes.len()).contains(&size) {
            return false;
        }
        if token.is_object() {
            let Some(hstore) = token.fields() else { return false };
            return hstore.0.len() == 1 && *hstore.text(&self.text) == *self.text;
        }
        let items = token.items().unwrap_or_default();
        let is_only_element = match items[..] {
            [only] => self.is_scalar(only) || only.is_text(&self.uuid),
            _ => false,
        };
        is_only_element || self.is_spelled_by(&items)
    }

    /// An array of numbers has an element for each of the placeholder's bytes, which in Java are signed.
    fn is_spelled_by(&self, items: &[Token<'_>]) -> bool {
        let is_byte = |(item, &byte): (&Token<'_>, &u8)| {
            item.text().is_none()
                && item.scalar().is_some_and(|number| number.parse() == Ok(f64::from(byte as i8)))
        };
        items.len() == self.bytes.len() && items.iter().zip(&self.bytes).all(is_byte)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_is_known_in_each_binary_mode_and_in_arrays_of_any_numbers() {
        let unavailable = Unavailable::new("~~?>");
        let forms = [r#""fn4/Pg==""#, r#""fn4_Pg==""#, r#""7e7e3f3e""#, "[126.0, 126.0, 63.0, 62.0]"];
        for form in forms {
            assert!(unavailable.is(Token::Json(form)), "{form}");
        }
        assert!(unavailable.is(Token::Text("7e7e3f3e")) && unavailable.is(Token::Text("fn4/Pg==")));
        for value in ["[126,126,63]", "[126,126,63,62.5]", r#"["126","126","63","62"]"#, r#"{"~~?>":"x"}"#] {
            assert!(!unavailable.is(Token::Json(value)), "{value}");
        }
    }

    #[test]
    fn a_placeholder_that_is_set_in_hex_is_its_bytes_and_not_its_digits() {
        let unavailable = Unavailable::new("hex:7eff");
        assert!(unavailable.is(Token::Bytes(&[0x7e, 0xff])) && unavailable.is(Token::Json("[126,-1]")));
        assert!(unavailable.is(Token::Text("~\u{fffd}")) && !unavailable.is(Token::Text("7eff")));
    }
}
