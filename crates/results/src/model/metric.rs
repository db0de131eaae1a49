//! Metric names and descriptions. A trial reports only names and numbers, and the plan describes each
//! name, so any build can display a metric that a later build added.
//!
//! There is one constant for each metric that this build measures.

use serde::{Deserialize, Serialize};
use strum::Display;

use super::metric_name::MetricName;

/// Defines a constant for each name, and `ALL_NAMES`, so that the list cannot omit a constant.
macro_rules! define_metric_names {
    ($($(#[$attribute:meta])* $constant:ident = $name:literal;)*) => {
        $($(#[$attribute])* pub const $constant: MetricName = MetricName::from_static($name);)*

        /// The name of every metric that this build measures. A stored run may contain other names.
        pub const ALL_NAMES: &[MetricName] = &[$($constant),*];
    };
}

define_metric_names! {
    /// Wall time per operation.
    TIME_PER_OP = "time_per_op";
    /// Operations per second.
    THROUGHPUT = "throughput";
    /// Correct responses per second that arrive within the deadline.
    GOODPUT = "goodput";
    /// 1 if no response of a trial arrived within the deadline, otherwise 0. Its goodput is then an upper bound.
    NO_GOODPUT = "no_goodput";
    /// The highest rate that meets a latency objective.
    CAPACITY = "capacity";
    /// 1 if a trial's capacity is only a lower bound, otherwise 0.
    CAPPED = "capped";
    /// CPU time per operation.
    CPU_PER_OP = "cpu_per_op";
    /// The fraction of CPU time that was spent in the kernel.
    KERNEL_SHARE = "kernel_share";
    /// System calls per operation.
    SYSCALLS = "syscalls_per_op";
    /// The fraction of system calls that wait for events or for another thread.
    WAITING = "waiting_calls";
    /// Memory per operation, or per [`memory_item`](crate::PlannedCase::memory_item).
    MEMORY_PER_OP = "memory_per_op";
    /// The fraction of operations that failed, by an error or a timeout.
    MISSED = "missed";
    /// The number of connections that sent a request and received no response during a trial.
    UNSERVED_CONNECTIONS = "unserved_connections";
    /// The achieved request rate as a fraction of the offered rate.
    ACHIEVED = "achieved";
    /// The fraction of time in which the load generator was not idle.
    GENERATOR_BUSY = "generator_busy";
    /// The mean size of a correct response's body, as it was transferred.
    RESPONSE_SIZE = "response_size";
    /// 1 if the trial's server process also served an earlier trial, otherwise 0.
    REUSED = "reused";
    /// The number of slices of a trial that were run again, because the machine disturbed them.
    REPEATED_SLICES = "repeated_slices";
    /// The number of an external server's processes.
    PROCESSES = "processes";
    /// The median latency.
    P50 = "p50";
    /// The 90th percentile of latency.
    P90 = "p90";
    /// The 99th percentile of latency.
    P99 = "p99";
    /// The 99.9th percentile of latency.
    P999 = "p99.9";
    /// The 99.99th percentile of latency.
    P9999 = "p99.99";
    /// The maximum latency.
    MAX = "max";
    /// The mean number of busy CPUs.
    CPUS_USED = "cpus_used";
    /// The fraction of the workers' CPUs that was unused while runnable threads were waiting.
    CPUS_DENIED = "cpus_denied";
    /// The ratio of the second half of a trial to the first half, in time or in median latency.
    DRIFT = "drift";
    /// Context switches per operation.
    SWITCHES_PER_OP = "switches_per_op";
    /// Page faults per operation.
    FAULTS_PER_OP = "faults_per_op";
    /// Allocations per operation.
    ALLOCATIONS_PER_OP = "allocations_per_op";
    /// Allocated bytes per operation.
    ALLOCATED_BYTES_PER_OP = "allocated_bytes_per_op";
    /// The peak memory use of the process.
    PEAK_MEMORY = "peak_memory";
    /// The number of long-lived threads.
    THREADS = "threads";
    /// CPU utilization while the subject has no work.
    IDLE_CPU = "idle_cpu";
    /// Bytes read from a storage device per operation.
    DEVICE_BYTES_PER_OP = "device_bytes_per_op";
    /// The CPU utilization of the server.
    SERVER_BUSY = "server_busy";
    /// The 99th percentile of the load generator's delay in sending a request.
    SEND_DELAY = "send_delay";
    /// The 99th percentile of the mock backend's delay beyond its configured response time.
    BACKEND_DELAY = "back_end_delay";
    /// A program's self-reported time as a fraction of the time that the harness measured.
    REPORTED_TIME = "reported_time";
}

/// A latency percentile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Percentile {
    /// The name of the percentile's metric.
    pub name: MetricName,
    /// The `n` for which a fraction `1 / n` of the samples exceeds the percentile: 100 for `p99`.
    pub tail_denominator: u64,
}

/// The latency percentiles, in ascending order.
#[rustfmt::skip]
pub const PERCENTILES: [Percentile; 5] = [
    Percentile { name: P50, tail_denominator: 2 },
    Percentile { name: P90, tail_denominator: 10 },
    Percentile { name: P99, tail_denominator: 100 },
    Percentile { name: P999, tail_denominator: 1_000 },
    Percentile { name: P9999, tail_denominator: 10_000 },
];

/// The [`Percentile::tail_denominator`] of `metric`. `None` if `metric` is not a percentile.
pub fn get_tail_denominator(metric: MetricName) -> Option<u64> {
    let percentile = PERCENTILES
        .iter()
        .find(|percentile| percentile.name == metric.split_request().0)?;
    Some(percentile.tail_denominator)
}

/// Whether `metric` is computed from a trial's latencies.
pub fn is_latency(metric: MetricName) -> bool {
    metric == MAX || get_tail_denominator(metric).is_some()
}

/// The description of a metric.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metric {
    /// The identifier in trials and exports.
    pub name: MetricName,
    /// The unit of the values.
    pub unit: MetricUnit,
    /// The display name, for use in a sentence.
    pub label: String,
    /// How the values are aggregated and compared.
    pub direction: MetricDirection,
}

impl Metric {
    /// Creates the description of the metric `name`.
    pub fn new(
        name: MetricName,
        unit: MetricUnit,
        direction: MetricDirection,
        label: &str,
    ) -> Self {
        Self {
            name,
            unit,
            label: label.into(),
            direction,
        }
    }

    /// Whether a higher value is better.
    pub fn is_higher_better(&self) -> bool {
        self.direction == MetricDirection::Higher
    }
}

/// How the values of a [`Metric`] are aggregated and compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MetricDirection {
    /// Lower is better.
    Lower,
    /// A tail latency: lower is better, the margin is doubled, and a percentile is pooled over all
    /// trials.
    LowerTail,
    /// Higher is better.
    Higher,
    /// One trial is too imprecise, so the value is the mean of all trials, without interval or ratio.
    Averaged,
}

/// The unit of a [`Metric`]. It displays as the `unit` column of `summary.csv`.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
pub enum MetricUnit {
    /// Nanoseconds.
    #[serde(rename = "ns")]
    #[strum(to_string = "ns")]
    Nanoseconds,
    /// Operations per second.
    #[serde(rename = "op/s")]
    #[strum(to_string = "op/s")]
    PerSecond,
    /// Bytes.
    #[serde(rename = "B")]
    #[strum(to_string = "B")]
    Bytes,
    /// A dimensionless number.
    #[serde(rename = "count")]
    #[strum(to_string = "count")]
    Count,
    /// A fraction, where 1 is 100%.
    #[serde(rename = "share")]
    #[strum(to_string = "share")]
    Fraction,
}
