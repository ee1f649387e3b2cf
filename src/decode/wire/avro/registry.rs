//! A Confluent-compatible schema registry. Schemas never change, so each is fetched once.

use std::collections::HashMap;
use std::fmt;
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use reqwest::blocking::Client;
use reqwest::{Certificate, Identity, StatusCode, Url};
use serde::Deserialize;

use super::WriterSchema;
use crate::config::{RegistrySettings, read_pem};
use crate::decode::value::cell::uuid_text;
use crate::model::{Error, ErrorKind, Millis, Result};
use crate::telemetry::now_ms;

const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a failure is repeated before the registry is asked again.
const FAILURE_KEPT: Duration = Duration::from_secs(1);
/// How far one node of a registry may lag behind the one that a producer has just registered with.
const REPLICATION_MS: u64 = 5000;
const MISSING: &str = "the registry does not have it";
const MAX_SCHEMAS: usize = 4096;
const MAX_REFERENCES: usize = 1000;
const MAX_REPLY_BYTES: u64 = 16 << 20;
const REACH_REMEDY: &str = "Check that the registry is up, and the schema.registry.* properties";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum SchemaId {
    Number(u32),
    Guid([u8; 16]),
}

/// Shared by every decoder of a process.
#[derive(Clone, Default)]
pub struct Registry(Arc<Lookups>);

#[derive(Default)]
struct Lookups {
    settings: Option<RegistrySettings>,
    /// How long a decoder waits for a schema that has not been asked for before.
    patience: Duration,
    entries: Mutex<HashMap<SchemaId, Lookup>>,
    answered: Condvar,
}

enum Lookup {
    /// With the last try's failure, if there was one.
    Asked(Option<Error>),
    Known(Arc<WriterSchema>),
    Failed(Error, Instant),
}

#[derive(Deserialize)]
struct Reply {
    schema: String,
    #[serde(rename = "schemaType")]
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

impl SchemaId {
    /// An id, and the bytes after it.
    pub fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        match bytes.split_first()? {
            (0, rest) => {
                rest.split_first_chunk().map(|(id, rest)| (Self::Number(u32::from_be_bytes(*id)), rest))
            }
            (1, rest) => rest.split_first_chunk().map(|(guid, rest)| (Self::Guid(*guid), rest)),
            _ => None,
        }
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(id) => write!(f, "schema {id}"),
            Self::Guid(guid) => write!(f, "schema {}", uuid_text(*guid)),
        }
    }
}

impl Registry {
    /// For lanes, which share a thread with other topics: a slow answer is an outage, to be tried again.
    pub fn for_lanes(settings: Option<&RegistrySettings>) -> Result<Self> {
        Self::new(settings, Duration::from_millis(150))
    }

    /// For commands, which have nothing else to do meanwhile.
    pub fn for_command(settings: Option<&RegistrySettings>) -> Result<Self> {
        Self::new(settings, 6 * TIMEOUT)
    }

    fn new(settings: Option<&RegistrySettings>, patience: Duration) -> Result<Self> {
        settings.map(RegistryClient::open).transpose()?;
        Ok(Self(Arc::new(Lookups { settings: settings.cloned(), patience, ..Lookups::default() })))
    }

    /// One that knows these schemas, numbered from 1, and asks nobody.
    #[cfg(any(test, feature = "internals"))]
    pub fn preloaded(texts: &[String]) -> Result<Self> {
        let known = |(id, text)| {
            Ok((
                SchemaId::Number(id),
                Lookup::Known(WriterSchema::compile(std::slice::from_ref(text))?.into()),
            ))
        };
        let entries = (1..).zip(texts).map(known).collect::<Result<_>>()?;
        Ok(Self(Arc::new(Lookups { entries: Mutex::new(entries), ..Lookups::default() })))
    }

    /// Turns a missing schema into an outage while the record that names it is new.
    pub fn excuse(error: Error, timestamp_ms: Option<Millis>) -> Error {
        let is_new = timestamp_ms.is_some_and(|ms| ms.abs_diff(now_ms()) < REPLICATION_MS);
        if is_new && error.cause.ends_with(MISSING) {
            Error { kind: ErrorKind::Outage, ..error }
        } else {
            error
        }
    }

    pub fn is_configured(&self) -> bool {
        self.0.settings.is_some()
    }

    /// Whether the registry answers, and takes these credentials.
    pub fn check(settings: &RegistrySettings) -> Result<()> {
        match RegistryClient::open(settings)?.get(&["schemas", "ids", "1"]) {
            Err(error) if error.kind != ErrorKind::BadRecord => Err(error),
            _ => Ok(()),
        }
    }

    pub(super) fn writer(&self, id: SchemaId) -> Result<Arc<WriterSchema>> {
        let mut entries = self.0.entries.lock();
        match entries.get(&id) {
            Some(Lookup::Failed(error, at)) if at.elapsed() > FAILURE_KEPT => {
                // Only a fresh answer may condemn a record.
                let outage = Some(error.clone()).filter(|error| error.kind == ErrorKind::Outage);
                entries.insert(id, Lookup::Asked(outage));
            }
            Some(entry) => return entry.outcome(id),
            None => {
                if entries.len() >= MAX_SCHEMAS {
                    entries.clear();
                }
                entries.insert(id, Lookup::Asked(None));
            }
        }
        self.ask(id).inspect_err(|_| drop(entries.remove(&id)))?;
        let is_awaited = |entries: &mut HashMap<_, _>| matches!(entries.get(&id), Some(Lookup::Asked(None)));
        self.0.answered.wait_while_for(&mut entries, is_awaited, self.0.patience);
        entries.get(&id).unwrap_or(&Lookup::Asked(None)).outcome(id)
    }

    fn ask(&self, id: SchemaId) -> Result<()> {
        let settings = self.0.settings.clone().ok_or_else(|| {
            Error::bad_record(
                format!("it looks like Avro of {id}, and no registry is set"),
                "Set schema.registry.url",
            )
        })?;
        let shared = self.0.clone();
        let fetch = move || {
            let entry = match RegistryClient::open(&settings).and_then(|session| session.writer(id)) {
                Ok(writer) => Lookup::Known(writer.into()),
                Err(error) => Lookup::Failed(error.at(id), Instant::now()),
            };
            shared.entries.lock().insert(id, entry);
            shared.answered.notify_all();
        };
        let thread = std::thread::Builder::new().name("registry".into()).spawn(fetch);
        thread.map(drop).map_err(|error| Error::outage(error, "Raise the limit on threads"))
    }
}

impl Lookup {
    fn outcome(&self, id: SchemaId) -> Result<Arc<WriterSchema>> {
        match self {
            Self::Known(writer) => Ok(writer.clone()),
            Self::Failed(error, _) | Self::Asked(Some(error)) => Err(error.clone()),
            Self::Asked(None) => Err(Error::outage("the registry has not answered yet", REACH_REMEDY).at(id)),
        }
    }
}

struct RegistryClient<'a> {
    settings: &'a RegistrySettings,
    urls: Vec<Url>,
    client: Client,
}

impl<'a> RegistryClient<'a> {
    fn open(settings: &'a RegistrySettings) -> Result<Self> {
        let parse =
            |url: &str| Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let urls = settings.urls.0.split(',').map(parse).collect::<Option<_>>().ok_or_else(|| {
            Error::usage(
                "schema.registry.url cannot be that",
                "Give http:// or https:// URLs, separated by commas",
            )
        })?;
        let unusable =
            |error| Error::usage(describe(error), "Give schema.registry.ssl.* PEM files, the key in PKCS #8");
        let mut builder = Client::builder().timeout(TIMEOUT);
        if let Some(path) = &settings.ca {
            builder =
                builder.tls_certs_only(Certificate::from_pem_bundle(&read_pem(path)?).map_err(unusable)?);
        }
        if let Some((certificate, key)) = &settings.identity {
            builder = builder.identity(
                Identity::from_pkcs8_pem(&read_pem(certificate)?, &read_pem(key)?).map_err(unusable)?,
            );
        }
        Ok(Self { settings, urls, client: builder.build().map_err(unusable)? })
    }

    fn writer(&self, id: SchemaId) -> Result<WriterSchema> {
        let reply = match id {
            SchemaId::Number(id) => self.get(&["schemas", "ids", &id.to_string()]),
            SchemaId::Guid(guid) => self.get(&["schemas", "guids", &uuid_text(guid)]),
        }?;
        if let Some(other) = reply.schema_type.as_ref().filter(|ty| *ty != "AVRO") {
            return Err(Error::bad_record(
                format!("it is {other}, not Avro"),
                "Have the producer send Avro or plain JSON",
            ));
        }
        let mut texts = Vec::new();
        self.gather(reply, &mut Vec::new(), &mut texts)?;
        WriterSchema::compile(&texts)
    }

    /// Lists a schema after all that it refers to.
    fn gather(&self, reply: Reply, seen: &mut Vec<Reference>, texts: &mut Vec<String>) -> Result<()> {
        for reference in reply.references.into_iter().flatten() {
            if !seen.contains(&reference) && seen.len() < MAX_REFERENCES {
                seen.push(reference.clone());
                let path = ["subjects", &reference.subject, "versions", &reference.version.to_string()];
                self.gather(self.get(&path)?, seen, texts)?;
            }
        }
        texts.push(reply.schema);
        Ok(())
    }

    /// Tries each URL in turn. A schema is missing if a node says so and none has it.
    fn get(&self, path: &[&str]) -> Result<Reply> {
        let mut failure: Option<Error> = None;
        for base in &self.urls {
            match self.get_from(base.clone(), path) {
                Ok(reply) => return Ok(reply),
                Err(error) if error.kind == ErrorKind::Outage => drop(failure.get_or_insert(error)),
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.unwrap_or_else(|| Error::outage("no URL", REACH_REMEDY)))
    }

    fn get_from(&self, mut url: Url, path: &[&str]) -> Result<Reply> {
        let outage = |cause: String| Error::outage(format!("the schema registry: {cause}"), REACH_REMEDY);
        url.path_segments_mut().map_err(|()| outage("no path".into()))?.pop_if_empty().extend(path);
        // A schema whose subject has been deleted still describes the messages that were written with it.
        url.set_query((path[0] == "subjects").then_some("deleted=true"));
        let mut request =
            self.client.get(url).header("accept", "application/vnd.schemaregistry.v1+json, application/json");
        if let Some(user_info) = &self.settings.user_info {
            let (user, password) = user_info.0.split_once(':').unwrap_or((&user_info.0, ""));
            request = request.basic_auth(user, Some(password));
        }
        if let Some(token) = &self.settings.token {
            request = request.bearer_auth(&token.0);
        }
        let response = request.send().map_err(|error| outage(describe(error)))?;
        let (status, mut body) = (response.status(), Vec::new());
        response.take(MAX_REPLY_BYTES).read_to_end(&mut body).map_err(|error| outage(error.to_string()))?;
        // Only the registry's own word that it has no such schema blames the record. A bare 404 is a wrong URL.
        let code = || serde_json::from_slice::<serde_json::Value>(&body).ok()?["error_code"].as_i64();
        match status {
            StatusCode::OK => {
                serde_json::from_slice(&body).map_err(|_| outage("its reply is no schema".into()))
            }
            StatusCode::NOT_FOUND if matches!(code(), Some(40401..=40403)) => Err(Error::bad_record(
                MISSING,
                "Check that schema.registry.url is the registry that the producer uses",
            )),
            status => Err(outage(format!("it answered {status}"))),
        }
    }
}

/// The innermost cause, which unlike the outermost does not quote a URL that may hold a password.
fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_schema_blames_only_a_record_that_is_no_longer_new() {
        let kind = |cause: &str, ms| Registry::excuse(Error::bad_record(cause, "").at("schema 7"), ms).kind;
        assert_eq!(kind(MISSING, Some(now_ms() + 2000)), ErrorKind::Outage);
        let blamed =
            [kind(MISSING, Some(now_ms() - 60_000)), kind(MISSING, None), kind("other", Some(now_ms()))];
        assert_eq!(blamed, [ErrorKind::BadRecord; 3]);
    }
}
