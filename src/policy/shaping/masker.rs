//! What each mask makes of a value. Stored rows are joined by these results, so they must never change.

use std::fmt;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::model::{Column, ColumnType, Mask, Value};

const REDACTED: &str = "[redacted]";
const HIDDEN_PART: &str = "****";
const HASH_BYTES: usize = 16;

/// Holds the secret of `hash`, and shows only its fingerprint.
#[derive(Clone)]
pub struct Masker {
    keyed: Hmac<Sha256>,
    /// Empty if there is no secret.
    fingerprint: String,
}

impl Masker {
    /// The fingerprint is stored, and would let a shorter secret be guessed.
    pub const MIN_SECRET_BYTES: usize = 16;

    pub fn new(secret: &str) -> Self {
        let keyed = Hmac::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length");
        let mut masker = Self { keyed, fingerprint: String::new() };
        if !secret.is_empty() {
            // UTF-8 never has this byte, so the fingerprint is not the hash of any value.
            masker.fingerprint = masker.hash(&[0xFF])[..12].to_owned();
        }
        masker
    }

    pub fn has_secret(&self) -> bool {
        !self.fingerprint.is_empty()
    }

    /// Reads a value of `table.column.NAME.mask`. `Ok(None)` is `none`, and the error says what was expected.
    pub fn parse(&self, text: &str) -> Result<Option<Mask>, &'static str> {
        let text = text.to_ascii_lowercase().replace(' ', "");
        let length = text.strip_prefix("last(").and_then(|rest| rest.strip_suffix(')')?.parse().ok());
        Ok(Some(match (text.as_str(), length) {
            ("none", _) => return Ok(None),
            ("null", _) => Mask::Null,
            ("redact", _) => Mask::Redact,
            ("hash", _) => Mask::Hash(self.fingerprint.clone()),
            (_, Some(length @ 1..)) => Mask::Last(length),
            _ => return Err("null, redact, hash, last(N) or none"),
        }))
    }

    /// The column that a mask makes of this one.
    pub fn column(mask: &Mask, column: &Column) -> Column {
        Column::new(&column.name, if *mask == Mask::Null { column.ty.clone() } else { ColumnType::Text })
    }

    /// A value is masked as its text, so that a key is the same whichever type a table has it in. NULL stays.
    pub fn apply(&self, mask: &Mask, ty: &ColumnType, value: Value<'_>) -> Value<'static> {
        let Value::Text(text) = ColumnType::Text.converted(ty, value) else { return Value::Null };
        let is_fraction = *ty == ColumnType::Decimal && text.contains('.');
        match mask {
            Mask::Null => Value::Null,
            Mask::Redact => REDACTED.into(),
            Mask::Hash(_) if is_fraction => {
                self.hash(text.trim_end_matches('0').trim_end_matches('.').as_bytes()).into()
            }
            Mask::Hash(_) => self.hash(text.as_bytes()).into(),
            Mask::Last(length) => {
                // Of a value that is no longer than that, nothing is shown.
                let hidden = text.char_indices().rev().nth(*length);
                let shown = hidden.map_or("", |(at, last_hidden)| &text[at + last_hidden.len_utf8()..]);
                format!("{HIDDEN_PART}{shown}").into()
            }
        }
    }

    fn hash(&self, bytes: &[u8]) -> String {
        hex::encode(&self.keyed.clone().chain_update(bytes).finalize().into_bytes()[..HASH_BYTES])
    }
}

impl Default for Masker {
    fn default() -> Self {
        Self::new("")
    }
}

impl PartialEq for Masker {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl fmt::Debug for Masker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Masker").field(&self.fingerprint).finish()
    }
}
