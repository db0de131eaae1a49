//! Derives the metrics of a trial from its sample. The run file stores only these and the latencies.

use std::collections::BTreeMap;

use runoff_protocol::{Counter, Sample};
use runoff_results::metric::{
    ALLOCATED_BYTES_PER_OP, ALLOCATIONS_PER_OP, BACKEND_DELAY, CPUS_DENIED, CPUS_USED,
    DEVICE_BYTES_PER_OP, MISSED, P50, SYSCALLS, THROUGHPUT, TIME_PER_OP, WAITING,
};
use runoff_results::{
    Censoring, EncodedHistogram, EventCounts, MetricName, PlannedCase, Subject, TrialOutcome,
    statistics,
};
use runoff_workload::{Latencies, PoolCpus};

use super::metric_table::{self, CountedMetrics};
use crate::JobInstance;
use crate::redaction::host::redact_host_identifiers;

/// The system calls with which any sample starts and ends. A subject that makes no more never waited.
const MAX_EDGE_SYSCALLS: f64 = 16.0;

pub struct TrialMetrics {
    /// The number of timed batches, or of a server's slices.
    pub repetition_count: u64,
    operation_count: u64,
    metrics: BTreeMap<MetricName, f64>,
    counted: CountedMetrics,
    latencies: Option<EncodedHistogram>,
    request_latencies: BTreeMap<String, EncodedHistogram>,
    /// The external event that disturbed the trial.
    pub disturbance: Option<String>,
    /// The most frequent cause of the trial's failed requests.
    pub failure_cause: Option<String>,
}

impl TrialMetrics {
    pub fn from_sample(sample: &Sample, instance: &JobInstance) -> Self {
        let needs = &instance.plan.needs;
        let mut metrics = Self {
            repetition_count: 1,
            operation_count: sample.ops,
            metrics: metric_table::derive_metrics(sample).collect(),
            counted: CountedMetrics::from_sample(sample, needs.pool != PoolCpus::Shared),
            latencies: None,
            request_latencies: BTreeMap::new(),
            disturbance: None,
            failure_cause: None,
        };
        let operation_count = sample.ops as f64;
        let ns_per_op = sample.elapsed_ns.max(1) as f64 / operation_count;
        metrics.set_metric(TIME_PER_OP, ns_per_op);
        metrics.set_metric(THROUGHPUT, 1e9 / ns_per_op);
        metrics.set_optional_metric(CPUS_USED, metric_table::compute_cpus_used(sample));
        metrics.set_optional_metric(
            CPUS_DENIED,
            metric_table::compute_cpus_denied(sample, instance.case.workers),
        );
        if needs.urgent {
            metrics.set_metric(MISSED, sample.failed_ops as f64 / operation_count);
        }
        if needs.file.is_some() {
            // Without the counter, the check that uncached reads reach a device must fail.
            let bytes = sample.get_counter(Counter::DeviceBytes).unwrap_or(0.0);
            metrics.set_metric(DEVICE_BYTES_PER_OP, bytes / operation_count);
        }
        metrics.set_latencies(&sample.latencies);
        metrics
    }

    pub fn get_metric(&self, metric: MetricName) -> Option<f64> {
        self.metrics.get(&metric).copied()
    }

    pub fn set_metric(&mut self, metric: MetricName, value: f64) {
        self.metrics.insert(metric, value);
    }

    /// Sets `metric`, unless `value` is `None` because it could not be measured.
    pub fn set_optional_metric(&mut self, metric: MetricName, value: Option<f64>) {
        self.metrics.extend(value.map(|value| (metric, value)));
    }

    pub fn set_latencies(&mut self, latencies: &Latencies) {
        let counts = latencies.to_buckets();
        self.metrics
            .extend(statistics::compute_percentiles(&counts));
        self.latencies = EncodedHistogram::from_buckets(&counts);
    }

    /// Sets the `latencies` of the request `request_name` of a mix. A rare request has few in each trial, so any
    /// number of them gives a median.
    pub fn set_request_latencies(&mut self, request_name: &str, latencies: &Latencies) {
        let counts = latencies.to_buckets();
        let Some(histogram) = EncodedHistogram::from_buckets(&counts) else {
            return;
        };
        self.request_latencies
            .insert(request_name.into(), histogram);
        let median = (P50, latencies.compute_quantile(0.5).as_nanos() as f64);
        for (name, value) in [median]
            .into_iter()
            .chain(statistics::compute_percentiles(&counts))
        {
            if metric_table::REQUEST_METRICS.contains(&name) {
                self.set_metric(name.for_request(Some(request_name)), value);
            }
        }
    }

    pub fn set_backend_delay(&mut self, delays: &Latencies) {
        self.set_metric(
            BACKEND_DELAY,
            delays.compute_quantile(0.99).as_nanos() as f64,
        );
    }

    /// Whether allocations were counted while the counting of system calls changed how often the subject waits.
    pub fn has_distorted_allocations(&self) -> bool {
        let metrics = &self.counted.metrics;
        metrics.contains_key(&ALLOCATIONS_PER_OP)
            && metrics[&WAITING] >= Censoring::create_syscall_rule().threshold
            && metrics
                .get(&SYSCALLS)
                .is_some_and(|per_op| per_op * self.operation_count as f64 > MAX_EDGE_SYSCALLS)
    }

    /// Replaces the allocation metrics with the ones in `other`.
    pub fn replace_allocations(&mut self, mut other: Self) {
        for name in [ALLOCATIONS_PER_OP, ALLOCATED_BYTES_PER_OP] {
            self.counted
                .metrics
                .extend(other.counted.metrics.remove_entry(&name));
        }
    }

    /// Returns the counts of system calls and allocations, or `None` unless this was a counting trial.
    pub fn into_counts(self, case: &PlannedCase, subject: &Subject) -> Option<EventCounts> {
        let metrics = round_metrics(self.counted.metrics);
        metrics.contains_key(&SYSCALLS).then(|| EventCounts {
            case: case.name.clone(),
            subject: subject.name.clone(),
            metrics,
            syscalls: round_metrics(self.counted.syscalls_per_op),
        })
    }

    pub fn into_outcome(self) -> TrialOutcome {
        TrialOutcome::Ok {
            repetition_count: self.repetition_count,
            operation_count: self.operation_count,
            metrics: round_metrics(self.metrics),
            latencies: self.latencies,
            request_latencies: self.request_latencies,
            disturbance: self.disturbance,
            failure_cause: self
                .failure_cause
                .map(|cause| redact_host_identifiers(&cause)),
        }
    }
}

/// Rounds each value to six significant digits, and omits values that are not finite. That exceeds the
/// precision of any metric, and halves the size of the run file.
fn round_metrics<K: Ord>(metrics: BTreeMap<K, f64>) -> BTreeMap<K, f64> {
    let rounded = metrics.into_iter().filter_map(|(name, value)| {
        let value: f64 = format!("{value:.5e}").parse().ok()?;
        value.is_finite().then_some((name, value))
    });
    rounded.collect()
}
