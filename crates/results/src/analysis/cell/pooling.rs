//! A cell's tail percentiles, which are computed from the latencies of all its trials together.

use itertools::Itertools;

use super::Cell;
use crate::metric::get_tail_denominator;
use crate::statistics::quantile::PooledQuantileTable;
use crate::statistics::subsampling::estimate_by_subsampling;
use crate::statistics::{CELL_ALPHA, Estimate, MIN_TAIL_SAMPLE_COUNT};
use crate::{Metric, MetricDirection, MetricName};

impl Cell {
    pub(super) fn has_latencies(&self, metric: MetricName) -> bool {
        self.rounds
            .values()
            .any(|result| result.find_histogram(metric).is_some())
    }

    pub(crate) fn list_rounds_with_latencies(&self, metric: MetricName) -> Vec<usize> {
        self.rounds
            .iter()
            .filter_map(|(&round, result)| result.find_histogram(metric).is_some().then_some(round))
            .collect()
    }

    /// Whether `metric` is a tail percentile that is computed from the pooled latencies of all trials.
    pub fn is_pooled(&self, metric: MetricName) -> bool {
        let is_tail = |metric: &Metric| metric.direction == MetricDirection::LowerTail;
        get_tail_denominator(metric).is_some()
            && self.find_metric(metric).is_some_and(is_tail)
            && self.has_latencies(metric)
    }

    /// The `percentile` of the pooled latencies of all trials.
    pub(super) fn estimate_percentile(&self, percentile: MetricName) -> Option<Estimate> {
        *self.percentile_cache[self.find_metric_index(percentile)?].get_or_init(|| {
            let rounds = self.list_rounds_with_latencies(percentile);
            let estimate =
                self.estimate_pooled_percentile(percentile, &rounds, Some(CELL_ALPHA))?;
            // A histogram returns the upper limit of a bucket, which can exceed the exact maximum.
            let max_latency = self.find_max_latency().unwrap_or(f64::INFINITY);
            Some(estimate.map(|latency| latency.min(max_latency)))
        })
    }

    /// The latency buckets of each of `rounds`. `None` if together they have fewer than
    /// [`MIN_TAIL_SAMPLE_COUNT`] samples above `percentile`.
    pub(super) fn collect_histograms(
        &self,
        percentile: MetricName,
        rounds: &[usize],
    ) -> Option<Vec<&[(u64, u64)]>> {
        let histograms = rounds
            .iter()
            .map(|round| self.rounds[round].get_buckets(percentile))
            .collect_vec();
        let sample_count: u64 = histograms
            .iter()
            .copied()
            .flatten()
            .map(|(_, count)| count)
            .sum();
        (sample_count / get_tail_denominator(percentile)? >= MIN_TAIL_SAMPLE_COUNT)
            .then_some(histograms)
    }

    /// The table for `percentile` over `rounds`. `None` if they have too few samples.
    pub(crate) fn build_quantile_table(
        &self,
        percentile: MetricName,
        rounds: &[usize],
    ) -> Option<PooledQuantileTable> {
        Some(PooledQuantileTable::new(
            &self.collect_histograms(percentile, rounds)?,
            get_tail_denominator(percentile)?,
        ))
    }

    /// The `percentile` of the pooled latencies of `rounds`, with an interval whose error rate is `alpha`.
    pub(crate) fn estimate_pooled_percentile(
        &self,
        percentile: MetricName,
        rounds: &[usize],
        alpha: Option<f64>,
    ) -> Option<Estimate> {
        let table = self.build_quantile_table(percentile, rounds)?;
        Some(estimate_by_subsampling(rounds.len(), alpha, |indexes| {
            table.compute_quantile(indexes)
        }))
    }

    /// Like [`list_round_values`](Self::list_round_values), but a trial has a value for a pooled percentile
    /// however few samples it has, if all trials together have enough.
    pub(crate) fn list_trial_values(&self, metric: MetricName) -> Vec<(usize, f64)> {
        if !self.is_pooled(metric) {
            return self.list_round_values(metric);
        }
        let rounds = self.list_rounds_with_latencies(metric);
        let table = self.build_quantile_table(metric, &rounds);
        (rounds.into_iter().enumerate())
            .filter_map(|(index, round)| Some((round, table.as_ref()?.compute_quantile(&[index]))))
            .collect()
    }

    /// Like [`pair_values`](Self::pair_values), with the values of [`list_trial_values`](Self::list_trial_values).
    pub(crate) fn pair_trial_values(&self, other: &Self, metric: MetricName) -> Vec<(f64, f64)> {
        self.pair_listed_values(other, |cell| cell.list_trial_values(metric))
    }
}
