//! One meter provider with two readers: Prometheus's text for `/metrics`, and OTLP.
//!
//! OTLP is sent from the SDK's own thread, so a dead collector slows nothing else.

use std::sync::LazyLock;

use opentelemetry::KeyValue;
use opentelemetry::metrics::MeterProvider;
use opentelemetry_otlp::MetricExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::{Instrument, SdkMeterProvider, Stream};
use parking_lot::Mutex;
use prometheus::{Registry, TextEncoder};

use super::recorder::Recorder;
use super::topic_gauges::TopicGauges;
use crate::model::{Error, Result};

/// The SDK folds series past 2,000 into one, which would hide the very partition that is stuck.
const MAX_SERIES: usize = 100_000;

/// `metrics` has one recorder for the whole process.
static RECORDER: LazyLock<Recorder> = LazyLock::new(|| {
    let recorder = Recorder::default();
    let _ = metrics::set_global_recorder(recorder.clone());
    recorder
});

pub struct Exporters {
    instance: String,
    /// The gRPC exporter runs on this.
    runtime: tokio::runtime::Handle,
    current: Mutex<Provider>,
}

/// A meter provider, and the registry through which Prometheus's text is read from it.
struct Provider {
    meters: SdkMeterProvider,
    registry: Registry,
}

impl Exporters {
    pub fn start(instance: &str, runtime: &tokio::runtime::Handle) -> Result<Self> {
        Ok(Self {
            current: Mutex::new(provider(instance, runtime)?),
            instance: instance.to_owned(),
            runtime: runtime.clone(),
        })
    }

    pub fn prometheus_text(&self) -> String {
        let registry = self.current.lock().registry.clone();
        TextEncoder::new().encode_to_string(&registry.gather()).unwrap_or_default()
    }

    /// Says when the next sample of lag is due. If it is late, the lag gauges rise by the delay.
    pub fn expect_sample(&self, at: std::time::Instant) {
        RECORDER.expect_sample(at);
    }

    /// `last` is the sample that was published for the topic before this one.
    pub fn publish(&self, topic: &str, gauges: &mut TopicGauges, last: &TopicGauges) {
        gauges.publish(topic, last, &RECORDER);
    }

    /// Ends every series of some topics. OpenTelemetry cannot end one histogram, so the provider is
    /// replaced; to a reader the other topics' histograms look as they would after a restart.
    pub fn end_topics(&self, topics: &[String]) {
        for topic in topics {
            RECORDER.end_topic(topic);
        }
        match provider(&self.instance, &self.runtime) {
            Ok(fresh) => {
                let old = std::mem::replace(&mut *self.current.lock(), fresh);
                // Dropping a provider sends what it has, and may wait for the collector.
                std::thread::spawn(move || drop(old));
            }
            Err(error) => tracing::warn!("the histograms of a removed topic stay until a restart: {error}"),
        }
    }

    /// Sends the last values. It waits for the collector, so the caller sets a deadline.
    pub fn shut_down(&self) {
        let meters = self.current.lock().meters.clone();
        let _ = meters.shutdown();
    }
}

fn provider(instance: &str, runtime: &tokio::runtime::Handle) -> Result<Provider> {
    let registry = Registry::new();
    let prometheus = opentelemetry_prometheus::exporter()
        .with_registry(registry.clone())
        .scope_info_enabled(false)
        .build();
    let mut builder = SdkMeterProvider::builder()
        .with_resource(resource(instance))
        .with_view(|_: &Instrument| Stream::builder().with_cardinality_limit(MAX_SERIES).build().ok())
        .with_reader(prometheus.map_err(|error| Error::conflict(error, "Report this as a bug"))?);
    if wants_otlp()? {
        let _context = runtime.enter();
        // The exporter's own error would quote an endpoint, which may hold a password.
        let exporter = MetricExporter::builder().build();
        builder = builder.with_periodic_exporter(exporter.map_err(|_| {
            Error::usage(
                "the OTLP exporter cannot be set up",
                "Check OTEL_EXPORTER_OTLP_ENDPOINT, _PROTOCOL and _COMPRESSION",
            )
        })?);
    }
    let meters = builder.build();
    RECORDER.attach(&meters.meter("freshet"));
    Ok(Provider { meters, registry })
}

/// An environment variable in lower case. An empty one counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_lowercase()).filter(|value| !value.is_empty())
}

/// OTLP is on once an endpoint or the exporter is named, so that nothing is sent unasked.
fn wants_otlp() -> Result<bool> {
    let either = |name: &str| {
        variable(&format!("OTEL_EXPORTER_OTLP_METRICS_{name}"))
            .or(variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let named =
        variable("OTEL_METRICS_EXPORTER").map(|names| names.split(',').any(|name| name.trim() == "otlp"));
    let is_wanted = named.unwrap_or(either("ENDPOINT").is_some())
        && variable("OTEL_SDK_DISABLED").is_none_or(|off| off != "true");
    if is_wanted
        && let Some(protocol) = either("PROTOCOL")
        && !["grpc", "http/protobuf"].contains(&protocol.as_str())
    {
        return Err(Error::usage(
            format!("OTEL_EXPORTER_OTLP_PROTOCOL cannot be {protocol:?}"),
            "Give grpc or http/protobuf",
        ));
    }
    Ok(is_wanted)
}

/// Defaults, which `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES` override.
fn resource(instance: &str) -> Resource {
    let detected = Resource::builder().build();
    let defaults = [
        ("service.name", "freshet"),
        ("service.version", env!("CARGO_PKG_VERSION")),
        ("service.instance.id", instance),
    ];
    let is_unset = |key: &'static str| {
        detected.get(&key.into()).is_none_or(|value| value.as_str().starts_with("unknown_service"))
    };
    let defaults = defaults.into_iter().filter(|(key, _)| is_unset(key));
    Resource::builder()
        .with_attributes(defaults.map(|(key, value)| KeyValue::new(key, value.to_owned())))
        .build()
}
