//! The trials of one case, grouped by subject, with each cell's status. The scheduler and the report
//! both use this type, so they work from the same values.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use itertools::Itertools;

use crate::metric::{MAX, MISSED};
use crate::statistics::{Estimate, InterimAnalysis, plan_sequential_test};
use crate::storage::{format_1, format_2};
use crate::{
    Cell, CellStatus, Censoring, InvalidState, Metric, MetricDirection, MetricName, PlannedCase,
    RunPlan, SensitivityFactor, Trial, TrialOutcome, ValidityCheck,
};

/// The factor by which the margin of a tail latency exceeds the run's margin.
const TAIL_MARGIN_MULTIPLIER: f64 = 2.0;

/// The analysis of one case's trials.
#[derive(Clone, Debug)]
pub struct CaseResults {
    /// The case as planned.
    pub case: PlannedCase,
    /// One cell for each subject, in plan order. The first is the baseline.
    pub cells: Vec<Cell>,
    /// The planned interim analyses.
    pub interim_analyses: Vec<InterimAnalysis>,
    /// Whether verdicts are suppressed, because the run's A/A test found a difference.
    pub has_failed_aa_test: bool,
    /// The results of the case's sensitivity checks.
    pub sensitivity_results: Vec<SensitivityResult>,
    /// A run in an earlier format keeps its original values and intervals, so that citations of it remain
    /// correct.
    pub(crate) format: u32,
    /// The run's margin, as a fraction.
    margin: f64,
    metrics: Arc<[Metric]>,
    /// The index of the primary metric in `metrics`.
    primary_index: usize,
    /// The run's elapsed time at the end of the first `ok` trial.
    first_trial_seconds: Option<f64>,
    /// The run's elapsed time at the end of the latest `ok` trial.
    last_trial_seconds: Option<f64>,
    /// The log ratios of pooled percentiles. Each takes milliseconds, and a report reads it many times.
    pooled_ratio_cache: Arc<Mutex<HashMap<PooledRatioKey, Option<Estimate>>>>,
}

/// The results of one [`SensitivityCheck`](crate::SensitivityCheck).
#[derive(Clone, Debug)]
pub struct SensitivityResult {
    /// The factor that was changed.
    pub factor: SensitivityFactor,
    /// Whether the check included controls, to confirm a change.
    pub is_confirmation: bool,
    /// The analysis of the check's trials.
    pub results: CaseResults,
}

/// Identifies a cached log ratio of pooled percentiles.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct PooledRatioKey {
    pub subject_name: String,
    pub baseline_name: String,
    pub metric_name: MetricName,
    pub analysis: InterimAnalysis,
}

impl CaseResults {
    /// Creates the results of `case`, without trials.
    ///
    /// # Panics
    /// If `plan` does not define the case's primary metric. The reader rejects such a plan.
    pub fn new(case: &PlannedCase, plan: &RunPlan) -> Self {
        let metrics: Arc<[Metric]> = plan.metrics.as_slice().into();
        let primary_index = metrics
            .iter()
            .position(|metric| metric.name == case.primary_metric)
            .expect("the plan must define the primary metric of each case");
        let create_cell =
            |name: &String| Cell::new(name.clone(), metrics.clone(), case.is_server_case());
        let interim_analyses = match plan.format {
            1 => format_1::plan_analyses(case),
            2 => format_2::plan_analyses(case),
            _ => plan_sequential_test(case.max_rounds, plan.options.quick),
        };
        Self {
            case: case.clone(),
            cells: case.subjects.iter().map(create_cell).collect(),
            interim_analyses,
            has_failed_aa_test: false,
            sensitivity_results: Vec::new(),
            format: plan.format,
            margin: plan.options.get_margin_fraction(),
            metrics,
            primary_index,
            first_trial_seconds: None,
            last_trial_seconds: None,
            pooled_ratio_cache: Arc::default(),
        }
    }

    pub(crate) fn has_current_format(&self) -> bool {
        !matches!(self.format, 1 | 2)
    }

    /// The number of rounds that the first interval needs.
    pub fn compute_min_round_count(&self) -> usize {
        match self.has_current_format() {
            true => self.interim_analyses[0].round_count,
            false => format_2::compute_min_round_count(self.cells.len()),
        }
    }

    /// The round count of the first interim analysis after `round_count` rounds, if there is one.
    pub fn find_next_analysis(&self, round_count: usize) -> Option<usize> {
        let mut counts = self
            .interim_analyses
            .iter()
            .map(|analysis| analysis.round_count);
        counts.find(|&count| count > round_count)
    }

    /// The metric that ranks the subjects.
    pub fn get_primary_metric(&self) -> &Metric {
        &self.metrics[self.primary_index]
    }

    /// The metrics that get verdicts, starting with the primary metric.
    pub fn iter_verdict_metrics(&self) -> impl Iterator<Item = &Metric> {
        self.case
            .iter_verdict_metrics()
            .filter_map(|name| self.find_metric(name))
    }

    /// The smallest relevant difference in `metric`, as a fraction.
    pub fn get_margin(&self, metric: &Metric) -> f64 {
        match metric.direction {
            MetricDirection::LowerTail => TAIL_MARGIN_MULTIPLIER * self.margin,
            _ => self.margin,
        }
    }

    /// Every metric of the plan, in display order.
    pub fn metrics(&self) -> &[Metric] {
        &self.metrics
    }

    /// The plan's description of the metric `name`.
    pub fn find_metric(&self, name: MetricName) -> Option<&Metric> {
        self.metrics.iter().find(|metric| metric.name == name)
    }

    /// Adds `trial` to its subject's cell, unless an earlier trial of that cell was not `ok`.
    pub fn add_trial(&mut self, trial: &Trial) {
        let mut active_cells = self
            .cells
            .iter_mut()
            .filter(|cell| cell.terminal_status.is_none());
        let Some(cell) = active_cells.find(|cell| cell.subject == trial.subject) else {
            return;
        };
        cell.add_trial(trial);
        self.pooled_ratio_cache = Arc::default();
        if let TrialOutcome::Ok { .. } = trial.outcome {
            self.first_trial_seconds
                .get_or_insert(trial.elapsed_seconds);
            self.last_trial_seconds = Some(trial.elapsed_seconds);
        }
    }

    /// The cell of the subject named `subject_name`, if the case includes that subject.
    pub fn find_cell(&self, subject_name: &str) -> Option<&Cell> {
        self.cells.iter().find(|cell| cell.subject == subject_name)
    }

    /// Whether `cell` can be ranked by the primary metric, and the reason if it cannot.
    pub fn get_status(&self, cell: &Cell) -> CellStatus {
        self.get_metric_status(cell, self.case.primary_metric)
    }

    /// Whether `cell` can be ranked by `metric`, and the reason if it cannot. A latency metric can be invalid
    /// in a cell that is otherwise `ok`.
    pub fn get_metric_status(&self, cell: &Cell, metric: MetricName) -> CellStatus {
        if let Some(status) = &cell.terminal_status {
            return status.clone();
        }
        if let Some(unsupported) = self.case.unsupported_reasons.get(&cell.subject) {
            return CellStatus::Unsupported(unsupported.reason.clone());
        }
        if cell.count_rounds() == 0 {
            let reason = "the run ended before it was measured";
            return CellStatus::Invalid(InvalidState::Other, reason.into());
        }
        match self.find_failed_check(cell, metric) {
            // Format 1 reported the reason of every failed check.
            Some(check) if self.format == 1 => {
                let mut reasons = self
                    .iter_failed_checks(cell)
                    .map(|check| check.format_reason(cell));
                CellStatus::Invalid(check.state, reasons.join("; "))
            }
            Some(check) => CellStatus::Invalid(check.state, check.format_reason(cell)),
            None if !cell.has_value(self.case.primary_metric) => {
                let label = &self.get_primary_metric().label;
                let reason =
                    format!("a trial had too few samples for its {label}; make the trial longer");
                CellStatus::Invalid(InvalidState::Other, reason)
            }
            None => CellStatus::Ok,
        }
    }

    /// Whether the status of `cell` is `ok`.
    pub(crate) fn is_valid(&self, cell: &Cell) -> bool {
        self.get_status(cell) == CellStatus::Ok
    }

    fn iter_failed_checks(&self, cell: &Cell) -> impl Iterator<Item = &ValidityCheck> {
        let checks = self.case.validity_checks.iter();
        checks.filter(|check| check.is_failed_by(cell))
    }

    /// `None` unless `cell` fails a validity check that applies to `metric` or to the primary metric.
    /// Otherwise the root cause among all checks that it fails: the first that proves overload, or else the
    /// first in plan order.
    pub(crate) fn find_failed_check(
        &self,
        cell: &Cell,
        metric: MetricName,
    ) -> Option<&ValidityCheck> {
        self.case.validity_checks.iter().find(|check| {
            (check.is_applicable_to(metric) || check.is_applicable_to(self.case.primary_metric))
                && check.is_failed_by(cell)
        })?;
        self.iter_failed_checks(cell)
            .find_or_first(|check| check.is_proof_of_overload(cell))
    }

    /// The rule that censors the value of `metric` in `cell`, if one applies.
    pub fn find_censoring(&self, cell: &Cell, metric: MetricName) -> Option<&Censoring> {
        let get_trigger_value = |trigger_metric: MetricName| match trigger_metric {
            // A median over trials is censored only if the median trial had starved operations.
            MISSED if !cell.is_pooled(metric) && metric != MAX => {
                Some(cell.estimate_median(trigger_metric)?.value)
            }
            _ => cell.get_value(trigger_metric),
        };
        self.case.censoring_rules.iter().find(|rule| {
            rule.metric == metric
                && get_trigger_value(rule.trigger_metric)
                    .is_some_and(|value| value >= rule.threshold)
        })
    }

    /// The time between the ends of the first and the last `ok` trial. `None` if there is no such trial.
    pub fn get_time_span_seconds(&self) -> Option<f64> {
        Some(self.last_trial_seconds? - self.first_trial_seconds?)
    }

    /// Adds `cell` as a further subject, or replaces the cell of the same subject.
    pub(crate) fn insert_cell(&mut self, cell: Cell) {
        self.pooled_ratio_cache = Arc::default();
        match self
            .cells
            .iter_mut()
            .find(|other| other.subject == cell.subject)
        {
            Some(other) => *other = cell,
            None => self.cells.push(cell),
        }
    }

    /// The cached log ratio for `key`. Calls `compute_ratio` on a cache miss.
    pub(crate) fn get_or_compute_pooled_ratio(
        &self,
        key: PooledRatioKey,
        compute_ratio: impl FnOnce() -> Option<Estimate>,
    ) -> Option<Estimate> {
        let mut cache = self
            .pooled_ratio_cache
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        *cache.entry(key).or_insert_with(compute_ratio)
    }
}
