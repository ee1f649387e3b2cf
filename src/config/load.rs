//! Reads the configuration folder and the `-X` arguments, and says which properties hold for which topic.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use regex::Regex;

use super::layer::Layer;
use super::properties::{Scope, TOPIC_NAME, TOPIC_PATTERN};
use super::rules::check_secret;
use super::settings::{Settings, TopicSettings};
use super::syntax::{list, whole_match};
use crate::model::{Error, Result};
use crate::policy::ledger::topic::Override;

/// Everything that the files and `-X` say.
#[derive(Debug)]
pub struct Config {
    pub settings: Settings,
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

impl Config {
    /// Every property is validated here, so a mistake stops the command before it does anything.
    pub fn load(dir: Option<&Path>, arguments: &[String]) -> Result<Self> {
        let arguments = Layer::from_arguments(arguments)?;
        let mut defaults = Layer::default();
        let mut selections = Vec::new();
        if let Some(dir) = dir {
            let files = find_files(dir)?;
            if let Some(path) = files.main {
                defaults = Layer::from_file(&path, Scope::Controller)?;
            }
            for path in files.topics {
                let layer = Layer::from_file(&path, Scope::Topic)?;
                let Some(selection) = Selection::of(&layer, layer.clone())? else {
                    let remedy = format!("Add {} or {}", TOPIC_NAME.name, TOPIC_PATTERN.name);
                    return Err(Error::usage("the file names no topic", remedy).at(path.display()));
                };
                selections.push(selection);
            }
        }
        refuse_duplicates(&selections)?;
        let merged = Layer::stack([&defaults, &arguments]);
        check_secret(selections.iter().map(|selection| &selection.layer).chain([&merged]))?;
        selections.extend(Selection::of(&merged, Layer::default())?);
        Ok(Self { settings: Settings::of(&merged)?, defaults, arguments, selections })
    }

    /// The topics that are selected by name and not by a pattern, sorted, each once.
    pub fn named_topics(&self) -> Vec<&str> {
        let mut names: Vec<&str> =
            self.selections.iter().flat_map(|selection| &selection.names).map(String::as_str).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub fn has_topics(&self) -> bool {
        !self.selections.is_empty()
    }

    /// Whether the configuration selects the topic. A pattern never selects Kafka's internal topics or Freshet's own.
    pub fn selects(&self, topic: &str) -> bool {
        let internal = topic.starts_with("__") || self.settings.is_own_topic(topic);
        self.selections
            .iter()
            .any(|selection| selection.names(topic) || (!internal && selection.matches(topic)))
    }

    /// A topic's properties. From strongest to weakest: live overrides, `-X`, the topic's own file, the files
    /// whose patterns match it in the order of their names, and the defaults.
    pub fn topic_layer(&self, topic: &str, live: &BTreeMap<String, Override>) -> Layer {
        let live = &Layer::from_overrides(live);
        let patterns = self
            .selections
            .iter()
            .rev()
            .filter(|selection| selection.matches(topic))
            .map(|selection| &selection.layer);
        let own = self
            .selections
            .iter()
            .filter(|selection| selection.names(topic))
            .map(|selection| &selection.layer);
        Layer::stack([&self.defaults].into_iter().chain(patterns).chain(own).chain([&self.arguments, live]))
    }

    pub fn topic(&self, topic: &str, live: &BTreeMap<String, Override>) -> TopicSettings {
        TopicSettings::of(&self.topic_layer(topic, live), &self.settings)
    }
}

impl Selection {
    /// The topics that `selectors` name, with the properties of `layer`. `None` if they name no topic.
    fn of(selectors: &Layer, layer: Layer) -> Result<Option<Self>> {
        let names = list(selectors.text(&TOPIC_NAME));
        let pattern = match selectors.text(&TOPIC_PATTERN) {
            "" => None,
            pattern => Some(whole_match(pattern).map_err(|why| Error::usage(why, "Correct the pattern"))?),
        };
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

/// Two files that name one topic would leave it unclear which of them holds.
fn refuse_duplicates(selections: &[Selection]) -> Result<()> {
    for (at, later) in selections.iter().enumerate() {
        for name in &later.names {
            if let Some(earlier) = selections[..at].iter().find(|earlier| earlier.names(name)) {
                let cause =
                    format!("topic {name} is also described at {}", earlier.layer.place(TOPIC_NAME.name));
                return Err(Error::usage(cause, "Keep one file for each topic")
                    .at(later.layer.place(TOPIC_NAME.name)));
            }
        }
    }
    Ok(())
}

struct ConfigFiles {
    /// `freshet.properties`, if it is there.
    main: Option<PathBuf>,
    /// `topics/*.properties`, sorted.
    topics: Vec<PathBuf>,
}

fn find_files(dir: &Path) -> Result<ConfigFiles> {
    const REMEDY: &str = "Give --config a folder that holds freshet.properties or topics/*.properties";
    let entries_of = |dir: &Path| {
        let paths = dir.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        paths.map_err(|error| Error::usage(error, REMEDY).at(dir.display()))
    };
    let entries: Vec<PathBuf> = entries_of(dir)?;
    let main = entries.iter().find(|path| path.ends_with("freshet.properties")).cloned();
    let mut topics = match entries.iter().find(|path| path.ends_with("topics")) {
        Some(folder) => entries_of(folder)?,
        None => Vec::new(),
    };
    // Editors and macOS leave hidden copies beside a file.
    topics.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.ends_with(".properties") && !name.starts_with('.')
    });
    topics.sort();
    Ok(ConfigFiles { main, topics })
}
