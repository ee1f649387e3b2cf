//! A token from an identity provider, by OAuth's grant for client credentials.
//!
//! The properties have librdkafka's names. It would read them itself only if it were built with curl.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::blocking::Client;
use reqwest::{Certificate, Url};
use serde_json::Value as Json;

use crate::config::{Secret, read_pem};
use crate::kafka::ffi::Token;
use crate::model::{Error, Result, root_cause};
use crate::telemetry::now_ms;

const METHOD: &str = "sasl.oauthbearer.method";
const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT_ID: &str = "sasl.oauthbearer.client.id";
const CLIENT_SECRET: &str = "sasl.oauthbearer.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
const EXTENSIONS: &str = "sasl.oauthbearer.extensions";
const AUTHORITIES: &str = "https.ca.location";

const TIMEOUT: Duration = Duration::from_secs(10);
/// For a provider that does not say how long its tokens last.
const ASSUMED_SECONDS: i64 = 300;
const MAX_SECONDS: i64 = 86_400;

/// Whether the property is read here, and so is not passed to librdkafka.
pub fn is_own_property(key: &str) -> bool {
    [METHOD, ENDPOINT, CLIENT_ID, CLIENT_SECRET, SCOPE, EXTENSIONS, AUTHORITIES].contains(&key)
}

pub struct Request {
    endpoint: Url,
    client_id: String,
    client_secret: String,
    scope: Option<String>,
    extensions: Vec<(String, String)>,
    authorities: Option<String>,
}

impl Request {
    /// `None` if the properties do not ask for OIDC.
    pub fn of(properties: &BTreeMap<String, Secret>) -> Result<Option<Self>> {
        let optional = |key: &str| properties.get(key).map(|value| value.0.clone());
        let set = |key: &str| format!("Set stream.kafka.consumer.prop.{key}");
        if !optional(METHOD).is_some_and(|method| method.eq_ignore_ascii_case("oidc")) {
            let stray = || Error::usage(format!("{ENDPOINT} is set, and OIDC is not"), set(METHOD) + "=oidc");
            return if properties.contains_key(ENDPOINT) { Err(stray()) } else { Ok(None) };
        }
        let required =
            |key: &str| optional(key).ok_or_else(|| Error::usage(format!("OIDC needs {key}"), set(key)));
        let endpoint =
            Url::parse(&required(ENDPOINT)?).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let extensions = optional(EXTENSIONS).unwrap_or_default();
        let extensions = extensions.split(',').filter(|pair| !pair.trim().is_empty()).map(|pair| {
            let (name, value) = pair.split_once('=')?;
            Some((name.trim().to_owned(), value.trim().to_owned()))
        });
        let wrong =
            |key: &str, form: &str| Error::usage(format!("{key} cannot be that"), format!("Give {form}"));
        Ok(Some(Self {
            endpoint: endpoint.ok_or_else(|| wrong(ENDPOINT, "an https:// URL"))?,
            client_id: required(CLIENT_ID)?,
            client_secret: required(CLIENT_SECRET)?,
            scope: optional(SCOPE),
            extensions: extensions
                .collect::<Option<_>>()
                .ok_or_else(|| wrong(EXTENSIONS, "NAME=VALUE,NAME=VALUE"))?,
            authorities: optional(AUTHORITIES),
        }))
    }

    pub fn send(self) -> Result<Token> {
        let unreached = |error: reqwest::Error| failure(root_cause(&error.without_url()));
        let mut client = Client::builder().timeout(TIMEOUT);
        if let Some(path) = &self.authorities {
            client = client.tls_certs_only(
                Certificate::from_pem_bundle(&read_pem(Path::new(path))?).map_err(unreached)?,
            );
        }
        let mut form = String::from("grant_type=client_credentials");
        if let Some(scope) = &self.scope {
            form += &format!("&scope={}", utf8_percent_encode(scope, NON_ALPHANUMERIC));
        }
        let asked_ms = now_ms();
        let request = client.build().map_err(unreached)?.post(self.endpoint);
        let response = request
            .basic_auth(self.client_id, Some(self.client_secret))
            .header("content-type", "application/x-www-form-urlencoded")
            .body(form)
            .send()
            .map_err(unreached)?;
        let status = response.status();
        let reply: Json = serde_json::from_slice(&response.bytes().map_err(unreached)?).unwrap_or_default();
        let Some(value) = reply["access_token"].as_str().filter(|_| status.is_success()) else {
            // Only the code is shown, since a description may quote the request.
            let code = reply["error"]
                .as_str()
                .filter(|code| code.chars().all(|c| c.is_ascii_lowercase() || c == '_'));
            return Err(failure(format!("it answered {status}, with {}", code.unwrap_or("no token"))));
        };
        // Some providers send the number as a string.
        let seconds: i64 =
            reply["expires_in"].to_string().trim_matches('"').parse().unwrap_or(ASSUMED_SECONDS);
        Ok(Token {
            value: value.to_owned(),
            expires_ms: asked_ms + seconds.clamp(1, MAX_SECONDS) * 1000,
            extensions: self.extensions,
        })
    }
}

fn failure(cause: String) -> Error {
    Error::outage(
        format!("Kafka's token endpoint: {cause}"),
        format!("Check that it is up, the sasl.oauthbearer.* properties, and {AUTHORITIES}"),
    )
}
