//! Properties: declared once, read from files and the command line, validated before anything starts.

mod connection;
mod connector;
mod file;
mod filter;
mod kind;
mod layer;
pub mod properties;
mod settings;
mod start;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use regex::Regex;

pub use self::connection::{
    IndexUrl, KafkaSettings, PostgresUrl, RegistrySettings, StoreSettings, StoreUrl, Verify, read_pem,
};
pub use self::connector::translate;
pub use self::file::read_text;
pub use self::kind::is_topic_name;
pub use self::layer::{Layer, check_live};
use self::properties::{Scope, TOPIC_NAME, TOPIC_PATTERN};
pub use self::settings::{Absent, Format, Settings, TableSettings, TopicSettings};
pub use self::start::StartFrom;
use crate::model::{Error, Result};
use crate::policy::ledger::topic::Override;

/// Everything that the files and `-X` say.
#[derive(Debug)]
pub struct Config {
    pub settings: Settings,
    defaults: Layer,
    arguments: Layer,
    /// In the order of their files' names.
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
    pub fn load(dir: Option<&Path>, arguments: &[String]) -> Result<Self> {
        let arguments = Layer::from_arguments(arguments)?;
        let mut defaults = Layer::default();
        let mut selections = Vec::new();
        if let Some(dir) = dir {
            let (main, topic_files) = find_files(dir)?;
            if let Some(path) = main {
                defaults = Layer::from_file(&path, Scope::Controller)?;
            }
            for path in topic_files {
                let layer = Layer::from_file(&path, Scope::Topic)?;
                selections.push(Selection::of(&layer, layer.clone())?.ok_or_else(|| {
                    let remedy = format!("Add {} or {}", TOPIC_NAME.name, TOPIC_PATTERN.name);
                    Error::usage("the file names no topic", remedy).at(path.display())
                })?);
            }
        }
        refuse_twins(&selections)?;
        let merged = Layer::stack([&defaults, &arguments]);
        selections.extend(Selection::of(&merged, Layer::default())?);
        Ok(Self { settings: Settings::of(&merged)?, defaults, arguments, selections })
    }

    /// The topics that are named outright, each once.
    pub fn named_topics(&self) -> Vec<&str> {
        let mut names: Vec<&str> =
            self.selections.iter().flat_map(|s| &s.names).map(String::as_str).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub fn has_topics(&self) -> bool {
        !self.selections.is_empty()
    }

    /// A pattern never takes in Kafka's internal topics or Freshet's own.
    pub fn selects(&self, topic: &str) -> bool {
        let internal = topic.starts_with("__") || self.settings.is_own_topic(topic);
        self.selections.iter().any(|s| s.names(topic) || (!internal && s.matches(topic)))
    }

    /// A live override beats `-X`, then the topic's own file, then patterns' files, then the defaults.
    pub fn topic_layer(&self, topic: &str, live: &BTreeMap<String, Override>) -> Layer {
        let live = &Layer::from_overrides(live);
        let patterns = self.selections.iter().rev().filter(|s| s.matches(topic)).map(|s| &s.layer);
        let own = self.selections.iter().filter(|s| s.names(topic)).map(|s| &s.layer);
        Layer::stack([&self.defaults].into_iter().chain(patterns).chain(own).chain([&self.arguments, live]))
    }

    pub fn topic(&self, topic: &str, live: &BTreeMap<String, Override>) -> TopicSettings {
        TopicSettings::of(&self.topic_layer(topic, live), &self.settings)
    }
}

impl Selection {
    fn of(selectors: &Layer, layer: Layer) -> Result<Option<Self>> {
        let names = kind::list(selectors.text(&TOPIC_NAME));
        let pattern = Some(selectors.text(&TOPIC_PATTERN)).filter(|pattern| !pattern.is_empty());
        let pattern = pattern
            .map(kind::whole_match)
            .transpose()
            .map_err(|why| Error::usage(why, "Correct the pattern"))?;
        Ok((!names.is_empty() || pattern.is_some()).then_some(Self { names, pattern, layer }))
    }

    fn names(&self, topic: &str) -> bool {
        self.names.iter().any(|name| name == topic)
    }

    fn matches(&self, topic: &str) -> bool {
        self.pattern.as_ref().is_some_and(|pattern| pattern.is_match(topic))
    }
}

fn refuse_twins(selections: &[Selection]) -> Result<()> {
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

/// `freshet.properties`, if it is there, and `topics/*.properties`.
fn find_files(dir: &Path) -> Result<(Option<PathBuf>, Vec<PathBuf>)> {
    const REMEDY: &str = "Give --config a folder that holds freshet.properties or topics/*.properties";
    let list = |dir: &Path| {
        let paths = dir.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        paths.map_err(|error| Error::usage(error, REMEDY).at(dir.display()))
    };
    let entries: Vec<PathBuf> = list(dir)?;
    let main = entries.iter().find(|path| path.ends_with("freshet.properties")).cloned();
    let mut topics =
        entries.iter().find(|path| path.ends_with("topics")).map_or(Ok(Vec::new()), |dir| list(dir))?;
    // Editors and macOS leave hidden twins beside a file.
    topics.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.ends_with(".properties") && !name.starts_with('.')
    });
    topics.sort();
    Ok((main, topics))
}

#[cfg(test)]
mod tests;
