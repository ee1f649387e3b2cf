//! The two ways out for metrics, each with a meter provider of its own: Prometheus's text for `/metrics`, and OTLP.
//!
//! OTLP is sent from the SDK's own thread, so a dead collector slows nothing else.

use std::sync::{Arc, LazyLock};

use opentelemetry::KeyValue;
use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{Instrument, MeterProviderBuilder, SdkMeterProvider, Stream, Temporality};
use parking_lot::Mutex;
use prometheus::{Registry, TextEncoder};

use super::otlp::{Otlp, Outcome};
use super::recorder::{Outlet, Recorder};
use super::topic_gauges::TopicGauges;
use crate::model::{Error, Result};

/// The SDK folds series past 2,000 into one, which would hide the very partition that is stuck.
const MAX_SERIES: usize = 100_000;

/// `metrics` has one recorder for the whole process.
static RECORDER: LazyLock<Arc<Recorder>> = LazyLock::new(|| {
    let recorder = Arc::new(Recorder::default());
    let _ = metrics::set_global_recorder(recorder.clone());
    recorder
});

pub struct Exporters {
    instance: String,
    /// The gRPC exporter runs on this.
    runtime: tokio::runtime::Handle,
    prometheus: Mutex<PrometheusMeters>,
    otlp: Mutex<Option<OtlpMeters>>,
    outcome: Outcome,
}

struct PrometheusMeters {
    /// The registry has values only while this lives.
    _provider: SdkMeterProvider,
    registry: Registry,
}

struct OtlpMeters {
    provider: SdkMeterProvider,
    temporality: Temporality,
}

impl Exporters {
    pub fn start(instance: &str, runtime: &tokio::runtime::Handle) -> Result<Self> {
        let outcome = Outcome::default();
        Ok(Self {
            prometheus: Mutex::new(for_prometheus(instance)?),
            otlp: Mutex::new(Otlp::if_wanted(&outcome, runtime)?.map(|otlp| for_otlp(instance, otlp))),
            instance: instance.to_owned(),
            runtime: runtime.clone(),
            outcome,
        })
    }

    /// How the last export over OTLP went, if there has been one since the last call.
    pub fn take_outcome(&self) -> Option<Result<()>> {
        self.outcome.lock().take()
    }

    pub fn prometheus_text(&self) -> String {
        let registry = self.prometheus.lock().registry.clone();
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

    /// Ends every series of some topics. OpenTelemetry cannot end one histogram, so the providers are
    /// replaced; to a reader the other topics' histograms look as they would after a restart.
    pub fn end_topics(&self, topics: &[String]) {
        for topic in topics {
            RECORDER.end_topic(topic);
        }
        if let Err(error) = self.replace_providers() {
            tracing::warn!("the histograms of a removed topic stay until a restart: {error}");
        }
    }

    fn replace_providers(&self) -> Result<()> {
        *self.prometheus.lock() = for_prometheus(&self.instance)?;
        // With deltas, a histogram that gets no more samples ends by itself. And a new provider would send each
        // counter's whole total as its first delta.
        let mut own = self.otlp.lock();
        if own.as_ref().is_some_and(|meters| meters.temporality == Temporality::Cumulative) {
            let fresh =
                Otlp::if_wanted(&self.outcome, &self.runtime)?.map(|otlp| for_otlp(&self.instance, otlp));
            let old = std::mem::replace(&mut *own, fresh);
            // Dropping a provider sends what it has, and may wait for the collector.
            std::thread::spawn(move || drop(old));
        }
        Ok(())
    }

    /// Sends the last values. It waits for the collector, so the caller sets a deadline.
    pub fn shut_down(&self) {
        let otlp = self.otlp.lock().take();
        if let Some(meters) = otlp {
            let _ = meters.provider.shutdown();
        }
    }
}

fn for_prometheus(instance: &str) -> Result<PrometheusMeters> {
    let registry = Registry::new();
    let reader = opentelemetry_prometheus::exporter()
        .with_registry(registry.clone())
        .scope_info_enabled(false)
        .build();
    let reader = reader.map_err(|error| Error::conflict(error, "Report this as a bug"))?;
    let meters = provider(instance).with_reader(reader).build();
    RECORDER.attach(Outlet::Prometheus, &meters.meter("freshet"));
    Ok(PrometheusMeters { _provider: meters, registry })
}

fn for_otlp(instance: &str, otlp: Otlp) -> OtlpMeters {
    let temporality = otlp.temporality();
    let meters = provider(instance).with_periodic_exporter(otlp).build();
    RECORDER.attach(Outlet::Otlp, &meters.meter("freshet"));
    OtlpMeters { provider: meters, temporality }
}

fn provider(instance: &str) -> MeterProviderBuilder {
    SdkMeterProvider::builder()
        .with_resource(resource(instance))
        .with_view(|_: &Instrument| Stream::builder().with_cardinality_limit(MAX_SERIES).build().ok())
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
