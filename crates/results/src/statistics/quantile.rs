//! Sample quantiles of latency histograms, for one trial or pooled over many. The median trial does not
//! show a stall that affects fewer than half of the trials, but a pooled quantile does.
//!
//! A quantile is the inverse of the empirical distribution function. Source: definition 1 in
//! R. J. Hyndman and Y. Fan (1996), "Sample quantiles in statistical packages". The minimum sample
//! count is runoff's own heuristic.

use itertools::Itertools;

use crate::MetricName;
use crate::metric::{MAX, PERCENTILES};

/// A percentile is reported only if at least this many samples rank above it.
pub const MIN_TAIL_SAMPLE_COUNT: u64 = 10;

/// The percentiles and the maximum by metric name, from `(latency, count)` buckets in any order.
///
/// A percentile with fewer than [`MIN_TAIL_SAMPLE_COUNT`] samples above it is omitted.
pub fn compute_percentiles(buckets: &[(u64, u64)]) -> Vec<(MetricName, f64)> {
    let mut buckets: Vec<_> = buckets.iter().filter(|(_, count)| *count > 0).collect();
    buckets.sort();
    let sample_count: u64 = buckets.iter().map(|(_, count)| count).sum();
    let find_latency = |tail_count: u64| {
        let mut cumulative_count = 0;
        let (latency, _) = buckets.iter().rev().find(|(_, count)| {
            cumulative_count += count;
            cumulative_count > tail_count
        })?;
        Some(*latency as f64)
    };
    PERCENTILES
        .into_iter()
        .map(|percentile| (percentile.name, sample_count / percentile.tail_denominator))
        .filter(|&(_, tail_count)| tail_count >= MIN_TAIL_SAMPLE_COUNT)
        .chain([(MAX, 0)])
        .filter_map(|(metric, tail_count)| Some((metric, find_latency(tail_count)?)))
        .collect()
}

/// A precomputed table from which one pooled quantile of any subset of rounds is found by binary search.
pub(crate) struct PooledQuantileTable {
    /// Every distinct latency, in ascending order.
    latencies: Vec<u64>,
    round_count: usize,
    /// One row for each latency and one column for each round: the number of samples above that
    /// latency minus the number that the quantile permits, multiplied by the tail denominator so that
    /// it is an integer.
    tail_excess: Vec<i64>,
}

impl PooledQuantileTable {
    /// Builds the table for the quantile `1 - 1 / tail_denominator`. `histograms` has the ascending
    /// `(latency, count)` buckets of each round.
    pub fn new(histograms: &[&[(u64, u64)]], tail_denominator: u64) -> Self {
        let latencies = histograms
            .iter()
            .flat_map(|buckets| buckets.iter())
            .map(|&(latency, _)| latency)
            .sorted_unstable()
            .dedup()
            .collect_vec();
        let round_count = histograms.len();
        let mut tail_excess = vec![0; latencies.len() * round_count];
        for (column, buckets) in histograms.iter().enumerate() {
            let sample_count: u64 = buckets.iter().map(|&(_, count)| count).sum();
            let mut tail_count = sample_count;
            let mut buckets = buckets.iter().peekable();
            for (row, latency) in latencies.iter().enumerate() {
                if let Some((_, count)) = buckets.next_if(|(value, _)| value == latency) {
                    tail_count -= count;
                }
                tail_excess[row * round_count + column] =
                    (tail_count * tail_denominator) as i64 - sample_count as i64;
            }
        }
        Self {
            latencies,
            round_count,
            tail_excess,
        }
    }

    /// The pooled quantile of the histograms at `indexes`.
    pub fn compute_quantile(&self, indexes: &[usize]) -> f64 {
        let mut low = 0;
        let mut high = self.latencies.len() - 1;
        while low < high {
            let middle = low.midpoint(high);
            let row = &self.tail_excess[middle * self.round_count..][..self.round_count];
            match indexes.iter().map(|&index| row[index]).sum::<i64>() > 0 {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        self.latencies[low] as f64
    }
}
