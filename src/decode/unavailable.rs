//! Debezium's stand-in for a large value that an update left alone, in each form that it takes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use serde_json::json;

pub struct Unavailable {
    /// Each form as compact JSON.
    forms: Vec<String>,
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
            hstore,
        ];
        let forms: Vec<String> = forms.iter().map(ToString::to_string).collect();
        let lengths = forms.iter().map(String::len);
        Self { shortest: lengths.clone().min().unwrap_or(0), longest: lengths.max().unwrap_or(0), forms }
    }

    #[inline]
    pub fn is(&self, token: &str) -> bool {
        if token.len() < self.shortest {
            return false;
        }
        if token.starts_with('"') {
            return self.forms.iter().any(|form| form == token);
        }
        // An array or an object may have been written with spaces, or pretty-printed.
        let compact =
            |text: &'_ str| text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect::<Vec<u8>>();
        token.len() <= 16 * self.longest && {
            let token = compact(token);
            self.forms.iter().any(|form| form.len() >= token.len() && compact(form) == token)
        }
    }
}

/// Java's `UUID.nameUUIDFromBytes`.
fn name_based_uuid(name: &str) -> String {
    let mut bytes: [u8; 16] = Md5::digest(name).into();
    bytes[6] = bytes[6] & 0x0F | 0x30;
    bytes[8] = bytes[8] & 0x3F | 0x80;
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
