//! The `_id` of a key's document. This is a stored format.
//!
//! A key of one column is its value as text. The values of several are joined by commas, with `%` and `,` in them
//! percent-encoded. What the server would not take becomes `~` and a hash.

use itertools::Itertools;
use sha2::{Digest, Sha256};

use crate::model::{ColumnType, Key, Value};

const MAX_BYTES: usize = 512;
const HASHED: char = '~';

pub fn id_of(types: &[&ColumnType], key: &Key) -> String {
    let text = |(ty, value): (&&ColumnType, Value<'static>)| {
        ColumnType::Text.converted(ty, value).as_text().unwrap_or_default().to_owned()
    };
    let mut texts = types.iter().zip(key.values()).map(text);
    let id = match types.len() {
        1 => texts.next().unwrap_or_default(),
        _ => texts.map(|text| text.replace('%', "%25").replace(',', "%2C")).join(","),
    };
    if id.is_empty() || id.len() > MAX_BYTES || is_hashed(&id) {
        format!("{HASHED}{}", hex::encode(Sha256::digest(&id)))
    } else {
        id
    }
}

pub fn is_hashed(id: &str) -> bool {
    id.starts_with(HASHED)
}

/// The values of the key that an id seems to stand for, unless it is hashed.
pub fn values_of(types: &[&ColumnType], id: &str) -> Option<Vec<Value<'static>>> {
    let texts: Vec<String> = match types.len() {
        1 => vec![id.to_owned()],
        _ => id.split(',').map(|text| text.replace("%2C", ",").replace("%25", "%")).collect(),
    };
    let values = types.iter().zip(&texts).map(|(ty, text)| match ty {
        // Parsing would cut these to microseconds, or move them to UTC.
        ColumnType::TimestampNanos | ColumnType::TimeTz => ty.parse(text).map(|_| text.clone().into()),
        _ => ty.parse(text),
    });
    values.collect::<Option<Vec<_>>>().filter(|_| texts.len() == types.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn id(texts: &[&str]) -> String {
        id_of(&vec![&ColumnType::Text; texts.len()], &Key::of(texts.iter().map(|&text| text.into())))
    }

    #[test]
    fn ids_are_spelled_for_good() {
        assert_eq!(
            id_of(&[&ColumnType::Int64, &ColumnType::Date], &Key::of([42.into(), 0.into()])),
            "42,1970-01-01"
        );
        assert_eq!([id(&["a,b%"]), id(&["a,b", "%"])], ["a,b%", "a%2Cb,%25"]);
        assert_eq!(id(&[""]), "~e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
        assert_eq!([512, 513].map(|bytes| is_hashed(&id(&[&"x".repeat(bytes)]))), [false, true]);
        assert_ne!(id(&[&id(&[""])]), id(&[""]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_id_gives_its_key_back(a in "[,%25C]{0,6}", b in "[,%25C]{0,6}") {
            let values = values_of(&[&ColumnType::Text; 2], &id(&[&a, &b]));
            prop_assert_eq!(values, Some(vec![a.into(), b.into()]));
        }
    }
}
