//! Copies a job's description and measurement method into a planned case, so that a run file can be
//! read without the job's code.

use std::time::Duration;

use runoff_results::metric::GOODPUT;
use runoff_results::{
    Censoring, JobCategory, ParameterRole, PlannedCase, RunOptions, ScenarioExpectation, Subject,
};
use runoff_workload::{Category, Method, Pace, Primary};

use super::judged_metrics::{get_metric_name, populate_judged_metrics};
use super::validity_checks::create_validity_checks;
use crate::JobInstance;
use crate::job_instance::parse_load_percent;
use crate::machine::Host;

/// The rates of a load sweep, as fractions of the fastest subject's closed-loop throughput. The last
/// one overloads every subject.
const SWEEP_LOAD_FRACTIONS: [f64; 6] = [0.2, 0.4, 0.6, 0.8, 0.95, 1.15];

/// The further rates of a sweep that ranks goodput.
const OVERLOAD_FRACTIONS: [f64; 2] = [1.5, 2.0];

/// The loads that replace the placeholder `case`, as fractions of a closed-loop throughput.
pub fn list_load_fractions(case: &PlannedCase) -> Vec<f64> {
    match find_load_fraction(case) {
        Some(fraction) => vec![fraction],
        None if case.primary_metric == GOODPUT => {
            [&SWEEP_LOAD_FRACTIONS[..], &OVERLOAD_FRACTIONS].concat()
        }
        None => SWEEP_LOAD_FRACTIONS.into(),
    }
}

/// The load of `case` as a fraction of the baseline's closed-loop throughput, if it is a percentage.
pub fn find_load_fraction(case: &PlannedCase) -> Option<f64> {
    let load = case.find_parameter(ParameterRole::Load)?;
    Some(parse_load_percent(&load.value)?.ok()? / 100.0)
}

/// Sets the fields of `case` that describe how it is measured and judged. Its job and parameters must
/// already be set.
pub fn populate_case(
    case: &mut PlannedCase,
    instance: &JobInstance,
    subjects: &[&Subject],
    host: &Host,
    options: &RunOptions,
) {
    let about = &instance.job.about;
    let job_plan = &instance.plan;
    case.name = case.format_full_name();
    case.subjects = subjects
        .iter()
        .map(|subject| subject.name.clone())
        .collect();
    case.revision = instance.job.revision;
    case.category = instance.job.category.map(convert_category);
    case.description = about.measures.into();
    case.limitations = about.leaves_out.into();
    case.operation = about.operation.into();
    case.primary_metric = get_metric_name(job_plan.primary);
    case.has_external_servers = subjects.iter().all(|subject| subject.is_server());
    case.validity_checks = create_validity_checks(instance, subjects, options);
    case.max_rounds = compute_max_rounds(job_plan.lasts, options);
    case.min_trial_seconds = options.get_trial_time().max(job_plan.lasts).as_secs_f64();
    if case.is_sweep_placeholder {
        case.min_trial_seconds *= list_load_fractions(case).len() as f64;
    }
    match &job_plan.method {
        Method::Repeated { shortest, .. } => {
            case.min_trial_seconds = case.min_trial_seconds.max(shortest.as_secs_f64());
            case.uses_trial_time = true;
            case.closed_loop = true;
        }
        Method::Served(traffic) => {
            case.memory_item = Some("connection".into());
            case.closed_loop = traffic.pace == Pace::FlatOut && traffic.objective.is_none();
            (case.rate, case.censoring_rules) = match traffic.pace {
                _ if traffic.search().is_some() => (None, Censoring::create_capacity_rules()),
                Pace::Rate(rate) => (Some(rate), Vec::new()),
                Pace::FlatOut => (None, Censoring::create_closed_loop_rules()),
            };
            case.censoring_rules
                .extend(traffic.deadline.map(|_| Censoring::create_goodput_rule()));
        }
        Method::Check { ideal, outcome } => {
            case.scenario = Some(ScenarioExpectation {
                time_per_op_ns: ideal.as_nanos() as f64,
                outcome: outcome.clone(),
            });
            case.max_rounds = 1;
            if job_plan.traced {
                // The traced trial takes as long as the timed trial.
                case.min_trial_seconds *= 2.0;
            }
        }
        Method::Once if job_plan.needs.urgent => {
            case.censoring_rules = Censoring::create_starvation_rules()
        }
        Method::Once => case.closed_loop = job_plan.primary == Primary::TimePerOp,
        Method::Held | Method::Startup => {}
    }
    case.censoring_rules.push(Censoring::create_syscall_rule());
    populate_judged_metrics(case, instance, host, options);
}

/// Returns the round limit of a case. Long trials get fewer rounds, but enough for a verdict.
fn compute_max_rounds(trial_duration: Duration, options: &RunOptions) -> usize {
    let default_limit = match trial_duration.as_millis() {
        1000.. => 12,
        _ if options.quick => 32,
        250.. => 32,
        50.. => 96,
        _ => 192,
    };
    options.rounds.map_or(default_limit, usize::from)
}

fn convert_category(category: Category) -> JobCategory {
    match category {
        Category::HttpServer => JobCategory::HttpServer,
        Category::HttpStack => JobCategory::HttpStack,
        Category::TailLatency => JobCategory::TailLatency,
        Category::Cpu => JobCategory::Cpu,
        Category::Files => JobCategory::Files,
        Category::StorageServer => JobCategory::StorageServer,
        Category::Tasks => JobCategory::Tasks,
        Category::Timers => JobCategory::Timers,
        Category::Messaging => JobCategory::Messaging,
        Category::Sockets => JobCategory::Sockets,
    }
}
