//! The URLs of the index, of a source and of the segment store. Their `Display` forms hold no credentials.

use std::fmt;
use std::path::PathBuf;

use super::postgres_url::PostgresUrl;

#[derive(Clone, Debug, PartialEq)]
pub enum IndexUrl {
    Sqlite(PathBuf),
    Postgres(Box<PostgresUrl>),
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
            Some(("postgres" | "postgresql", rest)) => match PostgresUrl::parse(rest, &variable) {
                Ok(url) => Ok(Self::Postgres(url.into())),
                Err(fault) => Err(fault.expected(expected)),
            },
            _ => Err(expected.into()),
        }
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Where the index is, without credentials.
impl fmt::Display for IndexUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "sqlite:{}", path.display()),
            Self::Postgres(url) => write!(f, "postgres://{url}"),
        }
    }
}

/// The database that `freshet verify --source` reads.
#[derive(Clone)]
pub enum SourceUrl {
    Postgres(Box<PostgresUrl>),
    /// It is spelled as PostgreSQL's is, settings for TLS included.
    Mysql(Box<PostgresUrl>),
}

impl SourceUrl {
    /// The error says what was expected.
    pub fn parse(text: &str) -> Result<Self, String> {
        let expected = "postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=MODE, or the same with mysql://, with \
                        special characters percent-encoded";
        let parsed = match text.split_once(':') {
            Some(("postgres" | "postgresql", rest)) => {
                PostgresUrl::parse(rest, &variable).map(|url| Self::Postgres(url.into()))
            }
            // libpq's variables are not meant for MySQL, whose default port is another.
            Some(("mysql" | "mariadb", rest)) => {
                let url = PostgresUrl::parse(rest, &|name| (name == "PGPORT").then(|| "3306".into()));
                url.map(|url| Self::Mysql(url.into()))
            }
            _ => return Err(expected.into()),
        };
        parsed.map_err(|fault| fault.expected(expected))
    }
}

/// Where the source is, without credentials.
impl fmt::Display for SourceUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Postgres(url) => write!(f, "postgres://{url}"),
            Self::Mysql(url) => write!(f, "mysql://{url}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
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
