//! Validity checks: the conditions under which a cell's metrics are attributable to its subject. The
//! plan stores them, so a run is always judged by the checks that it was planned with.
//!
//! In each `reason`, `{}` is a placeholder for the measured value.

use std::time::Duration;

use runoff_load::SATURATION_THRESHOLD;
use runoff_results::InvalidState::{self, GeneratorLimited, NotSteady, Other, Overloaded};
use runoff_results::metric::{
    ACHIEVED, BACKEND_DELAY, CPUS_DENIED, DEVICE_BYTES_PER_OP, DRIFT, GENERATOR_BUSY, MISSED,
    REPORTED_TIME, SEND_DELAY, SERVER_BUSY, UNSERVED_CONNECTIONS,
};
use runoff_results::{
    CheckScope, MAX_GENERATOR_BUSY, MetricName, Precondition, RunOptions, Subject, SubjectSource,
    ValidRange, ValidityCheck,
};
use runoff_workload::data_file::{Cache, Use};
use runoff_workload::{BackEnd, Method, Pace, Primary, Role, Traffic};

use crate::JobInstance;

/// A closed loop with at least this many connections per worker saturates a server.
const SATURATING_CONNECTIONS_PER_WORKER: usize = 32;
/// The maximum p99 lateness of the generator's sends and of the mock backend's responses.
const MAX_LATENESS: Duration = Duration::from_micros(250);
/// A mock backend may also be late by its configured delay divided by this number.
const BACKEND_LATENESS_DIVISOR: u32 = 5;

/// Goodput allows sends that are late by the deadline divided by this number.
const DEADLINE_LATENESS_DIVISOR: u32 = 10;

/// The maximum ratio between the durations of a trial's two halves.
const MAX_TIME_DRIFT: f64 = 1.1;
/// The maximum ratio between the median latencies of a trial's two halves.
const MAX_LATENCY_DRIFT: f64 = 1.5;
/// The maximum fraction of its CPU time that a trial may lose to other processes.
const MAX_DENIED_CPU_FRACTION: f64 = 0.25;
const MAX_FAILED_FRACTION: f64 = 0.01;
/// The minimum fraction of the offered rate that a server must achieve.
const MIN_ACHIEVED_FRACTION: f64 = 0.95;
/// The minimum ratio of a program's self-reported time to the time that the harness measures.
const MIN_REPORTED_TIME_FRACTION: f64 = 0.1;
const MAX_DEVICE_BYTES_PER_CACHED_READ: f64 = 64.0;
const MIN_DEVICE_BYTES_PER_UNCACHED_READ: f64 = 2048.0;

const GENERATOR_HINT: &str = "lower rate, add CPUs with --generator-cpus, or pass --load-host";

fn create_min_check(
    metric: MetricName,
    min: f64,
    state: InvalidState,
    reason: &str,
) -> ValidityCheck {
    ValidityCheck::new(metric, ValidRange::from_min(min), state, reason)
}

fn create_max_check(
    metric: MetricName,
    max: f64,
    state: InvalidState,
    reason: &str,
) -> ValidityCheck {
    ValidityCheck::new(metric, ValidRange::from_max(max), state, reason)
}

fn create_drift_check(max_drift: f64, reason: &str) -> ValidityCheck {
    let range = ValidRange {
        min_value: Some(1.0 / max_drift),
        max_value: Some(max_drift),
    };
    ValidityCheck {
        uses_interval: true,
        ..ValidityCheck::new(DRIFT, range, NotSteady, reason)
    }
}

fn create_latency_drift_check(hint: &str) -> ValidityCheck {
    let finding = "the median latency in a trial's second half was {} of that in the first half";
    create_drift_check(MAX_LATENCY_DRIFT, &format!("{finding}; {hint}")).with_latency_scope()
}

/// Detects a server that ignores some connections. Such a server has low latency on the others, and
/// few failed requests.
fn create_connection_check(traffic: &Traffic) -> ValidityCheck {
    let reason = format!(
        "{{}} of its {} connections got no response; raise the server's connection limit, lower connections, or raise duration",
        traffic.connections
    );
    create_max_check(UNSERVED_CONNECTIONS, 0.0, Overloaded, &reason)
}

fn create_failure_check(overload_hint: &str) -> ValidityCheck {
    let reason = &format!(
        "{{}} of the requests failed, and {{throughput}} a second succeeded; lower rate or connections{overload_hint}"
    );
    create_max_check(MISSED, MAX_FAILED_FRACTION, Overloaded, reason)
}

/// A saturated server that misses the rate is overloaded, whatever the effect on the generator. A
/// server with idle time is overloaded only if the generator does not explain the shortfall. A generator
/// that is late, but still offers the rate, invalidates only the latencies.
fn create_fixed_rate_checks(traffic: &Traffic, overload_hint: &str) -> Vec<ValidityCheck> {
    let rate_reason = &format!(
        "the server achieved {{}} of the offered rate, {{throughput}} requests a second; lower rate or raise --workers{overload_hint}"
    );
    let rate_check = create_min_check(ACHIEVED, MIN_ACHIEVED_FRACTION, Overloaded, rate_reason);
    let delay_reason = format!(
        "the load generator's p99 send delay was {{}}, above the limit of {MAX_LATENESS:?}; {GENERATOR_HINT}"
    );
    let busy_reason = format!("the load generator was {{}} busy; {GENERATOR_HINT}");
    let max_delay_ns = MAX_LATENESS.as_nanos() as f64;
    vec![
        ValidityCheck {
            precondition: Some(Precondition {
                metric: SERVER_BUSY,
                min_value: SATURATION_THRESHOLD,
            }),
            ..rate_check.clone()
        },
        create_max_check(SEND_DELAY, max_delay_ns, GeneratorLimited, &delay_reason)
            .with_latency_scope(),
        create_max_check(
            GENERATOR_BUSY,
            MAX_GENERATOR_BUSY,
            GeneratorLimited,
            &busy_reason,
        )
        .with_latency_scope(),
        create_connection_check(traffic),
        rate_check,
        create_failure_check(overload_hint),
        create_latency_drift_check("lower rate, or raise duration"),
    ]
}

/// A server that is partly idle may be waiting for its disk, or leaving workers asleep, which is its own result.
/// So only a generator that is busy itself counts as the limit.
fn create_closed_loop_checks(traffic: &Traffic, overload_hint: &str) -> Vec<ValidityCheck> {
    let busy_reason = "the server was only {} busy, and the load generator at least 90%; add CPUs with --generator-cpus, or pass --load-host";
    let drift_reason = "the time per request in a trial's second half was {} of that in the first half; raise duration";
    vec![
        create_connection_check(traffic),
        create_failure_check(overload_hint),
        ValidityCheck {
            precondition: Some(Precondition {
                metric: GENERATOR_BUSY,
                min_value: SATURATION_THRESHOLD,
            }),
            ..create_min_check(
                SERVER_BUSY,
                SATURATION_THRESHOLD,
                GeneratorLimited,
                busy_reason,
            )
        },
        create_drift_check(MAX_TIME_DRIFT, drift_reason),
    ]
}

/// With a deadline, overload is a result, and voids only the latencies. Goodput is void if the generator could not
/// offer the rate in time.
fn create_server_checks(traffic: &Traffic, instance: &JobInstance) -> Vec<ValidityCheck> {
    let deadline_param =
        (instance.job.about.params.iter()).find(|param| param.role == Role::Deadline);
    let overload_hint = match (traffic.deadline, deadline_param) {
        (None, Some(param)) => format!(", or set {} to rank goodput", param.name),
        _ => String::new(),
    };
    let checks = match traffic.pace {
        Pace::Rate(_) => create_fixed_rate_checks(traffic, &overload_hint),
        Pace::FlatOut => create_closed_loop_checks(traffic, &overload_hint),
    };
    let Some(deadline) = traffic.deadline else {
        return checks;
    };
    let max_delay = MAX_LATENESS.max(deadline / DEADLINE_LATENESS_DIVISOR);
    let reason = format!(
        "the load generator's p99 send delay was {{}}, above the limit of {max_delay:?}; {GENERATOR_HINT}"
    );
    let delay_check = create_max_check(
        SEND_DELAY,
        max_delay.as_nanos() as f64,
        GeneratorLimited,
        &reason,
    );
    let adjust_scope = |check: ValidityCheck| match check.state {
        Overloaded => check.with_latency_scope(),
        _ if check.metric == GENERATOR_BUSY => ValidityCheck {
            scope: CheckScope::Cell,
            ..check
        },
        _ => check,
    };
    [delay_check]
        .into_iter()
        .chain(checks.into_iter().map(adjust_scope))
        .collect()
}

/// Returns the validity checks of a case, ordered so that each cause precedes its effects.
pub fn create_validity_checks(
    instance: &JobInstance,
    subjects: &[&Subject],
    options: &RunOptions,
) -> Vec<ValidityCheck> {
    let job_plan = &instance.plan;
    let mut checks = Vec::new();

    // A program measures its own time with code that the harness cannot verify.
    if (subjects.iter()).any(|subject| matches!(subject.source, SubjectSource::Program(_))) {
        let reason =
            "the program reported {} of the time that runoff measured; report times in nanoseconds";
        checks.push(create_min_check(
            REPORTED_TIME,
            MIN_REPORTED_TIME_FRACTION,
            Other,
            reason,
        ));
    }
    match &job_plan.method {
        // A capacity search checks the rate and the latency of each step itself.
        Method::Served(traffic) if traffic.search().is_some() => {
            checks.push(create_connection_check(traffic));
            return checks;
        }
        Method::Served(traffic) => checks.extend(create_server_checks(traffic, instance)),
        Method::Repeated { .. } if !options.oversubscribe => {
            let reason = "{} of the subject's CPUs were unavailable while its threads were runnable; stop other work on this machine, or raise --trial-time";
            checks.push(ValidityCheck {
                uses_interval: true,
                ..create_max_check(CPUS_DENIED, MAX_DENIED_CPU_FRACTION, Other, reason)
            });
            let reason = "the duration of a trial's second half was {} of that of the first half; raise --trial-time";
            checks.push(create_drift_check(MAX_TIME_DRIFT, reason));
        }
        // The wait of a starved task shrinks towards the end of a trial, so a case that measures a
        // tail percentile has no drift check.
        Method::Once if job_plan.primary == Primary::P50 => {
            checks.push(create_latency_drift_check("increase the trial duration"))
        }
        _ => {}
    }
    // Under a saturating load, requests queue at the server whether or not the backend is punctual. The backend
    // runs in the generator's threads, so the check of the generator covers it.
    let is_saturating = matches!(&job_plan.method, Method::Served(traffic) if traffic.pace == Pace::FlatOut
        && traffic.connections >= SATURATING_CONNECTIONS_PER_WORKER * instance.case.workers);
    if !is_saturating && let Some(delay) = job_plan.back_end.map(BackEnd::delay) {
        let max_lateness = MAX_LATENESS.max(delay / BACKEND_LATENESS_DIVISOR);
        let reason = format!(
            "the mock backend's p99 lateness was {{}}, above the limit of {max_lateness:?}; {GENERATOR_HINT}"
        );
        let max_lateness_ns = max_lateness.as_nanos() as f64;
        let check = create_max_check(BACKEND_DELAY, max_lateness_ns, Other, &reason);
        // At a fixed rate a late backend delays responses, but does not change their number or their cost.
        checks.push(match job_plan.primary {
            Primary::CpuPerOp | Primary::Goodput => check.with_latency_scope(),
            _ => check,
        });
    }
    if let Some(file) = job_plan.needs.file.filter(|file| file.used == Use::Read) {
        checks.push(create_page_cache_check(file.cache));
    }
    checks
}

/// Verifies that reads come from the page cache if `cache` is warm, and from the device otherwise.
fn create_page_cache_check(cache: Cache) -> ValidityCheck {
    let metric = DEVICE_BYTES_PER_OP;
    if cache == Cache::Warm {
        let reason = "the file did not stay in the page cache: {} bytes per read came from the device; free some memory";
        create_max_check(metric, MAX_DEVICE_BYTES_PER_CACHED_READ, Other, reason)
    } else {
        let reason = "the reads did not reach a device; pass --scratch on a local disk";
        create_min_check(metric, MIN_DEVICE_BYTES_PER_UNCACHED_READ, Other, reason)
    }
}
