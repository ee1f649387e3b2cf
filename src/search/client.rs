//! Blocking requests to the nodes of one search server.

use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Method, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use crate::config::{Credentials, SearchServer, read_pem};
use crate::model::{Error, Result, root_cause};

const REACH_REMEDY: &str = "Check that the search server is up, and search.url and search.ssl.ca.location";
const URL_REMEDY: &str = "Check that search.url leads to OpenSearch or Elasticsearch";
const MAX_CAUSE_CHARS: usize = 400;

pub struct Client {
    server: SearchServer,
    http: reqwest::blocking::Client,
    /// Rises when a node does not answer, or answers that it has failed.
    node: AtomicUsize,
}

pub struct Reply {
    pub status: StatusCode,
    body: Bytes,
}

/// Why the server has refused a request, or one document of it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Refusal {
    #[serde(rename = "type")]
    pub kind: String,
    pub reason: Option<String>,
    caused_by: Option<Box<Refusal>>,
}

impl Client {
    /// Reads the certificates. It does not connect.
    pub fn new(server: &SearchServer) -> Result<Self> {
        let unusable = |error: reqwest::Error| {
            Error::usage(root_cause(&error), "Give search.ssl.ca.location a PEM file")
        };
        let mut builder =
            reqwest::blocking::Client::builder().timeout(server.timeout).redirect(Policy::none());
        if let Some(path) = &server.ca {
            builder =
                builder.tls_certs_only(Certificate::from_pem_bundle(&read_pem(path)?).map_err(unusable)?);
        }
        Ok(Self {
            server: server.clone(),
            http: builder.build().map_err(unusable)?,
            node: AtomicUsize::new(0),
        })
    }

    fn node(&self) -> &str {
        &self.server.nodes[self.node.load(Ordering::Relaxed) % self.server.nodes.len()].0
    }

    /// The node that is asked at the moment, without any credentials.
    pub fn place(&self) -> String {
        Url::parse(self.node()).map(|url| url.origin().ascii_serialization()).unwrap_or_default()
    }

    /// An error means that no answer came. A node that cannot be connected to has had no request, so the others are tried.
    pub fn send(&self, method: Method, path: &str, body: Option<Bytes>) -> Result<Reply> {
        let mut untried = self.server.nodes.len();
        loop {
            let asked = self.node.load(Ordering::Relaxed);
            let place = self.place();
            let reply = self.send_once(method.clone(), path, body.clone());
            if !reply.as_ref().is_ok_and(|reply| !reply.status.is_server_error()) {
                self.node.store(asked + 1, Ordering::Relaxed);
            }
            untried -= 1;
            if untried == 0 || !reply.as_ref().is_err_and(reqwest::Error::is_connect) {
                return reply.map_err(|error| {
                    Error::outage(root_cause(&error.without_url()), REACH_REMEDY).at(place)
                });
            }
        }
    }

    fn send_once(&self, method: Method, path: &str, body: Option<Bytes>) -> reqwest::Result<Reply> {
        let mut request = self.http.request(method, format!("{}/{path}", self.node()));
        request = match &self.server.credentials {
            Credentials::None => request,
            Credentials::Basic { user, password } => request.basic_auth(user, Some(&password.0)),
            Credentials::ApiKey(key) => request.header(AUTHORIZATION, format!("ApiKey {}", key.0)),
        };
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body);
        }
        let reply = request.send()?;
        Ok(Reply { status: reply.status(), body: reply.bytes()? })
    }

    pub fn send_json(&self, method: Method, path: &str, body: &Json) -> Result<Reply> {
        self.send(method, path, Some(body.to_string().into()))
    }
}

impl Reply {
    /// Fails unless the request has succeeded.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        if !self.status.is_success() {
            return Err(self.refusal().error(self.status));
        }
        serde_json::from_slice(&self.body).map_err(|error| {
            let cause = format!("the answer is not a search server's: {error}");
            Error::conflict(cause, URL_REMEDY)
        })
    }

    /// It is empty if a proxy has answered in words of its own.
    pub fn refusal(&self) -> Refusal {
        #[derive(Deserialize)]
        struct Body {
            error: Refusal,
        }
        serde_json::from_slice::<Body>(&self.body).map(|body| body.error).unwrap_or_default()
    }
}

impl Refusal {
    /// The server's own words, which may quote a document.
    pub fn cause(&self) -> String {
        let causes = std::iter::successors(Some(self), |refusal| refusal.caused_by.as_deref());
        let mut reasons: Vec<&str> = causes.filter_map(|refusal| refusal.reason.as_deref()).collect();
        // An outer reason often quotes the inner one.
        reasons.dedup_by(|inner, outer| outer.contains(*inner));
        reasons.join(": ").chars().take(MAX_CAUSE_CHARS).collect()
    }

    /// Whether it has to do with the state of the index, whatever was asked.
    pub fn is_of_index(&self) -> bool {
        ["cluster_block_exception", "index_closed_exception", "index_not_found_exception"]
            .contains(&&*self.kind)
    }

    pub fn error(&self, status: StatusCode) -> Error {
        let cause = match self.cause() {
            cause if cause.is_empty() => format!("the search server answers {status}"),
            cause => format!("the search server answers {status}: {cause}"),
        };
        match status {
            _ if self.is_of_index() => {
                Error::outage(cause, "See to the search server; Freshet goes on once it takes writes")
            }
            StatusCode::TOO_MANY_REQUESTS => {
                Error::outage(cause, "Freshet goes on once the search server has room")
            }
            StatusCode::UNAUTHORIZED => {
                Error::conflict(cause, "Check search.user and search.password, or search.api.key")
            }
            StatusCode::FORBIDDEN => Error::conflict(
                cause,
                "Let the user manage, read and write the indexes freshet.* and the search index's own name",
            ),
            _ if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT => {
                Error::outage(cause, "See the search server's log; Freshet goes on once it is well")
            }
            _ if self.kind.is_empty() => Error::conflict(cause, URL_REMEDY),
            _ => Error::unexplained(cause),
        }
    }
}
