//! The stopping rule of the sequential test, as a function of a pair's results. The scheduler applies
//! it during a run, and calibration replays it on stored rounds to measure the rate of wrong verdicts.

use crate::statistics::Estimate;
use crate::statistics::paired_ratio::{LARGE_EFFECT_MIN_RATIO, compute_log_ratio};
use crate::{CaseResults, Cell, CellStatus, Comparison, Metric, MetricDirection, Verdict};

/// The measured time per subject before the outlook of a tail latency is projected. A pooled interval
/// narrows in steps as stalls accumulate, so its final width cannot be projected from less.
const TAIL_PROJECTION_MIN_SECONDS: f64 = 2.0;

/// The round count from which a comparison whose verdict is out of reach stops for futility.
const FUTILITY_MIN_ROUNDS: usize = 48;

/// The half-width of an interval, multiplied by the square root of its round count, in median absolute
/// deviations: a critical value of 2.9, times 1.25 for a median, times 1.48 for a standard deviation.
const HALF_WIDTH_DEVIATIONS: f64 = 5.4;

/// The least progress of an undecided comparison, since a projection from few rounds can be far off.
const MIN_PROGRESS: f64 = 0.05;

/// What further rounds can do for a comparison, in ascending order of their use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outlook {
    /// It is decided, or no number of rounds can decide it.
    Closed,
    /// It is undecided after many rounds, and is projected to remain so.
    Futile,
    /// It is projected to remain undecided, but that projection rests on few rounds.
    Doubtful,
    /// It is projected to be decided within the round limit, or has not had its minimum of rounds.
    Promising,
}

impl CaseResults {
    /// The outlook of `subject` against `baseline` in `metric`, if they may run up to `round_limit` rounds.
    pub fn assess_outlook(
        &self,
        [subject, baseline]: [&Cell; 2],
        metric: &Metric,
        round_limit: usize,
    ) -> Outlook {
        // No number of rounds can prove anything about two censored values.
        let is_censored = |cell| self.find_censoring(cell, metric.name).is_some();
        if is_censored(subject) && is_censored(baseline) {
            return Outlook::Closed;
        }
        let has_ended = |cell| {
            matches!(
                self.get_status(cell),
                CellStatus::Failed(_) | CellStatus::Unsupported(_)
            )
        };
        if has_ended(subject) || has_ended(baseline) {
            return Outlook::Closed;
        }
        // A case that is planned without an analysis has no verdict until an extension reaches one.
        let is_valid = |cell| self.get_metric_status(cell, metric.name) == CellStatus::Ok;
        let first_count = self.compute_min_round_count();
        let reached_count = self
            .case
            .max_rounds
            .max(subject.count_paired_rounds(baseline));
        if reached_count < first_count
            && first_count <= round_limit
            && is_valid(subject)
            && is_valid(baseline)
        {
            return Outlook::Promising;
        }
        match self.compare_measured_values(subject, baseline, metric) {
            Some(comparison) => self.project_outlook(&comparison, metric, round_limit),
            // A percentile that is pooled over rounds may get enough samples later.
            None if subject.is_pooled(metric.name) => Outlook::Promising,
            None => Outlook::Closed,
        }
    }

    fn project_outlook(
        &self,
        comparison: &Comparison,
        metric: &Metric,
        round_limit: usize,
    ) -> Outlook {
        let round_count = comparison.round_count;
        let is_tail = metric.direction == MetricDirection::LowerTail;
        let measured_seconds = round_count as f64 * self.case.min_trial_seconds;
        if round_count < self.case.min_rounds {
            Outlook::Promising
        } else if comparison.verdict != Some(Verdict::Inconclusive) {
            Outlook::Closed
        } else if is_tail && measured_seconds < TAIL_PROJECTION_MIN_SECONDS
            || comparison.is_decidable_within(round_limit, self.get_margin(metric))
        {
            Outlook::Promising
        } else if round_count < FUTILITY_MIN_ROUNDS {
            Outlook::Doubtful
        } else {
            Outlook::Futile
        }
    }

    /// The fraction of its remaining rounds that the next interim analysis of an undecided comparison
    /// completes. It projects from the spread of the rounds' ratios, which a single outlier does not change.
    pub fn project_progress(&self, [subject, baseline]: [&Cell; 2], metric: &Metric) -> f64 {
        let round_count = subject.count_paired_rounds(baseline);
        let pairs = subject.pair_trial_values(baseline, metric.name).into_iter();
        let log_ratios: Vec<_> = pairs
            .map(|(value, baseline_value)| compute_log_ratio(value, baseline_value))
            .collect();
        let compute_median = |values| Some(Estimate::from_order_statistics(values, None)?.value);
        let project = || {
            let median = compute_median(log_ratios.clone())?;
            let deviation = compute_median(
                log_ratios
                    .iter()
                    .map(|value| (value - median).abs())
                    .collect(),
            )?;
            let log_margin = self.get_margin(metric).ln_1p();
            let max_half_width = match median.abs() > log_margin {
                true => median.abs(),
                false => log_margin - median.abs(),
            };
            let required_count = (HALF_WIDTH_DEVIATIONS * deviation / max_half_width).powi(2);
            let next_count = self.find_next_analysis(round_count)? as f64;
            let progress = (next_count - round_count as f64)
                / (required_count.max(next_count) - round_count as f64);
            Some(progress.max(MIN_PROGRESS))
        };
        project()
            .filter(|_| round_count >= self.case.min_rounds)
            .unwrap_or(1.0)
    }

    /// Whether the primary value of `cell` is an obvious difference from, and worse than, that of every other cell.
    pub fn is_far_behind(&self, cell: &Cell) -> bool {
        let metric = self.get_primary_metric();
        let get_cost = |cell: &Cell| {
            let value = cell.estimate_median(metric.name)?.value;
            Some(if metric.is_higher_better() {
                1.0 / value
            } else {
                value
            })
        };
        let others = self
            .cells
            .iter()
            .filter(|other| other.subject != cell.subject);
        let max_other_cost = others.filter_map(get_cost).reduce(f64::max);
        get_cost(cell)
            .zip(max_other_cost)
            .is_some_and(|(cost, other_cost)| cost >= LARGE_EFFECT_MIN_RATIO * other_cost)
    }

    /// The comparison at which a default run of only `subject` and `baseline` would have stopped, if
    /// `metric` were its only metric with a verdict.
    ///
    /// Calibration runs many subjects with known true ratios in one set of rounds, and evaluates each
    /// pair separately with this function.
    pub fn replay_comparison(
        &self,
        subject: &Cell,
        baseline: &Cell,
        metric: &Metric,
    ) -> Option<Comparison> {
        let max_rounds = self.case.max_rounds;
        let planned_count =
            (self.interim_analyses).partition_point(|analysis| analysis.round_count <= max_rounds);
        let mut latest = None;
        for analysis_count in 1..=planned_count {
            let analyses = &self.interim_analyses[..analysis_count];
            latest = self.compare_at_analysis(analyses, [subject, baseline], metric, Some);
            if latest.is_some_and(|comparison| {
                self.project_outlook(&comparison, metric, max_rounds) <= Outlook::Futile
            }) {
                break;
            }
        }
        latest
    }
}
