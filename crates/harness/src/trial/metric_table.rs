//! The table of all metrics that trials report, and their computation from a sample's counters.
//!
//! Each plan stores the table, and the statistics and the report read it from there. A new metric needs a
//! constant in [`metric`], a row here, and the code that measures it.

use std::collections::BTreeMap;

use MetricSource::{CountedPerOp, Gauge, Harness, PerOp};
use runoff_protocol::{Counter, Sample};
use runoff_results::MetricDirection::{self, Averaged, Higher, Lower, LowerTail};
use runoff_results::MetricUnit::{self, Bytes, Count, Fraction, Nanoseconds, PerSecond};
use runoff_results::metric::{self, SYSCALLS, WAITING};
use runoff_results::{Censoring, Metric, MetricName};

/// The source of a metric's value.
#[derive(Clone, Copy)]
enum MetricSource {
    /// The counter's value, which is a level and not a total.
    Gauge(Counter),
    /// The counter's total, divided by the operation count.
    PerOp(Counter),
    /// Like `PerOp`, for a counter that only a counting trial measures.
    CountedPerOp(Counter),
    /// The harness computes the value.
    Harness,
}

/// One row of [`METRIC_TABLE`].
struct MetricSpec {
    name: MetricName,
    source: MetricSource,
    unit: MetricUnit,
    direction: MetricDirection,
    label: &'static str,
}

impl MetricSpec {
    const fn new(
        name: MetricName,
        source: MetricSource,
        unit: MetricUnit,
        direction: MetricDirection,
        label: &'static str,
    ) -> Self {
        Self {
            name,
            source,
            unit,
            direction,
            label,
        }
    }
}

#[rustfmt::skip]
const METRIC_TABLE: &[MetricSpec] = &[
    MetricSpec::new(metric::TIME_PER_OP, Harness, Nanoseconds, Lower, "time per operation"),
    MetricSpec::new(metric::THROUGHPUT, Harness, PerSecond, Higher, "throughput"),
    MetricSpec::new(metric::GOODPUT, Harness, PerSecond, Higher, "goodput"),
    MetricSpec::new(metric::NO_GOODPUT, Harness, Fraction, Lower, "whether no response met the deadline"),
    MetricSpec::new(metric::CAPACITY, Harness, PerSecond, Higher, "highest rate within the objective"),
    MetricSpec::new(metric::CPU_PER_OP, PerOp(Counter::CpuNs), Nanoseconds, Lower, "CPU time per operation"),
    MetricSpec::new(metric::MEMORY_PER_OP, PerOp(Counter::MemoryGrowth), Bytes, Lower, "memory per operation"),
    MetricSpec::new(metric::P50, Harness, Nanoseconds, Lower, "median latency"),
    MetricSpec::new(metric::P90, Harness, Nanoseconds, LowerTail, "p90 latency"),
    MetricSpec::new(metric::P99, Harness, Nanoseconds, LowerTail, "p99 latency"),
    MetricSpec::new(metric::P999, Harness, Nanoseconds, LowerTail, "p99.9 latency"),
    MetricSpec::new(metric::P9999, Harness, Nanoseconds, LowerTail, "p99.99 latency"),
    MetricSpec::new(metric::MAX, Harness, Nanoseconds, LowerTail, "longest latency"),
    // A trial spans only a few kernel ticks, so its own value is often 0 or 1.
    MetricSpec::new(metric::KERNEL_SHARE, Gauge(Counter::KernelFraction), Fraction, Averaged, "share of CPU time in the kernel"),
    MetricSpec::new(metric::CPUS_USED, Harness, Count, Lower, "CPUs kept busy"),
    MetricSpec::new(metric::CPUS_DENIED, Harness, Fraction, Lower, "share of its CPUs that it waited for in vain"),
    MetricSpec::new(metric::DRIFT, Gauge(Counter::Drift), Fraction, Lower, "second half's time over the first half's"),
    MetricSpec::new(metric::SWITCHES_PER_OP, PerOp(Counter::ContextSwitches), Count, Lower, "context switches per operation"),
    MetricSpec::new(metric::FAULTS_PER_OP, PerOp(Counter::PageFaults), Count, Lower, "page faults per operation"),
    MetricSpec::new(metric::SYSCALLS, CountedPerOp(Counter::Syscalls), Count, Averaged, "system calls per operation"),
    MetricSpec::new(metric::WAITING, Harness, Fraction, Averaged, "share of those that wait"),
    MetricSpec::new(metric::ALLOCATIONS_PER_OP, CountedPerOp(Counter::Allocations), Count, Averaged, "allocations per operation"),
    MetricSpec::new(metric::ALLOCATED_BYTES_PER_OP, CountedPerOp(Counter::AllocatedBytes), Bytes, Averaged, "allocated bytes per operation"),
    MetricSpec::new(metric::PEAK_MEMORY, Gauge(Counter::PeakMemory), Bytes, Lower, "peak memory"),
    MetricSpec::new(metric::THREADS, Gauge(Counter::ThreadCount), Count, Lower, "long-lived threads"),
    MetricSpec::new(metric::PROCESSES, Gauge(Counter::ProcessCount), Count, Lower, "processes"),
    MetricSpec::new(metric::IDLE_CPU, Gauge(Counter::IdleCpu), Fraction, Lower, "CPU use while idle"),
    MetricSpec::new(metric::DEVICE_BYTES_PER_OP, Harness, Bytes, Lower, "device bytes per operation"),
    MetricSpec::new(metric::MISSED, Harness, Fraction, Lower, "share of operations that failed"),
    MetricSpec::new(metric::UNSERVED_CONNECTIONS, Harness, Count, Lower, "connections that got no response"),
    MetricSpec::new(metric::RESPONSE_SIZE, Harness, Bytes, Averaged, "response body size"),
    MetricSpec::new(metric::SERVER_BUSY, Harness, Fraction, Lower, "server's busy share"),
    MetricSpec::new(metric::GENERATOR_BUSY, Harness, Fraction, Lower, "generator's busy share"),
    MetricSpec::new(metric::SEND_DELAY, Harness, Nanoseconds, Lower, "generator's p99 send delay"),
    MetricSpec::new(metric::BACKEND_DELAY, Harness, Nanoseconds, Lower, "back end's p99 lateness"),
    MetricSpec::new(metric::CAPPED, Harness, Fraction, Lower, "whether the generator ended the search"),
    MetricSpec::new(metric::ACHIEVED, Harness, Fraction, Higher, "share of the offered rate achieved"),
    MetricSpec::new(metric::REUSED, Harness, Fraction, Averaged, "share of trials whose process had served before"),
    MetricSpec::new(metric::REPEATED_SLICES, Harness, Count, Averaged, "slices repeated because of a disturbance"),
    MetricSpec::new(metric::REPORTED_TIME, Harness, Fraction, Higher, "share of runoff's own timing that it reported"),
];

/// Returns the description of each metric, for a run's plan.
pub fn describe_metrics() -> Vec<Metric> {
    let specs = METRIC_TABLE.iter();
    specs
        .map(|spec| Metric::new(spec.name, spec.unit, spec.direction, spec.label))
        .collect()
}

/// The metrics that each request of a mix has.
pub const REQUEST_METRICS: [MetricName; 2] = [metric::P50, metric::P99];

/// Returns the description of each of [`REQUEST_METRICS`] for the request `request_name`.
pub fn describe_request_metrics(request_name: &str) -> impl Iterator<Item = Metric> {
    let specs = METRIC_TABLE
        .iter()
        .filter(|spec| REQUEST_METRICS.contains(&spec.name));
    specs.map(move |spec| {
        let label = format!("{} of {request_name}", spec.label);
        Metric::new(
            spec.name.for_request(Some(request_name)),
            spec.unit,
            spec.direction,
            &label,
        )
    })
}

/// Returns the name and value of each metric that is computed from one counter of `sample`.
pub fn derive_metrics(sample: &Sample) -> impl Iterator<Item = (MetricName, f64)> {
    METRIC_TABLE.iter().filter_map(|spec| match spec.source {
        Gauge(counter) => Some((spec.name, sample.get_counter(counter)?)),
        PerOp(counter) => Some((spec.name, sample.get_counter(counter)? / sample.ops as f64)),
        CountedPerOp(_) | Harness => None,
    })
}

/// The system calls in which a thread waits for events or for another thread.
const WAIT_SYSCALLS: [&str; 7] = [
    "epoll_wait",
    "epoll_pwait",
    "io_uring_enter",
    "futex",
    "poll",
    "ppoll",
    "sched_yield",
];

/// The system calls in which a thread waits for another thread. Counting delays a thread that holds a
/// lock, which multiplies these calls in the other threads, so a lower bound must exclude them.
const CONTENTION_SYSCALLS: [&str; 2] = ["futex", "sched_yield"];

/// The system call with which runoff, and not the runtime, moves a pool's thread to its CPUs.
const AFFINITY_SYSCALL: &str = "sched_setaffinity";

/// The results of a counting trial.
pub struct CountedMetrics {
    /// Keyed by metric name.
    pub metrics: BTreeMap<MetricName, f64>,
    /// Keyed by system call name.
    pub syscalls_per_op: BTreeMap<String, f64>,
}

impl CountedMetrics {
    /// `pins_pool_threads` is whether runoff sets the affinity of the blocking pool's threads.
    pub fn from_sample(sample: &Sample, pins_pool_threads: bool) -> Self {
        let operation_count = sample.ops as f64;
        let mut syscalls_per_op: BTreeMap<_, _> = sample
            .iter_syscall_counts()
            .filter(|&(name, _)| !(pins_pool_threads && name == AFFINITY_SYSCALL))
            .map(|(name, count)| (name.to_owned(), count / operation_count))
            .collect();
        let waits_per_op: f64 = syscalls_per_op
            .iter()
            .filter(|(name, _)| WAIT_SYSCALLS.iter().any(|prefix| name.starts_with(prefix)))
            .map(|(_, count)| count)
            .sum();
        let wait_fraction = waits_per_op / syscalls_per_op.values().sum::<f64>();
        let mut metrics = BTreeMap::from([(WAITING, wait_fraction)]);
        for spec in METRIC_TABLE {
            if let CountedPerOp(counter) = spec.source
                && let Some(total) = sample.get_counter(counter)
            {
                metrics.insert(spec.name, total / operation_count);
            }
        }
        if wait_fraction >= Censoring::create_syscall_rule().threshold {
            syscalls_per_op.retain(|name, _| {
                !CONTENTION_SYSCALLS
                    .iter()
                    .any(|prefix| name.starts_with(prefix))
            });
        }
        if let Some(total) = metrics.get_mut(&SYSCALLS) {
            // `sum` would return -0.0 for an empty map.
            *total = syscalls_per_op.values().fold(0.0, |sum, count| sum + count);
        }
        Self {
            metrics,
            syscalls_per_op,
        }
    }
}

/// The metric that is the [`Gauge`] of the counter named `key`, if that counter is no total.
fn find_gauge(key: &str) -> Option<&'static MetricSpec> {
    (METRIC_TABLE.iter())
        .find(|spec| matches!(spec.source, Gauge(counter) if counter.as_str() == key))
}

/// Multiplies each counter of `sample` that is a total by `factor`.
pub fn scale_totals(mut sample: Sample, factor: f64) -> Sample {
    for (key, value) in &mut sample.counters {
        if let Some(total) = value.as_f64().filter(|_| find_gauge(key).is_none()) {
            *value = (total * factor).into();
        }
    }
    sample
}

/// Merges one or more consecutive `samples`. A [`Gauge`] keeps its last value, or the mean if its metric
/// is averaged. All other counters are added.
pub fn merge_samples(samples: &[Sample]) -> Sample {
    let mut total = Sample::default();
    let mut values_by_key: BTreeMap<&String, Vec<f64>> = BTreeMap::new();
    for sample in samples {
        total.elapsed_ns += sample.elapsed_ns;
        total.ops += sample.ops;
        total.failed_ops += sample.failed_ops;
        for (key, value) in &sample.counters {
            values_by_key.entry(key).or_default().extend(value.as_f64());
        }
    }
    for (key, values) in values_by_key {
        let Some(&last) = values.last() else { continue };
        let sum: f64 = values.iter().sum();
        let value = match find_gauge(key).map(|spec| spec.direction) {
            Some(Averaged) => sum / values.len() as f64,
            Some(_) => last,
            None => sum,
        };
        total.counters.insert(key.clone(), value.into());
    }
    total
}

/// Returns the mean number of busy CPUs during `sample`.
pub fn compute_cpus_used(sample: &Sample) -> Option<f64> {
    Some(sample.get_counter(Counter::CpuNs)? / sample.elapsed_ns.max(1) as f64)
}

/// Returns the fraction of the `worker_count` CPUs that `sample` left unused while it had runnable threads
/// waiting. The kernel then placed two threads on one CPU, or ran another process. A worker that the
/// runtime leaves asleep is not runnable, so it does not count: that is the runtime's own result.
pub fn compute_cpus_denied(sample: &Sample, worker_count: usize) -> Option<f64> {
    let waiting_threads =
        sample.get_counter(Counter::RunQueueWaitNs)? / sample.elapsed_ns.max(1) as f64;
    let unused_cpus = worker_count as f64 - compute_cpus_used(sample)?;
    Some(waiting_threads.min(unused_cpus).max(0.0) / worker_count as f64)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn has_exactly_one_row_for_each_metric_name() {
        let row_names = METRIC_TABLE
            .iter()
            .map(|spec| spec.name)
            .sorted()
            .collect_vec();
        let constants = metric::ALL_NAMES.iter().copied().sorted().collect_vec();
        assert_eq!(row_names, constants);
        assert!(row_names.iter().all_unique());
    }

    #[test]
    fn scales_totals_but_not_gauges() {
        let sample = Sample::default()
            .with_counter(Counter::ContextSwitches, Some(10))
            .with_counter(Counter::PeakMemory, Some(10))
            .with_syscall_count("read", 20);
        let scaled = scale_totals(sample, 0.5);
        assert_eq!(scaled.get_counter(Counter::ContextSwitches), Some(5.0));
        assert_eq!(scaled.get_counter(Counter::PeakMemory), Some(10.0));
        assert!(scaled.iter_syscall_counts().eq([("read", 10.0)]));
    }
}
