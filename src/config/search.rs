//! The search server, and the search indexes that `search/*.properties` describe.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;
use reqwest::Url;
use serde_json::{Map, Value as Json};

use super::file::read_text;
use super::layer::Layer;
use super::properties::*;
use super::secret::Secret;
use super::syntax::list;
use crate::model::{Error, Result};
use crate::policy::follow::{DocumentSpec, Embedding, FollowerSettings, Part, Relation, link_index_name};
use crate::policy::memory::budget::Budget;

const MAX_NAME_BYTES: usize = 100;

/// By name.
pub type SearchIndexes = BTreeMap<String, SearchSettings>;

#[derive(Clone, Debug, PartialEq)]
pub struct SearchSettings {
    pub server: SearchServer,
    pub follower: FollowerSettings,
    /// The user's own part of the request that creates an index.
    pub mapping: Map<String, Json>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SearchServer {
    /// Each is a URL, with no slash at its end.
    pub nodes: Vec<Secret>,
    pub credentials: Credentials,
    pub ca: Option<PathBuf>,
    /// What that file held, so that a reload after it is replaced counts as a change.
    ca_contents: Option<Vec<u8>>,
    pub requests: usize,
    pub request_bytes: usize,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Credentials {
    /// The properties give none, though the URL may.
    None,
    Basic {
        user: String,
        password: Secret,
    },
    ApiKey(Secret),
}

/// Reads each search index's file. The returned layer declares the secondary indexes that the documents' joins
/// need, as properties for every topic.
pub(super) fn read(controller: &Layer, budget: Budget, files: &[PathBuf]) -> Result<(SearchIndexes, Layer)> {
    let server = SearchServer::of(controller)?;
    let mut indexes = SearchIndexes::new();
    let mut implied = Layer::default();
    for path in files {
        let layer = Layer::from_file(path, Scope::Search)?;
        let at_file = |error: Error| error.at(path.display());
        let lacks_url =
            || Error::usage("search.url is not set", "Set it in freshet.properties, as http://HOST:9200");
        let server = server.clone().ok_or_else(lacks_url).map_err(at_file)?;
        let mapping = read_mapping(path, &layer)?;
        let documents = document_spec(&layer).map_err(at_file)?;
        for (table, columns) in documents.links() {
            let key = format!("tables.{table}.index.{}", link_index_name(columns));
            implied.insert(&key, columns.join(","), layer.place(SEARCH_TABLE.name));
        }
        let definition = serde_json::json!([documents, mapping]).to_string();
        let follower = FollowerSettings {
            name: name_of(path).map_err(at_file)?,
            documents,
            definition: format!("{:016x}", twox_hash::XxHash64::oneshot(0, definition.as_bytes())),
            max_outbox_keys: layer.number(&OUTBOX_KEYS),
            publish_interval: duration(&layer, &SEARCH_REFRESH),
            late_request_time: duration(controller, &SEARCH_LATE),
            batch_bytes: budget.documents / files.len(),
            document_bytes: budget.batch,
        };
        indexes.insert(follower.name.clone(), SearchSettings { server, follower, mapping });
    }
    Ok((indexes, implied))
}

impl SearchServer {
    /// `None` if `search.url` is not set.
    fn of(layer: &Layer) -> Result<Option<Self>> {
        let text = |property| layer.optional(property).map(String::from);
        let node = |url: &String| {
            let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
            let plain = url.filter(|url| url.query().is_none() && url.fragment().is_none());
            plain.map(|url| Secret(url.as_str().trim_end_matches('/').to_owned())).ok_or_else(|| {
                Error::usage(
                    "search.url cannot be that",
                    "Give http:// or https:// URLs, separated by commas",
                )
                .at(layer.place(SEARCH_URL.name))
            })
        };
        let nodes: Vec<Secret> = list(layer.text(&SEARCH_URL)).iter().map(node).try_collect()?;
        let credentials = match (text(&SEARCH_USER), text(&SEARCH_PASSWORD), text(&SEARCH_API_KEY)) {
            (None, None, None) => Credentials::None,
            (Some(user), Some(password), None) => Credentials::Basic { user, password: Secret(password) },
            (None, None, Some(key)) => Credentials::ApiKey(Secret(key)),
            _ => {
                return Err(Error::usage(
                    "the search server's credentials do not go together",
                    "Set both search.user and search.password, or only search.api.key",
                ));
            }
        };
        Ok((!nodes.is_empty()).then(|| Self {
            nodes,
            credentials,
            ca: text(&SEARCH_CA).map(PathBuf::from),
            ca_contents: text(&SEARCH_CA).and_then(|path| std::fs::read(path).ok()),
            requests: layer.number(&SEARCH_REQUESTS).min(64) as usize,
            request_bytes: layer.number(&SEARCH_REQUEST_SIZE) as usize,
            timeout: duration(layer, &SEARCH_TIMEOUT),
        }))
    }
}

/// At most a year, so that adding it to a time cannot overflow.
fn duration(layer: &Layer, property: &Property) -> Duration {
    layer.duration(property).min(Duration::from_secs(365 * 86_400))
}

fn name_of(path: &Path) -> Result<String> {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if name.starts_with(is_plain)
        && name.chars().all(|c| is_plain(c) || "_-".contains(c))
        && name.len() <= MAX_NAME_BYTES
    {
        return Ok(name.into_owned());
    }
    Err(Error::usage(
        format!("{name} cannot be the name of a search index"),
        format!(
            "Rename the file: begin with a small letter or a digit, and use up to {MAX_NAME_BYTES} of those, '_' and '-'"
        ),
    ))
}

fn document_spec(layer: &Layer) -> Result<DocumentSpec> {
    let Some(table) = layer.optional(&SEARCH_TABLE) else {
        return Err(Error::usage("the file names no table", "Add search.table"));
    };
    let root = Part { table: table.to_owned(), columns: layer.optional(&SEARCH_COLUMNS).map(list) };
    let mut embeddings = embeddings_of(layer, Relation::Parent)?;
    embeddings.extend(embeddings_of(layer, Relation::Children)?);
    if let Some(name) = embeddings.iter().map(|embedding| &embedding.name).duplicates().next() {
        return Err(Error::usage(
            format!("{name} is both a parent and a list of children"),
            "Rename one of them",
        ));
    }
    Ok(DocumentSpec { root, embeddings })
}

fn embeddings_of(layer: &Layer, relation: Relation) -> Result<Vec<Embedding>> {
    let properties = match relation {
        Relation::Parent => [&PARENT_TABLE, &PARENT_ON, &PARENT_COLUMNS],
        Relation::Children => [&CHILDREN_TABLE, &CHILDREN_ON, &CHILDREN_COLUMNS],
    };
    let [table, on, columns] = properties;
    let names: BTreeSet<&str> =
        properties.iter().flat_map(|it| layer.family(it)).map(|(name, _)| name).collect();
    let embedding = |name: &str| {
        let value = |property: &Property| layer.get(&property.key_for(name));
        let required = |property: &Property| {
            let cause = format!("{} is not set", property.key_for(name));
            value(property)
                .ok_or_else(|| Error::usage(cause, "Give both the table and the columns to join on"))
        };
        let part = Part { table: required(table)?.to_owned(), columns: value(columns).map(list) };
        Ok(Embedding { name: name.to_owned(), relation, part, on: list(required(on)?) })
    };
    names.into_iter().map(embedding).collect()
}

fn read_mapping(properties: &Path, layer: &Layer) -> Result<Map<String, Json>> {
    const REMEDY: &str = r#"Write JSON such as {"settings": {...}, "mappings": {"properties": {...}}}"#;
    let Some(file) = layer.optional(&SEARCH_MAPPING) else { return Ok(Map::new()) };
    let path = properties.with_file_name("").join(file);
    let refuse = |cause: String| Error::usage(cause, REMEDY).at(path.display());
    let mapping: Map<String, Json> =
        serde_json::from_str(&read_text(&path)?).map_err(|error| refuse(error.to_string()))?;
    for (key, value) in &mapping {
        if !["settings", "mappings"].contains(&key.as_str()) || !value.is_object() {
            return Err(refuse(format!("{key:?} is not an object of settings or of mappings")));
        }
    }
    if mapping.get("mappings").is_some_and(|mappings| mappings.get("_source").is_some()) {
        let remedy = "Take _source out of the mappings. To leave columns out, use search.columns";
        let error = Error::usage("`freshet verify` needs each document's whole _source", remedy);
        return Err(error.at(path.display()));
    }
    Ok(mapping)
}
