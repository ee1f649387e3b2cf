//! How to reach Kafka, the index, the schema registry and the segment store.

use std::fmt;
use std::path::{Path, PathBuf};

use tokio_postgres::config::{Host, SslMode};

use super::layer::{Layer, Place};
use super::properties::*;
use crate::model::{Error, Result};

/// Text that `Debug` does not print.
#[derive(Clone, PartialEq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

#[derive(Clone, Debug)]
pub struct KafkaSettings {
    pub brokers: String,
    pub group: String,
    /// librdkafka's own properties.
    pub passed: Vec<(String, Secret, Place)>,
}

#[derive(Clone, Debug)]
pub struct RegistrySettings {
    /// Comma-separated.
    pub urls: Secret,
    pub user_info: Option<Secret>,
    pub token: Option<Secret>,
    pub ca: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl RegistrySettings {
    pub(super) fn of(layer: &Layer) -> Result<Option<Self>> {
        let text = |property| Some(layer.text(property)).filter(|text| !text.is_empty());
        let secret = |property| text(property).map(|text| Secret(text.to_owned()));
        let [ca, certificate, key] =
            [&REGISTRY_CA, &REGISTRY_CERTIFICATE, &REGISTRY_KEY].map(|file| text(file).map(PathBuf::from));
        if certificate.is_some() != key.is_some() {
            let remedy = format!("Set both {} and {}", REGISTRY_CERTIFICATE.name, REGISTRY_KEY.name);
            return Err(Error::usage("a certificate and its key go together", remedy));
        }
        Ok(secret(&REGISTRY_URL).map(|urls| Self {
            urls,
            user_info: secret(&REGISTRY_USER),
            token: secret(&REGISTRY_TOKEN),
            ca,
            identity: certificate.zip(key),
        }))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum IndexUrl {
    Sqlite(PathBuf),
    Postgres(Box<PostgresUrl>),
}

/// With libpq's settings for TLS, most of which `tokio-postgres` leaves to its caller.
#[derive(Clone, Debug, PartialEq)]
pub struct PostgresUrl {
    /// Its `Debug` hides the password.
    pub config: tokio_postgres::Config,
    pub schema: Option<String>,
    pub verify: Verify,
    /// `None` for the system's authorities.
    pub ca: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verify {
    Nothing,
    Authority,
    AuthorityAndName,
}

impl IndexUrl {
    /// SQLite has no schemas, and an empty name leaves the choice to the server.
    pub fn in_schema(mut self, schema: &str) -> Self {
        if let Self::Postgres(url) = &mut self {
            url.schema = (!schema.is_empty()).then(|| schema.to_owned());
        }
        self
    }

    pub fn schema(&self) -> &str {
        if let Self::Postgres(url) = self { url.schema.as_deref().unwrap_or_default() } else { "" }
    }

    /// The error says what was expected.
    pub fn parse(text: &str) -> Result<Self, String> {
        let expected = "sqlite:PATH or postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=MODE, with special characters percent-encoded";
        match text.split_once(':') {
            Some(("sqlite", path)) => match path.strip_prefix("//").unwrap_or(path) {
                "" | ":memory:" => Err("a file's path after sqlite:".into()),
                path => Ok(Self::Sqlite(path.into())),
            },
            // After an unencoded '@', the rest of a password would be taken for the host, and shown.
            Some(("postgres" | "postgresql", rest)) if rest.matches('@').count() < 2 => {
                PostgresUrl::parse(text).map(|url| Self::Postgres(url.into())).ok_or(expected.into())
            }
            _ => Err(expected.into()),
        }
    }
}

/// Where the index is, without credentials.
impl fmt::Display for IndexUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let config = match self {
            Self::Sqlite(path) => return write!(f, "sqlite:{}", path.display()),
            Self::Postgres(url) => &url.config,
        };
        let host = if let Some(Host::Tcp(host)) = config.get_hosts().first() { host } else { "" };
        let port = config.get_ports().first().unwrap_or(&5432);
        write!(f, "postgres://{host}:{port}/{}", config.get_dbname().unwrap_or_default())
    }
}

impl PostgresUrl {
    fn parse(text: &str) -> Option<Self> {
        let query_at = text.find('@').map_or(0, |at| at + 1);
        let (base, query) = text[query_at..]
            .find('?')
            .map_or((text, ""), |at| (&text[..query_at + at], &text[query_at + at + 1..]));
        let mut pairs = Vec::from_iter(query.split('&').filter(|pair| !pair.is_empty()));
        let [mode, ca, certificate, key] = ["sslmode=", "sslrootcert=", "sslcert=", "sslkey="].map(|name| {
            let value = pairs.extract_if(.., |pair| pair.starts_with(name)).last()?;
            Some(percent_encoding::percent_decode_str(&value[name.len()..]).decode_utf8_lossy().into_owned())
        });
        let mut config: tokio_postgres::Config = format!("{base}?{}", pairs.join("&")).parse().ok()?;
        let is_system = ca.as_deref() == Some("system");
        let (mode, verify) = match mode.as_deref().unwrap_or(if is_system { "verify-full" } else { "prefer" })
        {
            "disable" => (SslMode::Disable, Verify::Nothing),
            "allow" | "prefer" => {
                (SslMode::Prefer, if ca.is_some() { Verify::Authority } else { Verify::Nothing })
            }
            "require" if ca.is_none() => (SslMode::Require, Verify::Nothing),
            "require" | "verify-ca" => (SslMode::Require, Verify::Authority),
            "verify-full" => (SslMode::Require, Verify::AuthorityAndName),
            _ => return None,
        };
        config.ssl_mode(mode);
        (certificate.is_some() == key.is_some()).then(|| Self {
            config,
            schema: None,
            verify,
            ca: ca.filter(|_| !is_system).map(PathBuf::from),
            identity: certificate.map(PathBuf::from).zip(key.map(PathBuf::from)),
        })
    }
}

#[derive(Clone, Debug)]
pub struct StoreSettings {
    pub url: StoreUrl,
    /// `object_store`'s own settings.
    pub s3: Vec<(String, Secret)>,
}

#[derive(Clone, Debug)]
pub enum StoreUrl {
    Folder(PathBuf),
    S3 { bucket: String, prefix: String },
}

impl StoreUrl {
    /// The error says what was expected.
    pub(super) fn parse(text: &str) -> Result<Option<Self>, String> {
        match text.split_once("://") {
            None if text.eq_ignore_ascii_case("none") => Ok(None),
            None if !text.is_empty() && !text.contains('\0') => Ok(Some(Self::Folder(text.into()))),
            Some(("file", path)) => Ok(Some(Self::Folder(path.into()))),
            Some(("s3", rest))
                if !rest.contains(['@', '?']) && !rest.is_empty() && !rest.starts_with('/') =>
            {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                Ok(Some(Self::S3 { bucket: bucket.into(), prefix: prefix.into() }))
            }
            _ => Err("a folder, s3://BUCKET/PREFIX with no credentials in it, or none".into()),
        }
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::S3 { bucket, prefix } => write!(f, "s3://{bucket}/{prefix}"),
        }
    }
}

pub fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let refuse = |cause: String| {
        Error::usage(cause, "Name a PEM file that Freshet's user can read").at(path.display())
    };
    let bytes = std::fs::read(path).map_err(|error| refuse(error.to_string()))?;
    if memchr::memmem::find(&bytes, b"-----BEGIN ").is_some() {
        Ok(bytes)
    } else {
        Err(refuse("it is not PEM".into()))
    }
}
