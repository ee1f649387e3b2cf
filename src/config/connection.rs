//! How to reach Kafka, the schema registry and the segment store.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use object_store::aws::{AmazonS3ConfigKey, AwsCredential};

use super::layer::{Entry, Layer, Place};
use super::properties::*;
use super::rotating::Rotating;
use super::secret::Secret;
use super::syntax::list;
use super::url::StoreUrl;
use crate::model::{Error, Result};

#[derive(Clone, Debug)]
pub struct KafkaSettings {
    pub brokers: String,
    pub group: String,
    /// Set if Freshet signs in to Amazon MSK with IAM.
    pub msk_region: Option<String>,
    pub passed: Rotating<Passed>,
    /// Where each of those was set when they were first read.
    pub places: BTreeMap<String, Place>,
}

/// librdkafka's own properties.
#[derive(Clone, Debug, PartialEq)]
pub struct Passed {
    pub properties: BTreeMap<String, Secret>,
    /// A hash of the certificates and keys that they name. librdkafka reads those only when a client is made.
    pub(super) files_hash: u64,
}

impl KafkaSettings {
    pub(super) fn of(layer: &Layer) -> Self {
        let passed = || layer.family(&CLIENT_PROPERTY);
        let files =
            passed().filter(|entry| entry.key.starts_with("ssl.") && entry.key.ends_with(".location"));
        // librdkafka says what is wrong with a file that cannot be read.
        let contents: Vec<u8> =
            files.flat_map(|entry| std::fs::read(entry.value).unwrap_or_default()).collect();
        Self {
            brokers: list(layer.text(&BROKERS)).join(","),
            group: layer.text(&GROUP).to_owned(),
            msk_region: layer.is_set(&MSK_REGION).then(|| layer.text(&MSK_REGION).to_owned()),
            passed: Rotating::new(Passed {
                properties: secrets(layer, &CLIENT_PROPERTY),
                files_hash: twox_hash::XxHash64::oneshot(0, &contents),
            }),
            places: passed().map(|Entry { key, place, .. }| (key.into(), place)).collect(),
        }
    }
}

fn secrets(layer: &Layer, family: &Property) -> BTreeMap<String, Secret> {
    layer.family(family).map(|Entry { key, value, .. }| (key.into(), Secret(value.into()))).collect()
}

#[derive(Clone, Debug)]
pub struct RegistrySettings {
    /// Comma-separated.
    pub urls: Secret,
    pub user_info: Rotating<Option<Secret>>,
    pub token: Rotating<Option<Secret>>,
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
            user_info: Rotating::new(secret(&REGISTRY_USER)),
            token: Rotating::new(secret(&REGISTRY_TOKEN)),
            ca,
            identity: certificate.zip(key),
        }))
    }
}

#[derive(Clone, Debug)]
pub struct StoreSettings {
    pub url: StoreUrl,
    /// `object_store`'s own settings.
    pub s3: Rotating<BTreeMap<String, Secret>>,
}

impl StoreSettings {
    pub(super) fn of(url: StoreUrl, layer: &Layer) -> Self {
        Self { url, s3: Rotating::new(secrets(layer, &S3_PROPERTY)) }
    }

    /// The bucket's credentials as they are now, if the properties give them.
    pub fn keys(&self) -> Option<AwsCredential> {
        let s3 = self.s3.get();
        let value = |key: AmazonS3ConfigKey| {
            let found =
                s3.iter().find(|(name, _)| name.parse().is_ok_and(|own: AmazonS3ConfigKey| own == key));
            found.map(|(_, value)| value.0.clone())
        };
        Some(AwsCredential {
            key_id: value(AmazonS3ConfigKey::AccessKeyId)?,
            secret_key: value(AmazonS3ConfigKey::SecretAccessKey)?,
            token: value(AmazonS3ConfigKey::Token),
        })
    }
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
