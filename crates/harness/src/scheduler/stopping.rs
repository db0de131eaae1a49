//! The stopping rules: which subjects of a case continue to its next interim analysis. Only undecided
//! comparisons get more rounds, which keeps a run short.

use itertools::Itertools;
use runoff_results::statistics::MAX_ROUND_COUNT;
use runoff_results::{
    CaseResults, Cell, CellStatus, MIN_CITABLE_TIME_SPAN, Metric, MetricName, Outlook, RunPlan,
    SloStatus, Verdict,
};

use super::case_state::CaseState;

/// A subject can stop before the first interim analysis once it has this many rounds.
pub const MIN_ROUNDS_FOR_EARLY_STOP: usize = 4;

/// The weight of a comparison that does not include the baseline, relative to one that does.
const OTHER_PAIR_WEIGHT: f64 = 0.05;

/// In a suite, a pair takes part in a stage if it has this fraction of the highest weight among the case's pairs.
const MIN_RELATIVE_WEIGHT: f64 = 0.25;

/// The rounds that a case needs to reach its next interim analysis.
pub struct Stage {
    /// The indices of the subjects that take part, in ascending order.
    pub indices: Vec<usize>,
    pub remaining_rounds: usize,
    /// Whether the run is not citable without this stage.
    pub is_required: bool,
    /// Whether a round of the stage has run. Such a round is wasted unless the stage is completed.
    pub has_started: bool,
    /// The number of undecided comparisons, each weighted by the progress that the stage is expected to make.
    pub weight: f64,
}

/// The round count at which the case of `state` stops, whatever its results.
pub fn get_round_limit(state: &CaseState, plan: &RunPlan) -> usize {
    let case = state.get_case();
    match plan.extension.is_some() && case.scenario.is_none() && !state.is_aa_test {
        true => MAX_ROUND_COUNT,
        false => case.max_rounds,
    }
}

/// The time by which the rounds of `state` fall short of the span that a citable run requires. It is 0
/// if `plan` does not enforce that span.
pub fn compute_missing_span_seconds(state: &CaseState, plan: &RunPlan) -> f64 {
    match state.results.get_time_span_seconds() {
        Some(seconds) if plan.is_paced() && state.get_case().scenario.is_none() => {
            (MIN_CITABLE_TIME_SPAN.as_secs_f64() - seconds).max(0.0)
        }
        _ => 0.0,
    }
}

/// Returns the next stage of `state`, or `None` if the case needs no more rounds.
pub fn plan_stage(state: &CaseState, plan: &RunPlan) -> Option<Stage> {
    let round_limit = get_round_limit(state, plan);
    let is_selected = (plan.extension.as_ref()).is_none_or(|extension| {
        state.is_aa_test || extension.includes_case(&state.get_case().name)
    });
    if state.next_round >= round_limit || !is_selected {
        return None;
    }
    let results = &state.results;
    let mut indices = state.list_runnable_indices();
    if !plan.exhaustive {
        indices.retain(|&index| !has_stopped_early(results, index));
    }
    // A citable run needs the required rounds of every subject.
    if !plan.is_paced() {
        let reference_index = *indices.first()?;
        indices
            .retain(|&index| index == reference_index || is_subject_selected(state, index, plan));
    }
    let count_rounds = |&index: &usize| results.cells[index].count_rounds();
    let min_round_count = indices.iter().map(count_rounds).min()?;
    let required_count = if plan.exhaustive {
        round_limit
    } else if min_round_count < results.compute_min_round_count() {
        results.compute_min_round_count().min(round_limit)
    } else if compute_missing_span_seconds(state, plan) > 0.0 {
        results.find_next_analysis(min_round_count)?
    } else if state.is_aa_test && plan.extension.is_some() {
        // The budget of an extension is for the comparisons that the user selected.
        return None;
    } else {
        indices.retain(|&index| results.get_status(&results.cells[index]) == CellStatus::Ok);
        return plan_later_stage(state, &indices, plan);
    };
    Some(Stage {
        remaining_rounds: required_count - min_round_count,
        is_required: true,
        has_started: state.next_round > 0,
        weight: ((indices.len() - 1).max(1) * results.iter_verdict_metrics().count()) as f64,
        indices,
    })
}

/// Whether the subject at `index` may get rounds. Only an extension excludes subjects.
fn is_subject_selected(state: &CaseState, index: usize, plan: &RunPlan) -> bool {
    let extension = plan.extension.as_ref().filter(|_| !state.is_aa_test);
    extension.is_none_or(|extension| extension.includes_subject(&state.subjects[index].name))
}

/// Whether the subject at `index` needs no more rounds although it has not reached the first interim
/// analysis: more rounds would not make it valid, or it is obviously worse than every other subject. Such
/// a subject's trials are by far the most expensive. The baseline stops only if it is invalid.
fn has_stopped_early(results: &CaseResults, index: usize) -> bool {
    let cell = &results.cells[index];
    let is_in_range = (MIN_ROUNDS_FOR_EARLY_STOP..results.compute_min_round_count())
        .contains(&cell.count_rounds());
    is_in_range && (is_always_invalid(results, cell) || index > 0 && results.is_dominated(cell))
}

/// Whether the subject at `index` has had too few rounds to stop early, but is so far behind all others that it
/// probably will.
pub fn is_likely_to_stop_early(results: &CaseResults, index: usize) -> bool {
    let cell = &results.cells[index];
    index > 0 && cell.count_rounds() < MIN_ROUNDS_FOR_EARLY_STOP && results.is_far_behind(cell)
}

/// Whether every trial of `cell` failed one validity check that invalidates the primary metric.
pub fn is_always_invalid(results: &CaseResults, cell: &Cell) -> bool {
    let case = &results.case;
    case.validity_checks.iter().any(|check| {
        check.is_applicable_to(case.primary_metric) && check.is_failed_by_every_trial(cell)
    })
}

/// Whether the subject at `index` has had enough rounds to show that it is always invalid.
pub fn has_stopped_as_invalid(results: &CaseResults, index: usize) -> bool {
    let cell = &results.cells[index];
    cell.count_rounds() >= MIN_ROUNDS_FOR_EARLY_STOP && is_always_invalid(results, cell)
}

/// Plans the stage for the undecided comparisons among `valid_indices`. The first of them stands for the
/// baseline.
fn plan_later_stage(state: &CaseState, valid_indices: &[usize], plan: &RunPlan) -> Option<Stage> {
    let results = &state.results;
    let (&reference_index, other_indices) = valid_indices.split_first()?;
    let round_limit = get_round_limit(state, plan);
    let is_selected = |index: usize| is_subject_selected(state, index, plan);
    let is_gate = (plan.options.fail_on.is_some() || plan.original_run_id.is_some())
        && plan.extension.is_none();
    let is_persistent = plan.continues_undecided_pairs || plan.extension.is_some();
    let weigh_pair = |pair: [usize; 2]| -> f64 {
        let cells = pair.map(|index| &results.cells[index]);
        let has_regressed = is_gate
            && results.iter_verdict_metrics().any(|metric| {
                let comparison = results.compare_cells(cells[0], cells[1], metric);
                comparison.is_some_and(|comparison| comparison.verdict == Some(Verdict::Worse))
            });
        let weigh_metric = |metric: &Metric| {
            // A gate passes if such a metric is undecided, and a build is waiting for it.
            let is_optional = is_gate
                && metric.name != results.case.primary_metric
                && (plan.options.metric.iter())
                    .all(|input| MetricName::resolve_input(input, [metric.name]).is_none());
            match results.assess_outlook(cells, metric, round_limit) {
                _ if is_optional && has_regressed => 0.0,
                Outlook::Closed => 0.0,
                Outlook::Doubtful | Outlook::Futile if is_optional => 0.0,
                Outlook::Futile if !is_persistent => 0.0,
                _ => results.project_progress(cells, metric),
            }
        };
        results.iter_verdict_metrics().map(weigh_metric).sum()
    };
    // An undecided objective counts as a comparison of its subject with itself.
    let objectives = (valid_indices.iter().copied())
        .filter(|&index| is_selected(index))
        .filter(|&index| has_decidable_objective(results, &results.cells[index]))
        .map(|index| ([index, index], 1.0));
    let baseline_pairs = (other_indices.iter().copied())
        .filter(|&index| is_selected(index))
        .map(|index| [index, reference_index])
        .map(|pair| (pair, weigh_pair(pair)));
    let mut weighted_pairs = objectives.chain(baseline_pairs).collect_vec();
    // A suite's budget seldom covers every pair, so those that are far from a verdict wait for the others.
    if plan.is_paced() && plan.cases.len() > 1 {
        let max_weight = (weighted_pairs.iter())
            .filter(|&&weighted_pair| create_stage(state, round_limit, [weighted_pair]).is_some())
            .fold(0.0, |max_weight, &(_, weight)| f64::max(max_weight, weight));
        weighted_pairs.retain(|&(_, weight)| weight >= MIN_RELATIVE_WEIGHT * max_weight);
    }
    let stage = create_stage(state, round_limit, weighted_pairs);
    // Neither a gate nor an extension is about the other pairs.
    let includes_other_pairs =
        plan.continues_undecided_pairs && !is_gate && plan.extension.is_none();
    if stage.is_some() || !includes_other_pairs {
        return stage;
    }
    let other_pairs =
        (other_indices.iter().copied().array_combinations()).map(|[first, second]| {
            (
                [second, first],
                OTHER_PAIR_WEIGHT * weigh_pair([second, first]),
            )
        });
    create_stage(state, round_limit, other_pairs)
}

/// Whether the objective of `cell` is undecided and its metric is valid, so that rounds can decide it.
fn has_decidable_objective(results: &CaseResults, cell: &Cell) -> bool {
    results.evaluate_slo(cell) == Some(SloStatus::Undecided)
        && (results.case.slo.as_ref())
            .is_some_and(|slo| results.get_metric_status(cell, slo.metric) == CellStatus::Ok)
}

/// Returns the stage that takes the first of the `weighted_pairs` to its next interim analysis. A pair is
/// left out if its weight is 0, or if that analysis is beyond `round_limit`.
fn create_stage(
    state: &CaseState,
    round_limit: usize,
    weighted_pairs: impl IntoIterator<Item = ([usize; 2], f64)>,
) -> Option<Stage> {
    let results = &state.results;
    let mut stage = Stage {
        indices: Vec::new(),
        remaining_rounds: usize::MAX,
        is_required: false,
        has_started: false,
        weight: 0.0,
    };
    for (pair, weight) in weighted_pairs
        .into_iter()
        .filter(|&(_, weight)| weight > 0.0)
    {
        let round_count = results.cells[pair[0]].count_paired_rounds(&results.cells[pair[1]]);
        let remaining_rounds = (results.find_next_analysis(round_count))
            .map(|count| count - round_count)
            .filter(|remaining_rounds| state.next_round + remaining_rounds <= round_limit);
        if let Some(remaining_rounds) = remaining_rounds {
            stage.indices.extend(pair);
            stage.remaining_rounds = stage.remaining_rounds.min(remaining_rounds);
            stage.weight += weight;
            stage.has_started |= (results.interim_analyses.iter())
                .all(|analysis| analysis.round_count != round_count);
        }
    }
    stage.indices = stage.indices.into_iter().sorted().dedup().collect();
    (!stage.indices.is_empty()).then_some(stage)
}

/// Whether the run was planned to compare subjects, and every case that could do so has lost all but one
/// of them. An objective is evaluated without a comparison.
pub fn has_nothing_to_compare(states: &[CaseState]) -> bool {
    let mut had_pair = false;
    for state in states.iter().filter(|state| !state.is_aa_test) {
        let results = &state.results;
        let case = &results.case;

        let remaining_count = (state.list_runnable_indices().iter())
            .filter(|&&index| !has_stopped_as_invalid(results, index))
            .count();
        let is_pending = state.next_round == 0 && remaining_count > 0;
        if is_pending || remaining_count >= 2 - usize::from(case.slo.is_some()) {
            return false;
        }
        had_pair |= case.subjects.len() - case.unsupported_reasons.len() >= 2;
    }
    had_pair
}
