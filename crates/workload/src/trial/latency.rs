//! Per-operation latency recording. Reading the clock would slow the fastest jobs, so the stopwatch
//! is enabled only in a dedicated latency sample.

use std::iter::{Sum, successors};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// A latency histogram with three significant digits. It resizes automatically, so no value is
/// clamped or dropped, and its size is independent of the number of values.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Vec<(u64, u64)>", into = "Vec<(u64, u64)>")]
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).expect("HdrHistogram supports three significant digits"))
    }
}

impl Latencies {
    /// Creates an empty histogram that is preallocated for latencies of up to one minute.
    pub fn with_preallocation() -> Self {
        let mut latencies = Self::default();
        latencies.record(Duration::from_secs(60));
        latencies.0.reset();
        latencies
    }

    /// Records one `latency`.
    #[inline]
    pub fn record(&mut self, latency: Duration) {
        self.record_repeated(latency.as_nanos() as u64, 1);
    }

    fn record_repeated(&mut self, nanoseconds: u64, count: u64) {
        let result = self.0.record_n(nanoseconds, count);
        result.expect("the histogram resizes to hold latencies of up to a century");
    }

    /// Returns the number of recorded values.
    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// Returns each non-empty bucket as `(nanoseconds, count)`.
    pub fn to_buckets(&self) -> Vec<(u64, u64)> {
        // The library's iterator is several times slower, and starts at zero.
        let histogram = &self.0;
        let find_next = |&value: &u64| Some(histogram.next_non_equivalent(value));
        successors(Some(histogram.min()), find_next)
            .take_while(|&value| value <= histogram.max())
            .map(|value| (value, histogram.count_at(value)))
            .filter(|&(_, count)| count > 0)
            .map(|(value, count)| (histogram.highest_equivalent(value), count))
            .collect()
    }

    /// Returns this histogram's median divided by that of `earlier`, or `None` if either is empty.
    pub fn compute_median_ratio(&self, earlier: &Self) -> Option<f64> {
        let both_have_values = !self.0.is_empty() && !earlier.0.is_empty();
        both_have_values.then(|| {
            self.compute_quantile(0.5)
                .div_duration_f64(earlier.compute_quantile(0.5))
        })
    }

    /// Returns the latency that `fraction` of the recorded values do not exceed.
    pub fn compute_quantile(&self, fraction: f64) -> Duration {
        Duration::from_nanos(self.0.value_at_quantile(fraction))
    }
}

impl From<Vec<(u64, u64)>> for Latencies {
    fn from(counts: Vec<(u64, u64)>) -> Self {
        let mut latencies = Self::default();
        for (nanoseconds, count) in counts {
            latencies.record_repeated(nanoseconds.min(u64::MAX >> 2), count);
        }
        latencies
    }
}

impl From<Latencies> for Vec<(u64, u64)> {
    fn from(latencies: Latencies) -> Self {
        latencies.to_buckets()
    }
}

impl Sum for Latencies {
    fn sum<I: Iterator<Item = Self>>(histograms: I) -> Self {
        histograms
            .flat_map(|histogram| histogram.to_buckets())
            .collect::<Vec<_>>()
            .into()
    }
}

impl<'a> Sum<&'a Self> for Latencies {
    fn sum<I: Iterator<Item = &'a Self>>(histograms: I) -> Self {
        histograms
            .flat_map(Self::to_buckets)
            .collect::<Vec<_>>()
            .into()
    }
}

/// The latencies of one root. Each root has its own recorder, to avoid lock contention.
#[derive(Default)]
pub(crate) struct LatencyRecorder {
    enabled: AtomicBool,
    pub(crate) failure_count: AtomicU64,
    latencies: Mutex<SplitLatencies>,
}

/// The latencies of one sample, split into its first and second half.
#[derive(Default)]
struct SplitLatencies {
    halves: [Latencies; 2],
    /// The number of values still to be recorded in the first half.
    first_half_remaining: u64,
}

impl LatencyRecorder {
    /// Starts a new sample. `expected_count` is its number of latencies, if known.
    pub(crate) fn reset(&self, enabled: bool, expected_count: Option<u64>) {
        self.enabled.store(enabled, Ordering::Relaxed);
        if enabled {
            let first_half = expected_count
                .map(|_| Latencies::with_preallocation())
                .unwrap_or_default();
            *self.lock_latencies() = SplitLatencies {
                halves: [first_half, Latencies::with_preallocation()],
                first_half_remaining: expected_count.unwrap_or(0) / 2,
            };
        }
    }

    pub(crate) fn take_halves(&self) -> [Latencies; 2] {
        std::mem::take(&mut *self.lock_latencies()).halves
    }

    fn lock_latencies(&self) -> MutexGuard<'_, SplitLatencies> {
        self.latencies
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// Times operations during the latency sample. In other samples it costs one branch.
#[derive(Clone, Copy)]
pub struct Stopwatch(pub(crate) &'static LatencyRecorder);

impl Stopwatch {
    /// Starts timing an operation. Returns `None` outside the latency sample.
    #[inline]
    pub fn start(self) -> Option<Instant> {
        self.0.enabled.load(Ordering::Relaxed).then(Instant::now)
    }

    /// Records the time since `started`, the value that [`start`](Self::start) returned.
    #[inline]
    pub fn stop(self, started: Option<Instant>) {
        if let Some(started) = started {
            self.record(started.elapsed());
        }
    }

    /// Counts an operation as failed, such as one that missed its deadline. Record its latency too.
    pub fn miss(self) {
        self.0.failure_count.fetch_add(1, Ordering::Relaxed);
    }

    /// Records a latency that the job measured itself.
    pub fn record(self, latency: Duration) {
        let mut latencies = self.0.lock_latencies();
        let half_index = usize::from(latencies.first_half_remaining == 0);
        latencies.first_half_remaining = latencies.first_half_remaining.saturating_sub(1);
        latencies.halves[half_index].record(latency);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_same_buckets_as_library() {
        for seed in 0..50 {
            let mut latencies = Latencies::default();
            for index in 0..seed {
                let random = crate::mix(1000 * seed + index);
                latencies.record(Duration::from_nanos((random >> 24) >> (random % 41)));
            }
            let buckets = latencies.0.iter_recorded();
            let expected =
                buckets.map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value()));
            assert_eq!(latencies.to_buckets(), expected.collect::<Vec<_>>());
        }
    }
}
