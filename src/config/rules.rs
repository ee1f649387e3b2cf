//! The properties that shape what is stored, as each table's rules.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::layer::Layer;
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
    let filter: Option<Filter> = layer.optional(&FILTER).and_then(|text| text.parse().ok());
    let mut masks = BTreeMap::new();
    let mut unmasked = BTreeSet::new();
    for (column, text) in layer.family(&MASK) {
        if let Ok(Some(mask)) = masker.parse(text) {
            masks.insert(column.to_lowercase(), mask);
        } else {
            unmasked.insert(column.to_lowercase());
        }
    }
    let index = |(name, text): (&str, &str)| (name.to_owned(), IndexSpec::new(text, list(text)));
    Rules {
        applied: Applied {
            shaping: Shaping {
                filter: filter.as_ref().map(Filter::to_string),
                masks,
                has_journal: layer.flag(&JOURNAL),
            },
            has_soft_deletes: layer.text(&DELETES) == "soft",
            renames: layer.family(&RENAME).map(|(column, name)| (column.into(), name.into())).collect(),
            has_numeric_decimals: layer.text(&SQLITE_DECIMALS) == "number",
        },
        filter,
        masker,
        unmasked,
        keeps_keyless: layer.text(&KEYLESS) == "keep",
        journal_retention_ms: layer.limit(&JOURNAL_RETENTION),
        indexes: layer.family(&TABLE_INDEX).map(index).collect(),
    }
}

/// Refuses the mask `hash` if no layer at all has a secret. Whether a topic's own layers have one can be checked
/// only once the topic is known.
pub fn check_secret(layers: &[&Layer]) -> Result<()> {
    if layers.iter().any(|layer| layer.is_set(&MASK_SECRET)) {
        return Ok(());
    }
    for layer in layers {
        if let Some(key) = layer.hashing_key() {
            let error = Error::usage(format!("{key}=hash needs a secret"), "Set table.mask.secret");
            return Err(error.at(layer.place(key)));
        }
    }
    Ok(())
}
