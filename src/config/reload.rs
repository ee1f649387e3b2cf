//! Which of a controller's own settings change without a restart: its secrets and its search server, and no others.

use std::collections::BTreeMap;

use super::connection::{KafkaSettings, Passed};
use super::properties::{
    CLIENT_PROPERTY, INDEX_PASSWORD, INDEX_URL, REGISTRY_TOKEN, REGISTRY_USER, S3_PROPERTY,
};
use super::secret::Secret;
use super::settings::Settings;
use super::url::IndexUrl;

/// The properties that choose how to sign in to Kafka.
const WAY_IN: [&str; 4] =
    ["security.protocol", "sasl.mechanism", "sasl.mechanisms", "sasl.oauthbearer.method"];

/// Gives the running settings the new secrets. A secret is taken only if it is for the same server and the same way
/// of signing in, so none is ever sent where it was not meant to go.
pub fn rotate_secrets(running: &Settings, new: &Settings) {
    let way_in = |kafka: &KafkaSettings| {
        let mut passed = kafka.passed.get().properties;
        (kafka.brokers.clone(), kafka.msk_region.clone(), WAY_IN.map(|name| passed.remove(name)))
    };
    if way_in(&running.kafka) == way_in(&new.kafka) {
        let Passed { properties, files_hash } = new.kafka.passed.get();
        let properties = merged(running.kafka.passed.get().properties, properties, is_kafka_credential);
        running.kafka.passed.set(Passed { properties, files_hash });
    }
    if let (IndexUrl::Postgres(running), IndexUrl::Postgres(new)) = (&running.index_url, &new.index_url)
        && running.is_same_but_for_password(new)
    {
        running.password.set(new.password.get());
    }
    if let Some((running, new)) = running.registry.as_ref().zip(new.registry.as_ref())
        && running.urls == new.urls
    {
        running.user_info.set(new.user_info.get());
        running.token.set(new.token.get());
    }
    if let Some((running, new)) = running.store.as_ref().zip(new.store.as_ref())
        && running.url == new.url
        && running.keys().is_some()
        && new.keys().is_some()
    {
        running.s3.set(merged(running.s3.get(), new.s3.get(), is_s3_credential));
    }
}

/// Whether, after [`rotate_secrets`], the controller runs with the new value of a property that has changed.
pub fn has_taken_effect(key: &str, running: &Settings, new: &Settings) -> bool {
    let is_same = |read: &dyn Fn(&Settings) -> Option<Secret>| read(running) == read(new);
    if let Some(name) = CLIENT_PROPERTY.wildcard(key) {
        is_same(&|settings| settings.kafka.passed.get().properties.remove(name))
    } else if let Some(name) = S3_PROPERTY.wildcard(key) {
        is_same(&|settings| settings.store.as_ref()?.s3.get().remove(name))
    } else if key == REGISTRY_USER.name {
        is_same(&|settings| settings.registry.as_ref()?.user_info.get())
    } else if key == REGISTRY_TOKEN.name {
        is_same(&|settings| settings.registry.as_ref()?.token.get())
    } else if key == INDEX_URL.name || key == INDEX_PASSWORD.name {
        running.index_url == new.index_url
    } else {
        key.starts_with("search.")
    }
}

fn is_kafka_credential(name: &str) -> bool {
    name.starts_with("sasl.") || name.starts_with("ssl.")
}

fn is_s3_credential(name: &str) -> bool {
    ["access_key_id", "secret_access_key", "token"].iter().any(|credential| name.ends_with(credential))
}

/// The credentials from `new`, and everything else from `running`.
fn merged(
    mut running: BTreeMap<String, Secret>,
    new: BTreeMap<String, Secret>,
    is_credential: fn(&str) -> bool,
) -> BTreeMap<String, Secret> {
    running.retain(|name, _| !is_credential(name));
    running.extend(new.into_iter().filter(|(name, _)| is_credential(name)));
    running
}
