//! How to reach Kafka, the schema registry and the segment store.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use object_store::aws::{AmazonS3ConfigKey, AwsCredential};

use super::layer::Layer;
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
    /// Where each of the passed properties was set when the controller started.
    pub places: BTreeMap<String, String>,
}

/// The properties that are passed on to librdkafka.
#[derive(Clone, Debug, PartialEq)]
pub struct Passed {
    pub properties: BTreeMap<String, Secret>,
    /// A hash of the certificates and keys that they name. librdkafka reads those only when a client is made.
    pub(super) files_hash: u64,
}

impl KafkaSettings {
    pub(super) fn of(layer: &Layer) -> Self {
        let names = layer.family(&CLIENT_PROPERTY).map(|(name, _)| name);
        let files = layer
            .family(&CLIENT_PROPERTY)
            .filter(|(name, _)| name.starts_with("ssl.") && name.ends_with(".location"));
        // librdkafka says what is wrong with a file that cannot be read.
        let contents: Vec<u8> = files.flat_map(|(_, path)| std::fs::read(path).unwrap_or_default()).collect();
        Self {
            brokers: list(layer.text(&BROKERS)).join(","),
            group: layer.text(&GROUP).to_owned(),
            msk_region: layer.optional(&MSK_REGION).map(String::from),
            passed: Rotating::new(Passed {
                properties: secrets(layer, &CLIENT_PROPERTY),
                files_hash: twox_hash::XxHash64::oneshot(0, &contents),
            }),
            places: names.map(|name| (name.into(), layer.place(&CLIENT_PROPERTY.key_for(name)))).collect(),
        }
    }
}

fn secrets(layer: &Layer, family: &Property) -> BTreeMap<String, Secret> {
    layer.family(family).map(|(name, value)| (name.into(), Secret(value.into()))).collect()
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
        let secret = |property| layer.optional(property).map(|text| Secret(text.to_owned()));
        let path = |property| layer.optional(property).map(PathBuf::from);
        let certificate = path(&REGISTRY_CERTIFICATE);
        let key = path(&REGISTRY_KEY);
        if certificate.is_some() != key.is_some() {
            let remedy = format!("Set both {} and {}", REGISTRY_CERTIFICATE.name, REGISTRY_KEY.name);
            return Err(Error::usage("a certificate and its key go together", remedy));
        }
        Ok(secret(&REGISTRY_URL).map(|urls| Self {
            urls,
            user_info: Rotating::new(secret(&REGISTRY_USER)),
            token: Rotating::new(secret(&REGISTRY_TOKEN)),
            ca: path(&REGISTRY_CA),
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
