//! What the properties say is to be stored of each table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::filter::Filter;
use super::index_spec::IndexSpec;
use super::journal;
use super::masker::Masker;
use crate::model::{AlterationKind, Column, ColumnType, Error, Fill, Mask, Millis, Result, Shaping};

/// The rules of all of a topic's tables.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleBook {
    pub common: Arc<Rules>,
    /// For each table that has a property of its own, all that holds for it.
    pub by_table: BTreeMap<String, Arc<Rules>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub applied: Applied,
    pub filter: Option<Filter>,
    pub masker: Masker,
    /// The columns whose mask is `none`, in lower case.
    pub unmasked: BTreeSet<String>,
    pub keeps_keyless: bool,
    pub journal_retention_ms: Option<Millis>,
    /// By the `NAME` of `table.index.NAME`.
    pub indexes: BTreeMap<String, IndexSpec>,
}

/// The rules that decide what a table's stored rows look like. This is a stored format, as part of its history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Applied {
    pub shaping: Shaping,
    pub has_soft_deletes: bool,
    /// The columns' names in the index, by their names in the source.
    pub renames: BTreeMap<String, String>,
    /// On SQLite, a new column of decimals holds numbers and not text.
    pub has_numeric_decimals: bool,
}

impl RuleBook {
    /// `names` are the table's own, and then any that it had before it was renamed.
    pub fn of<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> &Arc<Rules> {
        names.into_iter().find_map(|name| self.by_table.get(name)).unwrap_or(&self.common)
    }

    /// A journal is shaped as its table is, but its rows are never deleted, and it has only its own indexes.
    pub fn of_table<'n>(
        &self,
        name: &'n str,
        former_names: impl Iterator<Item = &'n str>,
        is_journal: bool,
    ) -> Arc<Rules> {
        let names = [name].into_iter().chain(former_names);
        if !is_journal {
            return self.of(names).clone();
        }
        let mut rules = Rules::clone(self.of(names.filter_map(journal::subject_of)));
        rules.applied.has_soft_deletes = false;
        rules.indexes = self.of([name]).indexes.clone();
        rules.indexes.retain(|label, spec| self.common.indexes.get(label) != Some(spec));
        Arc::new(rules)
    }

    pub fn any(&self, holds: impl Fn(&Rules) -> bool) -> bool {
        self.by_table.values().chain([&self.common]).any(|rules| holds(rules))
    }
}

impl Rules {
    /// Whether the properties say anything of this column's mask, if only that it has none.
    pub fn speaks_of_mask(&self, column: &str) -> bool {
        self.applied.shaping.mask_of(column).is_some() || self.unmasked.contains(&column.to_lowercase())
    }

    /// For two names that one column may have had. Fails if only the first has a mask, since changes may come under either.
    pub fn check_alias(&self, name: &str, alias: &str) -> Result<()> {
        if self.applied.shaping.mask_of(name).is_none() || self.speaks_of_mask(alias) {
            return Ok(());
        }
        Err(Error::conflict(
            format!("the masked column {name} may also come as {alias}, which has no mask"),
            format!("Set table.column.{alias}.mask, to none if it needs none"),
        ))
    }

    /// If the alteration adds a column, this masks the value that older rows get in it.
    pub fn mask_addition(&self, kind: &mut AlterationKind) {
        match kind {
            AlterationKind::GhostAltered(kind) => self.mask_addition(kind),
            AlterationKind::Added { column, ty, fill, .. } => {
                let Some(mask) = self.applied.shaping.mask_of(column) else { return };
                *fill = self.mask_fill(column, ty, fill);
                *ty = Masker::column(mask, &Column::new(column, ty.clone())).ty;
            }
            _ => {}
        }
    }

    pub(super) fn mask_fill(&self, column: &str, ty: &ColumnType, fill: &Fill) -> Fill {
        let Some(mask) = self.applied.shaping.mask_of(column) else { return fill.clone() };
        Fill {
            value: self.masker.apply(mask, ty, fill.value.clone()),
            is_certain: fill.is_certain || *mask == Mask::Null,
        }
    }

    pub fn filters_on(&self, column: &str) -> bool {
        self.filter.as_ref().is_some_and(|filter| filter.reads(column))
    }
}
