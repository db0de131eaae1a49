//! The default suite on larger machines, with a model of what its trials cost.
//!
//! The costs are the means of a default run on two cores of a busy host. Where the core count may matter, the
//! model assumes the worst: nothing is faster on more cores, and threads are spawned one at a time.

use runoff_harness::planner;
use runoff_results::metric::{P50, P99, THROUGHPUT};
use runoff_results::{PlannedCase, SensitivityFactor, Summary};
use runoff_workload::Facts;

use crate::fake_runner::{FakeResult, FakeRunner, TrialInput};
use crate::support::{call_with_resources, create_host, create_registry, create_topology};

const ASYNC_RUNTIMES: [&str; 7] = ["one", "two", "three", "four", "five", "six", "seven"];
const THREADS: &str = "threads";

fn estimate_trial_seconds(case: &PlannedCase, subject_name: &str) -> f64 {
    let is_threads = subject_name == THREADS;
    let worker_count = case.worker_count as f64;
    match &*case.job {
        "task/spawn" if is_threads => 0.25 * worker_count,
        "task/idle" if is_threads => 1.0,
        // Each worker adds to the start of the process, and to each turn.
        "cpu/render" | "task/spawn" if worker_count > 1.0 => 0.068 + 0.002 * worker_count,
        "task/idle" | "time/lateness" => 0.04,
        "fs/read-random" => 0.14,
        "net/echo" => 0.115,
        "web/hello" if worker_count > 1.0 => 0.115 + 0.002 * worker_count,
        "web/hello" => 0.135,
        "mixed/starvation" => 0.06,
        "scenario/chess" => 0.17,
        _ => 0.026,
    }
}

/// Each subject differs from the baseline by a multiple of 10%, and by up to 6% of noise.
fn simulate_trial(trial: &TrialInput) -> FakeResult {
    let runtime = &*trial.subject.runtime;
    let rank = ASYNC_RUNTIMES.iter().position(|&name| name == runtime);
    let factor = match rank {
        None if trial.case.job.starts_with("task/") => 100.0,
        _ => 1.0 + 0.1 * rank.unwrap_or(7) as f64,
    } * (1.0 + 0.06 * trial.compute_noise(1));
    let mut metrics = vec![
        (P50, factor),
        (P99, factor),
        (THROUGHPUT, 50_000.0 / factor),
    ];
    if trial.case.primary_metric != THROUGHPUT {
        metrics.push((trial.case.primary_metric, factor));
    }
    FakeResult::Metrics(metrics)
}

fn simulate_default_run(core_count: usize) -> (Summary, Vec<String>) {
    let mut registry = create_registry();
    let tunable = Facts {
        candidates: &["level=1", "level=2", "level=3"],
        ..registry.runtimes[0]
    };
    registry.runtimes = ASYNC_RUNTIMES.map(|name| Facts { name, ..tunable }).into();
    registry.runtimes.push(Facts {
        most_tasks: Some((12_000, "it holds")),
        ..Facts::named(THREADS)
    });

    let host = create_host(create_topology(core_count, 1, 1, None));
    let fingerprinter = runoff_harness::Fingerprinter::with_temporary_key().unwrap();
    let mut plan =
        call_with_resources(&registry, fingerprinter, host, "", planner::create_plan).unwrap();
    for case in plan.cases.iter_mut().filter(|case| case.job == "web/hello") {
        case.subjects.retain(|name| name != THREADS);
    }
    let mut runner = FakeRunner::new(simulate_trial);
    runner.registry = registry;
    runner.estimate_trial_seconds = estimate_trial_seconds;
    runner.has_overheads = true;
    (runner.summarize_plan(&plan), runner.notices)
}

#[test]
fn answers_every_topic_within_five_minutes() {
    for core_count in [4, 8, 16, 64] {
        let (summary, notices) = simulate_default_run(core_count);
        assert_eq!(summary.list_warnings(), [], "{core_count} cores");
        // On 64 workers, the model's trials of `cpu/render` are too expensive to repeat for its sensitivity checks.
        let is_unchecked = |case: &PlannedCase| case.worker_count == 64 && case.job == "cpu/render";
        let unchecked_count = summary
            .plan
            .cases
            .iter()
            .filter(|case| is_unchecked(case))
            .count();
        assert_eq!(notices.len(), unchecked_count, "{notices:?}");
        assert!(summary.elapsed_seconds <= 292.0, "{core_count} cores");
        assert!(
            summary
                .cases
                .iter()
                .any(|results| results.case.is_server_case() && results.case.worker_count > 1)
        );
        for results in summary
            .cases
            .iter()
            .filter(|results| results.case.scenario.is_none())
        {
            let name = format!("{} on {core_count} cores", results.case.name);
            let metric = results.get_primary_metric();
            let [subject, baseline] = [&results.cells[6], &results.cells[0]];
            assert!(
                results
                    .compare_cells(subject, baseline, metric)
                    .unwrap()
                    .is_decided(),
                "{name}"
            );
            let checked_factors: Vec<SensitivityFactor> =
                results.list_factors_without_effect(subject, baseline, metric);
            assert!(
                checked_factors == results.case.sensitivity_factors || is_unchecked(&results.case),
                "{name}"
            );
        }
    }
}
