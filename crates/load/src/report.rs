//! The generator's measurements of the server and of itself. The harness needs both to determine
//! which of the two was the bottleneck.

use std::time::Duration;

use runoff_workload::Latencies;
use serde::{Deserialize, Serialize};

use crate::{FailureKind, RequestFailure};

/// The CPU utilisation from which a process counts as saturated.
pub const SATURATION_THRESHOLD: f64 = 0.9;

/// The result of one period of load.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LoadReport {
    /// The time from the start to the last response, and at least the planned duration.
    pub elapsed: Duration,
    /// The number of requests that received a correct response.
    #[serde(rename = "answered")]
    pub success_count: u64,
    /// The number of requests that timed out or failed with an error.
    #[serde(rename = "missed")]
    pub failure_count: u64,
    /// The first failure of each kind, with the number of failed requests of that kind.
    #[serde(rename = "causes")]
    pub failures_by_kind: Vec<(RequestFailure, u64)>,
    /// The body bytes of the correct HTTP responses, after de-chunking and before decompression.
    pub response_bytes: u64,
    /// The number of connections that sent a request, and received no complete response of any
    /// status.
    pub unserved_connections: u64,
    /// The latency of each request from its scheduled send time. The latency of a failed request
    /// extends to the end of the grace period.
    pub latencies: Latencies,
    /// The same latencies for each request of a mix.
    pub request_latencies: Vec<Latencies>,
    /// The planned duration without its lead-in.
    pub measured_time: Duration,
    /// The number of requests of that time that received a correct response within the deadline.
    pub timely_count: u64,
    /// The longest latency of a request that received a correct response.
    pub longest_latency: Duration,
    /// The latencies of the successful requests, by the half of the planned duration in which they
    /// completed.
    #[serde(rename = "halves")]
    pub half_latencies: [Latencies; 2],
    /// At a fixed rate, the delay of each send after both the scheduled send time had passed and a
    /// connection was available.
    pub send_delays: Latencies,
    /// The delay between the scheduled and the actual send time of each response of the mock
    /// backend.
    #[serde(rename = "back_end_delays")]
    pub backend_delays: Latencies,
    /// The fraction of the period in which the busiest generator thread had work.
    #[serde(rename = "busy")]
    pub busy_fraction: f64,
}

impl LoadReport {
    /// Returns the fraction of requests that received a correct response.
    pub fn compute_success_fraction(&self) -> f64 {
        self.success_count as f64 / (self.success_count + self.failure_count) as f64
    }

    /// Returns the number of correct responses per second.
    pub fn compute_throughput(&self) -> f64 {
        self.success_count as f64 / self.elapsed.as_secs_f64()
    }

    /// Returns an example of the most frequent kind of failure.
    pub fn find_most_frequent_failure(&self) -> Option<&RequestFailure> {
        let (failure, _) = self
            .failures_by_kind
            .iter()
            .max_by_key(|(_, count)| *count)?;
        Some(failure)
    }

    /// Returns the most frequent kind of failure.
    pub fn find_most_frequent_failure_kind(&self) -> Option<FailureKind> {
        self.find_most_frequent_failure()
            .map(|failure| failure.kind)
    }

    pub(crate) fn add_failures(&mut self, failure: RequestFailure, count: u64) {
        self.failure_count += count;
        let mut entries = self.failures_by_kind.iter_mut();
        match entries.find(|(example, _)| example.kind == failure.kind) {
            Some((_, total)) => *total += count,
            None => self.failures_by_kind.push((failure, count)),
        }
    }

    /// Returns the planned `duration` as a fraction of the time that the server took for its requests.
    pub fn compute_pace_fraction(&self, duration: Duration) -> f64 {
        // The latency of the last request extends `elapsed`, but is not a loss of throughput.
        let send_duration = self
            .elapsed
            .saturating_sub(self.latencies.compute_quantile(0.01));
        // Nor are a few slow requests, as in a mix. Overload leaves a whole fraction of the requests unfinished.
        let finished_count: u64 = self.half_latencies.iter().map(Latencies::count).sum();
        let finished_fraction = finished_count as f64 / self.latencies.count().max(1) as f64;
        duration
            .div_duration_f64(send_duration)
            .clamp(finished_fraction, 1.0)
    }

    /// Returns the median latency. A failed request counts with at most [`Self::longest_latency`].
    pub fn compute_median_response_time(&self) -> Duration {
        self.latencies
            .compute_quantile(0.5)
            .min(self.longest_latency)
    }

    /// Returns the report with only its counts and times.
    pub fn without_latencies(self) -> Self {
        Self {
            elapsed: self.elapsed,
            success_count: self.success_count,
            response_bytes: self.response_bytes,
            busy_fraction: self.busy_fraction,
            ..Self::default()
        }
    }

    /// Merges the reports of one or more consecutive `slices`, and adds the counts and times of
    /// `replaced_slices`. Each half of the result has the latencies of half of the slices.
    pub fn from_slices(slices: Vec<Self>, replaced_slices: &[Self]) -> Self {
        let merge = |slices: &[Self], get_latencies: fn(&Self) -> &Latencies| {
            slices.iter().map(get_latencies).sum()
        };
        let half_count = slices.len() / 2;
        let mut total = Self {
            latencies: merge(&slices, |slice| &slice.latencies),
            send_delays: merge(&slices, |slice| &slice.send_delays),
            backend_delays: merge(&slices, |slice| &slice.backend_delays),
            half_latencies: match half_count {
                0 => slices[0].half_latencies.clone(),
                _ => [&slices[..half_count], &slices[slices.len() - half_count..]]
                    .map(|half| merge(half, |slice| &slice.latencies)),
            },
            request_latencies: merge_request_latencies(&Vec::from_iter(&slices)),
            measured_time: slices.iter().map(|slice| slice.measured_time).sum(),
            timely_count: slices.iter().map(|slice| slice.timely_count).sum(),
            ..Self::default()
        };
        let mut busy_seconds = 0.0;
        for slice in slices.iter().chain(replaced_slices) {
            total.elapsed += slice.elapsed;
            total.success_count += slice.success_count;
            total.response_bytes += slice.response_bytes;
            total.unserved_connections = total.unserved_connections.max(slice.unserved_connections);
            total.longest_latency = total.longest_latency.max(slice.longest_latency);
            busy_seconds += slice.busy_fraction * slice.elapsed.as_secs_f64();
            for (failure, count) in &slice.failures_by_kind {
                total.add_failures(failure.clone(), *count);
            }
        }
        total.busy_fraction = busy_seconds / total.elapsed.as_secs_f64();
        total
    }

    /// Returns the slowdown of the second half of the period relative to the first: the ratio of
    /// the median latencies if `is_paced`, and otherwise of the times per request. Returns `None`
    /// if a half has no successful request.
    pub fn compute_drift(&self, is_paced: bool) -> Option<f64> {
        let [first, second] = &self.half_latencies;
        let latency_ratio = second.compute_median_ratio(first)?;
        Some(if is_paced {
            latency_ratio
        } else {
            first.count() as f64 / second.count() as f64
        })
    }

    /// Merges the reports of two concurrent threads.
    pub(crate) fn merge_with(mut self, other: Self) -> Self {
        for (failure, count) in &other.failures_by_kind {
            self.add_failures(failure.clone(), *count);
        }
        let merge_half = |index: usize| {
            [&self, &other]
                .map(|report| report.half_latencies[index].clone())
                .into_iter()
                .sum()
        };
        Self {
            half_latencies: [0, 1].map(merge_half),
            request_latencies: merge_request_latencies(&[&self, &other]),
            measured_time: self.measured_time,
            timely_count: self.timely_count + other.timely_count,
            elapsed: self.elapsed.max(other.elapsed),
            longest_latency: self.longest_latency.max(other.longest_latency),
            success_count: self.success_count + other.success_count,
            failure_count: self.failure_count,
            failures_by_kind: self.failures_by_kind,
            response_bytes: self.response_bytes + other.response_bytes,
            unserved_connections: self.unserved_connections + other.unserved_connections,
            latencies: [self.latencies, other.latencies].into_iter().sum(),
            send_delays: [self.send_delays, other.send_delays].into_iter().sum(),
            backend_delays: [self.backend_delays, other.backend_delays]
                .into_iter()
                .sum(),
            busy_fraction: self.busy_fraction.max(other.busy_fraction),
        }
    }
}

fn merge_request_latencies(reports: &[&LoadReport]) -> Vec<Latencies> {
    (0..reports[0].request_latencies.len())
        .map(|index| {
            reports
                .iter()
                .map(|report| &report.request_latencies[index])
                .sum()
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A slice of 10 ms with `success_count` responses, each of which took `latency_ms`.
    fn create_slice(success_count: u64, latency_ms: u64, busy_fraction: f64) -> LoadReport {
        let latency = Duration::from_millis(latency_ms);
        let mut report = LoadReport {
            elapsed: Duration::from_millis(10),
            success_count,
            response_bytes: 100 * success_count,
            longest_latency: latency,
            busy_fraction,
            ..LoadReport::default()
        };
        (0..success_count).for_each(|_| report.latencies.record(latency));
        report
    }

    #[test]
    fn distinguishes_slow_request_from_backlog() {
        let compute_fraction = |finished_count| {
            let mut report = create_slice(100, 1, 0.5);
            report.elapsed = Duration::from_millis(21);
            report.half_latencies[0] = create_slice(finished_count, 1, 0.0).latencies;
            report.compute_pace_fraction(Duration::from_millis(10))
        };
        assert_eq!(compute_fraction(99), 0.99);
        assert!((compute_fraction(50) - 0.5).abs() < 0.001);
    }

    #[test]
    fn sums_slices_and_pools_their_latencies() {
        let mut slices = vec![
            create_slice(10, 1, 0.25),
            create_slice(20, 9, 0.5),
            create_slice(30, 2, 0.75),
        ];
        slices[0].add_failures(FailureKind::Timeout.into(), 1);
        slices[2].add_failures(FailureKind::Timeout.into(), 2);
        let total = LoadReport::from_slices(slices, &[]);
        assert_eq!(total.elapsed, Duration::from_millis(30));
        assert_eq!(
            (
                total.success_count,
                total.failure_count,
                total.response_bytes
            ),
            (60, 3, 6000)
        );
        assert_eq!(total.failures_by_kind.len(), 1);
        assert_eq!(total.longest_latency, Duration::from_millis(9));
        assert!((total.busy_fraction - 0.5).abs() < 1e-9);
        assert_eq!(total.latencies.count(), 60);
        // The middle slice of an odd count belongs to neither half.
        assert_eq!(
            total.half_latencies.each_ref().map(Latencies::count),
            [10, 30]
        );
    }

    #[test]
    fn counts_replaced_slice_without_its_latencies() {
        let replaced_slice = create_slice(5, 9, 0.5).without_latencies();
        let total = LoadReport::from_slices(vec![create_slice(10, 1, 0.5)], &[replaced_slice]);
        assert_eq!(
            (total.success_count, total.elapsed),
            (15, Duration::from_millis(20))
        );
        assert_eq!(total.latencies.count(), 10);
        assert_eq!(total.longest_latency, Duration::from_millis(1));
    }

    #[test]
    fn keeps_halves_of_single_slice() {
        let mut slice = create_slice(3, 1, 0.5);
        slice.half_latencies = [1, 2].map(|count| create_slice(count, 1, 0.0).latencies);
        let total = LoadReport::from_slices(vec![slice], &[]);
        assert_eq!(
            total.half_latencies.each_ref().map(Latencies::count),
            [1, 2]
        );
    }
}
