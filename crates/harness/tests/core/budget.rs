//! The division of the budget among cases of different cost.

use runoff_results::Summary;

use crate::fake_runner::FakeResult::{Delayed, Value};
use crate::fake_runner::{FakeRunner, TrialInput, count_cell_rounds, get_alternating_value};
use crate::support::plan_run;

/// Runs `args` with undecidable comparisons. A trial of `task/chain` takes 9 times as long as any other.
fn run_with_expensive_case(args: &str) -> Summary {
    let script = |trial: &TrialInput| Delayed {
        value: match trial.subject_name {
            "two" => get_alternating_value(trial),
            _ => 100.0,
        },
        extra_seconds: if trial.case.job == "task/chain" {
            0.25
        } else {
            0.0
        },
    };
    FakeRunner::new(script).summarize_plan(&plan_run(args))
}

#[test]
fn gives_cheap_case_more_rounds_within_budget() {
    for budget_seconds in [10, 15, 30] {
        let summary = run_with_expensive_case(&format!(
            "task/await task/chain --runtime one,two --budget {budget_seconds}s"
        ));
        let round_counts = count_cell_rounds(&summary);
        let [cheap_count, expensive_count] = [round_counts[0][1], round_counts[1][1]];
        assert!(
            expensive_count >= 10 && cheap_count >= 3 * expensive_count,
            "{round_counts:?}"
        );
        assert!(summary.elapsed_seconds <= f64::from(budget_seconds));
    }
}

#[test]
fn spans_one_minute_in_every_case_of_citable_run() {
    for options in ["", "--rounds 10"] {
        let summary = run_with_expensive_case(&format!(
            "task/await task/chain task/yield --runtime one,two --budget 2m {options}"
        ));
        assert_eq!(summary.list_warnings(), []);
        assert!(summary.elapsed_seconds <= 120.0);
        for results in &summary.cases {
            assert!(
                results.get_time_span_seconds() >= Some(60.0),
                "{}",
                results.case.name
            );
        }
    }
}

/// Both cases are undecided after 10 rounds, and cost the same. The budget covers one more analysis of one.
#[test]
fn prefers_comparison_that_is_close_to_verdict() {
    for close_job in ["task/await", "task/chain"] {
        let script = |trial: &TrialInput| {
            Value(match (trial.subject_name, trial.round) {
                ("one", _) => 100.0,
                _ if trial.case.job != close_job => get_alternating_value(trial),
                (_, 0) => 50.0,
                _ => 130.0,
            })
        };
        let plan = plan_run("task/await task/chain --runtime one,two --budget 1600ms");
        let summary = FakeRunner::new(script).summarize_plan(&plan);
        for results in &summary.cases {
            let expected_count = if results.case.job == close_job {
                14
            } else {
                10
            };
            assert_eq!(results.cells[1].count_rounds(), expected_count);
        }
    }
}

/// Ten trials of the slow subject would not fit beside the checks, but it stops after four.
#[test]
fn keeps_checks_if_expensive_subject_will_stop_early() {
    let script = |trial: &TrialInput| match (trial.subject_name, trial.case.name.contains(',')) {
        ("two", false) => Delayed {
            value: 10_000.0,
            extra_seconds: 1.0,
        },
        ("two", true) => Value(10_000.0),
        _ => Value(100.0),
    };
    let mut runner = FakeRunner::new(script);
    let args = "task/spawn --workers 1 --runtime one,two,two:level=1 --challenge --budget 8s";
    let summary = runner.summarize_plan(&plan_run(args));
    assert_eq!(count_cell_rounds(&summary), [[10, 4, 10]]);
    assert_eq!(runner.notices, [] as [String; 0]);
}

#[test]
fn postpones_subject_that_is_far_from_verdict_in_suite() {
    let script = |trial: &TrialInput| {
        Value(match (trial.subject_name, trial.round) {
            ("one", _) => 100.0,
            ("two", 0..2) => 50.0,
            ("two", _) => 130.0,
            _ => [70.0, 100.0, 143.0][trial.round % 3],
        })
    };
    let plan = plan_run("task/await task/chain --runtime one,two,two:level=1 --budget 3m");
    let run = FakeRunner::new(script).execute_plan(&plan);
    let list_rounds = |subject_name: &str| -> Vec<_> {
        (run.trials.iter())
            .filter(|trial| trial.case == plan.cases[0].name && trial.subject == subject_name)
            .map(|trial| trial.round)
            .collect()
    };
    assert_eq!(list_rounds("two")[..20], Vec::from_iter(0..20));
    assert_eq!(list_rounds("two:level=1")[9..12], [9, 20, 21]);
}
