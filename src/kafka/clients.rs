//! What all clients share: their settings, their logging and the error for an outage.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};

use super::ffi::Native;
use super::known_brokers::KnownBrokers;
use super::oauth::{self, Tokens};
use crate::config::KafkaSettings;
use crate::model::{Error, Result};

/// The name and value of one of librdkafka's properties.
pub(super) type Property<'a> = (&'a str, &'a str);

/// Freshet's guarantees depend on these. A user may restate them, but not change them.
const FIXED: [Property<'_>; 4] = [
    ("enable.auto.commit", "false"),
    ("isolation.level", "read_committed"),
    ("enable.partition.eof", "true"),
    ("allow.auto.create.topics", "false"),
];
/// librdkafka's properties that a user may not pass, each with the property of Freshet's that replaces it.
const REPLACED: [(&str, &str); 3] = [
    ("bootstrap.servers", "stream.kafka.broker.list"),
    ("metadata.broker.list", "stream.kafka.broker.list"),
    ("group.id", "stream.kafka.group.id"),
];
/// By default, librdkafka waits a minute for a broker that hangs, and five minutes to learn of a new leader.
pub(super) const FAILOVER: [Property<'_>; 2] =
    [("socket.timeout.ms", "15000"), ("topic.metadata.refresh.interval.ms", "10000")];
/// A user's property with one of these prefixes goes only to the client that joins the consumer group.
const MEMBER_ONLY: [&str; 4] = ["group.", "session.", "heartbeat.", "partition.assignment."];
const SHORT_REQUEST: Duration = Duration::from_secs(3);
const LONG_REQUEST: Duration = Duration::from_secs(15);

/// Makes clients from validated settings.
#[derive(Clone)]
pub struct Clients {
    settings: KafkaSettings,
    pub(super) known_brokers: KnownBrokers,
    tokens: Option<Arc<Tokens>>,
    /// How long one request for metadata, offsets or a topic's creation may take.
    pub request_timeout: Duration,
}

impl Clients {
    /// Checks the properties that the user passes to librdkafka. It connects to nothing.
    pub fn new(settings: &KafkaSettings) -> Result<Self> {
        let clients = Self {
            settings: settings.clone(),
            known_brokers: KnownBrokers::default(),
            tokens: Tokens::of(settings)?,
            request_timeout: SHORT_REQUEST,
        };
        for (key, value) in clients.all_passed() {
            let place = settings.places.get(&key).map_or(key.clone(), ToString::to_string);
            check_passed(&key, &value).map_err(|error| error.at(place))?;
        }
        clients.check_mechanism()?;
        Ok(clients)
    }

    #[cfg(test)]
    pub(super) fn of_brokers(brokers: &str) -> Self {
        let properties = [format!("stream.kafka.broker.list={brokers}")];
        Self::new(&crate::config::Config::load(None, &properties).unwrap().settings.kafka).unwrap()
    }

    /// For work that is lost at its first failed request. The others ask again, or like `check` are there to answer
    /// quickly, and so do better to give up soon.
    #[must_use]
    pub fn patient(self) -> Self {
        self.patient_within(LONG_REQUEST)
    }

    /// The same, for a command with a timeout of its own.
    #[must_use]
    pub fn patient_within(self, timeout: Duration) -> Self {
        Self { request_timeout: timeout.clamp(SHORT_REQUEST, LONG_REQUEST), ..self }
    }

    /// Checks that a client can be made, which takes its certificates and passwords. It is given no broker.
    pub fn check_credentials(&self) -> Result<()> {
        let config = self.config(&[], &[("bootstrap.servers", "")]);
        create::<_, BaseConsumer<Logger>>(&config, Logger::default()).map(drop)
    }

    fn check_mechanism(&self) -> Result<()> {
        let has_sasl =
            self.passed("security.protocol").is_some_and(|it| it.to_lowercase().starts_with("sasl"));
        match self.mechanism().as_deref() {
            Some("AWS_MSK_IAM") => Err(Error::usage(
                "AWS_MSK_IAM is a mechanism of Java's client",
                "Remove sasl.mechanism, and set stream.kafka.msk.iam.region",
            )),
            None | Some("GSSAPI") if has_sasl && self.tokens.is_none() && !cfg!(feature = "kerberos") => {
                Err(Error::usage(
                    "the SASL mechanism is GSSAPI, its default, and this build has no Kerberos",
                    "Set stream.kafka.consumer.prop.sasl.mechanism, or build Freshet with `--features kerberos`",
                ))
            }
            _ => Ok(()),
        }
    }

    fn mechanism(&self) -> Option<String> {
        self.passed("sasl.mechanism").or(self.passed("sasl.mechanisms"))
    }

    /// Rises when a password or a certificate changes. A client keeps those that it was made with, so one that is
    /// kept for long must then be replaced.
    pub fn credentials_generation(&self) -> u64 {
        self.settings.passed.generation()
    }

    /// Makes a client, and has it sign in.
    pub(super) fn connect<C: ClientContext, T: FromClientConfigAndContext<C> + Native + 'static>(
        &self,
        config: &ClientConfig,
        context: C,
    ) -> Result<Arc<T>> {
        Ok(self.sign_in(create(config, context)?))
    }

    /// Keeps a client supplied with tokens, if it needs any.
    pub(super) fn sign_in<T: Native + 'static>(&self, client: T) -> Arc<T> {
        let client = Arc::new(client);
        if let Some(tokens) = &self.tokens {
            tokens.supply(&(client.clone() as Arc<dyn Native>));
        }
        client
    }

    /// Why no client can sign in, if that is for want of a token.
    pub(super) fn token_failure(&self) -> Option<Error> {
        self.tokens.as_ref()?.failure()
    }

    /// Whether the user has asked for librdkafka's own log.
    pub(super) fn is_debugging(&self) -> bool {
        self.passed("debug").is_some()
    }

    pub(super) fn group(&self) -> &str {
        &self.settings.group
    }

    /// The value that the user gave to one of librdkafka's properties.
    pub(super) fn passed(&self, key: &str) -> Option<String> {
        self.settings.passed.get().properties.remove(key).map(|value| value.0)
    }

    /// The configuration of a client that does not join the consumer group. The user's properties override
    /// `defaults`, and `fixed` overrides both.
    pub(super) fn config(&self, defaults: &[Property<'_>], fixed: &[Property<'_>]) -> ClientConfig {
        let is_member_only = |key: &str| MEMBER_ONLY.iter().any(|prefix| key.starts_with(prefix));
        let passed = self.all_passed().filter(|(key, _)| !is_member_only(key));
        self.layered(defaults, passed, fixed)
    }

    /// Like [`Self::config`], for the client that joins the consumer group.
    pub(super) fn member_config(&self, defaults: &[Property<'_>], fixed: &[Property<'_>]) -> ClientConfig {
        self.layered(defaults, self.all_passed(), fixed)
    }

    fn all_passed(&self) -> impl Iterator<Item = (String, String)> {
        let passed = self.settings.passed.get().properties.into_iter();
        passed.filter(|(key, _)| !oauth::is_own_property(key)).map(|(key, value)| (key, value.0))
    }

    fn bootstrap_servers(&self) -> String {
        // With this setting librdkafka looks each of them up both ways while it makes a client, and then expects
        // the name that it found in the broker's certificate. The user chose that only for their own list.
        let is_canonical =
            |lookup: String| lookup.eq_ignore_ascii_case("resolve_canonical_bootstrap_servers_only");
        if self.passed("client.dns.lookup").is_some_and(is_canonical) {
            return self.settings.brokers.clone();
        }
        self.known_brokers.added_to(&self.settings.brokers)
    }

    fn layered(
        &self,
        defaults: &[Property<'_>],
        passed: impl Iterator<Item = (String, String)>,
        fixed: &[Property<'_>],
    ) -> ClientConfig {
        let brokers = self.bootstrap_servers();
        let common = [
            ("bootstrap.servers", brokers.as_str()),
            ("client.id", "freshet"),
            ("socket.keepalive.enable", "true"),
            ("socket.nagle.disable", "true"),
            ("reconnect.backoff.max.ms", "2000"),
            ("enable.metrics.push", "false"),
        ];
        let mut config = ClientConfig::new();
        let owned = |properties: Vec<Property<'_>>| -> Vec<(String, String)> {
            properties.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
        };
        config.extend(owned([&common, defaults].concat()));
        if self.settings.msk_region.is_some() {
            config.set("security.protocol", "sasl_ssl");
        }
        if self.tokens.is_some() && self.mechanism().is_none() {
            config.set("sasl.mechanism", "OAUTHBEARER");
        }
        config.extend(passed);
        config.extend(owned([&FIXED, fixed].concat()));
        config.set_log_level(if self.is_debugging() {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Warning
        });
        config
    }
}

fn check_passed(key: &str, value: &str) -> Result<()> {
    if let Some((_, fixed)) = FIXED.iter().find(|(name, _)| *name == key)
        && !fixed.eq_ignore_ascii_case(value)
    {
        return Err(Error::usage(format!("Freshet depends on {key}={fixed}"), "Remove the line"));
    }
    if let Some((_, own)) = REPLACED.iter().find(|(name, _)| *name == key) {
        return Err(Error::usage(format!("{key} is not passed to librdkafka"), format!("Set {own} instead")));
    }
    match ClientConfig::new().set(key, value).create_native_config() {
        Ok(_) => Ok(()),
        // Only the description is shown, since the error's full text quotes the value, which may be secret.
        Err(KafkaError::ClientConfig(_, description, ..)) => Err(Error::usage(
            format!("{key}: {description}"),
            "See librdkafka's CONFIGURATION.md; its names differ from Java's",
        )),
        Err(_) => Err(Error::usage(format!("{key} holds a NUL"), "Remove it")),
    }
}

pub(super) fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
    config: &ClientConfig,
    context: C,
) -> Result<T> {
    config
        .create_with_context(context)
        .map_err(|error| Error::usage(error, "Correct stream.kafka.consumer.prop.*"))
}

pub(super) fn outage(cause: impl std::fmt::Display) -> Error {
    Error::outage(
        format!("Kafka: {cause}"),
        "Check that Kafka is up, and that stream.kafka.broker.list and the security settings are right",
    )
}

/// Receives librdkafka's log lines and errors. They repeat for each client and each retry, so they are
/// logged only at the debug level.
#[derive(Default)]
pub(super) struct Logger {
    last_failure: Mutex<Option<String>>,
}

impl Logger {
    /// Why a connection last failed, if one has since the last call. A failed request says only "timed out"
    /// or the like, and this says more.
    pub(super) fn take_failure(&self) -> Option<String> {
        self.last_failure.lock().take()
    }
}

impl ClientContext for Logger {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, "librdkafka: {message}");
        if facility == "FAIL" {
            // The line begins with the name of librdkafka's thread, in brackets.
            let reason = message.rsplit("]: ").next().unwrap_or(message);
            *self.last_failure.lock() = Some(reason.to_owned());
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("librdkafka: {error}: {reason}");
    }
}

impl ConsumerContext for Logger {}
