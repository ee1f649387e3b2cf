//! All of one topic's gauges, as one sample found them.
//!
//! A controller may have thousands of topics, and finding a series in the recorder costs far more than setting
//! it. So each sample takes over the series that the one before it found.

use std::borrow::Cow;
use std::collections::HashSet;

use metrics::Key;

use super::metrics::{Declaration, Gauge};
use super::recorder::Recorder;

#[derive(Default)]
pub struct TopicGauges(Vec<Reading>);

struct Reading {
    gauge: &'static Declaration,
    /// The value of the label that follows the topic, if the gauge has one.
    label: Option<Cow<'static, str>>,
    value: f64,
    /// Where the recorder keeps the series. `None` until the reading is published.
    handle: Option<metrics::Gauge>,
}

impl TopicGauges {
    pub fn set(&mut self, gauge: &Gauge<1>, value: f64) {
        self.0.push(Reading { gauge: gauge.declaration(), label: None, value, handle: None });
    }

    pub fn set_for(&mut self, gauge: &Gauge<2>, label: impl Into<Cow<'static, str>>, value: f64) {
        self.0.push(Reading { gauge: gauge.declaration(), label: Some(label.into()), value, handle: None });
    }

    pub fn has_same_series(&self, other: &Self) -> bool {
        self.series().eq(other.series())
    }

    /// Brings the recorder from the `last` sample to this one. A series that only the last one had is ended,
    /// such as that of a revoked partition.
    pub(super) fn publish(&mut self, topic: &str, last: &Self, recorder: &Recorder) {
        for (at, reading) in self.0.iter_mut().enumerate() {
            let same = last.0.get(at).filter(|old| old.series() == reading.series());
            let known = same.and_then(|old| old.handle.clone());
            let handle = known.unwrap_or_else(|| recorder.gauge(&reading.key(topic)));
            handle.set(reading.value);
            reading.handle = Some(handle);
        }
        if !self.has_same_series(last) {
            let present: HashSet<Series<'_>> = self.series().collect();
            for old in last.0.iter().filter(|old| !present.contains(&old.series())) {
                recorder.end_series(&old.key(topic));
            }
        }
    }

    fn series(&self) -> impl Iterator<Item = Series<'_>> {
        self.0.iter().map(Reading::series)
    }
}

/// What tells one of a topic's series from the others.
#[derive(PartialEq, Eq, Hash)]
struct Series<'a> {
    name: &'static str,
    label: Option<&'a str>,
}

impl Reading {
    fn series(&self) -> Series<'_> {
        Series { name: self.gauge.name, label: self.label.as_deref() }
    }

    fn key(&self, topic: &str) -> Key {
        let labels = match &self.label {
            Some(label) => self.gauge.labelled(&[topic, label]),
            None => self.gauge.labelled(&[topic]),
        };
        Key::from_parts(self.gauge.name, labels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::metrics::{GAPS, OFFSET_LAG};

    #[test]
    fn the_recorder_ends_up_with_just_the_latest_sample() {
        let recorder = Recorder::default();
        let mut random = fastrand::Rng::with_seed(1);
        let mut last = TopicGauges::default();
        for _ in 0..200 {
            let mut sample = TopicGauges::default();
            for partition in ["0", "1", "2"] {
                if random.bool() {
                    sample.set_for(&OFFSET_LAG, partition, random.u8(..2).into());
                }
            }
            sample.set(&GAPS, random.u8(..2).into());
            sample.publish("t", &last, &recorder);
            let expected = sample.0.iter().map(|reading| (reading.key("t"), reading.value)).collect();
            assert_eq!(recorder.gauges(), expected);
            last = sample;
        }
    }
}
