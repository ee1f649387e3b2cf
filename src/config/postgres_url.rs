//! A PostgreSQL URL as libpq reads it: what it leaves out comes from the `PG*` variables and the password file.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use itertools::Itertools;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio_postgres::config::{Host, SslMode};

use super::password_file;
use super::rotating::Rotating;
use super::secret::Secret;

/// Each parameter that a URL may have, with the variable that stands in for it, if there is one.
const PARAMETERS: [(&str, &str); 24] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("application_name", ""),
    ("tcp_user_timeout", ""),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("keepalives_retries", ""),
    ("keepalives_count", ""),
];

/// `tokio-postgres` leaves most of libpq's settings for TLS to its caller, so they are kept here.
#[derive(Clone, Debug, PartialEq)]
pub struct PostgresUrl {
    /// It has no password. See [`Self::password`].
    pub config: tokio_postgres::Config,
    pub schema: Option<String>,
    pub verify: Verify,
    /// `None` for the system's authorities.
    pub ca: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub(super) password: Rotating<Option<Secret>>,
    password_file: Option<PathBuf>,
}

/// What is checked of the server's certificate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verify {
    Nothing,
    Authority,
    AuthorityAndName,
}

/// What is wrong with a URL. It never holds a value, which may be a password.
#[derive(Debug, PartialEq)]
pub(super) enum Fault {
    Malformed,
    Unknown(String),
    Invalid(&'static str),
    HalfIdentity,
}

impl Fault {
    /// What to give instead, to follow the word "Give". `form` shows a whole, well-formed URL.
    pub fn expected(self, form: &str) -> String {
        match self {
            Self::Malformed => form.to_owned(),
            Self::Unknown(name) => {
                let known = PARAMETERS.iter().map(|(name, _)| name).join(", ");
                format!("a URL without the parameter {name}. These are known: {known}")
            }
            Self::Invalid(name) => match PARAMETERS.iter().find(|(known, _)| *known == name) {
                Some((_, "")) | None => format!("a valid {name} in the URL"),
                Some((_, variable)) => format!("a valid {name}, in the URL or in {variable}"),
            },
            Self::HalfIdentity => "both sslcert and sslkey, or neither".into(),
        }
    }
}

impl PostgresUrl {
    /// `rest` is what follows the scheme and its colon.
    pub(super) fn parse(rest: &str, env: &dyn Fn(&str) -> Option<String>) -> Result<Self, Fault> {
        let mut parameters = split(rest)?;
        for (name, variable) in PARAMETERS {
            if !variable.is_empty()
                && let Some(value) = env(variable)
            {
                parameters.entry(name).or_insert(value);
            }
        }
        let default_port = env("PGPORT").unwrap_or("5432".into());
        let mode = parameters.remove("sslmode");
        let ca = parameters.remove("sslrootcert");
        let certificate = parameters.remove("sslcert").map(PathBuf::from);
        let key = parameters.remove("sslkey").map(PathBuf::from);
        let password = parameters.remove("password");
        let password_file = parameters.remove("passfile").map(PathBuf::from);
        let hosts = parameters.remove("host");
        let ports = parameters.remove("port");
        let mut config = library_config(&parameters)?;
        for host in hosts.iter().flat_map(|hosts| hosts.split(',')) {
            config.host(host);
        }
        for port in ports.iter().flat_map(|ports| ports.split(',')) {
            let port = if port.is_empty() { &default_port } else { port };
            config.port(port.parse().map_err(|_| Fault::Invalid("port"))?);
        }
        let (mode, verify) = tls_rules(mode.as_deref(), ca.as_deref()).ok_or(Fault::Invalid("sslmode"))?;
        config.ssl_mode(mode);
        if certificate.is_some() != key.is_some() {
            return Err(Fault::HalfIdentity);
        }
        Ok(Self {
            config,
            schema: None,
            verify,
            ca: ca.filter(|ca| ca != "system").map(PathBuf::from),
            identity: certificate.zip(key),
            password: Rotating::new(password.map(Secret)),
            password_file: password_file.or(env("HOME").map(|home| PathBuf::from(home).join(".pgpass"))),
        })
    }

    /// The first host. It is empty for a Unix socket.
    pub fn host(&self) -> &str {
        if let Some(Host::Tcp(host)) = self.config.get_hosts().first() { host } else { "" }
    }

    /// The first host's port.
    pub fn port(&self) -> u16 {
        self.config.get_ports().first().copied().unwrap_or(5432)
    }

    /// The password file is read on each call, so that it can change between two connections.
    pub fn password(&self) -> Option<String> {
        self.password.get().map(|secret| secret.0).or_else(|| {
            let user = &self.config.get_user().map(String::from).or(std::env::var("USER").ok())?;
            let host = if self.host().is_empty() { "localhost" } else { self.host() };
            let wanted = [host, &self.port().to_string(), self.config.get_dbname().unwrap_or(user), user];
            password_file::find(self.password_file.as_deref()?, wanted)
        })
    }

    pub(super) fn is_same_but_for_password(&self, other: &Self) -> bool {
        *self == Self { password: self.password.clone(), schema: self.schema.clone(), ..other.clone() }
    }
}

/// The host, the port and the database, without credentials.
impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}/{}", self.host(), self.port(), self.config.get_dbname().unwrap_or_default())
    }
}

/// Every part of `//USER:PASSWORD@HOST:PORT,HOST:PORT/DATABASE?NAME=VALUE`, decoded, under its parameter's name.
fn split(rest: &str) -> Result<BTreeMap<&'static str, String>, Fault> {
    let rest = rest.strip_prefix("//").ok_or(Fault::Malformed)?;
    let (credentials, rest) = rest.split_once('@').unwrap_or(("", rest));
    // After an unencoded '@', the rest of a password would be taken for the host, and shown.
    if rest.contains('@') {
        return Err(Fault::Malformed);
    }
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (hosts, ports): (Vec<&str>, Vec<&str>) = servers.split(',').map(split_server).unzip();
    let hosts = hosts.join(",");
    let ports = ports.join(",");
    let mut parts = vec![
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').ok_or(Fault::Malformed)?;
        let known = PARAMETERS.iter().find(|(known, _)| *known == name);
        parts.push((known.ok_or_else(|| Fault::Unknown(name.escape_debug().to_string()))?.0, value));
    }
    let mut parameters: BTreeMap<&'static str, String> = BTreeMap::new();
    for (name, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
        let value = percent_decode_str(value).decode_utf8().map_err(|_| Fault::Invalid(name))?;
        match parameters.get_mut(name) {
            // Each adds a server to try, as it does for `tokio-postgres`.
            Some(list) if ["host", "hostaddr", "port"].contains(&name) => *list += &format!(",{value}"),
            _ => _ = parameters.insert(name, value.into_owned()),
        }
    }
    Ok(parameters)
}

/// `HOST:PORT`, where the port may be missing and an IPv6 address is in brackets.
fn split_server(server: &str) -> (&str, &str) {
    match server.strip_prefix('[').and_then(|server| server.split_once(']')) {
        Some((address, port)) => (address, port.strip_prefix(':').unwrap_or(port)),
        None => server.split_once(':').unwrap_or((server, "")),
    }
}

/// Has `tokio-postgres` parse the parameters that it knows best. Its errors may quote a value, so they are not shown.
fn library_config(parameters: &BTreeMap<&'static str, String>) -> Result<tokio_postgres::Config, Fault> {
    let mut url = String::from("postgres://?");
    let mut config = tokio_postgres::Config::new();
    for (&name, value) in parameters {
        // `tokio-postgres` lacks these words of libpq's, so it is given the nearest that it has.
        let (its_name, value) = match (name, value.as_str()) {
            ("keepalives_count", value) => ("keepalives_retries", value),
            ("target_session_attrs", "primary") => (name, "read-write"),
            ("target_session_attrs", "standby") => (name, "read-only"),
            ("target_session_attrs", "prefer-standby") => (name, "any"),
            same => same,
        };
        url += &format!("{its_name}={}&", utf8_percent_encode(value, NON_ALPHANUMERIC));
        config = url.parse().map_err(|_| Fault::Invalid(name))?;
    }
    Ok(config)
}

fn tls_rules(mode: Option<&str>, ca: Option<&str>) -> Option<(SslMode, Verify)> {
    Some(match mode.unwrap_or(if ca == Some("system") { "verify-full" } else { "prefer" }) {
        "disable" => (SslMode::Disable, Verify::Nothing),
        "allow" | "prefer" => {
            (SslMode::Prefer, if ca.is_some() { Verify::Authority } else { Verify::Nothing })
        }
        "require" if ca.is_none() => (SslMode::Require, Verify::Nothing),
        "require" | "verify-ca" => (SslMode::Require, Verify::Authority),
        "verify-full" => (SslMode::Require, Verify::AuthorityAndName),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(rest: &str, variables: &[(&str, &str)]) -> Result<PostgresUrl, Fault> {
        PostgresUrl::parse(rest, &|name| Some(variables.iter().find(|(own, _)| *own == name)?.1.to_owned()))
    }

    #[test]
    fn a_url_means_what_it_means_to_the_client_library() {
        for rest in [
            "//me@db:5432/shop",
            "///shop?host=a&host=b&port=1&port=2",
            "//m%40e@a:1,b,[::1]:3/sh%2Fop?connect_timeout=4&options=-c%20x%3D1",
            "//%2Fvar%2Frun:6/shop?user=me",
            "//me@db:7/first?dbname=second&target_session_attrs=read-write",
        ] {
            assert_eq!(
                parse(rest, &[]).unwrap().config,
                format!("postgres:{rest}").parse().unwrap(),
                "{rest}"
            );
        }
        assert_eq!(parse("//me:a?b%40:c@db", &[]).unwrap().password().unwrap(), "a?b@:c");
    }

    #[test]
    fn variables_fill_in_only_what_the_url_leaves_out() {
        let variables = [
            ("PGHOST", "far"),
            ("PGPORT", "7"),
            ("PGDATABASE", "other"),
            ("PGPASSWORD", "word"),
            ("PGSSLMODE", "verify-full"),
        ];
        let bare = parse("//", &variables).unwrap();
        assert_eq!((bare.to_string(), bare.password().unwrap()), ("far:7/other".into(), "word".into()));
        assert_eq!((bare.config.get_ssl_mode(), bare.verify), (SslMode::Require, Verify::AuthorityAndName));
        let full = parse("//me:own@a,b:9/shop?sslmode=disable", &variables).unwrap();
        assert_eq!((full.to_string(), full.password().unwrap()), ("a:7/shop".into(), "own".into()));
        assert_eq!((full.config.get_ports(), full.config.get_ssl_mode()), (&[7, 9][..], SslMode::Disable));
    }

    #[test]
    fn a_fault_names_its_parameter() {
        let fault = |rest, variables| parse(rest, variables).unwrap_err().expected("a URL");
        assert!(fault("//db?currentSchema=a", &[]).contains("without the parameter currentSchema"));
        assert_eq!(fault("//db", &[("PGSSLMODE", "full")]), "a valid sslmode, in the URL or in PGSSLMODE");
        assert!(fault("//db?connect_timeout=soon", &[]).contains("a valid connect_timeout"));
    }
}
