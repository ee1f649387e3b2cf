//! The OTLP exporter, as the standard `OTEL_*` variables describe it.
//!
//! The library reads the endpoint, the headers, the compression and the temporality. TLS is left to its caller.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig, Identity};
use opentelemetry_otlp::{MetricExporter, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::metrics::Temporality;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::config::read_pem;
use crate::model::{Error, Result, root_cause};

const REMEDY: &str = "Check that the collector is up, and the OTEL_EXPORTER_OTLP_* variables";
/// The standard's default.
const TIMEOUT_MS: u64 = 10_000;

/// How the last export went. `None` once that has been taken.
pub type Outcome = Arc<Mutex<Option<Result<()>>>>;

/// Wraps the library's exporter to keep the outcome of each export. After a failure it reads the certificates
/// again, in case they have been renewed.
pub struct Otlp {
    inner: Mutex<Arc<MetricExporter>>,
    outcome: Outcome,
    /// gRPC runs on this.
    runtime: Handle,
}

/// The contents of PEM files.
struct Tls {
    authorities: Option<Vec<u8>>,
    /// A certificate and its key.
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Otlp {
    /// OTLP is on once an endpoint or the exporter is named, so that nothing is sent unasked.
    pub fn if_wanted(outcome: &Outcome, runtime: &Handle) -> Result<Option<Self>> {
        let is_named = |names: String| names.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp"));
        let is_wanted = variable("OTEL_METRICS_EXPORTER").map_or(setting("ENDPOINT").is_some(), is_named);
        if !is_wanted || variable("OTEL_SDK_DISABLED").is_some_and(|off| off.eq_ignore_ascii_case("true")) {
            return Ok(None);
        }
        Ok(Some(Self {
            inner: Mutex::new(build(runtime)?.into()),
            outcome: outcome.clone(),
            runtime: runtime.clone(),
        }))
    }

    fn inner(&self) -> Arc<MetricExporter> {
        self.inner.lock().clone()
    }
}

impl PushMetricExporter for Otlp {
    /// A failure is reported through [`Outcome`], and not to the SDK, which would log each one.
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        let result = self.inner().export(metrics).await;
        if result.is_err()
            && let Ok(fresh) = build(&self.runtime)
        {
            *self.inner.lock() = fresh.into();
        }
        *self.outcome.lock() = Some(result.map_err(|error| match error {
            OTelSdkError::InternalFailure(cause) => Error::outage(cause, REMEDY),
            other => Error::outage(other, REMEDY),
        }));
        Ok(())
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.inner().force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.inner().shutdown_with_timeout(timeout)
    }

    fn temporality(&self) -> Temporality {
        self.inner().temporality()
    }
}

fn build(runtime: &Handle) -> Result<MetricExporter> {
    let tls = Tls::read()?;
    let built = match setting("PROTOCOL").map(|protocol| protocol.to_lowercase()).as_deref() {
        None | Some("http/protobuf") => {
            MetricExporter::builder().with_http().with_http_client(tls.for_http()?).build()
        }
        Some("grpc") => {
            let _context = runtime.enter();
            let builder = MetricExporter::builder().with_tonic();
            // TLS is set up only if it will be used, since that fails on a machine with no root certificates.
            let is_plain = setting("ENDPOINT").is_none_or(|endpoint| endpoint.starts_with("http://"))
                || setting("INSECURE")
                    .is_some_and(|flag| flag.eq_ignore_ascii_case("true") && tls.authorities.is_none());
            if is_plain { builder.build() } else { builder.with_tls_config(tls.for_grpc()).build() }
        }
        Some(other) => {
            let cause = format!("OTEL_EXPORTER_OTLP_PROTOCOL cannot be {other:?}");
            return Err(Error::usage(cause, "Give grpc or http/protobuf"));
        }
    };
    // The exporter's own error would quote an endpoint, which may hold a password.
    built.map_err(|_| {
        Error::usage(
            "the OTLP exporter cannot be set up",
            "Check OTEL_EXPORTER_OTLP_ENDPOINT, _COMPRESSION, _CERTIFICATE, _CLIENT_CERTIFICATE and _CLIENT_KEY",
        )
    })
}

impl Tls {
    fn read() -> Result<Self> {
        let read = |name: &str| {
            let pem = setting(name).map(|path| read_pem(Path::new(&path))).transpose();
            pem.map_err(|error| error.at(format!("OTEL_EXPORTER_OTLP_{name}")))
        };
        let certificate = read("CLIENT_CERTIFICATE")?;
        let key = read("CLIENT_KEY")?;
        if certificate.is_some() != key.is_some() {
            let remedy = "Set both OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY";
            return Err(Error::usage("a certificate and its key go together", remedy));
        }
        Ok(Self { authorities: read("CERTIFICATE")?, identity: certificate.zip(key) })
    }

    fn for_http(self) -> Result<reqwest::blocking::Client> {
        let unusable = |error: reqwest::Error| {
            Error::usage(
                format!("OTLP's certificates: {}", root_cause(&error)),
                "Give PEM files, the key in PKCS #8",
            )
        };
        let timeout_ms = setting("TIMEOUT").and_then(|ms| ms.parse().ok()).unwrap_or(TIMEOUT_MS);
        let mut client = reqwest::blocking::Client::builder().timeout(Duration::from_millis(timeout_ms));
        if let Some(pem) = &self.authorities {
            client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(pem).map_err(unusable)?);
        }
        if let Some((certificate, key)) = &self.identity {
            client = client.identity(reqwest::Identity::from_pkcs8_pem(certificate, key).map_err(unusable)?);
        }
        client.build().map_err(unusable)
    }

    fn for_grpc(self) -> ClientTlsConfig {
        let config = match self.authorities {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        match self.identity {
            Some((certificate, key)) => config.identity(Identity::from_pem(certificate, key)),
            None => config,
        }
    }
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The exporter's variable for metrics, or else that for all signals.
fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_METRICS_{name}"))
        .or(variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}
