//! Compares two cells of a case. Each step wraps the next: unequal work, censoring, cell status, and
//! last the estimate of the ratio.

use itertools::Itertools;

use super::case_results::PooledRatioKey;
use crate::metric::{MAX, MISSED, REUSED};
use crate::statistics::autocorrelation::widen_for_autocorrelation;
use crate::statistics::bimodality::detect_bimodality;
use crate::statistics::cluster_correction::{
    CRITICAL_T_VALUES, SEQUENTIAL_CRITICAL_T_VALUES, widen_for_clusters,
};
use crate::statistics::paired_ratio::{PairedLogRatios, compute_log_ratio};
use crate::statistics::subsampling::estimate_by_subsampling;
use crate::statistics::{Estimate, InterimAnalysis, find_latest_analysis};
use crate::{
    CaseResults, Cell, CellStatus, Comparison, Metric, MetricDirection, MetricName, Verdict,
};

impl CaseResults {
    /// The ratio of `subject` to `baseline` in `metric`.
    ///
    /// Only the metrics of [`iter_verdict_metrics`](Self::iter_verdict_metrics) get a verdict. A censored
    /// value gets a ratio only if it proves a verdict. A verdict that
    /// [`UnequalWork`](crate::UnequalWork) could explain is suppressed.
    pub fn compare_cells(
        &self,
        subject: &Cell,
        baseline: &Cell,
        metric: &Metric,
    ) -> Option<Comparison> {
        let mut comparison = self.compare_with_censoring(subject, baseline, metric)?;
        if let Some(unequal_work) = self.find_unequal_work(subject, baseline, metric.name) {
            comparison.verdict = comparison
                .verdict
                .filter(|&verdict| unequal_work.permits_verdict(verdict));
        }
        Some(comparison)
    }

    /// Like [`compare_cells`](Self::compare_cells), but assumes that both subjects did equal work.
    pub(crate) fn compare_with_censoring(
        &self,
        subject: &Cell,
        baseline: &Cell,
        metric: &Metric,
    ) -> Option<Comparison> {
        let comparison = self.compare_measured_values(subject, baseline, metric)?;
        // Each is `None` if the value is not censored.
        let [can_subject_be_better, can_baseline_be_better] = [subject, baseline].map(|cell| {
            let censoring = self.find_censoring(cell, metric.name);
            censoring.map(|censoring| censoring.can_be_better(metric))
        });
        let is_proven = match comparison.verdict {
            Some(Verdict::Better) => {
                can_subject_be_better != Some(false) && can_baseline_be_better != Some(true)
            }
            Some(Verdict::Worse) => {
                can_subject_be_better != Some(true) && can_baseline_be_better != Some(false)
            }
            _ => can_subject_be_better.is_none() && can_baseline_be_better.is_none(),
        };
        is_proven.then_some(comparison)
    }

    /// Like [`compare_cells`](Self::compare_cells), but ignores censoring and unequal work.
    pub fn compare_measured_values(
        &self,
        subject: &Cell,
        baseline: &Cell,
        metric: &Metric,
    ) -> Option<Comparison> {
        let pair = [subject, baseline];
        let align = |log_ratio| self.align_with_values(log_ratio, pair, metric.name);
        let mut comparison =
            self.compare_at_analysis(&self.interim_analyses, pair, metric, align)?;
        let is_valid = |cell| self.get_metric_status(cell, metric.name) == CellStatus::Ok;
        // A case that is planned with too few rounds for an analysis can still reach one in an extension.
        let round_limit = self.case.max_rounds.max(comparison.round_count);
        let is_ranked = self
            .case
            .iter_verdict_metrics()
            .any(|name| name == metric.name)
            && self
                .interim_analyses
                .first()
                .is_some_and(|first| first.round_count <= round_limit)
            && !self.has_failed_aa_test
            && subject.subject != baseline.subject
            && pair.into_iter().all(is_valid);
        comparison.verdict = comparison.verdict.filter(|_| is_ranked);
        Some(comparison)
    }

    /// The ratio and its verdict at the latest of `analyses` that both cells have reached.
    /// `adjust_log_ratio` is applied to the estimate before it is classified.
    pub(crate) fn compare_at_analysis(
        &self,
        analyses: &[InterimAnalysis],
        [subject, baseline]: [&Cell; 2],
        metric: &Metric,
        adjust_log_ratio: impl FnOnce(Estimate) -> Option<Estimate>,
    ) -> Option<Comparison> {
        let metric_name = metric.name;
        // These metrics have no representative per-round value from which to compute a ratio.
        if metric.direction == MetricDirection::Averaged || [MAX, MISSED].contains(&metric_name) {
            return None;
        }
        let margin = self.get_margin(metric);
        let is_higher_better = metric.is_higher_better();
        let pairs = subject.pair_values(baseline, metric_name);
        if self.format == 1 {
            return Comparison::from_pairs(&pairs, analyses, margin, is_higher_better);
        }
        let log_ratios = PairedLogRatios::new(&pairs, analyses);
        let is_pooled = subject.is_pooled(metric_name);
        let (log_ratio, round_count) = if is_pooled {
            self.estimate_pooled_log_ratio(analyses, subject, baseline, metric_name)?
        } else {
            let median = log_ratios
                .estimate_large_effect()
                .or(log_ratios.estimate_median())?;
            (median, log_ratios.values.len())
        };
        let mut log_ratio = widen_for_autocorrelation(log_ratio, &log_ratios);
        let has_reused_process = |cell: &Cell| cell.compute_mean(REUSED) > Some(0.0);
        if has_reused_process(subject) || has_reused_process(baseline) {
            let critical_t_values = match self.has_current_format() {
                true => &SEQUENTIAL_CRITICAL_T_VALUES,
                false => &CRITICAL_T_VALUES,
            };
            log_ratio = widen_for_reused_processes(
                log_ratio,
                subject,
                baseline,
                metric_name,
                round_count,
                critical_t_values,
            )?;
        }
        let mut comparison = Comparison::from_log_ratio(
            adjust_log_ratio(log_ratio)?,
            round_count,
            margin,
            is_higher_better,
        )?;
        // The adjusted estimate alone must not move a difference beyond the margin.
        if matches!(comparison.verdict, Some(Verdict::Better | Verdict::Worse))
            && log_ratio.value.abs() <= margin.ln_1p()
        {
            comparison.verdict = Some(Verdict::Inconclusive);
        }
        if let Some(counts) = detect_bimodality(&log_ratios, margin) {
            comparison.bimodal_worse_count = Some(match is_higher_better {
                true => counts.below_margin,
                false => counts.above_margin,
            });
            // A pooled percentile includes the smaller mode, but a median ignores it.
            if !is_pooled {
                comparison.verdict = Some(Verdict::Inconclusive);
            }
        }
        Some(comparison)
    }

    /// The log ratio of the two cells' pooled `percentile`, and the number of rounds that it includes.
    pub(crate) fn estimate_pooled_log_ratio(
        &self,
        analyses: &[InterimAnalysis],
        subject: &Cell,
        baseline: &Cell,
        percentile: MetricName,
    ) -> Option<(Estimate, usize)> {
        let baseline_rounds = baseline.list_rounds_with_latencies(percentile);
        let mut rounds = subject.list_rounds_with_latencies(percentile);
        rounds.retain(|round| {
            subject.is_paired_with(baseline, *round) && baseline_rounds.contains(round)
        });
        let analysis = find_latest_analysis(analyses, rounds.len());
        rounds.truncate(analysis.round_count);
        let key = PooledRatioKey {
            subject_name: subject.subject.clone(),
            baseline_name: baseline.subject.clone(),
            metric_name: percentile,
            analysis,
        };
        let log_ratio = self.get_or_compute_pooled_ratio(key, || {
            let statistic = create_pooled_statistic(subject, baseline, percentile, &rounds)?;
            Some(estimate_by_subsampling(
                analysis.round_count,
                analysis.compute_nominal_alpha(),
                statistic,
            ))
        })?;
        Some((log_ratio, analysis.round_count))
    }

    /// Whether `cell` is worse than every other valid cell in every metric that gets a verdict.
    pub fn is_dominated(&self, cell: &Cell) -> bool {
        let is_worse_than = |other| {
            self.iter_verdict_metrics().all(|metric| {
                let comparison = self.compare_cells(cell, other, metric);
                comparison.is_some_and(|comparison| comparison.verdict == Some(Verdict::Worse))
            })
        };
        let mut other_cells = self
            .cells
            .iter()
            .filter(|other| other.subject != cell.subject && self.is_valid(other))
            .peekable();
        other_cells.peek().is_some() && other_cells.all(is_worse_than)
    }
}

/// A function from indexes into `rounds` to the log ratio of the pooled `percentile` of those rounds.
/// `None` if either cell has too few samples.
fn create_pooled_statistic(
    subject: &Cell,
    baseline: &Cell,
    percentile: MetricName,
    rounds: &[usize],
) -> Option<impl Fn(&[usize]) -> f64> {
    let subject_table = subject.build_quantile_table(percentile, rounds)?;
    let baseline_table = baseline.build_quantile_table(percentile, rounds)?;
    Some(move |indexes: &[usize]| {
        compute_log_ratio(
            subject_table.compute_quantile(indexes),
            baseline_table.compute_quantile(indexes),
        )
    })
}

/// Applies the cluster correction to `log_ratio`, which was estimated from the first `round_count`
/// paired rounds.
fn widen_for_reused_processes(
    log_ratio: Estimate,
    subject: &Cell,
    baseline: &Cell,
    metric_name: MetricName,
    round_count: usize,
    critical_t_values: &[f64],
) -> Option<Estimate> {
    let rounds = [subject, baseline]
        .into_iter()
        .flat_map(|cell| cell.list_round_values(REUSED))
        .map(|(round, _)| round)
        .filter(|&round| subject.is_paired_with(baseline, round))
        .sorted()
        .dedup()
        .take(round_count)
        .collect_vec();
    if subject.is_pooled(metric_name) {
        let statistic = create_pooled_statistic(subject, baseline, metric_name, &rounds)?;
        return Some(widen_for_clusters(
            log_ratio,
            &rounds,
            critical_t_values,
            statistic,
        ));
    }
    let pairs = subject.pair_values(baseline, metric_name);
    Some(widen_for_clusters(
        log_ratio,
        &rounds,
        critical_t_values,
        |indexes| {
            let log_ratios = indexes.iter().map(|&index| {
                let (subject_value, baseline_value) = pairs[index];
                compute_log_ratio(subject_value, baseline_value)
            });
            Estimate::from_order_statistics(log_ratios.collect(), None)
                .map_or(f64::NAN, |median| median.value)
        },
    ))
}
