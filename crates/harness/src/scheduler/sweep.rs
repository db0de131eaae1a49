//! Load sweeps and percentages. Their rates depend on the subjects' throughput, so they cannot be planned.
//!
//! A run starts with a few closed-loop rounds. A sweep's rates are derived from the highest throughput, and
//! a percentage from the baseline's. The resulting cases are stored, and a resumed run uses those.

use std::collections::{HashMap, HashSet};
use std::mem;

use anyhow::Result;
use itertools::Itertools;
use runoff_results::metric::THROUGHPUT;
use runoff_results::{
    LoadSweep, ParameterRole, PlannedCase, RunPlan, RunRecord, Subject, TrialOutcome,
};

use super::Participant;
use super::context::RunContext;
use crate::config::grid::resolve_parameters;
use crate::planner::case::{find_load_fraction, list_load_fractions, populate_case};
use crate::planner::requirements::check_resources;
use crate::planner::rerun::format_rerun_command;
use crate::{JobInstance, Resources};

/// The number of rounds whose median is the baseline's maximum throughput.
const BASELINE_ROUND_COUNT: usize = 3;

/// Replaces each unresolved sweep in `plan` with one case for each rate.
pub fn resolve_sweeps(context: &mut RunContext, plan: &mut RunPlan) -> Result<()> {
    let resources = context.resources;
    // The percentages of one workload share a measurement, so that they are points on one curve.
    let mut throughputs = HashMap::new();
    // The sweeps that share a measurement are stored in one write, so that a resume does not separate them.
    let mut records = Vec::new();
    while let Some(first_case) = plan.cases.iter().find(|case| case.is_sweep_placeholder) {
        // `--against` splits a case by runtime, and all of its parts get the same rates.
        let parts = (plan.iter_all_cases())
            .filter(|(case, _)| {
                case.is_sweep_placeholder
                    && case.get_workload_key() == first_case.get_workload_key()
            })
            .collect_vec();
        let mut max_throughput: f64 = 0.0;
        for (case, subjects) in &parts {
            let mut subjects = subjects.clone();
            subjects.retain(|subject| case.can_run(&subject.name));
            let mut round_count = 1;
            if find_load_fraction(case).is_some() {
                subjects.truncate(1);
                round_count = BASELINE_ROUND_COUNT;
            }
            let key = (
                case.format_title(Some(ParameterRole::Load), true),
                round_count,
            );
            if !throughputs.contains_key(&key) {
                context.store_records(&mem::take(&mut records))?;
                throughputs.insert(
                    key.clone(),
                    measure_max_throughput(context, case, &subjects, round_count)?,
                );
            }
            max_throughput = max_throughput.max(throughputs[&key]);
        }
        let sweep = LoadSweep {
            placeholder_names: parts.iter().map(|(case, _)| case.name.clone()).collect(),
            elapsed_seconds: context.get_elapsed_seconds(),
            cases: (parts.iter())
                .flat_map(|(case, _)| expand_sweep(case, max_throughput, plan, resources))
                .collect(),
        };
        if sweep.cases.is_empty() {
            context.report_notice(&format!(
                "{} is omitted, because another case has the same rate",
                first_case.name
            ));
        }
        plan.apply_sweep(&sweep);
        records.push(RunRecord::Sweep(sweep));
    }
    context.store_records(&records)
}

/// Returns the highest closed-loop throughput among `subjects` in the median of `round_count` rounds, or 0
/// if no trial succeeds.
fn measure_max_throughput(
    context: &mut RunContext,
    case: &PlannedCase,
    subjects: &[&Subject],
    round_count: usize,
) -> Result<f64> {
    let _reservation = context.reserve_cpus(case)?;
    context.report_status(&format!("choosing the rates of {}", case.name));
    let mut participants = (subjects.iter())
        .map(|subject| Participant::new(case, subject))
        .collect_vec();
    if participants.is_empty() {
        return Ok(0.0);
    }
    let (mut design, failed_trials) = context.run_pilot(&participants)?;
    participants.retain(|participant| {
        failed_trials
            .iter()
            .all(|trial| trial.subject != participant.subject.name)
    });
    if participants.is_empty() {
        return Ok(0.0);
    }
    let mut maxima = Vec::new();
    for round in 0..round_count {
        let trials = context.retry_after_error(case, |context| {
            context.measure_round(&participants, &mut design, round)
        })?;
        let throughputs = trials.iter().filter_map(|trial| match &trial.outcome {
            TrialOutcome::Ok { metrics, .. } => metrics.get(&THROUGHPUT).copied(),
            TrialOutcome::Unsupported(_) | TrialOutcome::Failed(_) => None,
        });
        maxima.push(throughputs.fold(0.0, f64::max));
    }
    log::debug!(
        "{}: the closed-loop throughputs are {maxima:.0?} per second",
        case.name
    );
    maxima.sort_by(f64::total_cmp);
    Ok(maxima[round_count / 2])
}

/// Returns the cases that replace `swept_case`, with the same absolute rates for all subjects. If
/// `max_throughput` is 0, returns a single case, whose trials will record the failure.
fn expand_sweep(
    swept_case: &PlannedCase,
    max_throughput: f64,
    plan: &RunPlan,
    resources: &Resources,
) -> Vec<PlannedCase> {
    let mut template = swept_case.clone();
    template.is_sweep_placeholder = false;
    if max_throughput == 0.0 {
        log::debug!(
            "{}: no rates chosen, because no subject served a request",
            swept_case.name
        );
        if find_load_fraction(swept_case).is_some() {
            // Only the first subject was measured. The others would run in a closed loop.
            let mut names = (swept_case.subjects.iter()).filter(|name| swept_case.can_run(name));
            if let Some(baseline_name) = names.next() {
                let reason = format!(
                    "the rate is a percentage of the throughput of {baseline_name}, which served no request"
                );
                (template.unsupported_reasons)
                    .extend(names.map(|name| (name.clone(), reason.clone().into())));
            }
        }
        return vec![template];
    }
    let fractions = list_load_fractions(swept_case);
    let rates = (fractions.iter())
        .map(|fraction| round_rate(max_throughput * fraction))
        .dedup()
        .collect_vec();
    log::debug!(
        "{}: chose the rates {rates:?} from the highest throughput, {max_throughput:.0}/s",
        swept_case.name
    );
    (rates.into_iter())
        .map(|rate| create_fixed_rate_case(&template, rate, plan, resources))
        .filter(|case| plan.cases.iter().all(|planned| planned.name != case.name))
        .collect()
}

/// Returns `template` with its load set to `rate`. If the job rejects `rate`, every subject is
/// unsupported.
fn create_fixed_rate_case(
    template: &PlannedCase,
    rate: u64,
    plan: &RunPlan,
    resources: &Resources,
) -> PlannedCase {
    let mut case = template.clone();
    match set_rate(&mut case, rate, resources, plan.options.get_seed()) {
        Ok(instance) => {
            let subjects = plan.get_subjects(template);
            populate_case(
                &mut case,
                &instance,
                &subjects,
                &resources.host,
                &plan.options,
            );
            case.command = format_rerun_command(&case, &instance, plan, resources);
        }
        Err(error) => {
            case.unsupported_reasons = (case.subjects.iter())
                .map(|name| (name.clone(), error.to_string().into()))
                .collect();
        }
    }
    case
}

/// Sets the load of `case` to `rate`, and computes the defaults that depend on it.
fn set_rate(
    case: &mut PlannedCase,
    rate: u64,
    resources: &Resources,
    seed: u64,
) -> Result<JobInstance> {
    let rate_text = rate.to_string();
    let assignments = (case
        .parameters
        .iter()
        .filter(|parameter| !parameter.is_default))
    .map(|parameter| match parameter.role {
        Some(ParameterRole::Load) => (&*parameter.name, &*rate_text),
        _ => (&*parameter.name, &*parameter.value),
    })
    .collect();
    let job = resources.registry.find_job(&case.job)?;
    let mut parameters = resolve_parameters(job.about.params, assignments, case.worker_count)?;
    // The cases of one curve keep equal names, apart from their rates.
    for (parameter, previous) in parameters.iter_mut().zip(&case.parameters) {
        parameter.is_default = previous.is_default;
    }
    case.parameters = parameters;
    case.name = case.format_full_name();
    let instance = JobInstance::from_case(case, resources, seed)?;
    check_resources(&instance, &resources.host, &mut HashSet::new())?;
    Ok(instance)
}

/// Rounds `rate` to two significant digits, and to at least 1.
fn round_rate(rate: f64) -> u64 {
    let unit = 10_f64.powf((rate.log10().floor() - 1.0).max(0.0));
    ((rate / unit).round() * unit).max(1.0) as u64
}
