//! Chooses the settings of each `tuned` subject from the candidates that its adapter declares.
//!
//! The candidates of all subjects of a case take part in a few rounds whose trials are not stored. The
//! chosen settings are then measured in new rounds, which avoids selection bias.

use anyhow::Result;
use itertools::Itertools;
use runoff_results::statistics::Estimate;
use runoff_results::{
    CaseResults, CellStatus, PlannedCase, RunPlan, RunRecord, Subject, TUNED, TuningResult,
};
use runoff_workload::{Method, Plan, PoolCpus, Protocol, Traffic};

use super::case_state::CaseState;
use super::context::RunContext;
use crate::{JobInstance, Resources};

const MAX_TUNING_ROUNDS: usize = 3;
/// A candidate must beat the default settings by more than this factor in the median round.
const MIN_GAIN: f64 = 1.02;
/// A candidate is eliminated if its lowest cost exceeds the best median cost by this factor.
const MAX_COST_RATIO: f64 = 2.0;

/// One subject's candidates, as indices into the cells of the tuning rounds.
struct CandidateSet {
    subject_name: String,
    defaults_index: usize,
    /// The other candidates that have not been eliminated.
    survivors: Vec<usize>,
}

/// Lists the candidate settings of `subject` for `job_plan`, in command-line syntax. Omits candidates
/// that change a setting which the user passed, or which the subject's build does not have.
pub fn list_candidates(
    subject: &Subject,
    job_plan: &Plan,
    resources: &Resources,
) -> Vec<&'static str> {
    let Some(facts) = resources.find_facts(subject) else {
        return Vec::new();
    };
    let program = resources.resolve_program(subject).ok().flatten();
    let runtime_description = program.and_then(|program| {
        let mut runtimes = program.description.runtimes.iter();
        runtimes.find(|description| description.runtime == subject.runtime)
    });
    let is_tunable = |assignment: &str| {
        let name = assignment.split('=').next().unwrap_or_default();
        let is_supported = runtime_description.is_none_or(|description| {
            let mut settings = description.settings.iter().flatten();
            settings.any(|setting| setting == name)
        });
        is_supported && !subject.settings.contains_key(name)
    };
    let measures_pool = job_plan.needs.pool != PoolCpus::Shared;
    let mut candidates = match (measures_pool, facts.io_uring) {
        // A runtime that reads files on its blocking pool spends its time there, so only the pool's
        // settings matter.
        (true, false) => facts.pool_candidates.to_vec(),
        (true, true) => [facts.pool_candidates, facts.candidates].concat(),
        (false, _) => facts.candidates.to_vec(),
    };
    if matches!(
        &job_plan.method,
        Method::Served(Traffic {
            protocol: Protocol::Web(_) | Protocol::Mix(_),
            ..
        })
    ) {
        candidates.extend(facts.bridge_candidates);
    }
    candidates.extend(facts.urgent_setting.filter(|_| job_plan.needs.urgent));
    candidates.retain(|candidate| candidate.split(':').all(is_tunable));
    candidates
}

/// Chooses and stores the settings of each `tuned` subject of `state` and of its checks that has none yet.
pub fn tune_subjects(
    context: &mut RunContext,
    state: &mut CaseState,
    plan: &RunPlan,
) -> Result<()> {
    let runnable_indices = state.list_runnable_indices();
    let design = state.get_case().design.clone();
    let checks =
        (state.checks.iter_mut()).map(|state| (&mut state.check.case, &state.check.subjects));
    for (case, subjects) in [(&mut state.results.case, &state.subjects)]
        .into_iter()
        .chain(checks)
    {
        let pending_subjects = (runnable_indices.iter().map(|&index| &subjects[index]))
            .filter(|subject| subject.settings.contains_key(TUNED))
            .filter(|subject| !case.tuned_settings.contains_key(&subject.name))
            .collect_vec();
        if pending_subjects.is_empty() {
            continue;
        }
        context.report_status(&format!("tuning for {}", case.name));
        // Duplicates of one subject must get identical settings.
        let distinct_subjects = pending_subjects
            .iter()
            .copied()
            .unique_by(|subject| subject.format_spec())
            .collect_vec();
        let tuning_case = PlannedCase {
            design: design.clone(),
            ..case.clone()
        };
        let choices = choose_settings(context, tuning_case, &distinct_subjects, plan)?;
        let mut records = Vec::new();
        for subject in pending_subjects {
            let index = distinct_subjects
                .iter()
                .position(|other| other.format_spec() == subject.format_spec());
            let settings = choices[index.expect("each subject has a distinct equivalent")].clone();
            log::debug!(
                "{} on {}: tuning chose `{settings}`",
                case.name,
                subject.name
            );
            case.tuned_settings
                .insert(subject.name.clone(), settings.clone());
            records.push(RunRecord::Tuning(TuningResult {
                case: case.name.clone(),
                subject: subject.name.clone(),
                elapsed_seconds: context.get_elapsed_seconds(),
                settings,
            }));
        }
        context.store_records(&records)?;
    }
    Ok(())
}

/// Returns for each of `subjects` the candidate with the best primary metric in `case`. An empty string
/// means the defaults.
fn choose_settings(
    context: &mut RunContext,
    mut case: PlannedCase,
    subjects: &[&Subject],
    plan: &RunPlan,
) -> Result<Vec<String>> {
    let instance = JobInstance::from_case(&case, context.resources, plan.options.get_seed())?;
    // Each candidate becomes a subject that is named after its settings.
    let mut candidates = Vec::new();
    let mut sets = Vec::new();
    for &subject in subjects {
        let defaults_index = candidates.len();
        let mut all_settings = list_candidates(subject, &instance.plan, context.resources);
        all_settings.retain(|_| case.scenario.is_none());
        for settings in [""].into_iter().chain(all_settings) {
            let name = format!("{} with `{settings}`", subject.name);
            case.tuned_settings.insert(name.clone(), settings.into());
            candidates.push(Subject {
                name,
                ..subject.clone()
            });
        }
        sets.push(CandidateSet {
            subject_name: subject.name.clone(),
            defaults_index,
            survivors: (defaults_index + 1..candidates.len()).collect(),
        });
    }
    case.name += ", tuning";
    case.subjects = candidates
        .iter()
        .map(|subject| subject.name.clone())
        .collect();
    let mut design = case.design.clone().unwrap_or_default();
    let mut state = CaseState::new(&case, candidates, plan);
    for round in 0..MAX_TUNING_ROUNDS {
        let open_sets = sets.iter().filter(|set| set.is_open(&state.results));
        let mut indices = open_sets
            .flat_map(|set| set.survivors.iter().copied().chain([set.defaults_index]))
            .collect_vec();
        let runnable_indices = state.list_runnable_indices();
        indices.retain(|index| runnable_indices.contains(index));
        if indices.is_empty() {
            break;
        }
        let mut participants = state.list_subjects(&indices);
        for participant in &mut participants {
            participant.is_variant = true;
        }
        let trials = context.retry_after_error(&case, |context| {
            context.measure_round(&participants, &mut design, round)
        })?;
        for trial in &trials {
            state.add_trial(trial);
        }
        for set in &mut sets {
            set.eliminate_candidates(&state.results);
        }
    }
    let select_settings = |set: &CandidateSet| {
        let best_name = &case.subjects[set.select_best_index(&state.results)];
        case.tuned_settings[best_name].clone()
    };
    Ok(sets.iter().map(select_settings).collect())
}

impl CandidateSet {
    /// The factor by which the candidate at `index` beat the defaults in each round. It is infinite if the
    /// defaults are invalid.
    fn list_gains(&self, results: &CaseResults, index: usize) -> Vec<f64> {
        let costs = list_costs(results, index);
        if !is_valid(results, self.defaults_index) {
            return vec![f64::INFINITY; costs.len()];
        }
        let default_costs = list_costs(results, self.defaults_index);
        (default_costs.into_iter().zip(costs))
            .map(|(default_cost, cost)| default_cost / cost)
            .collect()
    }

    /// Whether another round could change the choice. A last survivor is chosen once it has beaten the defaults
    /// in most rounds.
    fn is_open(&self, results: &CaseResults) -> bool {
        match self.survivors[..] {
            [] => false,
            [index] => {
                let gains = self.list_gains(results, index).into_iter();
                gains.filter(|&gain| gain > MIN_GAIN).count() <= MAX_TUNING_ROUNDS / 2
            }
            _ => true,
        }
    }

    /// Removes the candidates that have failed, that can no longer beat the defaults in the median round, or
    /// that were far behind the best in every round. One outlier round eliminates no candidate.
    fn eliminate_candidates(&mut self, results: &CaseResults) {
        let find_min_cost = |index: usize| {
            list_costs(results, index)
                .into_iter()
                .fold(f64::MAX, f64::min)
        };
        let best_cost = (self.survivors.iter())
            .map(|&index| compute_median(list_costs(results, index)))
            .fold(f64::MAX, f64::min);
        let survivors = self.survivors.iter().copied().filter(|&index| {
            let gains = self.list_gains(results, index);
            log::debug!(
                "{}: {} has the gains {gains:.3?} over the defaults of {}",
                results.case.name,
                results.cells[index].subject,
                self.subject_name
            );
            let loss_count = gains.iter().filter(|&&gain| gain <= MIN_GAIN).count();
            let is_far_behind =
                gains.len() > 1 && find_min_cost(index) > MAX_COST_RATIO * best_cost;
            !gains.is_empty() && loss_count <= MAX_TUNING_ROUNDS / 2 && !is_far_behind
        });
        self.survivors = survivors.collect();
    }

    /// The index of the valid survivor with the lowest median cost, or else that of the defaults.
    fn select_best_index(&self, results: &CaseResults) -> usize {
        let compute_cost = |index: usize| compute_median(list_costs(results, index));
        (self.survivors.iter().copied())
            .filter(|&index| is_valid(results, index))
            .min_by(|&left, &right| compute_cost(left).total_cmp(&compute_cost(right)))
            .unwrap_or(self.defaults_index)
    }
}

/// The primary metric of each round of the cell at `index`, inverted if higher is better.
fn list_costs(results: &CaseResults, index: usize) -> Vec<f64> {
    let metric = results.get_primary_metric();
    let values = results.cells[index]
        .list_round_values(metric.name)
        .into_iter();
    values
        .map(|(_, value)| match metric.is_higher_better() {
            true => 1.0 / value,
            false => value,
        })
        .collect()
}

fn is_valid(results: &CaseResults, index: usize) -> bool {
    results.get_status(&results.cells[index]) == CellStatus::Ok
}

fn compute_median(values: Vec<f64>) -> f64 {
    Estimate::from_samples(values).map_or(f64::NAN, |estimate| estimate.value)
}
