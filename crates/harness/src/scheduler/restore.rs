//! Restores the state of each case from the stored trials of a resumed or extended run.

use std::collections::HashMap;

use runoff_results::{Run, RunPlan, Trial, TrialOutcome};

use super::case_state::CaseState;
use super::stopping::plan_stage;

/// Returns the state of each case of `run`, then that of its A/A test, with the stored trials added.
pub fn restore_case_states(run: &Run) -> Vec<CaseState> {
    let plan = &run.plan;
    let mut states = Vec::new();
    for case in &plan.cases {
        let subjects = plan.get_subjects(case).into_iter().cloned();
        states.push(CaseState::new(case, subjects.collect(), plan));
    }
    if let Some(test) = &plan.aa_test {
        let mut state = CaseState::new(&test.case, test.subjects.clone(), plan);
        state.is_aa_test = true;
        states.push(state);
    }
    let mut indices_by_name = HashMap::new();
    for (index, state) in states.iter().enumerate() {
        let check_cases = state.checks.iter().map(|state| &state.check.case);
        for case in check_cases.chain([state.get_case()]) {
            indices_by_name.insert(case.name.clone(), index);
        }
    }
    let get_round_key = |trial: &Trial| (indices_by_name[&trial.case], trial.round);
    let mut rounds =
        (run.trials).chunk_by(|left, right| get_round_key(left) == get_round_key(right));
    // A round that precedes the latest extension also precedes an end record, so it is complete.
    let may_be_truncated = run.trials.last().is_some_and(|trial| {
        (plan.extension.as_ref())
            .is_none_or(|extension| trial.elapsed_seconds > extension.elapsed_seconds)
    });
    let last_round = may_be_truncated.then(|| rounds.next_back()).flatten();
    for trial in rounds.flatten() {
        states[indices_by_name[&trial.case]].add_trial(trial);
    }
    states.iter_mut().for_each(CaseState::stop_futile_checks);
    if let Some(trials) = last_round {
        add_last_round(&mut states[indices_by_name[&trials[0].case]], trials, plan);
    }
    states
}

/// Adds `trials`, which are all attempts at the last round of the run file.
///
/// A power failure or a full disk can truncate the round's write. The round is then repeated as a whole,
/// because a case at its round limit, or a sensitivity check, has no later round to replace it.
fn add_last_round(state: &mut CaseState, trials: &[Trial], plan: &RunPlan) {
    let (ok_trials, failed_trials): (Vec<_>, Vec<_>) =
        (trials.iter()).partition(|trial| matches!(trial.outcome, TrialOutcome::Ok { .. }));
    let mut indices = plan_stage(state, plan).map_or_else(Vec::new, |stage| stage.indices);
    for trial in failed_trials {
        state.add_trial(trial);
    }
    let Some(last_attempt) = ok_trials.last().map(|trial| trial.attempt) else {
        return;
    };
    let runnable_indices = state.list_runnable_indices();
    indices.retain(|index| runnable_indices.contains(index));
    let mut participants = state.list_subjects(&indices);
    participants.extend(state.list_variants(&indices, state.next_round));
    let is_complete = participants.iter().all(|participant| {
        ok_trials.iter().any(|trial| {
            trial.attempt == last_attempt
                && trial.case == participant.case.name
                && trial.subject == participant.subject.name
        })
    });
    if is_complete {
        for trial in ok_trials {
            state.add_trial(trial);
        }
        state.stop_futile_checks();
    } else {
        log::debug!(
            "{}: round {} is stored incompletely, and is repeated",
            state.get_case().name,
            trials[0].round + 1
        );
        state.next_round = trials[0].round;
        state.next_attempt = last_attempt + 1;
    }
}
