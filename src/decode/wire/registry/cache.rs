//! The schemas that have been fetched from the registry. A schema never changes, so each is fetched once.
//!
//! Requests run on threads of their own, so that a slow registry does not hold up other topics.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::api::Api;
use super::client::{FetchError, REACH_REMEDY, Registered, RegistryClient, TIMEOUT, URL_REMEDY};
use super::id::SchemaId;
use crate::config::RegistrySettings;
use crate::model::{Error, ErrorKind, Millis, Result};
use crate::telemetry::now_ms;
use crate::threads;

/// How long a failure is repeated to callers before the registry is asked again.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How far one node of a registry may lag behind the one that a producer has just registered with.
const REPLICATION_MS: u64 = 5000;
/// At this many schemas the cache is emptied.
const MAX_SCHEMAS: usize = 4096;

/// A handle on the cache, which every decoder of a process shares. The default has no registry to ask.
#[derive(Clone, Default)]
pub struct Registry(Arc<Lookups>);

#[derive(Default)]
struct Lookups {
    settings: Option<RegistrySettings>,
    api: Option<Api>,
    /// How long a decoder waits for a request that it has started.
    max_wait: Duration,
    entries: Mutex<HashMap<SchemaId, Lookup>>,
    answered: Condvar,
}

enum Lookup {
    /// A request is under way. If the one before it met an outage, callers get that meanwhile.
    Asked {
        outage: Option<Error>,
    },
    Known(Registered),
    Failed {
        failure: FetchError,
        at: Instant,
    },
}

impl Registry {
    /// For lanes, which share a thread with other topics: a slow answer is an outage, to be tried again.
    pub fn for_lanes(settings: Option<&RegistrySettings>) -> Result<Self> {
        Self::new(settings, Duration::from_millis(150))
    }

    /// For commands, which have nothing else to do and so wait for the answer.
    pub fn for_command(settings: Option<&RegistrySettings>) -> Result<Self> {
        Self::new(settings, 6 * TIMEOUT)
    }

    fn new(settings: Option<&RegistrySettings>, max_wait: Duration) -> Result<Self> {
        if let Some(settings) = settings {
            // A bad URL or certificate is reported now, and not at the first Avro record.
            RegistryClient::open(settings)?;
        }
        let api = settings.map(|settings| Api::of(&settings.urls.0));
        Ok(Self(Arc::new(Lookups { settings: settings.cloned(), api, max_wait, ..Lookups::default() })))
    }

    /// A cache that holds these schemas, numbered from 1, and has no registry to ask.
    #[cfg(any(test, feature = "internals"))]
    pub fn preloaded(texts: &[String]) -> Result<Self> {
        let mut entries = HashMap::new();
        for (number, text) in (1..).zip(texts) {
            let registered = Registered::compile("AVRO", std::slice::from_ref(text))?;
            entries.insert(SchemaId::Number(number), Lookup::Known(registered));
        }
        Ok(Self(Arc::new(Lookups { entries: Mutex::new(entries), ..Lookups::default() })))
    }

    /// `None` if no registry is set.
    pub(super) fn api(&self) -> Option<Api> {
        self.0.api
    }

    /// Checks that the registry answers, and takes these credentials.
    pub fn check(settings: &RegistrySettings) -> Result<()> {
        RegistryClient::open(settings)?.check()
    }

    /// The schema with this id, for a record with this timestamp. An outage means "ask again later".
    pub(super) fn schema(&self, id: SchemaId, record_ms: Option<Millis>) -> Result<Registered> {
        let mut entries = self.0.entries.lock();
        let outage = match entries.get(&id) {
            // Only an outage is repeated during the retry. It takes a fresh answer to call a record bad.
            Some(Lookup::Failed { failure, at }) if at.elapsed() > RETRY_AFTER => match failure {
                FetchError::Other(error) if error.kind == ErrorKind::Outage => Some(error.clone()),
                _ => None,
            },
            Some(entry) => return entry.outcome(id, record_ms),
            None => {
                if entries.len() >= MAX_SCHEMAS {
                    entries.clear();
                }
                None
            }
        };
        entries.insert(id, Lookup::Asked { outage });
        if let Err(error) = self.start_request(id) {
            entries.remove(&id);
            return Err(error);
        }
        let is_awaited =
            |entries: &mut HashMap<_, _>| matches!(entries.get(&id), Some(Lookup::Asked { outage: None }));
        self.0.answered.wait_while_for(&mut entries, is_awaited, self.0.max_wait);
        entries.get(&id).unwrap_or(&Lookup::Asked { outage: None }).outcome(id, record_ms)
    }

    /// Starts a thread that fetches the schema and enters the result.
    fn start_request(&self, id: SchemaId) -> Result<()> {
        let Some(settings) = self.0.settings.clone() else {
            return Err(Error::bad_record(
                format!("it looks like Avro of {id}, and no registry is set"),
                "Set schema.registry.url",
            ));
        };
        let shared = self.0.clone();
        let fetch = move || {
            let client = RegistryClient::open(&settings).map_err(FetchError::from);
            let entry = match client.and_then(|client| client.schema(id)) {
                Ok(registered) => Lookup::Known(registered),
                Err(failure) => Lookup::Failed { failure, at: Instant::now() },
            };
            shared.entries.lock().insert(id, entry);
            shared.answered.notify_all();
        };
        threads::spawn("registry", fetch).map(drop)
    }
}

impl Lookup {
    fn outcome(&self, id: SchemaId, record_ms: Option<Millis>) -> Result<Registered> {
        let error = match self {
            Self::Known(registered) => return Ok(registered.clone()),
            Self::Failed { failure: FetchError::NotFound, .. } => not_found(record_ms),
            Self::Failed { failure: FetchError::Other(error), .. } | Self::Asked { outage: Some(error) } => {
                error.clone()
            }
            Self::Asked { outage: None } => Error::outage("the registry has not answered yet", REACH_REMEDY),
        };
        Err(error.at(id))
    }
}

/// A schema that the registry lacks makes the record bad. But while the record is new, the schema may still
/// be on its way to the node that was asked, so then it is only an outage.
fn not_found(record_ms: Option<Millis>) -> Error {
    let cause = "the registry does not have it";
    let is_new = record_ms.is_some_and(|ms| ms.abs_diff(now_ms()) < REPLICATION_MS);
    if is_new { Error::outage(cause, URL_REMEDY) } else { Error::bad_record(cause, URL_REMEDY) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_schema_blames_only_a_record_that_is_no_longer_new() {
        let kind = |failure, record_ms| {
            let lookup = Lookup::Failed { failure, at: Instant::now() };
            lookup.outcome(SchemaId::Number(7), record_ms).err().unwrap().kind
        };
        assert_eq!(kind(FetchError::NotFound, Some(now_ms() + 2000)), ErrorKind::Outage);
        assert_eq!(kind(FetchError::NotFound, Some(now_ms() - 60_000)), ErrorKind::BadRecord);
        assert_eq!(kind(FetchError::NotFound, None), ErrorKind::BadRecord);
        assert_eq!(kind(Error::bad_record("other", "").into(), Some(now_ms())), ErrorKind::BadRecord);
    }
}
