//! The URLs of the index, of a source and of the segment store. Their `Display` forms hold no credentials.

use std::fmt;
use std::path::PathBuf;

use tokio_postgres::config::{Host, SslMode};

#[derive(Clone, Debug, PartialEq)]
pub enum IndexUrl {
    Sqlite(PathBuf),
    Postgres(Box<PostgresUrl>),
}

/// A parsed URL. `tokio-postgres` leaves most of libpq's settings for TLS to its caller, so they are kept here.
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

/// What is checked of the server's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verify {
    Nothing,
    Authority,
    AuthorityAndName,
}

impl IndexUrl {
    /// Sets PostgreSQL's schema. An empty name leaves the choice to the server, and SQLite has no schemas.
    pub fn in_schema(mut self, schema: &str) -> Self {
        if let Self::Postgres(url) = &mut self {
            url.schema = if schema.is_empty() { None } else { Some(schema.to_owned()) };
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
        let url = match self {
            Self::Sqlite(path) => return write!(f, "sqlite:{}", path.display()),
            Self::Postgres(url) => url,
        };
        let port = url.config.get_ports().first().unwrap_or(&5432);
        write!(f, "postgres://{}:{port}/{}", url.host(), url.config.get_dbname().unwrap_or_default())
    }
}

impl PostgresUrl {
    /// The first, or nothing for a socket.
    pub fn host(&self) -> &str {
        if let Some(Host::Tcp(host)) = self.config.get_hosts().first() { host } else { "" }
    }

    fn parse(text: &str) -> Option<Self> {
        // A '?' before the '@' is part of the password.
        let host_at = text.find('@').map_or(0, |at| at + 1);
        let (base, query) = match text[host_at..].find('?') {
            Some(at) => (&text[..host_at + at], &text[host_at + at + 1..]),
            None => (text, ""),
        };
        // The settings for TLS are taken out, and `tokio-postgres` parses the rest.
        let mut pairs: Vec<&str> = query.split('&').filter(|pair| !pair.is_empty()).collect();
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
        if certificate.is_some() != key.is_some() {
            return None;
        }
        Some(Self {
            config,
            schema: None,
            verify,
            ca: if is_system { None } else { ca.map(PathBuf::from) },
            identity: certificate.map(PathBuf::from).zip(key.map(PathBuf::from)),
        })
    }
}

/// The database that `freshet verify --source` reads.
#[derive(Clone)]
pub enum SourceUrl {
    Postgres(Box<PostgresUrl>),
    /// It is spelled as PostgreSQL's is, settings for TLS included.
    Mysql(Box<PostgresUrl>, u16),
}

impl SourceUrl {
    /// The error says what was expected.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let expected = "postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=MODE, or the same with mysql://, with \
                        special characters percent-encoded";
        let mysql = text.strip_prefix("mysql:").or(text.strip_prefix("mariadb:"));
        let Ok(IndexUrl::Postgres(url)) =
            IndexUrl::parse(&mysql.map_or(text.into(), |rest| format!("postgres:{rest}")))
        else {
            return Err(expected);
        };
        let port = match url.config.get_ports() {
            [port] if text.contains(&format!(":{port}")) => *port,
            _ => 3306,
        };
        Ok(if mysql.is_some() { Self::Mysql(url, port) } else { Self::Postgres(url) })
    }
}

/// Where the source is, without credentials.
impl fmt::Display for SourceUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Postgres(url) => IndexUrl::Postgres(url.clone()).fmt(f),
            Self::Mysql(url, port) => {
                write!(f, "mysql://{}:{port}/{}", url.host(), url.config.get_dbname().unwrap_or_default())
            }
        }
    }
}

#[derive(Clone, Debug)]
pub enum StoreUrl {
    Folder(PathBuf),
    S3 { bucket: String, prefix: String },
}

impl StoreUrl {
    /// `None` for the word `none`. The error says what was expected.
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
