//! Debezium's placeholder for a large value that an update left alone, in each form that it takes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use serde_json::json;

use crate::decode::wire::token::Token;

/// Recognises the placeholder. Debezium converts it to the column's type, so it has a form for each.
pub struct Unavailable {
    placeholder: String,
    /// The form for an hstore, as text.
    hstore: String,
    /// Each form as compact JSON.
    forms: Vec<String>,
    /// The lengths of the shortest and the longest form, by which most values are ruled out unread.
    shortest: usize,
    longest: usize,
}

impl Unavailable {
    pub fn new(placeholder: &str) -> Self {
        let bytes = BASE64_STANDARD.encode(placeholder);
        let hstore = json!({ placeholder: placeholder });
        let numbers: Vec<i8> = placeholder.bytes().map(|byte| byte as i8).collect();
        let forms = [
            json!(placeholder),
            json!(bytes),
            json!([placeholder]),
            json!([bytes]),
            json!(numbers),
            json!([name_based_uuid(placeholder)]),
            json!(hstore.to_string()),
            hstore.clone(),
        ];
        let forms: Vec<String> = forms.iter().map(ToString::to_string).collect();
        let lengths = forms.iter().map(String::len);
        Self {
            placeholder: placeholder.to_owned(),
            hstore: hstore.to_string(),
            shortest: lengths.clone().min().unwrap_or(0),
            longest: lengths.max().unwrap_or(0),
            forms,
        }
    }

    /// Whether the token is the placeholder, and no real value.
    #[inline]
    pub fn is(&self, token: Token<'_>) -> bool {
        match token {
            Token::Json(json) => self.is_json(json),
            Token::Text(text) => text == self.placeholder || text == self.hstore,
            Token::Bytes(bytes) => bytes == self.placeholder.as_bytes(),
            Token::Nested(datum)
                if (self.placeholder.len().min(uuid::fmt::Hyphenated::LENGTH)..=self.longest)
                    .contains(&datum.bytes().len()) =>
            {
                token.json().is_some_and(|json| self.is_json(&json))
            }
            _ => false,
        }
    }

    #[inline]
    fn is_json(&self, token: &str) -> bool {
        if token.len() < self.shortest {
            return false;
        }
        if token.starts_with('"') {
            return self.forms.iter().any(|form| form == token);
        }
        // An array or an object may have been written with spaces, or pretty-printed.
        let compact =
            |text: &'_ str| text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect::<Vec<u8>>();
        if token.len() > 16 * self.longest {
            return false;
        }
        let token = compact(token);
        self.forms.iter().any(|form| form.len() >= token.len() && compact(form) == token)
    }
}

/// Java's `UUID.nameUUIDFromBytes`.
fn name_based_uuid(name: &str) -> String {
    uuid::Builder::from_md5_bytes(Md5::digest(name).into()).into_uuid().to_string()
}
