//! Reads the configuration folder and the `-X` arguments, at the start and again for a reload.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::layer::Layer;
use super::properties::Scope;
use super::reload;
use super::rotating::Rotating;
use super::search::{self, SearchIndexes};
use super::settings::{Settings, TopicSettings};
use super::topics::TopicProperties;
use crate::model::{Error, Result};
use crate::policy::archive::manifest::Manifest;
use crate::policy::ledger::topic::Override;

/// Everything that the files and `-X` say.
pub struct Config {
    pub settings: Settings,
    /// The properties from which `settings` were made. A reload is compared with these.
    started_with: Layer,
    topics: Rotating<Arc<TopicProperties>>,
    search: Rotating<Arc<SearchIndexes>>,
    dir: Option<PathBuf>,
    arguments: Vec<String>,
}

/// The arguments are left out, since they may hold secrets.
impl std::fmt::Debug for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Config").field("settings", &self.settings).field("topics", &self.topics).finish()
    }
}

impl Config {
    /// Every property is validated here, so a mistake stops the command before it does anything.
    pub fn load(dir: Option<&Path>, arguments: &[String]) -> Result<Self> {
        let given = Layer::from_arguments(arguments)?;
        let files = dir.map(find_files).transpose()?.unwrap_or_default();
        let defaults = files.main.map(|path| Layer::from_file(&path, Scope::Controller)).transpose()?;
        let defaults = defaults.unwrap_or_default();
        let merged = Layer::stack([&defaults, &given]);
        let settings = Settings::of(&merged)?;
        let (search, implied) = search::read(&merged, settings.budget, &files.search)?;
        let topics = TopicProperties::read(Layer::stack([&implied, &defaults]), given, &files.topics)?;
        Ok(Self {
            settings,
            search: Rotating::new(Arc::new(search)),
            started_with: merged,
            topics: Rotating::new(Arc::new(topics)),
            dir: dir.map(PathBuf::from),
            arguments: arguments.to_vec(),
        })
    }

    /// Reads the same folder and arguments again.
    pub fn load_again(&self) -> Result<Self> {
        Self::load(self.dir.as_deref(), &self.arguments)
    }

    /// Whether two loads found the same properties, and the same contents in the certificate files.
    pub fn has_read_same(&self, other: &Self) -> bool {
        self.topics == other.topics
            && self.search == other.search
            && self.settings.kafka.passed == other.settings.kafka.passed
    }

    /// Takes on the other's topics, their properties, its search indexes and its secrets. Returns the keys that
    /// have changed but need a restart to take effect.
    pub fn take_on(&self, other: &Self) -> Vec<String> {
        self.topics.set(other.topics.get());
        self.search.set(other.search.get());
        reload::rotate_secrets(&self.settings, &other.settings);
        let changed = self.started_with.controller_keys_unlike(&other.started_with);
        changed
            .filter(|key| !reload::has_taken_effect(key, &self.settings, &other.settings))
            .map(String::from)
            .collect()
    }

    /// A reload may replace them.
    pub fn topic_properties(&self) -> Arc<TopicProperties> {
        self.topics.get()
    }

    /// A reload may replace them.
    pub fn search_indexes(&self) -> Arc<SearchIndexes> {
        self.search.get()
    }

    /// The topics that are selected by name and not by a pattern, sorted, each once.
    pub fn named_topics(&self) -> Vec<String> {
        self.topics.get().named()
    }

    pub fn has_topics(&self) -> bool {
        !self.topics.get().is_empty()
    }

    /// Whether the configuration selects the topic. A pattern never selects Kafka's internal topics or Freshet's own.
    pub fn selects(&self, topic: &str) -> bool {
        self.topics.get().selects(topic, self.settings.is_internal_topic(topic))
    }

    pub fn topic(&self, topic: &str, live: &BTreeMap<String, Override>) -> TopicSettings {
        TopicSettings::of(&self.topics.get().layer(topic, live), &self.settings)
    }

    /// With the live overrides that a manifest has for the topic.
    pub fn topic_in(&self, manifest: &Manifest, topic: &str) -> TopicSettings {
        self.topic(topic, &manifest.overrides(topic))
    }
}

#[derive(Default)]
struct ConfigFiles {
    /// `freshet.properties`, if it is there.
    main: Option<PathBuf>,
    /// `topics/*.properties`, sorted.
    topics: Vec<PathBuf>,
    /// `search/*.properties`, sorted.
    search: Vec<PathBuf>,
}

fn find_files(dir: &Path) -> Result<ConfigFiles> {
    const REMEDY: &str = "Give --config a folder that holds freshet.properties or topics/*.properties";
    let entries_of = |dir: &Path| {
        let paths = dir.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        paths.map_err(|error| Error::usage(error, REMEDY).at(dir.display()))
    };
    let entries: Vec<PathBuf> = entries_of(dir)?;
    let main = entries.iter().find(|path| path.ends_with("freshet.properties")).cloned();
    let files_in = |folder: &str| -> Result<Vec<PathBuf>> {
        let Some(folder) = entries.iter().find(|path| path.ends_with(folder)) else { return Ok(Vec::new()) };
        let mut files: Vec<PathBuf> = entries_of(folder)?;
        // Editors and macOS leave hidden copies beside a file.
        files.retain(|path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            name.ends_with(".properties") && !name.starts_with('.')
        });
        files.sort();
        Ok(files)
    };
    Ok(ConfigFiles { main, topics: files_in("topics")?, search: files_in("search")? })
}
