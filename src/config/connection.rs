//! How to reach Kafka, the schema registry and the segment store.

use std::fmt;
use std::path::{Path, PathBuf};

use super::layer::{Layer, Place};
use super::properties::*;
use super::url::StoreUrl;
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
    /// `None` if no registry is set.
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

#[derive(Clone, Debug)]
pub struct StoreSettings {
    pub url: StoreUrl,
    /// `object_store`'s own settings.
    pub s3: Vec<(String, Secret)>,
}

/// Reads a file of certificates or keys. The error names the file.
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
