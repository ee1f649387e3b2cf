//! Keys that the source holds to be one, but that messages spell in several ways.

use super::stored::{History, KeyScale, Padding};
use crate::model::{Key, Value, Version};

pub fn scale_of(decimal: &str) -> usize {
    decimal.split_once('.').map_or(0, |(_, fraction)| fraction.len())
}

impl KeyScale {
    /// What is known once this scale has been seen too.
    pub fn with(known: Option<Self>, scale: usize) -> Self {
        if known.is_none_or(|known| known == Self::Always(scale)) { Self::Always(scale) } else { Self::Mixed }
    }
}

impl Padding {
    pub fn pad<'a>(&self, value: Value<'a>) -> Value<'a> {
        let Value::Bytes(mut bytes) = value else { return value };
        if bytes.len() < self.length {
            bytes.to_mut().resize(self.length, 0);
        }
        Value::Bytes(bytes)
    }
}

impl History {
    /// A key as the table spells it. `names` are those of its columns in the change that has this version.
    pub fn respelled_key(&self, key: &Key, names: &[&str], version: Version) -> Key {
        let values = key.values().zip(names).enumerate();
        Key::of(values.map(|(at, (value, name))| self.respelled(value, name, Some(at), version)))
    }

    /// `in_key` is the column's position within the key.
    pub(super) fn respelled<'a>(
        &self,
        value: Value<'a>,
        column: &str,
        in_key: Option<usize>,
        version: Version,
    ) -> Value<'a> {
        match value {
            Value::Text(text) if text.contains('.') && in_key.is_some_and(|at| self.is_mixed(at)) => {
                text.trim_end_matches('0').trim_end_matches('.').to_owned().into()
            }
            value => {
                // A change with no source tag may be from release 0.1, which stored values without their padding.
                let reaches =
                    |padding: &&Padding| version.source().is_none() || padding.at.supersedes(&version);
                self.paddings_of(column).filter(reaches).fold(value, |value, padding| padding.pad(value))
            }
        }
    }

    pub(super) fn is_mixed(&self, in_key: usize) -> bool {
        self.key_scales.get(&in_key) == Some(&KeyScale::Mixed)
    }

    pub fn paddings_of(&self, column: &str) -> impl Iterator<Item = &Padding> {
        self.paddings.iter().filter(move |padding| padding.column == column)
    }
}
