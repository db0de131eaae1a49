//! The gate of `--fail-on worse`. It is computed only from run files, so resuming a run does not change
//! it. It passes only if the subjects were compared and no `worse` verdict remains unrefuted.

use indexmap::IndexMap;
use itertools::Itertools;

use crate::metric::{MISSED, RESPONSE_SIZE};
use crate::statistics::Interval;
use crate::{
    CaseResults, Cell, CellStatus, Metric, MetricName, RunPlan, Summary, UnequalWork,
    UnsupportedKind, Verdict,
};

/// The gate's status of one comparison, in ascending order of severity. The maximum over a run
/// determines the [`GateOutcome`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GateStatus {
    /// The case has no verdict for a metric that `--metric` names.
    Unmeasured,
    /// The baseline's build does not contain the job.
    NewJob,
    /// The runtime cannot run the case, for this reason, and other subjects were compared in that case.
    Skipped(String),
    /// The subject is shown not to be worse by more than the margin.
    Passed,
    /// Worse in the original run, and passed in the confirmation run.
    Refuted,
    /// A secondary metric that `--metric` does not name is neither passed nor worse. The gate passes.
    SecondaryUndecided,
    /// The subject may be worse by more than the margin.
    Undecided,
    /// Worse in one of the two runs, and undecided in the other.
    Unconfirmed,
    /// A required comparison was not possible, for this reason.
    NotCompared(String),
    /// The subject is worse than its baseline.
    Worse,
}

/// The gate's result for one subject against its baseline, in one metric of one case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GateComparison {
    /// The case's name.
    pub case: String,
    /// The subject's name.
    pub subject: String,
    /// The metric's name. `None` if the pair could not be compared in any metric.
    pub metric: Option<String>,
    /// The status of the comparison.
    pub status: GateStatus,
}

impl GateComparison {
    fn needs_confirmation(&self) -> bool {
        matches!(self.status, GateStatus::Undecided | GateStatus::Worse)
            || self.has_invalid_metric()
    }

    /// Whether a validity check prevented the comparison. Its cause may be temporary.
    fn has_invalid_metric(&self) -> bool {
        matches!(self.status, GateStatus::NotCompared(_)) && self.metric.is_some()
    }

    fn get_key(&self) -> (&str, &str, Option<&str>) {
        (&self.case, &self.subject, self.metric.as_deref())
    }
}

/// The gate's results for every subject of a run. Scenarios are excluded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gate {
    /// The comparisons in plan order.
    pub comparisons: Vec<GateComparison>,
    /// Whether a trial crashed, hung or computed a wrong result.
    pub has_failed_cell: bool,
}

impl Gate {
    /// Evaluates the gate on one run.
    pub fn from_summary(summary: &Summary) -> Self {
        // `--against` splits a case by runtime. Its parts are evaluated as one group.
        let mut groups: IndexMap<_, Vec<GateComparison>> = IndexMap::new();
        for results in &summary.cases {
            if results.case.scenario.is_some() {
                continue;
            }
            let group = groups.entry(results.case.get_workload_key()).or_default();
            // The baseline is skipped unless it is the only subject, which is reported as not compared.
            for subject in results.cells.iter().skip(1.min(results.cells.len() - 1)) {
                group.extend(evaluate_subject(
                    results,
                    subject,
                    &summary.plan.options.metric,
                ));
            }
        }
        for group in groups.values_mut() {
            let is_nothing_compared = group.iter().all(|comparison| {
                matches!(
                    comparison.status,
                    GateStatus::Skipped(_) | GateStatus::Unmeasured
                )
            });
            for comparison in group {
                if is_nothing_compared && let GateStatus::Skipped(reason) = &comparison.status {
                    comparison.status = GateStatus::NotCompared(reason.clone());
                }
            }
        }
        let mut statuses = summary.iter_statuses();
        Self {
            comparisons: groups.into_values().flatten().collect(),
            has_failed_cell: statuses.any(|status| matches!(status, CellStatus::Failed(_))),
        }
    }

    /// The plan of the confirmation run for `summary`. `None` if the gate is decided without one.
    pub fn plan_confirmation(&self, summary: &Summary) -> Option<RunPlan> {
        let mut plan = summary.plan.clone();
        plan.retain_cases(|case| {
            let mut comparisons = self.comparisons.iter();
            comparisons
                .any(|comparison| comparison.needs_confirmation() && comparison.case == case.name)
        });
        plan.title += ", confirmation";
        plan.options.seed = Some(!plan.options.get_seed());
        plan.options.fail_on = None;
        plan.options.challenge = false;
        plan.sensitivity_checks.clear();
        plan.extension = None;
        for case in &mut plan.cases {
            case.sensitivity_factors.clear();
            case.design = None;
        }
        if let Some(aa_test) = &mut plan.aa_test {
            aa_test.case.design = None;
        }
        plan.original_run_id = Some(summary.id.clone());
        (!plan.cases.is_empty() && !self.has_failed_cell).then_some(plan)
    }

    /// Merges the results of the `confirmation` run.
    ///
    /// Only `Worse` in both runs fails the gate, so that false positives do not accumulate over many
    /// comparisons. A pass in the confirmation run is sufficient to pass a comparison.
    pub fn apply_confirmation(&mut self, confirmation: &Self) {
        use GateStatus::{Passed, Refuted, SecondaryUndecided, Unconfirmed, Undecided, Worse};
        self.has_failed_cell |= confirmation.has_failed_cell;
        let confirmation_statuses: IndexMap<_, _> = confirmation
            .comparisons
            .iter()
            .map(|comparison| (comparison.get_key(), &comparison.status))
            .collect();
        for comparison in &mut self.comparisons {
            let confirmation_status = confirmation_statuses.get(&comparison.get_key()).copied();
            comparison.status = match (&comparison.status, confirmation_status) {
                (_, Some(Worse)) if comparison.has_invalid_metric() => Unconfirmed,
                (_, Some(status)) if comparison.has_invalid_metric() => status.clone(),
                (Worse, Some(Worse)) => Worse,
                (Worse, Some(Passed)) => Refuted,
                (Undecided | SecondaryUndecided, Some(Passed)) => Passed,
                (Worse, _) | (Undecided | SecondaryUndecided, Some(Worse)) => Unconfirmed,
                _ => continue,
            };
        }
    }

    /// The most severe status. `None` if there are no comparisons.
    pub fn find_worst_status(&self) -> Option<&GateStatus> {
        self.comparisons
            .iter()
            .map(|comparison| &comparison.status)
            .max()
    }

    /// The final outcome. Call [`apply_confirmation`](Self::apply_confirmation) first if
    /// [`plan_confirmation`](Self::plan_confirmation) returned a plan.
    pub fn get_outcome(&self) -> GateOutcome {
        match self.find_worst_status() {
            _ if self.has_failed_cell => GateOutcome::CellFailed,
            Some(GateStatus::Worse) => GateOutcome::Regressed,
            Some(GateStatus::NotCompared(_)) => GateOutcome::NotCompared,
            Some(GateStatus::Undecided | GateStatus::Unconfirmed) => GateOutcome::Undecided,
            Some(GateStatus::Passed | GateStatus::Refuted | GateStatus::SecondaryUndecided) => {
                GateOutcome::Passed
            }
            Some(GateStatus::Unmeasured | GateStatus::NewJob | GateStatus::Skipped(_)) | None => {
                GateOutcome::NothingCompared
            }
        }
    }
}

/// The final outcome of a gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GateOutcome {
    /// No comparison is worse, and every required comparison passed.
    Passed,
    /// A comparison was worse in both the original and the confirmation run.
    Regressed,
    /// A trial crashed, hung or computed a wrong result.
    CellFailed,
    /// A required comparison neither passed nor was confirmed as worse.
    Undecided,
    /// A required comparison was not possible.
    NotCompared,
    /// The run has only scenarios and new jobs.
    NothingCompared,
}

/// Compares `subject` with its baseline in `required_metrics`, or if that is empty in each metric that
/// gets a verdict. A server is always also compared in its failed requests.
fn evaluate_subject(
    results: &CaseResults,
    subject: &Cell,
    required_metrics: &[String],
) -> Vec<GateComparison> {
    let case = &results.case;
    let create_comparison = |metric: Option<&str>, status| GateComparison {
        case: case.name.clone(),
        subject: subject.subject.clone(),
        metric: metric.map(Into::into),
        status,
    };
    let is_required = |name: MetricName| {
        (required_metrics.iter())
            .any(|input| MetricName::resolve_input(input, [name, name.split_request().0]).is_some())
    };
    let selected_metrics = case
        .iter_verdict_metrics()
        .filter(|&name| required_metrics.is_empty() || is_required(name))
        .chain(case.is_server_case().then_some(MISSED))
        .collect_vec();
    let mut comparisons = required_metrics
        .iter()
        .filter(|input| {
            MetricName::resolve_input(
                input,
                selected_metrics
                    .iter()
                    .flat_map(|&name| [name, name.split_request().0]),
            )
            .is_none()
        })
        .map(|input| create_comparison(Some(input), GateStatus::Unmeasured))
        .collect_vec();
    if !selected_metrics.is_empty()
        && let Some(status) = find_incomparable_status(results, subject)
    {
        comparisons.push(create_comparison(None, status));
        return comparisons;
    }
    for name in selected_metrics {
        let mut status = match results
            .iter_verdict_metrics()
            .find(|metric| metric.name == name)
        {
            Some(metric) => evaluate_metric(results, subject, metric),
            None => evaluate_failures(results, subject),
        };
        if status == GateStatus::Undecided {
            if name != case.primary_metric && !is_required(name) {
                status = GateStatus::SecondaryUndecided;
            } else if let Some(reason) = find_invalid_reason(results, subject, name) {
                status = GateStatus::NotCompared(reason);
            }
        }
        comparisons.push(create_comparison(Some(name.as_str()), status));
    }
    comparisons
}

/// The status of `subject` if it cannot be compared with its baseline in any metric.
fn find_incomparable_status(results: &CaseResults, subject: &Cell) -> Option<GateStatus> {
    let baseline = &results.cells[0];
    let baseline_name = &baseline.subject;
    let get_kind = |cell: &Cell| Some(results.case.unsupported_reasons.get(&cell.subject)?.kind);
    let reason = match [subject, baseline].map(|cell| results.get_status(cell)) {
        _ if subject.subject == *baseline_name => format!(
            "--fail-on needs a baseline, but only {baseline_name} was run; pass --against or two --runtime values"
        ),
        [CellStatus::Unsupported(reason), _]
            if get_kind(subject) == Some(UnsupportedKind::Inherent) =>
        {
            return Some(GateStatus::Skipped(reason));
        }
        [CellStatus::Unsupported(reason), _] => reason,
        _ if get_kind(baseline) == Some(UnsupportedKind::MissingJob) => {
            return Some(GateStatus::NewJob);
        }
        [_, CellStatus::Unsupported(reason)] => {
            format!("its baseline, {baseline_name}, is unsupported: {reason}")
        }
        _ if results.find_unequal_work(subject, baseline, results.case.primary_metric)
            == Some(UnequalWork::EmptyResponses) =>
        {
            let [empty_name, other_name] = match subject.get_value(RESPONSE_SIZE) == Some(0.0) {
                true => [&subject.subject, baseline_name],
                false => [baseline_name, &subject.subject],
            };
            format!("{empty_name} responds with an empty body, and {other_name} does not")
        }
        _ => return None,
    };
    Some(GateStatus::NotCompared(reason))
}

/// The reason why `metric` of `subject` or of its baseline fails a validity check. Always `None` in formats
/// 1 and 2, which keep their gate's outcome.
fn find_invalid_reason(
    results: &CaseResults,
    subject: &Cell,
    metric: MetricName,
) -> Option<String> {
    let mut cells = [subject, &results.cells[0]]
        .into_iter()
        .filter(|_| results.has_current_format());
    cells.find_map(|cell| {
        let reason = results.find_failed_check(cell, metric)?.format_reason(cell);
        Some(format!(
            "the {metric} of {} is invalid: {reason}",
            cell.subject
        ))
    })
}

/// The status of the failed requests of `subject`. It also applies if they made the cell invalid.
fn evaluate_failures(results: &CaseResults, subject: &Cell) -> GateStatus {
    let baseline = &results.cells[0];
    match results.find_unequal_work(subject, baseline, results.case.primary_metric) {
        _ if subject.count_rounds().min(baseline.count_rounds()) == 0 => GateStatus::Undecided,
        Some(UnequalWork::SubjectFailsMore(excess)) if excess.is_recurrent() => GateStatus::Worse,
        Some(UnequalWork::SubjectFailsMore(_)) => GateStatus::Undecided,
        _ => GateStatus::Passed,
    }
}

fn evaluate_metric(results: &CaseResults, subject: &Cell, metric: &Metric) -> GateStatus {
    let baseline = &results.cells[0];
    // If both values are censored in the worse direction, as under starvation, the measured values are
    // compared. A subject that is starved for as long as its baseline has not regressed.
    let can_be_worse = |cell| {
        let censoring = results.find_censoring(cell, metric.name);
        censoring.is_some_and(|censoring| !censoring.can_be_better(metric))
    };
    let comparison = match can_be_worse(subject) && can_be_worse(baseline) {
        true => results.compare_measured_values(subject, baseline, metric),
        false => results.compare_with_censoring(subject, baseline, metric),
    };
    let Some(comparison) = comparison else {
        return GateStatus::Undecided;
    };
    let Some((verdict, Interval { low, high })) = comparison.verdict.zip(comparison.ratio.interval)
    else {
        return GateStatus::Undecided;
    };
    let worst_ratio = match metric.is_higher_better() {
        true => 1.0 / low,
        false => high,
    };
    // The server that fails more requests does less work, so its value is no evidence in its favour.
    match (
        verdict,
        results.find_unequal_work(subject, baseline, metric.name),
    ) {
        (Verdict::Worse, Some(UnequalWork::BaselineFailsMore(_))) => GateStatus::Undecided,
        (Verdict::Worse, _) => GateStatus::Worse,
        (_, Some(UnequalWork::SubjectFailsMore(_))) => GateStatus::Undecided,
        // The interval of the median does not cover a second mode in which the subject was worse.
        (Verdict::Inconclusive, _) if comparison.bimodal_worse_count > Some(0) => {
            GateStatus::Undecided
        }
        _ if worst_ratio <= 1.0 + results.get_margin(metric) => GateStatus::Passed,
        _ => GateStatus::Undecided,
    }
}
