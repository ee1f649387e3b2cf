//! The bridge from `metrics` to OpenTelemetry.
//!
//! The published bridges keep every series for ever. Here counters and gauges live in a map that
//! OpenTelemetry observes, so a revoked partition's series can end.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use metrics::{Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, SharedString, Unit};
use opentelemetry::KeyValue;
use opentelemetry::metrics::Meter;
use parking_lot::{Mutex, RwLock};

use super::metrics::{
    ALL, BUCKETS_SECONDS, DESTINATION, Declaration, Kind, PARTITION_COMPLETENESS_LAG, PARTITION_LAG, TOPIC,
};

#[derive(Clone, Default)]
pub struct Recorder(Arc<RecorderState>);

#[derive(Default)]
struct RecorderState {
    /// By metric, and then by labels.
    series: Mutex<HashMap<String, HashMap<Key, Series>>>,
    /// When the sampler is next to run.
    sample_at: Mutex<Option<Instant>>,
    histograms: RwLock<HashMap<&'static str, HashMap<Outlet, Instrument>>>,
    /// By metric, the counts of the series that have ended since its last export over OTLP. The SDK still remembers
    /// those, so one that began again from zero would make a negative delta. Empty without OTLP.
    ended: Mutex<HashMap<&'static str, HashMap<Key, u64>>>,
}

type Instrument = opentelemetry::metrics::Histogram<f64>;

/// Who reads a meter.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Outlet {
    Prometheus,
    Otlp,
}

struct Series {
    /// A count, or a gauge's bits.
    value: Arc<AtomicU64>,
    attributes: Vec<KeyValue>,
    topic: Option<String>,
}

impl Recorder {
    /// Makes every declared metric an instrument of `meter`, which takes the place of the outlet's last.
    pub fn attach(&self, outlet: Outlet, meter: &Meter) {
        for metric in ALL {
            let shared = self.0.clone();
            let each = move |observe: &dyn Fn(u64, &[KeyValue])| {
                let series = shared.series.lock();
                if outlet == Outlet::Otlp && metric.kind == Kind::Counter {
                    shared.ended.lock().insert(metric.name, HashMap::new());
                }
                let Some(of_metric) = series.get(metric.name) else { return };
                for series in of_metric.values() {
                    observe(series.value.load(Relaxed), &series.attributes);
                }
            };
            match metric.kind {
                Kind::Counter => {
                    let counter = meter
                        .u64_observable_counter(metric.name)
                        .with_unit(metric.unit)
                        .with_description(metric.meaning);
                    counter
                        .with_callback(move |seen| each(&|count, labels| seen.observe(count, labels)))
                        .build();
                }
                Kind::Gauge => {
                    let recorder = self.clone();
                    let gauge = meter
                        .f64_observable_gauge(metric.name)
                        .with_unit(metric.unit)
                        .with_description(metric.meaning);
                    gauge
                        .with_callback(move |seen| {
                            let late = recorder.lateness(metric);
                            each(&|bits, labels| seen.observe(f64::from_bits(bits) + late, labels))
                        })
                        .build();
                }
                Kind::Histogram => {
                    let histogram = meter
                        .f64_histogram(metric.name)
                        .with_unit(metric.unit)
                        .with_description(metric.meaning);
                    let histogram = histogram.with_boundaries(BUCKETS_SECONDS.into()).build();
                    self.0.histograms.write().entry(metric.name).or_default().insert(outlet, histogram);
                }
            }
        }
    }

    pub fn expect_sample(&self, at: Instant) {
        *self.0.sample_at.lock() = Some(at);
    }

    /// The seconds to add to a gauge. Lag goes on rising while the sampler is starved of CPU, or has not
    /// yet run after a freeze.
    fn lateness(&self, metric: &Declaration) -> f64 {
        let is_lag = [&PARTITION_LAG, &PARTITION_COMPLETENESS_LAG]
            .iter()
            .any(|lag| lag.declaration().name == metric.name);
        match *self.0.sample_at.lock() {
            Some(due) if is_lag => due.elapsed().as_secs_f64(),
            _ => 0.0,
        }
    }

    /// The handle is of no more use once its series has been ended.
    pub fn gauge(&self, key: &Key) -> Gauge {
        Gauge::from_arc(self.value(key))
    }

    pub fn end_series(&self, key: &Key) {
        if let Some(of_metric) = self.0.series.lock().get_mut(key.name()) {
            of_metric.remove(key);
        }
    }

    /// Every series, read as a gauge.
    #[cfg(test)]
    pub fn gauges(&self) -> HashMap<Key, f64> {
        let series = self.0.series.lock();
        let all = series.values().flatten();
        all.map(|(key, series)| (key.clone(), f64::from_bits(series.value.load(Relaxed)))).collect()
    }

    /// Ends a topic's counters and gauges.
    pub fn end_topic(&self, topic: &str) {
        let mut series = self.0.series.lock();
        for metric in ALL {
            let Some(of_metric) = series.get_mut(metric.name) else { continue };
            for (key, ended) in of_metric.extract_if(|_, series| series.topic.as_deref() == Some(topic)) {
                if let Some(counts) = self.0.ended.lock().get_mut(metric.name) {
                    counts.insert(key, ended.value.load(Relaxed));
                }
            }
        }
    }

    /// The series' value, which is made if it is new.
    fn value(&self, key: &Key) -> Arc<AtomicU64> {
        let mut series = self.0.series.lock();
        let series =
            series.entry(key.name().to_owned()).or_default().entry(key.clone()).or_insert_with(|| Series {
                value: Arc::new(
                    self.0
                        .ended
                        .lock()
                        .get_mut(key.name())
                        .and_then(|counts| counts.remove(key))
                        .unwrap_or(0)
                        .into(),
                ),
                attributes: attributes(key),
                topic: key
                    .labels()
                    .find(|label| [TOPIC, DESTINATION].contains(&label.key()))
                    .map(|label| label.value().to_owned()),
            });
        series.value.clone()
    }
}

fn attributes(key: &Key) -> Vec<KeyValue> {
    key.labels().map(|label| KeyValue::new(label.key().to_owned(), Arc::<str>::from(label.value()))).collect()
}

struct LabelledHistogram {
    instruments: Vec<Instrument>,
    attributes: Vec<KeyValue>,
}

impl HistogramFn for LabelledHistogram {
    fn record(&self, value: f64) {
        for instrument in &self.instruments {
            instrument.record(value, &self.attributes);
        }
    }
}

/// Descriptions come from the declarations, so the `describe` calls have nothing to do.
impl metrics::Recorder for Recorder {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.value(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        self.gauge(key)
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        self.0.histograms.read().get(key.name()).map_or(Histogram::noop(), |by_outlet| {
            let instruments = by_outlet.values().cloned().collect();
            Histogram::from_arc(Arc::new(LabelledHistogram { instruments, attributes: attributes(key) }))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lag_rises_while_a_sample_is_overdue() {
        let recorder = Recorder::default();
        let minute = std::time::Duration::from_secs(60);
        let rising = || {
            ALL.iter()
                .filter(|metric| recorder.lateness(metric) > 0.0)
                .map(|metric| metric.name)
                .collect::<Vec<_>>()
        };
        recorder.expect_sample(Instant::now() + minute);
        assert!(rising().is_empty());
        recorder.expect_sample(Instant::now() - minute / 60);
        assert_eq!(rising(), ["freshet.partition.lag", "freshet.partition.completeness.lag"]);
    }
}
