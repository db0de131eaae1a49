//! The round loop. It repeatedly selects a case, runs one round of it with all subjects of its stage and
//! their variants, and stores the trials.

use anyhow::{Result, bail};
use itertools::Itertools;
use runoff_results::{RunPlan, RunRecord, Trial, TrialDesign, TrialOutcome};

use super::budget::{estimate_remaining_seconds, find_unaffordable_checks, select_next_case};
use super::case_state::CaseState;
use super::context::RunContext;
use super::stopping::{Stage, has_nothing_to_compare, is_always_invalid, plan_stage};
use super::tuning::tune_subjects;
use crate::InfrastructureError;

/// A case may repeat this many disturbed rounds, plus one for every `ROUNDS_PER_EXTRA_REPEAT` rounds. On
/// a machine that disturbs every round, more repeats would only exhaust the budget.
const INITIAL_REPEAT_LIMIT: usize = 1;
const ROUNDS_PER_EXTRA_REPEAT: usize = 4;

/// Runs rounds until every case in `states` has stopped or the budget is exhausted.
pub fn run_rounds(
    context: &mut RunContext,
    states: &mut [CaseState],
    plan: &RunPlan,
) -> Result<()> {
    let mut stages = states
        .iter()
        .map(|state| plan_stage(state, plan))
        .collect_vec();
    let mut may_have_lost_subject = true;
    loop {
        if may_have_lost_subject && has_nothing_to_compare(states) {
            context
                .report_notice("The run stops, because no case has two subjects left to compare.");
            return Ok(());
        }
        let now_seconds = context.get_elapsed_seconds();
        let remaining_seconds = plan.compute_end_seconds() - now_seconds;
        while let Some(index) = find_unaffordable_checks(states, &stages, remaining_seconds) {
            states[index].checks.clear();
            context.report_notice(&format!(
                "{}: the sensitivity checks stop, so that every case reaches its verdicts within the budget",
                states[index].get_case().name
            ));
        }
        let Some(selection) = select_next_case(states, &stages, plan, now_seconds) else {
            report_unfunded_stages(context, states, &stages);
            return Ok(());
        };
        context.expected_end_seconds = estimate_remaining_seconds(states, &stages, plan)
            .map(|seconds| now_seconds + seconds.min(remaining_seconds));
        context
            .runner
            .sleep(selection.start_seconds - now_seconds)?;

        let state = &mut states[selection.index];
        let mut stage = stages[selection.index]
            .take()
            .expect("only a case with a stage is selected");
        let has_lost_subject = run_case_round(context, state, &stage.indices, plan)?;
        state.stop_futile_checks();
        stage.remaining_rounds -= 1;
        stage.has_started = true;
        let is_required = stage.is_required;
        stages[selection.index] = if stage.remaining_rounds > 0 && !is_required && !has_lost_subject
        {
            Some(stage)
        } else {
            let next_stage = plan_stage(state, plan);
            report_stopped_subjects(context, state, &stage, next_stage.as_ref());
            next_stage
        };
        may_have_lost_subject = is_required || has_lost_subject;
    }
}

/// Runs and stores the next round of the subjects at `indices`, preceded by the case's pilot and tuning if
/// they have not run. Returns whether a subject failed.
fn run_case_round(
    context: &mut RunContext,
    state: &mut CaseState,
    indices: &[usize],
    plan: &RunPlan,
) -> Result<bool> {
    let _reservation = context.reserve_cpus(state.get_case())?;
    context.round = state.next_round;
    context.report_status(&state.get_case().name);
    let mut design = match state.get_case().design.clone() {
        Some(design) => design,
        None => {
            let (design, failed_trials) = context.run_pilot(&state.list_subjects(indices))?;
            store_trials(context, state, failed_trials, Vec::new())?;
            design
        }
    };
    store_design(context, state, &design)?;
    tune_subjects(context, state, plan)?;
    let round = state.next_round;
    for attempt in state.next_attempt.. {
        let mut runnable_indices = state.list_runnable_indices();
        runnable_indices.retain(|index| indices.contains(index));
        if runnable_indices.is_empty() {
            break;
        }
        let mut participants = state.list_subjects(&runnable_indices);
        participants.extend(state.list_variants(&runnable_indices, round));
        let (trials, diagnostics) = context.retry_after_error(state.get_case(), |context| {
            let trials = context.measure_round(&participants, &mut design, round)?;
            let mut diagnostics = Vec::new();
            for (&index, trial) in runnable_indices.iter().zip(&trials) {
                let is_first_trial = state.results.cells[index].count_rounds() == 0;
                match &trial.outcome {
                    TrialOutcome::Ok { .. } if is_first_trial && !state.is_aa_test => {
                        let participant = state.list_subjects(&[index])[0];
                        diagnostics.extend(context.run_diagnostics(participant, &design)?);
                    }
                    // The subject ran this case in an earlier round, so the machine must have changed.
                    TrialOutcome::Unsupported(reason) if !is_first_trial => {
                        let message = format!(
                            "{} can no longer run {}: {reason}",
                            trial.subject, trial.case
                        );
                        bail!(InfrastructureError::Machine(message));
                    }
                    _ => {}
                }
            }
            Ok((trials, diagnostics))
        })?;
        let disturbance = find_disturbance(&trials)
            .filter(|_| !plan.options.quick)
            .map(String::from);
        let trials = trials.into_iter().map(|trial| Trial { attempt, ..trial });
        store_design(context, state, &design)?;
        store_trials(context, state, trials.collect(), diagnostics)?;
        if !disturbance.is_some_and(|disturbance| can_repeat_round(state, round, &disturbance)) {
            break;
        }
    }
    let runnable_indices = state.list_runnable_indices();
    Ok(indices
        .iter()
        .any(|index| !runnable_indices.contains(index)))
}

/// The disturbance that affected all successful `trials` of a round, if there is one.
fn find_disturbance(trials: &[Trial]) -> Option<&str> {
    let ok_trials =
        (trials.iter()).filter(|trial| matches!(trial.outcome, TrialOutcome::Ok { .. }));
    ok_trials
        .map(Trial::get_disturbance)
        .all_equal_value()
        .ok()?
}

/// Whether the case of `state` may repeat `round`, which had `disturbance`.
fn can_repeat_round(state: &CaseState, round: usize, disturbance: &str) -> bool {
    let repeat_limit = INITIAL_REPEAT_LIMIT + round / ROUNDS_PER_EXTRA_REPEAT;
    let can_repeat = state.repeated_attempts.len() < repeat_limit;
    log::debug!(
        "{}: round {} was disturbed ({disturbance}) and is {}; the case had used {} of {repeat_limit} repeats",
        state.get_case().name,
        round + 1,
        if can_repeat {
            "repeated"
        } else {
            "not repeated"
        },
        state.repeated_attempts.len()
    );
    can_repeat
}

/// Stores `design`, unless it is the case's current one.
fn store_design(
    context: &mut RunContext,
    state: &mut CaseState,
    design: &TrialDesign,
) -> Result<()> {
    let case = &mut state.results.case;
    if case.design.as_ref() == Some(design) {
        return Ok(());
    }
    log::debug!("{}: the trials follow {design:?}", case.name);
    case.design = Some(design.clone());
    context.store_records(&[RunRecord::Design {
        case: case.name.clone(),
        elapsed_seconds: context.get_elapsed_seconds(),
        design: design.clone(),
    }])
}

/// Stores `records` followed by `trials` in one write, and adds `trials` to `state`.
fn store_trials(
    context: &mut RunContext,
    state: &mut CaseState,
    trials: Vec<Trial>,
    mut records: Vec<RunRecord>,
) -> Result<()> {
    let elapsed_seconds = context.get_elapsed_seconds();
    for trial in trials {
        let trial = Trial {
            elapsed_seconds,
            ..trial
        };
        state.add_trial(&trial);
        records.push(RunRecord::Trial(trial));
    }
    context.store_records(&records)
}

/// Logs each subject of `stage` that is not in `next_stage`, and reports those that are invalid.
fn report_stopped_subjects(
    context: &mut RunContext,
    state: &CaseState,
    stage: &Stage,
    next_stage: Option<&Stage>,
) {
    let results = &state.results;
    for &index in &stage.indices {
        if next_stage.is_some_and(|next_stage| next_stage.indices.contains(&index)) {
            continue;
        }
        let cell = &results.cells[index];
        let status = results.get_status(cell);
        let name = format!("{} on {}", results.case.name, cell.subject);
        log::debug!(
            "{name}: stopped after {} rounds, with the status {status}",
            cell.count_rounds()
        );
        if stage.remaining_rounds > 0 && cell.count_rounds() > 0 && is_always_invalid(results, cell)
        {
            context.report_notice(&format!(
                "{name}: {}",
                status.get_reason().unwrap_or_default()
            ));
        }
    }
}

fn report_unfunded_stages(
    context: &mut RunContext,
    states: &[CaseState],
    stages: &[Option<Stage>],
) {
    for (state, stage) in states.iter().zip(stages) {
        let Some(stage) = stage else { continue };
        let message = format!(
            "{} stopped after {} rounds, because the budget does not cover the {} more that its next verdicts need",
            state.get_case().name,
            state.next_round,
            stage.remaining_rounds
        );
        match stage.is_required && !state.is_aa_test {
            true => context.report_notice(&message),
            false => log::debug!("{message}"),
        }
    }
}
