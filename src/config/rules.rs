//! The properties that shape what is stored, as each table's rules.

use std::sync::Arc;

use super::layer::{Entry, Layer};
use super::properties::*;
use super::syntax::list;
use crate::model::{Error, Result, Shaping};
use crate::policy::shaping::{Applied, Filter, IndexSpec, Masker, RuleBook, Rules};

pub fn rule_book(layer: &Layer) -> RuleBook {
    let by_table =
        layer.by_table().into_iter().map(|(table, layer)| (table.to_owned(), Arc::new(rules(&layer))));
    RuleBook { common: Arc::new(rules(layer)), by_table: by_table.collect() }
}

fn rules(layer: &Layer) -> Rules {
    let masker = Masker::new(layer.text(&MASK_SECRET));
    let filter: Option<Filter> = layer.is_set(&FILTER).then(|| layer.text(&FILTER).parse().ok()).flatten();
    let mut rules = Rules::default();
    let mut shaping = Shaping {
        filter: filter.as_ref().map(Filter::to_string),
        has_journal: layer.flag(&JOURNAL),
        ..Shaping::default()
    };
    for Entry { key, value, .. } in layer.family(&MASK) {
        match masker.parse(value) {
            Ok(Some(mask)) => shaping.masks.extend([(key.to_lowercase(), mask)]),
            _ => rules.unmasked.extend([key.to_lowercase()]),
        }
    }
    let index = |Entry { key, value, .. }| (key.to_owned(), IndexSpec::new(value, list(value)));
    Rules {
        applied: Applied {
            shaping,
            has_soft_deletes: layer.text(&DELETES) == "soft",
            renames: layer
                .family(&RENAME)
                .map(|Entry { key, value, .. }| (key.into(), value.into()))
                .collect(),
            has_numeric_decimals: layer.text(&SQLITE_DECIMALS) == "number",
        },
        filter,
        masker,
        keeps_keyless: layer.text(&KEYLESS) == "keep",
        journal_retention_ms: layer.limit(&JOURNAL_RETENTION),
        indexes: layer.family(&TABLE_INDEX).map(index).collect(),
        ..rules
    }
}

/// Refuses a hash if no layer at all has a secret. Whether the right one has is known only once a topic is.
pub fn check_secret<'a>(mut layers: impl Iterator<Item = &'a Layer> + Clone) -> Result<()> {
    if layers.clone().any(|layer| layer.is_set(&MASK_SECRET)) {
        return Ok(());
    }
    layers.try_for_each(|layer| match layer.hashing_key() {
        Some(key) => {
            Err(Error::usage(format!("{key}=hash needs a secret"), "Set table.mask.secret")
                .at(layer.place(key)))
        }
        None => Ok(()),
    })
}
