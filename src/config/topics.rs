//! Which topics the properties select, and which properties hold for each.

use std::collections::BTreeMap;
use std::path::PathBuf;

use itertools::Itertools;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::layer::{Entry, Layer};
use super::properties::{Scope, TOPIC_NAME, TOPIC_PATTERN};
use super::rules::check_secret;
use super::syntax::{list, whole_match};
use crate::model::{Error, Result};
use crate::policy::ledger::topic::Override;

/// A warning and no error, since the topics may be created later.
pub const NO_MATCH: &str = "stream.kafka.topic.pattern matches no topic that Kafka shows to this user";

#[derive(Debug, PartialEq)]
pub struct TopicProperties {
    /// From `freshet.properties`.
    defaults: Layer,
    /// From `-X`.
    arguments: Layer,
    /// The topics' files in the order of their names, and then the topics that the defaults or `-X` name.
    selections: Vec<Selection>,
}

/// Some topics, and the properties that their file gives them.
#[derive(Debug)]
struct Selection {
    names: Vec<String>,
    pattern: Option<Regex>,
    layer: Layer,
}

/// A controller's [`TopicProperties`] as the ledger stores them, in JSON, for other processes to show.
#[derive(Serialize, Deserialize)]
struct Report {
    defaults: Vec<Entry>,
    arguments: Vec<Entry>,
    files: Vec<Vec<Entry>>,
}

impl TopicProperties {
    pub(super) fn read(defaults: Layer, arguments: Layer, files: &[PathBuf]) -> Result<Self> {
        let read = |path: &PathBuf| {
            let layer = Layer::from_file(path, Scope::Topic)?;
            if layer.is_set(&TOPIC_NAME) || layer.is_set(&TOPIC_PATTERN) {
                return Ok(layer);
            }
            let remedy = format!("Add {} or {}", TOPIC_NAME.name, TOPIC_PATTERN.name);
            Err(Error::usage("the file names no topic", remedy).at(path.display()))
        };
        let files: Vec<Layer> = files.iter().map(read).try_collect()?;
        refuse_duplicates(&files)?;
        check_secret(&files.iter().chain([&Layer::stack([&defaults, &arguments])]).collect_vec())?;
        Self::of(defaults, arguments, files)
    }

    fn of(defaults: Layer, arguments: Layer, files: Vec<Layer>) -> Result<Self> {
        let mut selections = Vec::new();
        for layer in files {
            selections.extend(Selection::of(&layer, layer.clone())?);
        }
        selections.extend(Selection::of(&Layer::stack([&defaults, &arguments]), Layer::default())?);
        Ok(Self { defaults, arguments, selections })
    }

    /// The properties as JSON, with their secrets hidden.
    pub fn report(&self) -> String {
        let report = Report {
            defaults: self.defaults.report(),
            arguments: self.arguments.report(),
            files: self.selections.iter().map(|selection| selection.layer.report()).collect(),
        };
        serde_json::to_string(&report).unwrap_or_default()
    }

    /// Reads another process's [`Self::report`]. The result is for showing, and settings cannot be made from it.
    pub fn from_report(json: &str) -> Option<Self> {
        let Report { defaults, arguments, files } = serde_json::from_str(json).ok()?;
        let files = files.into_iter().map(Layer::from_report).collect();
        Self::of(Layer::from_report(defaults), Layer::from_report(arguments), files).ok()
    }

    /// The topics that are selected by name and not by a pattern, sorted, each once.
    pub(super) fn named(&self) -> Vec<String> {
        self.selections.iter().flat_map(|selection| &selection.names).sorted().dedup().cloned().collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.selections.is_empty()
    }

    /// No pattern selects an internal topic.
    pub fn selects(&self, topic: &str, is_internal: bool) -> bool {
        self.selections
            .iter()
            .any(|selection| selection.names(topic) || (!is_internal && selection.matches(topic)))
    }

    /// A topic's properties. From strongest to weakest: live overrides, `-X`, the topic's own file, the files
    /// whose patterns match it in the order of their names, and the defaults.
    pub fn layer(&self, topic: &str, live: &BTreeMap<String, Override>) -> Layer {
        let live = &Layer::from_overrides(live);
        let patterns = self.selections.iter().rev().filter(|selection| selection.matches(topic));
        let own = self.selections.iter().filter(|selection| selection.names(topic));
        let files = patterns.chain(own).map(|selection| &selection.layer);
        Layer::stack([&self.defaults].into_iter().chain(files).chain([&self.arguments, live]))
    }
}

impl Selection {
    /// The topics that `selectors` name, with the properties of `layer`. `None` if they name no topic.
    fn of(selectors: &Layer, layer: Layer) -> Result<Option<Self>> {
        let names = list(selectors.text(&TOPIC_NAME));
        let pattern = selectors.optional(&TOPIC_PATTERN).map(whole_match).transpose();
        let pattern = pattern.map_err(|why| Error::usage(why, "Correct the pattern"))?;
        if names.is_empty() && pattern.is_none() {
            return Ok(None);
        }
        Ok(Some(Self { names, pattern, layer }))
    }

    fn names(&self, topic: &str) -> bool {
        self.names.iter().any(|name| name == topic)
    }

    fn matches(&self, topic: &str) -> bool {
        self.pattern.as_ref().is_some_and(|pattern| pattern.is_match(topic))
    }
}

impl PartialEq for Selection {
    /// The names and the pattern need no comparing, since they come from layers that are compared.
    fn eq(&self, other: &Self) -> bool {
        self.layer == other.layer
    }
}

/// Two files that name one topic would leave it unclear which of them holds.
fn refuse_duplicates(files: &[Layer]) -> Result<()> {
    let mut described: BTreeMap<String, &Layer> = BTreeMap::new();
    for file in files {
        for name in list(file.text(&TOPIC_NAME)).into_iter().unique() {
            if let Some(earlier) = described.insert(name.clone(), file) {
                let cause = format!("topic {name} is also described at {}", earlier.place(TOPIC_NAME.name));
                return Err(
                    Error::usage(cause, "Keep one file for each topic").at(file.place(TOPIC_NAME.name))
                );
            }
        }
    }
    Ok(())
}
