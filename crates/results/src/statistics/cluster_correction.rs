//! Corrects an interval for rounds that share a process. A server with a slow start serves several
//! rounds from one process, and all of them share that process's random effects. So the interval must
//! also cover a t interval in which each process is one observation.
//!
//! Source: R. Ibragimov and U. K. Müller (2010), "t-statistic based correlation and heterogeneity
//! robust inference". The cluster sizes, and taking the union of both intervals, are runoff's own choices.

use itertools::Itertools;

use super::median_interval::{Estimate, Interval};

/// The minimum number of clusters for an interval.
const MIN_CLUSTER_COUNT: usize = 4;

/// The critical values of Student's t for a two-sided 99% interval, for [`MIN_CLUSTER_COUNT`] clusters
/// and each larger count. The last value is conservative for any count beyond the table.
pub(crate) const CRITICAL_T_VALUES: [f64; 11] = [
    5.841, 4.604, 4.032, 3.707, 3.499, 3.355, 3.250, 3.169, 3.106, 3.055, 3.012,
];

/// Like [`CRITICAL_T_VALUES`], but 99.5% for four clusters and then 99.9%, because the error rates of repeated
/// analyses accumulate. Their overall rate is simulated, not exact.
pub(crate) const SEQUENTIAL_CRITICAL_T_VALUES: [f64; 11] = [
    7.453, 8.610, 6.869, 5.959, 5.408, 5.041, 4.781, 4.587, 4.437, 4.318, 4.221,
];

/// The index of the process that serves `round`. A process serves 3 rounds before round 12, 6 rounds
/// before round 48, and then 12 rounds.
pub fn get_process_index(round: usize) -> usize {
    match round {
        ..12 => round / 3,
        12..48 => 2 + round / 6,
        _ => 6 + round / 12,
    }
}

/// Widens the interval of `estimate` to cover the t interval over the processes that served `rounds`.
///
/// `compute_statistic` returns the log ratio of one cluster, given its indexes into `rounds`.
pub(crate) fn widen_for_clusters(
    estimate: Estimate,
    rounds: &[usize],
    critical_t_values: &[f64],
    compute_statistic: impl Fn(&[usize]) -> f64,
) -> Estimate {
    let clusters = (0..rounds.len()).chunk_by(|&index| get_process_index(rounds[index]));
    let cluster_values = clusters
        .into_iter()
        .map(|(_, indexes)| compute_statistic(&indexes.collect_vec()))
        .collect_vec();
    let cluster_count = cluster_values.len() as f64;
    let mean = cluster_values.iter().sum::<f64>() / cluster_count;
    let squared_deviations = cluster_values.iter().map(|value| (value - mean).powi(2));
    let variance = squared_deviations.sum::<f64>() / (cluster_count - 1.0);
    let critical_t = cluster_values
        .len()
        .checked_sub(MIN_CLUSTER_COUNT)
        .map(|index| critical_t_values[index.min(critical_t_values.len() - 1)]);
    let interval = estimate
        .interval
        .zip(critical_t)
        .map(|(Interval { low, high }, critical_t)| {
            let half_width = critical_t * (variance / cluster_count).sqrt();
            Interval {
                low: low.min(mean - half_width),
                high: high.max(mean + half_width),
            }
        });
    Estimate {
        interval,
        ..estimate
    }
}
