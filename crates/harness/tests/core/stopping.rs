//! The stopping rules: how many rounds each subject gets.

use anyhow::anyhow;
use itertools::Itertools;
use runoff_results::{CellStatus, MetricName, RunWarning, Verdict, metric};

use crate::fake_runner::FakeResult::{Error, Metrics, Value};
use crate::fake_runner::{
    FakeRunner, TrialInput, count_cell_rounds, find_last_verdict, get_alternating_value,
    simulate_slow_subject,
};
use crate::support::{format_messages, plan_run};

#[test]
fn stops_subject_when_all_its_pairs_are_decided() {
    let script = |trial: &TrialInput| match trial.subject_name {
        "few" => Value(get_alternating_value(trial)),
        _ => simulate_slow_subject(trial),
    };
    let count_rounds = |options: &str| {
        let plan = plan_run(&format!("task/chain --runtime one,two,few {options}"));
        count_cell_rounds(&FakeRunner::new(script).summarize_plan(&plan))
    };
    assert_eq!(count_rounds("--budget 1m"), [[192, 10, 192]]);
    // Without `--budget`, a pair stops once a verdict is unlikely within the round limit.
    assert_eq!(count_rounds(""), [[48, 10, 48]]);
}

#[test]
fn stops_dominated_subject_after_four_rounds() {
    let summarize_run = |get_value: fn(usize) -> f64| {
        let script = |trial: &TrialInput| match trial.subject_name {
            "two" => Value(get_value(trial.round)),
            _ => Value(100.0),
        };
        let plan = plan_run("task/chain --runtime one,few,two --budget 2m");
        FakeRunner::new(script).summarize_plan(&plan)
    };
    let always_slowest = summarize_run(|_| 1e4);
    assert_eq!(count_cell_rounds(&always_slowest), [[10, 10, 4]]);
    assert_eq!(always_slowest.list_warnings(), []);
    assert_eq!(find_last_verdict(&always_slowest), Some(Verdict::Worse));
    let close_in_one_round = summarize_run(|round| if round == 2 { 400.0 } else { 1e4 });
    assert_eq!(count_cell_rounds(&close_in_one_round), [[10; 3]]);
    let always_fastest = summarize_run(|_| 1.0);
    assert_eq!(count_cell_rounds(&always_fastest), [[10; 3]]);
}

#[test]
fn distinguishes_overload_from_generator_limit_after_four_rounds() {
    let late_sends = (metric::SEND_DELAY, 9e6);
    let valid_metrics = [
        (metric::ACHIEVED, 1.0),
        (metric::SERVER_BUSY, 0.4),
        (metric::GENERATOR_BUSY, 0.2),
        (metric::SEND_DELAY, 1e4),
    ];
    let faults: [&[(MetricName, f64)]; _] = [
        &[
            (metric::ACHIEVED, 0.9),
            (metric::SERVER_BUSY, 1.0),
            late_sends,
        ],
        &[(metric::ACHIEVED, 0.9)],
        &[(metric::ACHIEVED, 0.13), late_sends],
        &[(metric::ACHIEVED, 0.97), (metric::MISSED, 0.03), late_sends],
        &[
            (metric::ACHIEVED, 0.9),
            (metric::UNSERVED_CONNECTIONS, 56.0),
            late_sends,
        ],
        &[(metric::ACHIEVED, 0.9), late_sends],
        &[(metric::ACHIEVED, 0.13), (metric::GENERATOR_BUSY, 1.0)],
    ];
    let plan = plan_run("net/echo --set rate=20k --runtime one,two,one --budget 2m");
    let notices = faults.map(|fault| {
        let script = |trial: &TrialInput| {
            let overrides = match trial.subject_name {
                "two" => fault,
                // Its first trial is valid, so the cause may be a temporary disturbance.
                "one#2" if (1..5).contains(&trial.round) => &[late_sends],
                _ => &[],
            };
            Metrics([&valid_metrics, overrides].concat())
        };
        let mut runner = FakeRunner::new(script);
        let summary = runner.summarize_plan(&plan);
        assert_eq!(count_cell_rounds(&summary), [[10, 4, 10]]);
        assert_eq!(summary.list_warnings(), []);
        let notice = runner.notices.iter().exactly_one().unwrap();
        (format!("{fault:?}"), notice.clone())
    });
    insta::assert_snapshot!(format_messages(notices));
}

#[test]
fn blames_generator_for_idle_server_only_if_generator_is_busy() {
    let is_valid = |server_busy: f64, generator_busy: f64| {
        let script = |_: &TrialInput| {
            Metrics(vec![
                (metric::SERVER_BUSY, server_busy),
                (metric::GENERATOR_BUSY, generator_busy),
            ])
        };
        let plan = plan_run("net/echo --set rate=0 --workers 3 --runtime one,two");
        let summary = FakeRunner::new(script).summarize_plan(&plan);
        summary
            .iter_statuses()
            .all(|status| status == CellStatus::Ok)
    };
    assert!(is_valid(0.5, 0.4));
    assert!(is_valid(0.97, 0.93));
    assert!(!is_valid(0.5, 0.93));
}

#[test]
fn invalidates_server_with_unserved_connections_under_every_load() {
    let reasons = ["rate=0", "rate=20k", "objective=5ms"].map(|load| {
        let script = |trial: &TrialInput| {
            let unserved_count = if trial.subject_name == "two" {
                56.0
            } else {
                0.0
            };
            Metrics(vec![(metric::UNSERVED_CONNECTIONS, unserved_count)])
        };
        let plan = plan_run(&format!("net/echo --set {load} --runtime one,two"));
        let summary = FakeRunner::new(script).summarize_plan(&plan);
        let [baseline_status, subject_status] = summary.iter_statuses().collect_array().unwrap();
        assert_eq!(baseline_status, CellStatus::Ok);
        (load, subject_status.get_reason().unwrap().to_string())
    });
    insta::assert_snapshot!(format_messages(reasons));
}

#[test]
fn funds_baseline_pairs_first_and_stays_within_budget() {
    let script = |trial: &TrialInput| {
        Value(match (&*trial.case.job, trial.subject_name) {
            (_, "one") => 100.0,
            ("task/chain", "few") => get_alternating_value(trial),
            (_, "few") => 3.0 * get_alternating_value(trial),
            _ => 300.0,
        })
    };
    let count_rounds = |budget_seconds: f64| {
        let args =
            format!("task/await task/chain --runtime one,two,few --budget {budget_seconds}s");
        let summary = FakeRunner::new(script).summarize_plan(&plan_run(&args));
        assert!(summary.elapsed_seconds <= budget_seconds && !summary.partial);
        count_cell_rounds(&summary)
    };
    assert_eq!(
        [1.0, 1.5, 3.5].map(count_rounds),
        [[[5; 3]; 2], [[10; 3], [5; 3]], [[10; 3], [32, 10, 32]]]
    );
    assert_eq!(count_rounds(100.0), [[10, 192, 192], [192, 10, 192]]);
}

#[test]
fn stops_run_without_remaining_pair_but_not_run_of_one_subject() {
    let script = |trial: &TrialInput| match (trial.subject_name, trial.round) {
        ("two", 2) => Error(anyhow!("wrong checksum")),
        ("few", _) => Metrics(vec![(metric::UNSERVED_CONNECTIONS, 5.0)]),
        _ => Value(100.0),
    };
    for (runtimes, expected) in [("one,two", [3, 0]), ("one,few", [4, 4])] {
        let mut runner = FakeRunner::new(script);
        let summary = runner.summarize_plan(&plan_run(&format!(
            "net/echo --runtime {runtimes} --budget 2m"
        )));
        assert_eq!(count_cell_rounds(&summary), [expected]);
        assert_eq!(summary.list_warnings(), [RunWarning::NothingCompared]);
        assert!(runner.notices.last().unwrap().starts_with("The run stops"));
    }
    let summary = FakeRunner::new(script).summarize_plan(&plan_run("net/echo --runtime one"));
    assert_eq!(count_cell_rounds(&summary), [[10]]);
}

#[test]
fn gives_rounds_to_cpu_but_not_to_latency_if_generator_is_late() {
    let summarize_run = |noisy_round_count: usize| {
        let script = |trial: &TrialInput| {
            let cpu_ns = match trial.subject_name {
                "two" if trial.round < noisy_round_count => get_alternating_value(trial),
                "two" => 200.0,
                _ => 100.0,
            };
            Metrics(vec![
                (metric::CPU_PER_OP, cpu_ns),
                (metric::P50, 1e4 + 5e3 * trial.compute_noise(1)),
                (metric::P99, 1e5),
                (metric::SEND_DELAY, 9e6),
            ])
        };
        let args = "net/echo --set rate=20k --set objective=5ms --runtime one,two --budget 1m";
        FakeRunner::new(script).summarize_plan(&plan_run(args))
    };
    let [decided, noisy] = [0, 10].map(summarize_run);
    assert_eq!(
        count_cell_rounds(&decided),
        [[decided.cases[0].case.min_rounds.max(10); 2]]
    );
    assert!(count_cell_rounds(&noisy)[0][1] > 10);
    for summary in [decided, noisy] {
        assert_eq!(find_last_verdict(&summary), Some(Verdict::Worse));
        let results = &summary.cases[0];
        assert!(matches!(
            results.get_metric_status(&results.cells[1], metric::P50),
            CellStatus::Invalid(..)
        ));
    }
}
