//! Blocking requests to a schema registry.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use reqwest::blocking::Client;
use reqwest::{Certificate, Identity, StatusCode, Url};
use serde::Deserialize;

use super::api::{Api, Paths, Reference};
use super::id::SchemaId;
use crate::config::{RegistrySettings, read_pem};
use crate::decode::wire::avro::WriterSchema;
use crate::decode::wire::json_schema;
use crate::decode::wire::limits::excerpt;
use crate::decode::wire::schema::Schema;
use crate::model::{Error, Result, root_cause};

/// The limit for one request.
pub const TIMEOUT: Duration = Duration::from_secs(10);
pub const REACH_REMEDY: &str = "Check that the registry is up, and the schema.registry.* properties";
pub const URL_REMEDY: &str = "Check that schema.registry.url is the registry that the producer uses";
const MAX_REFERENCES: usize = 1000;
const MAX_REPLY_BYTES: u64 = 16 << 20;

pub enum FetchError {
    /// The registry itself says that it lacks the schema, or one that the schema refers to.
    NotFound,
    Other(Error),
}

impl From<Error> for FetchError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

pub struct RegistryClient<'a> {
    settings: &'a RegistrySettings,
    api: Api,
    /// The nodes of one registry.
    urls: Vec<Url>,
    client: Client,
}

/// A schema, compiled.
#[derive(Clone)]
pub enum Registered {
    Avro(Arc<WriterSchema>),
    /// `None` if it does not give Connect's types, so that its values count as JSON with no schema.
    Json(Option<Arc<Schema>>),
}

/// A schema's text and references, in the form that Confluent's API gives them.
#[derive(Deserialize)]
struct Stored {
    schema: String,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
    references: Option<Vec<Reference>>,
}

impl Registered {
    /// `kind` is as registries spell it. The last text is the schema, and those before it are what it refers to.
    pub fn compile(kind: &str, texts: &[String]) -> Result<Self> {
        match kind {
            "AVRO" => Ok(Self::Avro(WriterSchema::compile(texts)?.into())),
            "JSON" => {
                Ok(Self::Json(json_schema::compile(texts.last().map_or("", String::as_str))?.map(Arc::new)))
            }
            other => {
                let name = if other == "PROTOBUF" { "Protobuf".into() } else { excerpt(other) };
                Err(Error::bad_record(
                    format!("it is {name}, which Freshet does not read"),
                    "Have the producer send Avro or JSON",
                ))
            }
        }
    }
}

impl<'a> RegistryClient<'a> {
    /// Checks the settings and reads the certificates. It does not connect.
    pub fn open(settings: &'a RegistrySettings) -> Result<Self> {
        let parse =
            |url: &str| Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let Some(urls) = settings.urls.0.split(',').map(parse).collect() else {
            return Err(Error::usage(
                "schema.registry.url cannot be that",
                "Give http:// or https:// URLs, separated by commas",
            ));
        };
        let unusable =
            |error| Error::usage(describe(error), "Give schema.registry.ssl.* PEM files, the key in PKCS #8");
        let mut builder = Client::builder().timeout(TIMEOUT);
        if let Some(path) = &settings.ca {
            let authorities = Certificate::from_pem_bundle(&read_pem(path)?).map_err(unusable)?;
            builder = builder.tls_certs_only(authorities);
        }
        if let Some((certificate, key)) = &settings.identity {
            let identity = Identity::from_pkcs8_pem(&read_pem(certificate)?, &read_pem(key)?);
            builder = builder.identity(identity.map_err(unusable)?);
        }
        Ok(Self {
            settings,
            api: Api::of(&settings.urls.0),
            urls,
            client: builder.build().map_err(unusable)?,
        })
    }

    /// Checks that the registry answers, by asking for its first schema. "Not found" is a good answer too.
    pub fn check(&self) -> Result<()> {
        let first_id = if self.api == Api::Confluent { SchemaId::Number(1) } else { SchemaId::Global(1) };
        match self.fetch(&Paths::of(first_id)) {
            Ok(_) | Err(FetchError::NotFound) => Ok(()),
            Err(FetchError::Other(error)) => Err(error),
        }
    }

    /// Fetches a schema and all that it refers to, and compiles them.
    pub fn schema(&self, id: SchemaId) -> Result<Registered, FetchError> {
        let stored = self.fetch(&Paths::of(id))?;
        let kind = stored.kind.clone().map_or_else(|| self.search_kind(id), Ok)?;
        let mut texts = Vec::new();
        self.gather(stored, &mut Vec::new(), &mut texts)?;
        Ok(Registered::compile(&kind, &texts)?)
    }

    /// Apicurio says what kind a schema is only in a search. Confluent leaves it out for Avro.
    fn search_kind(&self, id: SchemaId) -> Result<String, FetchError> {
        let query = match id {
            SchemaId::Number(_) | SchemaId::Guid(_) => return Ok("AVRO".into()),
            SchemaId::Global(number) => format!("limit=1&globalId={number}"),
            SchemaId::Content(number) => format!("limit=1&contentId={number}"),
        };
        let reply = self.get(&["search".into(), "artifacts".into()], Some(&query))?;
        let found: serde_json::Value = serde_json::from_slice(&reply).unwrap_or_default();
        let artifact = &found["artifacts"][0];
        Ok(artifact["type"].as_str().or(artifact["artifactType"].as_str()).unwrap_or("AVRO").to_owned())
    }

    /// Appends to `texts` the schemas that `stored` refers to and that are not in `seen`, and then its own.
    fn gather(
        &self,
        stored: Stored,
        seen: &mut Vec<Reference>,
        texts: &mut Vec<String>,
    ) -> Result<(), FetchError> {
        for reference in stored.references.unwrap_or_default() {
            if !seen.contains(&reference) && seen.len() < MAX_REFERENCES {
                seen.push(reference.clone());
                self.gather(self.fetch(&self.api.paths_of_reference(&reference))?, seen, texts)?;
            }
        }
        texts.push(stored.schema);
        Ok(())
    }

    fn fetch(&self, paths: &Paths) -> Result<Stored, FetchError> {
        let no_schema = |_| FetchError::from(outage("its reply is no schema"));
        // A schema whose subject has been deleted still describes the messages that were written with it.
        let body = self.get(&paths.schema, (paths.schema[0] == "subjects").then_some("deleted=true"))?;
        let Some(references) = &paths.references else {
            return serde_json::from_slice(&body).map_err(no_schema);
        };
        let references = serde_json::from_slice(&self.get(references, None)?).map_err(no_schema)?;
        Ok(Stored { schema: String::from_utf8_lossy(&body).into_owned(), kind: None, references })
    }

    /// Tries each node in turn. If none has the schema, one node's "not found" outweighs the others' outages.
    fn get(&self, path: &[String], query: Option<&str>) -> Result<Vec<u8>, FetchError> {
        let mut failure = None;
        for base in &self.urls {
            match self.get_from(base.clone(), path, query) {
                Ok(Some(reply)) => return Ok(reply),
                Ok(None) => failure = Some(FetchError::NotFound),
                Err(outage) => failure = failure.or(Some(outage.into())),
            }
        }
        Err(failure.expect("`open` has found at least one URL"))
    }

    /// Returns `None` if the node says that it has no such schema. Every error is an outage.
    fn get_from(&self, mut url: Url, path: &[String], query: Option<&str>) -> Result<Option<Vec<u8>>> {
        url.path_segments_mut().map_err(|()| outage("no path"))?.pop_if_empty().extend(path);
        url.set_query(query);
        let accepted = if self.api == Api::Confluent {
            "application/vnd.schemaregistry.v1+json, application/json"
        } else {
            "*/*"
        };
        let mut request = self.client.get(url).header("accept", accepted);
        if let Some(user_info) = self.settings.user_info.get() {
            let (user, password) = user_info.0.split_once(':').unwrap_or((&user_info.0, ""));
            request = request.basic_auth(user, Some(password));
        }
        if let Some(token) = self.settings.token.get() {
            request = request.bearer_auth(&token.0);
        }
        let response = request.send().map_err(|error| outage(describe(error)))?;
        let status = response.status();
        let mut body = Vec::new();
        response.take(MAX_REPLY_BYTES).read_to_end(&mut body).map_err(outage)?;
        match status {
            StatusCode::OK => Ok(Some(body)),
            StatusCode::NOT_FOUND if says_no_such_schema(&body) => Ok(None),
            status => Err(outage(format!("it answered {status}"))),
        }
    }
}

/// A 404 that does not say so, by Confluent's code or Apicurio's name, comes from a wrong URL.
fn says_no_such_schema(body: &[u8]) -> bool {
    let error: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let names = ["ArtifactNotFoundException", "VersionNotFoundException", "ContentNotFoundException"];
    matches!(error["error_code"].as_i64(), Some(40401..=40403))
        || names.iter().any(|name| error["name"] == *name)
}

fn outage(cause: impl std::fmt::Display) -> Error {
    Error::outage(format!("the schema registry: {cause}"), REACH_REMEDY)
}

fn describe(error: reqwest::Error) -> String {
    root_cause(&error.without_url())
}
