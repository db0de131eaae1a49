//! The analysis of a whole run: its results by case, its noise floor, and the warnings that make it
//! not citable. Every output format is generated from a [`Summary`], so all formats agree.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use itertools::Itertools;

use crate::metric::{THROUGHPUT, TIME_PER_OP};
use crate::statistics::Estimate;
use crate::{
    CaseResults, Cell, CellStatus, Comparison, MIN_CITABLE_TIME_SPAN, Run, RunPlan, Timeline,
    Verdict,
};

/// A reason not to cite a run. It displays as the problem, followed by the fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunWarning {
    /// An executable was not optimised.
    DebugBuild,
    /// The run used `--quick`.
    Quick,
    /// The run was interrupted.
    Partial,
    /// A case has too few rounds for an interval.
    TooFewRounds,
    /// The same in a run of format 1 or 2, whose first interval needed more rounds.
    TooFewRoundsInEarlierFormat,
    /// A case's rounds span less than [`MIN_CITABLE_TIME_SPAN`].
    ShortTimeSpan,
    /// The run has no A/A test.
    MissingAaTest,
    /// The A/A test found a difference.
    FailedAaTest,
    /// No case has valid values for two subjects.
    NothingCompared,
}

/// These texts form the `warning` column of `summary.csv`, which must not change for a stored run.
impl fmt::Display for RunWarning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::DebugBuild => "It is a debug build. Build with --release.",
            Self::Quick => "It is a quick run. Run without --quick.",
            Self::Partial => "It is partial: it was cut short. Complete it with --resume.",
            Self::TooFewRounds => {
                "A case had fewer rounds than a verdict needs. Add rounds with `runoff extend`."
            }
            Self::TooFewRoundsInEarlierFormat => {
                "A case had fewer than the 12 rounds that a verdict needs, or 18 with over 14 contestants. Give a larger --budget, and no --rounds."
            }
            Self::NothingCompared => {
                "Nothing was compared: no case has sound figures for two contestants. Each cell gives its reason."
            }
            Self::MissingAaTest => "It has no self-race. Give --budget 2m or more.",
            Self::FailedAaTest => {
                "Its verdicts are withdrawn: a runtime beat itself in the self-race. See `runoff doctor`, and run again."
            }
            Self::ShortTimeSpan => {
                "A case's rounds took under a minute, so a passing disturbance could colour them \
                 all. Run a whole suite, or give --budget 2m or more."
            }
        })
    }
}

/// How a subject's throughput scales from one worker to several.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaling {
    /// The ratio to the throughput of one worker, paired by round.
    pub speed_up: Estimate,
    /// `speed_up` divided by the worker count. Linear scaling is 1.
    pub efficiency: Estimate,
}

/// The verdict counts of one subject against the baseline, over the cases of one job family and worker
/// count that both completed. There is no overall score.
#[derive(Clone, Debug, PartialEq)]
pub struct FamilyScore {
    /// The job family, such as `task`.
    pub family: String,
    /// The number of workers.
    pub worker_count: usize,
    /// The subject's name.
    pub subject: String,
    /// The number of cases with each verdict.
    pub verdict_counts: BTreeMap<Verdict, usize>,
}

/// Every case of a run with its results.
#[derive(Clone, Debug)]
pub struct Summary {
    /// A hash of the run's data.
    pub id: String,
    /// The ids that the run had before each of its extensions, oldest first.
    pub earlier_ids: Vec<String>,
    /// The plan, including the build and the machine.
    pub plan: RunPlan,
    /// The results of each case, in plan order.
    pub cases: Vec<CaseResults>,
    /// The ratio of the second copy to the first in the A/A test, which is the run's noise floor.
    pub aa_comparison: Option<Comparison>,
    /// The results of the traced trials.
    pub timelines: Vec<Timeline>,
    /// Whether the run was interrupted.
    pub partial: bool,
    /// The number of timed trials, including repeated ones.
    pub trial_count: usize,
    /// The run's elapsed time, excluding pauses.
    pub elapsed_seconds: f64,
}

impl Summary {
    /// Groups the trials of `run` by case.
    pub fn from_run(run: &Run) -> Self {
        let mut results_by_name = group_results_by_case(run);
        let aa_comparison = run.plan.aa_test.as_ref().and_then(|aa_test| {
            let results = results_by_name.get(&aa_test.case.name)?;
            results.compare_cells(
                results.cells.get(1)?,
                &results.cells[0],
                results.get_primary_metric(),
            )
        });
        let mut cases = run
            .plan
            .cases
            .iter()
            .filter_map(|case| results_by_name.remove(&case.name))
            .collect_vec();
        for results in &mut cases {
            results.has_failed_aa_test = has_difference(aa_comparison);
        }
        Self {
            id: run.id.clone(),
            earlier_ids: run.earlier_ids.clone(),
            plan: run.plan.clone(),
            cases,
            aa_comparison,
            timelines: run.timelines.clone(),
            partial: run.partial,
            trial_count: run.trials.len(),
            elapsed_seconds: run.elapsed_seconds,
        }
    }

    /// The reasons not to cite the run. Empty if it is citable.
    pub fn list_warnings(&self) -> Vec<RunWarning> {
        let ranked_cases = self
            .cases
            .iter()
            .filter(|results| results.case.scenario.is_none());
        let is_quick = self.plan.options.quick;
        // A run stops once it has lost every pair, and more rounds or more time would not help it.
        let has_lost_all_pairs = ranked_cases.clone().any(has_planned_pair)
            && ranked_cases.clone().all(has_nothing_to_decide);
        let lacks_rounds = !has_lost_all_pairs && ranked_cases.clone().any(has_too_few_rounds);
        let is_too_short = !has_lost_all_pairs && ranked_cases.clone().any(has_short_time_span);
        let is_complete =
            !(is_too_short || lacks_rounds || self.partial || is_quick || has_lost_all_pairs);
        let is_measured = ranked_cases
            .clone()
            .any(|results| results.get_time_span_seconds().is_some());
        let is_optimised = self
            .plan
            .subjects
            .iter()
            .filter_map(|subject| subject.build.as_ref())
            .chain([&self.plan.build])
            .all(|build| build.optimised);
        [
            (RunWarning::FailedAaTest, has_difference(self.aa_comparison)),
            (
                RunWarning::MissingAaTest,
                is_complete && is_measured && self.aa_comparison.is_none(),
            ),
            (
                RunWarning::NothingCompared,
                !self.partial && !ranked_cases.clone().any(has_compared_pair),
            ),
            (RunWarning::DebugBuild, !is_optimised),
            (RunWarning::Quick, is_quick),
            (RunWarning::Partial, self.partial),
            (
                match self.plan.format {
                    1 | 2 => RunWarning::TooFewRoundsInEarlierFormat,
                    _ => RunWarning::TooFewRounds,
                },
                lacks_rounds && !self.partial,
            ),
            (
                RunWarning::ShortTimeSpan,
                is_too_short && !lacks_rounds && !self.partial && !is_quick,
            ),
        ]
        .into_iter()
        .filter_map(|(warning, applies)| applies.then_some(warning))
        .collect()
    }

    /// The status of every cell.
    pub fn iter_statuses(&self) -> impl Iterator<Item = CellStatus> {
        let cases = self.cases.iter();
        cases.flat_map(|results| results.cells.iter().map(|cell| results.get_status(cell)))
    }

    /// The scaling of `cell` in `results`, if the run also has the same case with one worker.
    pub fn compute_scaling(&self, results: &CaseResults, cell: &Cell) -> Option<Scaling> {
        let case = &results.case;
        if case.worker_count == 1 || !matches!(case.primary_metric, TIME_PER_OP | THROUGHPUT) {
            return None;
        }
        let single_worker_results =
            self.cases.iter().find(|CaseResults { case: other, .. }| {
                other.subjects.contains(&cell.subject)
                    && other.worker_count == 1
                    && other.job == case.job
                    && other.runtime_filter == case.runtime_filter
                    // Some defaults grow with the workers.
                    && (other.parameters.iter().zip(&case.parameters)).all(|(other, parameter)| other.value == parameter.value || other.is_default && parameter.is_default)
            })?;
        let single_worker_cell = single_worker_results.find_cell(&cell.subject)?;
        let is_usable = |results: &CaseResults, cell| {
            results.is_valid(cell) && results.find_censoring(cell, THROUGHPUT).is_none()
        };
        if !is_usable(results, cell) || !is_usable(single_worker_results, single_worker_cell) {
            return None;
        }
        let single_worker_values: HashMap<_, _> = single_worker_cell
            .list_round_values(THROUGHPUT)
            .into_iter()
            .collect();
        let pairs = cell
            .list_round_values(THROUGHPUT)
            .into_iter()
            .filter_map(|(round, value)| Some((value, *single_worker_values.get(&round)?)))
            .collect_vec();
        let margin = results.get_margin(results.get_primary_metric());
        let speed_up =
            Comparison::from_pairs(&pairs, &results.interim_analyses, margin, true)?.ratio;
        Some(Scaling {
            speed_up,
            efficiency: speed_up.map(|ratio| ratio / case.worker_count as f64),
        })
    }

    /// The verdict counts against the subject `baseline_name`, in order of first occurrence in the plan.
    pub fn count_family_verdicts(&self, baseline_name: &str) -> Vec<FamilyScore> {
        let mut scores: Vec<FamilyScore> = Vec::new();
        for results in &self.cases {
            let case = &results.case;
            let Some(baseline) = results.find_cell(baseline_name) else {
                continue;
            };
            for cell in &results.cells {
                let comparison =
                    results.compare_cells(cell, baseline, results.get_primary_metric());
                let Some(verdict) = comparison.and_then(|comparison| comparison.verdict) else {
                    continue;
                };
                let existing_index = scores.iter().position(|score| {
                    score.family == case.get_family()
                        && score.worker_count == case.worker_count
                        && score.subject == cell.subject
                });
                let index = existing_index.unwrap_or_else(|| {
                    scores.push(FamilyScore {
                        family: case.get_family().into(),
                        worker_count: case.worker_count,
                        subject: cell.subject.clone(),
                        verdict_counts: BTreeMap::new(),
                    });
                    scores.len() - 1
                });
                *scores[index].verdict_counts.entry(verdict).or_default() += 1;
            }
        }
        scores
    }
}

/// The results of each case and of the A/A test, by case name. The results of a sensitivity check are
/// attached to its original case.
fn group_results_by_case(run: &Run) -> HashMap<&String, CaseResults> {
    let mut results_by_name: HashMap<_, _> = run
        .plan
        .iter_all_cases()
        .map(|(case, _)| (&case.name, CaseResults::new(case, &run.plan)))
        .collect();
    for trial in &run.trials {
        if let Some(results) = results_by_name.get_mut(&trial.case) {
            results.add_trial(trial);
        }
    }
    for counts in &run.counts {
        let Some(results) = results_by_name.get_mut(&counts.case) else {
            continue;
        };
        for cell in &mut results.cells {
            if cell.subject == counts.subject && cell.count_rounds() > 0 {
                cell.counts = Some(counts.clone());
            }
        }
    }
    for check in &run.plan.sensitivity_checks {
        if let Some(results) = results_by_name.remove(&check.case.name)
            && let Some(original) = results_by_name.get_mut(&check.original_case)
        {
            original.add_sensitivity_check(check, results);
        }
    }
    results_by_name
}

/// Whether `comparison` has the verdict `better` or `worse`.
fn has_difference(comparison: Option<Comparison>) -> bool {
    let verdict = comparison.and_then(|comparison| comparison.verdict);
    matches!(verdict, Some(Verdict::Better | Verdict::Worse))
}

/// Whether `cell` is unsupported, has failed, or fails a validity check of the primary metric.
fn is_excluded(results: &CaseResults, cell: &Cell) -> bool {
    match results.get_status(cell) {
        CellStatus::Ok => false,
        CellStatus::Invalid(..) => results
            .find_failed_check(cell, results.case.primary_metric)
            .is_some(),
        CellStatus::Unsupported(_) | CellStatus::Failed(_) => true,
    }
}

fn has_planned_pair(results: &CaseResults) -> bool {
    let case = &results.case;
    case.subjects
        .iter()
        .filter(|name| case.can_run(name))
        .count()
        >= 2
}

/// Whether too few cells of `results` remain for a comparison or an objective. It is false for formats 1
/// and 2, which keep their warnings.
fn has_nothing_to_decide(results: &CaseResults) -> bool {
    let remaining_cells = results
        .cells
        .iter()
        .filter(|cell| !is_excluded(results, cell));
    let required_count = if results.case.slo.is_some() { 1 } else { 2 };
    results.has_current_format() && remaining_cells.count() < required_count
}

fn has_too_few_rounds(results: &CaseResults) -> bool {
    let min_round_count = results.compute_min_round_count();
    // A cell that is dominated, or that failed a validity check, is decided and stops early by design.
    results.cells.iter().any(|cell| {
        cell.count_rounds() < min_round_count
            && !is_excluded(results, cell)
            && !results.is_dominated(cell)
    })
}

/// Whether `results` has a valid cell and spans less than [`MIN_CITABLE_TIME_SPAN`].
fn has_short_time_span(results: &CaseResults) -> bool {
    let time_span = results.get_time_span_seconds();
    results.cells.iter().any(|cell| results.is_valid(cell))
        && time_span.is_some_and(|seconds| seconds < MIN_CITABLE_TIME_SPAN.as_secs_f64())
}

/// Whether two valid cells of `results` have a ratio in the primary metric.
fn has_compared_pair(results: &CaseResults) -> bool {
    let valid_cells = results.cells.iter().filter(|cell| results.is_valid(cell));
    valid_cells.array_combinations().any(|[baseline, subject]| {
        results
            .compare_cells(subject, baseline, results.get_primary_metric())
            .is_some()
    })
}
