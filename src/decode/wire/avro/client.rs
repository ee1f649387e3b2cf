//! Blocking requests to a Confluent-compatible schema registry.

use std::io::Read;
use std::time::Duration;

use reqwest::blocking::Client;
use reqwest::{Certificate, Identity, StatusCode, Url};
use serde::Deserialize;

use super::id::SchemaId;
use super::schema::WriterSchema;
use crate::config::{RegistrySettings, read_pem};
use crate::model::{Error, Result};

/// The limit for one request.
pub const TIMEOUT: Duration = Duration::from_secs(10);
pub const REACH_REMEDY: &str = "Check that the registry is up, and the schema.registry.* properties";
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
    /// The nodes of one registry.
    urls: Vec<Url>,
    client: Client,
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
        Ok(Self { settings, urls, client: builder.build().map_err(unusable)? })
    }

    /// Asks for any schema. "Not found" shows as well as a schema does that the registry answers.
    pub fn check(&self) -> Result<()> {
        match self.get(&["schemas", "ids", "1"]) {
            Ok(_) | Err(FetchError::NotFound) => Ok(()),
            Err(FetchError::Other(error)) => Err(error),
        }
    }

    /// Fetches a schema and all that it refers to, and compiles them.
    pub fn writer(&self, id: SchemaId) -> Result<WriterSchema, FetchError> {
        let reply = match id {
            SchemaId::Number(number) => self.get(&["schemas", "ids", &number.to_string()])?,
            SchemaId::Guid(guid) => self.get(&["schemas", "guids", &guid.to_string()])?,
        };
        if let Some(other) = &reply.schema_type
            && other != "AVRO"
        {
            let remedy = "Have the producer send Avro or plain JSON";
            return Err(Error::bad_record(format!("it is {other}, not Avro"), remedy).into());
        }
        let mut texts = Vec::new();
        self.gather(reply, &mut Vec::new(), &mut texts)?;
        Ok(WriterSchema::compile(&texts)?)
    }

    /// Appends to `texts` the schemas that `reply` refers to and that are not in `seen`, and then its own.
    fn gather(
        &self,
        reply: Reply,
        seen: &mut Vec<Reference>,
        texts: &mut Vec<String>,
    ) -> Result<(), FetchError> {
        for reference in reply.references.unwrap_or_default() {
            if !seen.contains(&reference) && seen.len() < MAX_REFERENCES {
                seen.push(reference.clone());
                let path = ["subjects", &reference.subject, "versions", &reference.version.to_string()];
                self.gather(self.get(&path)?, seen, texts)?;
            }
        }
        texts.push(reply.schema);
        Ok(())
    }

    /// Tries each node in turn. If none has the schema, one node's "not found" outweighs the others' outages.
    fn get(&self, path: &[&str]) -> Result<Reply, FetchError> {
        let mut first_outage = None;
        let mut is_not_found = false;
        for base in &self.urls {
            match self.get_from(base.clone(), path) {
                Ok(Some(reply)) => return Ok(reply),
                Ok(None) => is_not_found = true,
                Err(outage) => first_outage = first_outage.or(Some(outage)),
            }
        }
        if is_not_found {
            return Err(FetchError::NotFound);
        }
        Err(first_outage.unwrap_or_else(|| Error::outage("no URL", REACH_REMEDY)).into())
    }

    /// Returns `None` if the node says that it has no such schema. Every error is an outage.
    fn get_from(&self, mut url: Url, path: &[&str]) -> Result<Option<Reply>> {
        let outage = |cause: String| Error::outage(format!("the schema registry: {cause}"), REACH_REMEDY);
        url.path_segments_mut().map_err(|()| outage("no path".into()))?.pop_if_empty().extend(path);
        // A schema whose subject has been deleted still describes the messages that were written with it.
        url.set_query(if path[0] == "subjects" { Some("deleted=true") } else { None });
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
        let status = response.status();
        let mut body = Vec::new();
        response.take(MAX_REPLY_BYTES).read_to_end(&mut body).map_err(|error| outage(error.to_string()))?;
        let error_code = || serde_json::from_slice::<serde_json::Value>(&body).ok()?["error_code"].as_i64();
        match status {
            StatusCode::OK => {
                serde_json::from_slice(&body).map(Some).map_err(|_| outage("its reply is no schema".into()))
            }
            // These codes mean no such subject, version or schema. A 404 without one comes from a wrong URL.
            StatusCode::NOT_FOUND if matches!(error_code(), Some(40401..=40403)) => Ok(None),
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
