//! Each topic's recent lags, for the plots on the status page.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

use crate::model::Millis;

/// Five minutes at the default interval.
const SAMPLES_KEPT: usize = 300;

#[derive(Default, Serialize)]
pub struct LagHistory(BTreeMap<String, VecDeque<LagSample>>);

/// `/lags` serves each as an array of these three.
#[derive(Clone, Copy, Serialize)]
#[serde(into = "(Millis, f64, f64)")]
pub struct LagSample {
    pub at_ms: Millis,
    pub lag_seconds: f64,
    pub completeness_lag_seconds: f64,
}

impl From<LagSample> for (Millis, f64, f64) {
    fn from(sample: LagSample) -> Self {
        (sample.at_ms, sample.lag_seconds, sample.completeness_lag_seconds)
    }
}

impl LagHistory {
    pub fn push(&mut self, topic: &str, sample: LagSample) {
        let samples = self.0.entry(topic.to_owned()).or_default();
        if samples.len() == SAMPLES_KEPT {
            samples.pop_front();
        }
        samples.push_back(sample);
    }

    /// One topic's, or with `None` all.
    pub fn copy(&self, only: Option<&str>) -> Self {
        let wanted = self.0.iter().filter(|(topic, _)| only.is_none_or(|only| only == *topic));
        Self(wanted.map(|(topic, samples)| (topic.clone(), samples.clone())).collect())
    }

    pub fn forget(&mut self, topic: &str) {
        self.0.remove(topic);
    }
}
