//! The stored result of one trial. Every statistic in a report is computed from these.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::serialization::{Deserializer, Serializer, V2Serializer};
use serde::{Deserialize, Serialize};

use crate::MetricName;

/// Two significant digits keep each latency within 1%, in about a tenth of the space of three digits.
const HISTOGRAM_SIGNIFICANT_DIGITS: u8 = 2;

/// One measurement of one subject on one case, in a new process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// The case's name.
    pub case: String,
    /// The subject's name.
    #[serde(rename = "contestant")]
    pub subject: String,
    /// The zero-based round index.
    pub round: usize,
    /// The zero-based attempt index. A later attempt at a round replaces the earlier one in the
    /// statistics.
    pub attempt: usize,
    /// The zero-based retry index. In formats 1 and 2 a disturbed trial was retried alone, and the retry
    /// replaces it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub retry: usize,
    /// The run's elapsed time when the trial ended, excluding pauses.
    #[serde(rename = "at")]
    pub elapsed_seconds: f64,
    /// The trial's part of its round's duration. The scheduler estimates round durations from it.
    #[serde(rename = "took", default)]
    pub duration_seconds: f64,
    /// The measured values, or the reason why there are none.
    pub outcome: TrialOutcome,
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}

impl Trial {
    /// The external disturbance that affected the trial, if any.
    pub fn get_disturbance(&self) -> Option<&str> {
        match &self.outcome {
            TrialOutcome::Ok { disturbance, .. } => disturbance.as_deref(),
            TrialOutcome::Unsupported(_) | TrialOutcome::Failed(_) => None,
        }
    }
}

/// The result of a trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrialOutcome {
    /// The trial completed, and its work was verified.
    Ok {
        /// The number of timed batches. For a server it is the number of slices, and in format 2 that of an
        /// external server's warm-up periods.
        #[serde(rename = "batches")]
        repetition_count: u64,
        /// The number of operations completed in the timed section.
        #[serde(rename = "ops")]
        operation_count: u64,
        /// The measured values, by metric name.
        metrics: BTreeMap<MetricName, f64>,
        /// The latency distribution, if the job measures latency.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        latencies: Option<EncodedHistogram>,
        /// The latency distribution of each request of a mix, by its name.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        request_latencies: BTreeMap<String, EncodedHistogram>,
        /// The external disturbance that affected the trial, if any.
        #[serde(rename = "spoilt", default, skip_serializing_if = "Option::is_none")]
        disturbance: Option<String>,
        /// The most frequent cause of failed requests, if any request failed.
        #[serde(
            rename = "missed_because",
            default,
            skip_serializing_if = "Option::is_none"
        )]
        failure_cause: Option<String>,
    },
    /// The subject or the machine cannot run the case, for this reason.
    Unsupported(String),
    /// The trial crashed, hung or computed a wrong result, for this reason.
    Failed(String),
}

/// A trial's latencies in nanoseconds, in HdrHistogram's V2 encoding and then base64.
///
/// Percentiles of separate trials cannot be combined, so pooling needs the whole distribution.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EncodedHistogram(String);

impl EncodedHistogram {
    /// Encodes `(latency, count)` pairs. `None` if they contain no sample.
    pub fn from_buckets(buckets: &[(u64, u64)]) -> Option<Self> {
        let mut histogram =
            hdrhistogram::Histogram::<u64>::new(HISTOGRAM_SIGNIFICANT_DIGITS).ok()?;
        for &(latency, count) in buckets {
            histogram.record_n(latency, count).ok()?;
        }
        let mut bytes = Vec::new();
        V2Serializer::new().serialize(&histogram, &mut bytes).ok()?;
        (!histogram.is_empty()).then(|| Self(BASE64_STANDARD.encode(bytes)))
    }

    /// The `(latency, count)` pairs in ascending order. `None` if the encoding is corrupt.
    pub fn decode_buckets(&self) -> Option<Vec<(u64, u64)>> {
        let bytes = BASE64_STANDARD.decode(&self.0).ok()?;
        let histogram = Deserializer::new()
            .deserialize::<u64, _>(&mut &*bytes)
            .ok()?;
        let buckets = histogram
            .iter_recorded()
            .map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value()));
        Some(buckets.collect())
    }
}
