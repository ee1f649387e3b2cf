//! Search indexes: OpenSearch and Elasticsearch as a follower's target, and comparing them with the tables.

mod bulk;
mod client;
mod fields;
mod ids;
mod mapping;
mod names;
mod source;
mod target;
mod verify;

use std::sync::Arc;

use self::client::Client;
use self::target::SearchTarget;
pub use self::verify::{Difference, verify};
use crate::config::{Config, SearchSettings};
use crate::follow::{Follower, Owner, Target};
use crate::index::{Identity, Index, Join};
use crate::model::Result;

pub fn follower(
    settings: &SearchSettings,
    identity: &Identity,
    owner: Owner,
    index: Index,
) -> Result<Follower> {
    let target = SearchTarget::new(settings, &identity.id)?;
    Ok(Follower::new(settings.follower.clone(), owner, index, Arc::new(target)))
}

/// Tries the server, and changes nothing. With `join`, it also fails if such documents could not be kept.
pub fn check(settings: &SearchSettings, identity: Option<&Identity>, join: Option<&Join>) -> Result<String> {
    let target = SearchTarget::new(settings, identity.map_or("", |identity| &identity.id))?;
    let found = target.check()?;
    match join {
        Some(join) => target.fields(join).map(|_| found),
        None => Ok(found),
    }
}

/// Fails if a certificate that the properties name cannot be read. It does not connect.
pub fn check_files(config: &Config) -> Result<()> {
    config.search_indexes().values().next().map_or(Ok(()), |settings| Client::new(&settings.server).map(drop))
}

/// A pattern for the indexes that a search index has on its server, and for no other deployment's.
pub fn index_pattern(name: &str, identity: &Identity) -> String {
    names::Names::new(name, &identity.id).pattern()
}
