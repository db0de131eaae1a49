//! One cell compared with a baseline. Every output reads values and verdicts through [`CellView`],
//! so that all outputs agree.

use runoff_results::metric::{CAPACITY, TIME_PER_OP};
use runoff_results::statistics::Estimate;
use runoff_results::{
    CaseResults, Cell, CellStatus, Censoring, CensoringCause, CensoringDirection, Comparison,
    InvalidState, Metric, MetricName, UnequalWork, Verdict,
};

use super::formatting::{self, MISSING_VALUE, format_factor};
use super::unequal_work;

/// One cell of a case and its baseline, in one of the case's judged metrics.
#[derive(Clone)]
pub(crate) struct CellView<'a> {
    pub results: &'a CaseResults,
    pub cell: &'a Cell,
    pub baseline: &'a Cell,
    pub metric: &'a Metric,
    /// The status of `cell` in `metric`.
    pub status: CellStatus,
    pub(super) baseline_status: CellStatus,
    /// The estimate of `metric`, if that is valid.
    pub estimate: Option<Estimate>,
    pub comparison: Option<Comparison>,
}

impl<'a> CellView<'a> {
    /// A view of each cell against the case's planned baseline, in the primary metric.
    pub fn list_cells(results: &'a CaseResults) -> Vec<Self> {
        Self::list_cells_against(results, None)
    }

    /// A view of each cell against `baseline_name`, in the primary metric. Falls back to the planned
    /// baseline if the case has no such subject.
    pub fn list_cells_against(results: &'a CaseResults, baseline_name: Option<&str>) -> Vec<Self> {
        let requested = baseline_name.and_then(|name| results.find_cell(name));
        let Some(baseline) = requested.or(results.cells.first()) else {
            return Vec::new();
        };
        Self::list_cells_in_metric(results, baseline, results.get_primary_metric())
    }

    fn list_cells_in_metric(
        results: &'a CaseResults,
        baseline: &'a Cell,
        metric: &'a Metric,
    ) -> Vec<Self> {
        let baseline_status = results.get_metric_status(baseline, metric.name);
        let build_view = |cell: &'a Cell| {
            let status = results.get_metric_status(cell, metric.name);
            let mut view = Self {
                results,
                cell,
                baseline,
                metric,
                estimate: results
                    .estimate_value(cell, metric.name)
                    .filter(|_| status == CellStatus::Ok),
                status,
                baseline_status: baseline_status.clone(),
                comparison: None,
            };
            view.comparison = view.compare_metric(metric);
            view
        };
        results.cells.iter().map(build_view).collect()
    }

    /// For each judged metric of the case, its cells against the baseline of `views`, which must
    /// contain every cell.
    pub fn expand_judged_metrics(views: &[Self]) -> Vec<Vec<Self>> {
        let Some(first) = views.first() else {
            return Vec::new();
        };
        // A comparison is expensive, so `views` is reused for its own metric.
        let list_views = |metric: &'a Metric| match metric.name == first.metric.name {
            true => views.to_vec(),
            false => Self::list_cells_in_metric(first.results, first.baseline, metric),
        };
        first
            .results
            .iter_verdict_metrics()
            .map(list_views)
            .collect()
    }

    /// How the estimate combines trials: `median`, or `all trials` for a pooled metric.
    pub fn get_statistic_name(&self) -> &'static str {
        let is_pooled = self
            .results
            .cells
            .iter()
            .any(|cell| cell.is_pooled(self.metric.name));
        if is_pooled { "all trials" } else { "median" }
    }

    /// The metric's label: `time per task`.
    pub fn format_metric_label(&self) -> String {
        formatting::format_metric_label(&self.results.case, self.metric)
    }

    /// The metric's label and direction: `time per task, lower is better`.
    pub fn describe_metric(&self) -> String {
        formatting::describe_metric(&self.results.case, self.metric)
    }

    pub fn get_name(&self) -> &'a str {
        &self.cell.subject
    }

    pub fn is_valid(&self) -> bool {
        self.status == CellStatus::Ok
    }

    /// The cell's status in `metric`, which may be another than the view's own.
    pub fn get_metric_status(&self, metric: MetricName) -> CellStatus {
        match metric == self.metric.name {
            true => self.status.clone(),
            false => self.results.get_metric_status(self.cell, metric),
        }
    }

    pub fn is_metric_valid(&self, metric: MetricName) -> bool {
        self.get_metric_status(metric) == CellStatus::Ok
    }

    /// The cell's value of `metric`, valid or not. Its quotient with the baseline's is their ratio.
    pub fn estimate_value(&self, metric: MetricName) -> Option<Estimate> {
        self.results.estimate_value(self.cell, metric)
    }

    pub fn is_baseline(&self) -> bool {
        self.cell.subject == self.baseline.subject
    }

    /// The comparison with the baseline in `metric`, if both cells are valid in it.
    pub fn compare_metric(&self, metric: &Metric) -> Option<Comparison> {
        let baseline_status = self.results.get_metric_status(self.baseline, metric.name);
        if !self.is_metric_valid(metric.name) || baseline_status != CellStatus::Ok {
            return None;
        }
        self.results.compare_cells(self.cell, self.baseline, metric)
    }

    pub fn get_verdict(&self) -> Option<Verdict> {
        self.comparison?.verdict
    }

    pub fn is_better_or_worse(&self) -> bool {
        matches!(self.get_verdict(), Some(Verdict::Better | Verdict::Worse))
    }

    /// The rule that censors this cell's value, if one applies.
    pub fn find_censoring(&self) -> Option<&'a Censoring> {
        self.results.find_censoring(self.cell, self.metric.name)
    }

    pub(super) fn find_baseline_censoring(&self) -> Option<&'a Censoring> {
        self.results.find_censoring(self.baseline, self.metric.name)
    }

    /// Whether the value of the cell or of the baseline is censored.
    pub fn has_censored_ratio(&self) -> bool {
        self.find_censoring().is_some() || self.find_baseline_censoring().is_some()
    }

    /// Whether the cell or the baseline is invalid or censored because of the load generator.
    pub fn is_generator_limited(&self) -> bool {
        let mut states = [&self.status, &self.baseline_status]
            .into_iter()
            .filter_map(CellStatus::get_invalid_state);
        let mut rules = self
            .find_censoring()
            .into_iter()
            .chain(self.find_baseline_censoring());
        states.any(|state| state == InvalidState::GeneratorLimited)
            || rules.any(|rule| rule.cause == CensoringCause::GeneratorLimited)
    }

    /// Why the cell and the baseline did not do the same work, if they did not.
    pub fn find_unequal_work(&self) -> Option<UnequalWork> {
        self.results
            .find_unequal_work(self.cell, self.baseline, self.metric.name)
    }

    /// How the cell's work differs from the baseline's, if it does.
    pub fn describe_work_difference(&self) -> Option<String> {
        unequal_work::describe_difference(self.results, self.cell, self.baseline, self.metric.name)
    }

    /// [`Self::format_estimate`], preceded by the cause of censoring: `starved, at least 40.0 ms`.
    pub fn format_estimate_with_cause(&self) -> String {
        match self.find_censoring().filter(|_| self.is_valid()) {
            Some(censoring) => format!("{}, {}", censoring.cause, self.format_estimate()),
            None => self.format_estimate(),
        }
    }

    /// The cell's estimate, with its fraction of failed requests if that is not zero.
    pub fn format_estimate(&self) -> String {
        match self.estimate {
            None => MISSING_VALUE.into(),
            Some(estimate) if self.metric.name == CAPACITY && estimate.value == 0.0 => {
                "not met".into()
            }
            Some(estimate) => self.format_with_failures(self.cell, estimate.value),
        }
    }

    /// The baseline's estimate, with its fraction of failed requests if that is not zero.
    pub fn format_baseline_estimate(&self) -> String {
        let estimate = self
            .results
            .estimate_value(self.baseline, self.metric.name)
            .filter(|_| self.baseline_status == CellStatus::Ok);
        estimate.map_or(MISSING_VALUE.into(), |estimate| {
            self.format_with_failures(self.baseline, estimate.value)
        })
    }

    /// `52.1 µs`, or `52.1 µs (0.800% failed)` if `cell` failed any request.
    fn format_with_failures(&self, cell: &Cell, value: f64) -> String {
        let text = self.format_cell_value(cell, self.metric, value);
        match unequal_work::format_failures(self.results, cell) {
            Some(failures) => format!("{text} ({failures})"),
            None => text,
        }
    }

    /// Formats this cell's `value` of `metric`, with `at least` or `at most` if it is censored.
    pub fn format_metric_value(&self, metric: &Metric, value: f64) -> String {
        self.format_cell_value(self.cell, metric, value)
    }

    fn format_cell_value(&self, cell: &Cell, metric: &Metric, value: f64) -> String {
        let text = formatting::format_value(value, metric.unit);
        match self
            .results
            .find_censoring(cell, metric.name)
            .map(|censoring| censoring.direction)
        {
            Some(CensoringDirection::AtLeast) => format!("at least {text}"),
            Some(CensoringDirection::AtMost) => format!("at most {text}"),
            None => text,
        }
    }

    /// [`Self::format_estimate`] for a valid cell, and [`Self::format_state`] for any other.
    pub fn format_estimate_or_state(&self) -> String {
        if self.is_valid() {
            self.format_estimate()
        } else {
            self.format_state()
        }
    }

    /// The comparison to display. `None` for the baseline itself and for a scenario's single trial.
    pub fn get_displayed_comparison(&self) -> Option<Comparison> {
        self.comparison
            .filter(|_| !self.is_baseline() && self.results.case.scenario.is_none())
    }

    /// The comparison, unless either value is censored or the two cells did unequal work.
    pub fn get_exact_comparison(&self) -> Option<Comparison> {
        self.comparison
            .filter(|_| !self.has_censored_ratio() && self.find_unequal_work().is_none())
    }

    /// `≥` or `≤` for a ratio with a censored numerator or denominator, and otherwise empty.
    pub fn get_censoring_sign(&self) -> &'static str {
        let rules = [self.find_censoring(), self.find_baseline_censoring()];
        match rules.map(|rule| Some(rule?.direction)) {
            [None, None] => "",
            [Some(CensoringDirection::AtLeast), _] | [None, Some(CensoringDirection::AtMost)] => {
                "≥"
            }
            [Some(CensoringDirection::AtMost), _] | [None, Some(CensoringDirection::AtLeast)] => {
                "≤"
            }
        }
    }

    /// The ratio to the baseline with its interval, or a scenario's ratio to its ideal time.
    pub fn format_ratio(&self) -> String {
        match self.get_displayed_comparison() {
            Some(comparison) => format!(
                "{}{}",
                self.get_censoring_sign(),
                formatting::format_ratio(comparison.ratio)
            ),
            None => self.format_ratio_to_ideal().unwrap_or_default(),
        }
    }

    fn format_ratio_to_ideal(&self) -> Option<String> {
        let ideal = self
            .results
            .case
            .scenario
            .as_ref()
            .filter(|_| self.is_valid())?;
        let measured_ns = self.estimate_value(TIME_PER_OP)?.value;
        (ideal.time_per_op_ns > 0.0).then(|| {
            format!(
                "{} ideal",
                format_factor(measured_ns / ideal.time_per_op_ns)
            )
        })
    }

    /// The number of rounds in the ratio, which ends at the last interim analysis. Without a ratio,
    /// the cell's own round count.
    pub fn count_rounds(&self) -> usize {
        self.get_displayed_comparison()
            .map_or(self.cell.count_rounds(), |comparison| {
                comparison.round_count
            })
    }
}
