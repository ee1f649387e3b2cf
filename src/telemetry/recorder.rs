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
use opentelemetry::metrics::{AsyncInstrument, Meter};
use parking_lot::{Mutex, RwLock};

use super::metrics::{
    ALL, BUCKETS_SECONDS, DESTINATION, Declaration, Kind, PARTITION_COMPLETENESS_LAG, PARTITION_LAG, TOPIC,
};

#[derive(Default)]
pub struct Recorder {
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

/// Where a meter's values are sent.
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
    /// Makes every declared metric an instrument of `meter`, which replaces the outlet's previous meter.
    pub fn attach(self: &Arc<Self>, outlet: Outlet, meter: &Meter) {
        for metric in ALL {
            let recorder = self.clone();
            let &Declaration { name, unit, meaning, .. } = *metric;
            match metric.kind {
                Kind::Counter => {
                    let counter =
                        meter.u64_observable_counter(name).with_unit(unit).with_description(meaning);
                    counter.with_callback(move |seen| recorder.observe_counter(name, outlet, seen)).build();
                }
                Kind::Gauge => {
                    let gauge = meter.f64_observable_gauge(name).with_unit(unit).with_description(meaning);
                    gauge.with_callback(move |seen| recorder.observe_gauge(metric, seen)).build();
                }
                Kind::Histogram => {
                    let histogram = meter.f64_histogram(name).with_unit(unit).with_description(meaning);
                    let histogram = histogram.with_boundaries(BUCKETS_SECONDS.into()).build();
                    self.histograms.write().entry(name).or_default().insert(outlet, histogram);
                }
            }
        }
    }

    fn observe_counter(&self, name: &'static str, outlet: Outlet, seen: &dyn AsyncInstrument<u64>) {
        let all = self.series.lock();
        if outlet == Outlet::Otlp {
            self.ended.lock().insert(name, HashMap::new());
        }
        for series in all.get(name).into_iter().flat_map(HashMap::values) {
            seen.observe(series.value.load(Relaxed), &series.attributes);
        }
    }

    fn observe_gauge(&self, metric: &Declaration, seen: &dyn AsyncInstrument<f64>) {
        let late = self.lateness(metric);
        let all = self.series.lock();
        for series in all.get(metric.name).into_iter().flat_map(HashMap::values) {
            seen.observe(f64::from_bits(series.value.load(Relaxed)) + late, &series.attributes);
        }
    }

    pub fn expect_sample(&self, at: Instant) {
        *self.sample_at.lock() = Some(at);
    }

    /// The seconds to add to a gauge. Lag goes on rising while the sampler is starved of CPU, or has not
    /// yet run after a freeze.
    fn lateness(&self, metric: &Declaration) -> f64 {
        let is_lag = [&PARTITION_LAG, &PARTITION_COMPLETENESS_LAG]
            .iter()
            .any(|lag| lag.declaration().name == metric.name);
        match *self.sample_at.lock() {
            Some(due) if is_lag => due.elapsed().as_secs_f64(),
            _ => 0.0,
        }
    }

    /// The handle is of no more use once its series has been ended.
    pub fn gauge(&self, key: &Key) -> Gauge {
        Gauge::from_arc(self.value(key))
    }

    pub fn end_series(&self, key: &Key) {
        if let Some(of_metric) = self.series.lock().get_mut(key.name()) {
            of_metric.remove(key);
        }
    }

    /// Every series, read as a gauge.
    #[cfg(test)]
    pub fn gauges(&self) -> HashMap<Key, f64> {
        let series = self.series.lock();
        let all = series.values().flatten();
        all.map(|(key, series)| (key.clone(), f64::from_bits(series.value.load(Relaxed)))).collect()
    }

    /// Ends a topic's counters and gauges.
    pub fn end_topic(&self, topic: &str) {
        let mut series = self.series.lock();
        for metric in ALL {
            let Some(of_metric) = series.get_mut(metric.name) else { continue };
            for (key, ended) in of_metric.extract_if(|_, series| series.topic.as_deref() == Some(topic)) {
                if let Some(counts) = self.ended.lock().get_mut(metric.name) {
                    counts.insert(key, ended.value.load(Relaxed));
                }
            }
        }
    }

    /// The series' value, which is made if it is new.
    fn value(&self, key: &Key) -> Arc<AtomicU64> {
        let mut all = self.series.lock();
        let of_metric = all.entry(key.name().to_owned()).or_default();
        let series = of_metric.entry(key.clone()).or_insert_with(|| {
            let ended_at = self.ended.lock().get_mut(key.name()).and_then(|counts| counts.remove(key));
            let topic = key.labels().find(|label| [TOPIC, DESTINATION].contains(&label.key()));
            Series {
                value: Arc::new(AtomicU64::new(ended_at.unwrap_or(0))),
                attributes: attributes(key),
                topic: topic.map(|label| label.value().to_owned()),
            }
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
        self.histograms.read().get(key.name()).map_or(Histogram::noop(), |by_outlet| {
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
