//! Decides which secondary metrics a case judges, and which warnings it prints before the run. The
//! user should not wait minutes to learn that the trials are too short for a verdict.

use anyhow::{Result, ensure};
use itertools::Itertools;
use runoff_results::metric::{
    self, CPU_PER_OP, MISSED, P50, P99, PEAK_MEMORY, PERCENTILES, THROUGHPUT, TIME_PER_OP,
};
use runoff_results::statistics::{FIRST_ANALYSIS_ROUNDS, MIN_TAIL_SAMPLE_COUNT};
use runoff_results::{LatencySlo, MetricName, PlannedCase, RunOptions, RunPlan};
use runoff_workload::{Method, Primary};

use crate::JobInstance;
use crate::machine::Host;
use crate::trial::metric_table::REQUEST_METRICS;

/// A case that judges a tail percentile gets at least `MIN_TAIL_ROUNDS` rounds if its trials up to the
/// first interim analysis total less than `MIN_TAIL_OBSERVATION_SECONDS`. At a fixed rate, the pilot
/// watches for stalls instead.
const MIN_TAIL_OBSERVATION_SECONDS: f64 = 1.0;
const MIN_TAIL_ROUNDS: usize = 20;

/// Lists the metrics on which `case` can produce a verdict.
fn list_judgeable_metrics(case: &PlannedCase, instance: &JobInstance) -> Vec<MetricName> {
    let mut names = vec![case.primary_metric];
    let (is_closed_loop, has_latency) = match &instance.plan.method {
        Method::Check { .. } => return Vec::new(),
        Method::Served(traffic) if traffic.search().is_some() => return names,
        Method::Served(_) => (case.rate.is_none(), true),
        Method::Repeated { latency, .. } => (true, *latency),
        Method::Once => (case.closed_loop, true),
        Method::Held | Method::Startup => (false, false),
    };
    names.extend([CPU_PER_OP, PEAK_MEMORY]);
    if is_closed_loop {
        names.extend([TIME_PER_OP, THROUGHPUT]);
    }
    if has_latency {
        names.extend(PERCENTILES.map(|percentile| percentile.name));
    }
    names.extend(list_request_metrics(instance));
    names
}

fn list_request_metrics(instance: &JobInstance) -> impl Iterator<Item = MetricName> {
    (instance.get_mix().iter())
        .flat_map(|request| REQUEST_METRICS.map(|name| name.for_request(Some(&request.name))))
}

/// The fraction of the operations of `instance` that `metric_name` is computed from.
fn compute_sample_fraction(instance: &JobInstance, metric_name: MetricName) -> f64 {
    let mix = instance.get_mix();
    let weight_sum: u64 = mix.iter().map(|request| request.weight).sum();
    (mix.iter()
        .find(|request| Some(&*request.name) == metric_name.split_request().1))
    .map_or(1.0, |request| request.weight as f64 / weight_sum as f64)
}

/// Sets the objective, secondary metrics, minimum round count and warnings of `case`.
pub fn populate_judged_metrics(
    case: &mut PlannedCase,
    instance: &JobInstance,
    host: &Host,
    options: &RunOptions,
) {
    let mut metric_names = Vec::new();
    let mut samples_per_trial = None;
    if let (Method::Served(traffic), Some(rate)) = (&instance.plan.method, case.rate) {
        case.slo = traffic.objective.and_then(|objective| {
            let tail_denominator = (1.0 / (1.0 - objective.share)).round() as u64;
            let percentile = (PERCENTILES.iter())
                .find(|percentile| percentile.tail_denominator == tail_denominator)?;
            Some(LatencySlo {
                metric: percentile.name,
                max_latency_ns: objective.latency.as_nanos() as f64,
            })
        });
        metric_names.extend([P50, P99]);
        samples_per_trial = Some(rate * traffic.duration.as_secs_f64());
    } else if let Method::Once = instance.plan.method {
        samples_per_trial = Some(instance.get_expected_proof().ops as f64);
    }
    let judgeable_names = list_judgeable_metrics(case, instance);
    metric_names.extend(
        instance
            .plan
            .also_judged
            .iter()
            // Under overload, the cost of a correct response includes that of the rejected ones.
            .filter(|_| case.primary_metric != metric::GOODPUT)
            .map(|&metric| get_metric_name(metric)),
    );
    metric_names.extend(list_request_metrics(instance));
    metric_names.extend(case.slo.iter().map(|objective| objective.metric));
    metric_names.extend(
        options
            .metric
            .iter()
            .filter_map(|input| MetricName::resolve_input(input, judgeable_names.iter().copied())),
    );
    metric_names.retain(|name| judgeable_names.contains(name) && *name != case.primary_metric);
    case.secondary_metrics = metric_names.into_iter().unique().collect();

    let is_tail = |name: MetricName| {
        name.split_request().0 != P50 && metric::get_tail_denominator(name).is_some()
    };
    let is_short =
        case.min_trial_seconds * (FIRST_ANALYSIS_ROUNDS as f64) < MIN_TAIL_OBSERVATION_SECONDS;
    case.min_rounds = MIN_TAIL_ROUNDS
        * usize::from(
            is_short
                && !options.quick
                && case.rate.is_none()
                && case.iter_verdict_metrics().any(is_tail),
        );

    case.warnings = (case.iter_verdict_metrics())
        .filter_map(|name| {
            describe_sample_shortage(
                case,
                name,
                samples_per_trial? * compute_sample_fraction(instance, name),
            )
        })
        .collect();
    if host.has_irq_time_accounting && instance.needs_generator() {
        case.warnings.push("This kernel accounts interrupt time separately from a process's CPU time (IRQ_TIME_ACCOUNTING), so every subject's CPU metrics exclude packet delivery; use a kernel without it to plan capacity.".into());
    }
}

/// Returns a warning if `metric_name` is a percentile, and all rounds together have too few samples for it.
fn describe_sample_shortage(
    case: &PlannedCase,
    metric_name: MetricName,
    samples_per_trial: f64,
) -> Option<String> {
    let required_count =
        (MIN_TAIL_SAMPLE_COUNT * metric::get_tail_denominator(metric_name)?) as f64;
    let sample_count = samples_per_trial * case.max_rounds as f64;
    (sample_count < required_count).then(|| {
        format!(
            "Its trials are too short for {metric_name}, which needs {required_count} {}s where all rounds together have {sample_count:.0}; make them longer.",
            case.operation
        )
    })
}

/// Fails if `--metric` names a metric that no case of `plan` can judge. `instances` has one element for
/// each of `plan.cases`.
pub fn check_requested_metrics(plan: &RunPlan, instances: &[&JobInstance]) -> Result<()> {
    let judgeable_names = (plan.cases.iter().zip(instances))
        .flat_map(|(case, instance)| {
            // A gate also judges the failed requests of every server, without a ratio.
            list_judgeable_metrics(case, instance)
                .into_iter()
                .chain(case.is_server_case().then_some(MISSED))
        })
        .unique()
        .collect_vec();
    for name in &plan.options.metric {
        ensure!(
            MetricName::resolve_input(name, judgeable_names.iter().copied()).is_some(),
            "none of these cases can be judged on `{name}`. Choose --metric from: {}",
            judgeable_names.iter().join(", ")
        );
    }
    Ok(())
}

/// Returns the name under which the run file stores the metric `primary`.
pub fn get_metric_name(primary: Primary) -> MetricName {
    match primary {
        Primary::TimePerOp => metric::TIME_PER_OP,
        Primary::Throughput => metric::THROUGHPUT,
        Primary::Goodput => metric::GOODPUT,
        Primary::Capacity => metric::CAPACITY,
        Primary::CpuPerOp => metric::CPU_PER_OP,
        Primary::MemoryPerOp => metric::MEMORY_PER_OP,
        Primary::PeakMemory => PEAK_MEMORY,
        Primary::P50 => metric::P50,
        Primary::P90 => metric::P90,
        Primary::P99 => metric::P99,
    }
}
