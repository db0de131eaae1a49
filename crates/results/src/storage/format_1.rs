//! Migrates the first line of a format 1 run file to a plan. The other lines need no migration, and
//! the file is never rewritten, so the run keeps its values and its id.
//!
//! Format 1 stored some fields only as parts of names. No other module parses a name.

use std::time::Duration;

use serde::Deserialize;

use super::format_2::compute_pair_alpha;
use crate::MetricDirection::{Averaged, Higher, Lower, LowerTail};
use crate::MetricUnit::{Bytes, Count, Fraction, Nanoseconds, PerSecond};
use crate::statistics::{InterimAnalysis, spend_alpha};
use crate::{
    AaTest, BuildInfo, CaseParameter, Censoring, HumanDuration, MachineInfo, Metric, MetricName,
    ParameterRole, PlannedCase, RunOptions, RunPlan, ScenarioExpectation, Subject, SubjectSource,
    ValidityCheck, metric,
};

/// The round counts of the interim analyses in format 1.
const FORMAT_1_ROUND_COUNTS: [usize; 4] = [12, 24, 48, 96];

/// The metrics of format 1, with their original labels.
#[rustfmt::skip]
fn list_metrics() -> Vec<Metric> {
    vec![
        Metric::new(metric::TIME_PER_OP, Nanoseconds, Lower, "time per operation"),
        Metric::new(metric::THROUGHPUT, PerSecond, Higher, "throughput"),
        Metric::new(metric::CAPACITY, PerSecond, Higher, "highest rate within the objective"),
        Metric::new(metric::CPU_PER_OP, Nanoseconds, Lower, "CPU time per operation"),
        Metric::new(metric::MEMORY_PER_OP, Bytes, Lower, "memory per operation"),
        Metric::new(metric::P50, Nanoseconds, Lower, "median latency"),
        Metric::new(metric::P90, Nanoseconds, LowerTail, "p90 latency"),
        Metric::new(metric::P99, Nanoseconds, LowerTail, "p99 latency"),
        Metric::new(metric::P999, Nanoseconds, LowerTail, "p99.9 latency"),
        Metric::new(metric::P9999, Nanoseconds, LowerTail, "p99.99 latency"),
        Metric::new(metric::MAX, Nanoseconds, LowerTail, "longest latency"),
        Metric::new(metric::KERNEL_SHARE, Fraction, Averaged, "share of CPU time in the kernel"),
        Metric::new(metric::SWITCHES_PER_OP, Count, Lower, "context switches per operation"),
        Metric::new(metric::PEAK_MEMORY, Bytes, Lower, "peak memory"),
        Metric::new(metric::THREADS, Count, Lower, "threads"),
        Metric::new(metric::IDLE_CPU, Fraction, Lower, "CPU use while idle"),
        Metric::new(metric::DEVICE_BYTES_PER_OP, Bytes, Lower, "device bytes per operation"),
        Metric::new(metric::MISSED, Fraction, Lower, "share of operations missed"),
        Metric::new(metric::SERVER_BUSY, Fraction, Lower, "server's busy share"),
        Metric::new(metric::GENERATOR_BUSY, Fraction, Lower, "generator's busy share"),
        Metric::new(metric::SEND_DELAY, Nanoseconds, Lower, "generator's p99 send delay"),
        Metric::new(metric::BACKEND_DELAY, Nanoseconds, Lower, "back end's p99 lateness"),
        Metric::new(metric::CAPPED, Fraction, Lower, "whether the generator ended the search"),
        Metric::new(metric::ACHIEVED, Fraction, Lower, "share of the offered rate achieved"),
    ]
}

/// The first line of a format 1 file.
#[derive(Deserialize)]
struct Format1Header {
    title: String,
    #[serde(rename = "started")]
    start_time: String,
    quick: bool,
    seed: u64,
    margin: f64,
    schedule: Format1Schedule,
    build: BuildInfo,
    machine: MachineInfo,
    load_machine: Option<MachineInfo>,
    #[serde(rename = "contestants")]
    subjects: Vec<Subject>,
    cases: Vec<Format1Case>,
    #[serde(rename = "self_race")]
    aa_test: Option<Format1Case>,
}

#[derive(Deserialize)]
struct Format1Schedule {
    budget: Duration,
    trial_time: Duration,
    #[serde(rename = "spread")]
    enforces_time_span: bool,
    exhaustive: bool,
    cpus: Option<String>,
}

#[derive(Deserialize)]
struct Format1Case {
    name: String,
    job: String,
    #[serde(rename = "workers")]
    worker_count: usize,
    parameters: Vec<CaseParameter>,
    #[serde(rename = "measures")]
    description: String,
    #[serde(rename = "leaves_out")]
    limitations: String,
    operation: String,
    #[serde(rename = "held")]
    memory_item: Option<String>,
    #[serde(rename = "primary")]
    primary_metric: MetricName,
    #[serde(rename = "contestants")]
    subjects: Vec<String>,
    max_rounds: usize,
    rate: Option<f64>,
    #[serde(rename = "ideal")]
    scenario: Option<ScenarioExpectation>,
    #[serde(rename = "guards")]
    validity_checks: Vec<ValidityCheck>,
    command: String,
}

/// Converts `first_line` of a format 1 file to a plan.
pub(crate) fn migrate_plan(first_line: &[u8]) -> serde_json::Result<RunPlan> {
    let header: Format1Header = serde_json::from_slice(first_line)?;
    Ok(RunPlan {
        format: 1,
        title: header.title,
        start_time: header.start_time,
        options: RunOptions {
            quick: header.quick,
            budget: Some(HumanDuration(header.schedule.budget)),
            // Converts the fraction to the original percentage, rounding off the division error.
            margin: Some((header.margin * 1e12).round() / 1e10),
            cpus: header.schedule.cpus,
            seed: Some(header.seed),
            trial_time: Some(HumanDuration(header.schedule.trial_time)),
            ..RunOptions::default()
        },
        enforces_time_span: header.schedule.enforces_time_span,
        exhaustive: header.schedule.exhaustive,
        build: header.build,
        machine: header.machine,
        load_machine: header.load_machine,
        metrics: list_metrics(),
        subjects: header.subjects.into_iter().map(migrate_subject).collect(),
        cases: header.cases.into_iter().map(migrate_case).collect(),
        aa_test: header.aa_test.map(migrate_aa_test),
        ..RunPlan::default()
    })
}

/// The interim analyses of `case` in a format 1 run, which used a linear spending function.
pub(crate) fn plan_analyses(case: &PlannedCase) -> Vec<InterimAnalysis> {
    let analysis_count = FORMAT_1_ROUND_COUNTS.partition_point(|&count| count <= case.max_rounds);
    spend_alpha(
        &FORMAT_1_ROUND_COUNTS[..analysis_count],
        compute_pair_alpha(case.subjects.len()),
        |fraction| fraction,
    )
}

/// Sets `source` and `settings` from the name, whose syntax is `runtime:setting=value#copy@build`.
fn migrate_subject(mut subject: Subject) -> Subject {
    let mut spec = subject.name.as_str();
    if let Some((prefix, build_name)) = spec.rsplit_once('@') {
        spec = prefix;
        subject.source = SubjectSource::OtherBuild(build_name.into());
    }
    let spec = spec.split_once('#').map_or(spec, |(prefix, _copy)| prefix);
    subject.settings = spec
        .split(':')
        .filter_map(|setting| setting.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    subject
}

fn migrate_aa_test(stored: Format1Case) -> AaTest {
    let case = migrate_case(stored);
    let create_copy = |name: &String| Subject {
        name: name.clone(),
        runtime: case.subjects[0].clone(),
        ..Subject::default()
    };
    let subjects = case.subjects.iter().map(create_copy).collect();
    AaTest { case, subjects }
}

fn migrate_case(mut stored: Format1Case) -> PlannedCase {
    for parameter in &mut stored.parameters {
        parameter.role = match parameter.name.as_str() {
            "rate" => Some(ParameterRole::Load),
            "mode" | "neighbour" => Some(ParameterRole::Mode),
            _ => None,
        };
    }
    let separator = format!(" workers={} on ", stored.worker_count);
    PlannedCase {
        runtime_filter: stored
            .name
            .split_once(&separator)
            .map(|(_, runtime)| runtime.into()),
        // Format 1 does not store this. Only servers and scenarios are known to have a fixed duration.
        uses_trial_time: stored.memory_item.is_none() && stored.scenario.is_none(),
        revision: 1,
        censoring_rules: Censoring::create_capacity_rules(),
        name: stored.name,
        job: stored.job,
        worker_count: stored.worker_count,
        parameters: stored.parameters,
        description: stored.description,
        limitations: stored.limitations,
        operation: stored.operation,
        memory_item: stored.memory_item,
        primary_metric: stored.primary_metric,
        subjects: stored.subjects,
        max_rounds: stored.max_rounds,
        rate: stored.rate,
        scenario: stored.scenario,
        validity_checks: stored.validity_checks,
        command: stored.command,
        ..PlannedCase::default()
    }
}
