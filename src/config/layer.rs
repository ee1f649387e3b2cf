//! A set of validated properties, each remembering where it was set.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::file;
use super::properties::{ALL, MASK, Property, Scope, for_one_table};
use super::validate::{parse_value, resolve_key};
use crate::model::temporal::second_text;
use crate::model::{Error, Result};
use crate::policy::ledger::topic::Override;

/// The place of a property that was given on the command line.
const ARGUMENT: &str = "-X";
/// The place of a property that was not set.
const DEFAULT: &str = "default";

/// One property as it may be shown, with any secret hidden. The ledger stores these as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub key: String,
    pub value: String,
    pub place: String,
}

/// Values by key, with an alias under its property's main name.
#[derive(Clone, Default, PartialEq)]
pub struct Layer(BTreeMap<String, Setting>);

#[derive(Clone, PartialEq)]
struct Setting {
    /// As `Kind::parse` has returned it.
    value: String,
    /// Where it was set, in words for a person: a file and a line, `-X`, or who set it live.
    place: String,
}

/// Shows only the keys, since values may be secrets.
impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Layer {
    /// A controller's file may also hold defaults for topics; a topic's file holds only its own.
    pub(super) fn from_file(path: &Path, scope: Scope) -> Result<Self> {
        let mut layer = Self::default();
        for line in file::read(path)? {
            let place = format!("{}:{}", path.display(), line.number);
            layer.set_line(&line.text, scope, &place).map_err(|error| error.at(place))?;
        }
        Ok(layer)
    }

    pub(super) fn from_arguments(arguments: &[String]) -> Result<Self> {
        let mut layer = Self::default();
        for argument in arguments {
            layer.set_line(argument, Scope::Controller, ARGUMENT).map_err(|error| error.at(ARGUMENT))?;
        }
        Ok(layer)
    }

    /// A topic's live overrides. One that only a newer release knows is ignored.
    pub(super) fn from_overrides(overrides: &BTreeMap<String, Override>) -> Self {
        let mut layer = Self::default();
        for (key, Override { value, stamp }) in overrides {
            if let Some(property) = Property::find(key)
                && let Ok(value) = property.kind.parse(value)
            {
                let place = format!("set by {} at {}", stamp.by.escape_debug(), second_text(stamp.at_ms));
                layer.insert(key, value, place);
            }
        }
        layer
    }

    /// Each of a topic's properties that has a value, with that value and where it came from.
    pub fn effective(&self) -> Vec<Entry> {
        let set = self.report();
        let mut entries = Vec::new();
        for property in ALL.iter().filter(|property| property.scope == Scope::Topic) {
            let is_its = |key: &str| Property::find(key).is_some_and(|own| own.name == property.name);
            entries.extend(set.iter().filter(|entry| is_its(&entry.key)).cloned());
            if !self.is_set(property) && !property.default.is_empty() {
                entries.push(Entry {
                    key: property.name.into(),
                    value: property.default.into(),
                    place: DEFAULT.into(),
                });
            }
        }
        entries
    }

    /// The topic properties that are set, for a controller to tell others what it runs.
    pub(super) fn report(&self) -> Vec<Entry> {
        let entry = |(key, Setting { value, place }): (&String, &Setting)| {
            let property = Property::find(key).filter(|property| property.scope == Scope::Topic)?;
            let value = if property.kind.is_secret() { "<hidden>" } else { value };
            Some(Entry { key: key.clone(), value: value.into(), place: place.clone() })
        };
        self.0.iter().filter_map(entry).collect()
    }

    /// The result is good only for [`Self::effective`], since its values are not validated.
    pub(super) fn from_report(report: Vec<Entry>) -> Self {
        Self(report.into_iter().map(|Entry { key, value, place }| (key, Setting { value, place })).collect())
    }

    /// The keys of a controller's own properties that have another value in `other`, or none.
    pub(super) fn controller_keys_unlike<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let differs = move |key: &&str| {
            Property::find(key).is_some_and(|property| {
                let text = |layer: &'a Self| layer.get(key).unwrap_or(property.default);
                property.scope == Scope::Controller && text(self) != text(other)
            })
        };
        self.0.keys().merge(other.0.keys()).dedup().map(String::as_str).filter(differs)
    }

    /// Merges layers. Where several have a key, the last wins.
    pub(super) fn stack<'a>(layers: impl IntoIterator<Item = &'a Self>) -> Self {
        Self(layers.into_iter().flat_map(|layer| layer.0.clone()).collect())
    }

    /// For each table that has a property of its own, the `table.*` properties with the table's own laid over them.
    pub(super) fn by_table(&self) -> BTreeMap<&str, Self> {
        let for_all = || {
            let mut layer = self.clone();
            layer.0.retain(|key, _| key.starts_with("table."));
            layer
        };
        let mut layers = BTreeMap::new();
        for (key, setting) in &self.0 {
            if let Some((table, key)) = for_one_table(key) {
                layers.entry(table).or_insert_with(for_all).0.insert(key, setting.clone());
            }
        }
        layers
    }

    /// The key of the first mask that is `hash`, and so needs a secret.
    pub(super) fn hashing_key(&self) -> Option<&str> {
        let is_mask = |key: &str| Property::find(key).is_some_and(|property| property.name == MASK.name);
        let hashing =
            self.0.iter().find(|(key, mask)| mask.value.eq_ignore_ascii_case("hash") && is_mask(key));
        hashing.map(|(key, _)| key.as_str())
    }

    fn set_line(&mut self, line: &str, scope: Scope, place: &str) -> Result<()> {
        // The line is not quoted back: it may be a password that lost its key.
        let (key, written) =
            file::split(line).ok_or_else(|| Error::usage("there is no '='", "Write key=value"))?;
        let (key, property) = resolve_key(key, scope)?;
        let value = file::expand(written, |name| std::env::var(name).ok()).map_err(|error| error.at(key))?;
        let value = parse_value(property, key, &value, written)?;
        // A later -X is meant to win, but two lines of one file are a mistake.
        if place != ARGUMENT
            && let Some(earlier) = self.0.get(key)
            && earlier.value != value
        {
            let cause = format!("{key} has another value at {}", earlier.place);
            return Err(Error::usage(cause, "Keep one of the two lines"));
        }
        self.insert(key, value, place.to_owned());
        Ok(())
    }

    /// The value must be valid for the key's property.
    pub(super) fn insert(&mut self, key: &str, value: String, place: String) {
        self.0.insert(key.to_owned(), Setting { value, place });
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|setting| setting.value.as_str())
    }

    pub(super) fn place(&self, key: &str) -> String {
        self.0.get(key).map_or(DEFAULT, |setting| &setting.place).to_owned()
    }

    pub(super) fn is_set(&self, property: &Property) -> bool {
        self.0.contains_key(property.name)
    }

    /// The property's value, or else its default.
    pub(super) fn text(&self, property: &Property) -> &str {
        self.get(property.name).unwrap_or(property.default)
    }

    /// Like [`Self::text`], but `None` if that is empty.
    pub(super) fn optional(&self, property: &Property) -> Option<&str> {
        Some(self.text(property)).filter(|text| !text.is_empty())
    }

    /// For a flag, a number, a size or a time. See `Kind::number`.
    pub(super) fn number(&self, property: &Property) -> i64 {
        property
            .kind
            .number(self.text(property))
            .expect("values are validated, and a test parses every default")
    }

    /// For a time that cannot be negative.
    pub(super) fn duration(&self, property: &Property) -> Duration {
        Duration::from_millis(self.number(property) as u64)
    }

    pub(super) fn flag(&self, property: &Property) -> bool {
        self.number(property) != 0
    }

    /// The number of a property that zero or less switches off.
    pub(super) fn limit(&self, property: &Property) -> Option<i64> {
        Some(self.number(property)).filter(|number| *number > 0)
    }

    /// For a property such as `table.index.*`: each name that stands for the `*`, with its value.
    pub(super) fn family<'a>(&'a self, property: &'a Property) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.iter().filter_map(|(key, setting)| Some((property.wildcard(key)?, setting.value.as_str())))
    }
}
