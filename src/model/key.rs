//! A row's key as bytes.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::value::Value;

/// The bytes sort as the key's values do, and can be decoded without a schema. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key(SmallVec<[u8; 16]>);

// Each value begins with one of these tags.
const NULL: u8 = 0;
const BOOL: u8 = 1;
const INT: u8 = 2;
const FLOAT: u8 = 3;
const TEXT: u8 = 4;
const BYTES: u8 = 5;
/// Flipping the sign bit makes negative numbers sort before positive ones.
const SIGN: u64 = 1 << 63;

impl Key {
    pub fn bytes_in_memory(&self) -> usize {
        size_of::<Self>() + if self.0.spilled() { self.0.capacity() } else { 0 }
    }

    pub fn of<'a>(values: impl IntoIterator<Item = Value<'a>>) -> Self {
        let mut key = Self(SmallVec::new());
        for value in values {
            match value {
                Value::Null => key.0.push(NULL),
                Value::Bool(value) => key.0.extend([BOOL, value.into()]),
                Value::Int(value) => key.push_word(INT, value as u64 ^ SIGN),
                Value::Float(value) => {
                    // Adding zero turns -0 into 0, which databases hold to be one key.
                    let bits = (value + 0.0).to_bits();
                    key.push_word(FLOAT, if bits & SIGN == 0 { bits | SIGN } else { !bits });
                }
                Value::Text(text) => key.push_string(TEXT, text.as_bytes()),
                Value::Bytes(bytes) => key.push_string(BYTES, &bytes),
            }
        }
        key
    }

    fn push_word(&mut self, tag: u8, word: u64) {
        self.0.push(tag);
        self.0.extend_from_slice(&word.to_be_bytes());
    }

    /// A zero byte is written as `00 FF` and the end as `00 00`, so a prefix sorts first.
    fn push_string(&mut self, tag: u8, bytes: &[u8]) {
        self.0.push(tag);
        for piece in bytes.split_inclusive(|&byte| byte == 0) {
            self.0.extend_from_slice(piece);
            if piece.ends_with(&[0]) {
                self.0.push(0xFF);
            }
        }
        self.0.extend([0, 0]);
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(SmallVec::from_slice(bytes))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn values(&self) -> impl Iterator<Item = Value<'static>> {
        let mut bytes = self.0.iter().copied();
        std::iter::from_fn(move || {
            Some(match bytes.next()? {
                BOOL => Value::Bool(bytes.next()? != 0),
                INT => Value::Int((word(&mut bytes) ^ SIGN) as i64),
                FLOAT => {
                    let word = word(&mut bytes);
                    Value::Float(f64::from_bits(if word & SIGN == 0 { !word } else { word ^ SIGN }))
                }
                TEXT => String::from_utf8(string(&mut bytes)).ok()?.into(),
                BYTES => Value::Bytes(string(&mut bytes).into()),
                _ => Value::Null,
            })
        })
    }
}

impl Ord for Key {
    /// The order of the bytes. The first eight decide most of a sort's comparisons, and comparing them as one number
    /// saves a call to `memcmp`.
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (self.0.first_chunk(), other.0.first_chunk()) {
            (Some(own), Some(theirs)) if own != theirs => {
                u64::from_be_bytes(*own).cmp(&u64::from_be_bytes(*theirs))
            }
            _ => self.0.cmp(&other.0),
        }
    }
}

impl PartialOrd for Key {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

fn word(bytes: &mut impl Iterator<Item = u8>) -> u64 {
    bytes.take(8).fold(0, |word, byte| word << 8 | u64::from(byte))
}

fn string(bytes: &mut impl Iterator<Item = u8>) -> Vec<u8> {
    let mut string = Vec::new();
    while let Some(byte) = bytes.next() {
        if byte == 0 && bytes.next() != Some(0xFF) {
            break;
        }
        string.push(byte);
    }
    string
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn keys_sort_as_their_values_and_decode_to_them(
            a in ("[\0a\u{ff}]{0,3}", any::<i64>(), -1e9..1e9f64),
            b in ("[\0a\u{ff}]{0,3}", any::<i64>(), -1e9..1e9f64),
        ) {
            let values = |(text, int, float): (String, i64, f64)| [text.into(), int.into(), Value::Float(float)];
            let key_a = Key::of(values(a.clone()));
            let key_b = Key::of(values(b.clone()));
            prop_assert_eq!(key_a.partial_cmp(&key_b), a.partial_cmp(&b));
            prop_assert_eq!(key_a.values().collect::<Vec<_>>(), values(a));
        }
    }
}
