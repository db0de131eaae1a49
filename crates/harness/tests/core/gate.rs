//! The gate passes only pairs that it has compared, and fails only on a regression that a
//! confirmation run reproduces.

use runoff_results::{
    Gate, GateOutcome, GateStatus, RunPlan, UnsupportedKind, UnsupportedReason, metric,
};

use crate::fake_runner::{FakeResult, FakeRunner, TrialInput, count_cell_rounds};
use crate::support::{create_default_host, format_messages, plan_on_host, plan_run};

/// The values of even and odd rounds.
type RoundValues = [f64; 2];

#[derive(Debug, PartialEq)]
struct GateResult {
    worst_status: Option<GateStatus>,
    has_confirmation: bool,
}

/// Evaluates the gate when the last subject measures `initial_values`, and `confirmation_values` in
/// any confirmation run. All other subjects measure 100.
fn evaluate_gate(
    plan: &RunPlan,
    initial_values: RoundValues,
    confirmation_values: RoundValues,
) -> GateResult {
    let summarize_run = |plan: &RunPlan, values: RoundValues| {
        let script =
            |trial: &TrialInput| match trial.case.subjects.last().unwrap() == trial.subject_name {
                true => FakeResult::Value(values[trial.round % 2]),
                false => FakeResult::Value(100.0),
            };
        FakeRunner::new(script).summarize_plan(plan)
    };
    let summary = summarize_run(plan, initial_values);
    let mut gate = Gate::from_summary(&summary);
    let confirmation_plan = gate.plan_confirmation(&summary);
    if let Some(confirmation_plan) = &confirmation_plan {
        assert_ne!(
            confirmation_plan.options.get_seed(),
            plan.options.get_seed()
        );
        gate.apply_confirmation(&Gate::from_summary(&summarize_run(
            confirmation_plan,
            confirmation_values,
        )));
    }
    GateResult {
        worst_status: gate.find_worst_status().cloned(),
        has_confirmation: confirmation_plan.is_some(),
    }
}

#[test]
fn fails_only_on_confirmed_regression() {
    let equal = [100.0; 2];
    let lower = [50.0; 2];
    let higher = [110.0; 2];
    let noisy = [80.0, 130.0];
    let time_plan = plan_run("task/chain --runtime one,two --fail-on worse");
    for (initial_values, confirmation_values, status, has_confirmation) in [
        (equal, higher, GateStatus::Passed, false),
        (lower, higher, GateStatus::Passed, false),
        (higher, higher, GateStatus::Worse, true),
        (higher, equal, GateStatus::Refuted, true),
        (higher, noisy, GateStatus::Unconfirmed, true),
        (noisy, higher, GateStatus::Unconfirmed, true),
        (noisy, noisy, GateStatus::Undecided, true),
        (noisy, equal, GateStatus::Passed, true),
    ] {
        let expected = GateResult {
            worst_status: Some(status),
            has_confirmation,
        };
        assert_eq!(
            evaluate_gate(&time_plan, initial_values, confirmation_values),
            expected
        );
    }
    let throughput_plan = plan_run("net/echo --runtime one,two --fail-on worse");
    for (values, expected) in [(lower, GateStatus::Worse), (higher, GateStatus::Passed)] {
        assert_eq!(
            evaluate_gate(&throughput_plan, values, values).worst_status,
            Some(expected)
        );
    }
}

#[test]
fn never_passes_uncompared_case() {
    let find_worst_status = |args: &str| {
        let mut host = create_default_host();
        host.io_uring_error = Some("io_uring is denied".into());
        evaluate_gate(&plan_on_host(host, args).unwrap(), [100.0; 2], [100.0; 2]).worst_status
    };
    let reasons = [
        "task/yield --runtime one,rigid",
        "task/yield task/chain --runtime one,rigid",
        "task/yield task/chain --runtime rigid,one,two",
        "task/chain --runtime one,two,ring",
        "task/chain --runtime one",
        "task/chain net/echo --cpus 0 --runtime one,two",
    ]
    .map(|args| match find_worst_status(args) {
        Some(GateStatus::NotCompared(reason)) => (args, reason),
        status => panic!("unexpected status for `{args}`: {status:?}"),
    });
    insta::assert_snapshot!(format_messages(reasons));
    assert_eq!(
        find_worst_status("scenario/kitchen --runtime one,two"),
        None
    );
    assert_eq!(
        find_worst_status("task/yield --runtime one,rigid,two"),
        Some(GateStatus::Passed)
    );
}

/// Evaluates the gate for a server whose p99 is `initial_ratios` times that of its baseline, and
/// `confirmation_ratios` times in any confirmation run.
fn evaluate_p99_gate(
    args: &str,
    initial_ratios: RoundValues,
    confirmation_ratios: RoundValues,
) -> Gate {
    let summarize_run = |plan: &RunPlan, ratios: RoundValues| {
        let script = |trial: &TrialInput| {
            let ratio = match trial.subject_name {
                "two" => ratios[trial.round % 2],
                _ => 1.0,
            };
            FakeResult::Metrics(vec![(metric::P50, 1e4), (metric::P99, 1e5 * ratio)])
        };
        FakeRunner::new(script).summarize_plan(plan)
    };
    let plan = plan_run(&format!(
        "net/echo {args} --set rate=20k --runtime one,two --fail-on worse"
    ));
    let summary = summarize_run(&plan, initial_ratios);
    let mut gate = Gate::from_summary(&summary);
    if let Some(confirmation_plan) = gate.plan_confirmation(&summary) {
        gate.apply_confirmation(&Gate::from_summary(&summarize_run(
            &confirmation_plan,
            confirmation_ratios,
        )));
    }
    gate
}

#[test]
fn fails_on_any_worse_metric_and_on_undecided_secondary_only_if_requested() {
    let equal = [1.0; 2];
    let higher = [7.0; 2];
    let noisy = [0.5, 2.0];
    for (args, initial_ratios, confirmation_ratios, expected) in [
        ("", higher, higher, GateOutcome::Regressed),
        ("", higher, equal, GateOutcome::Passed),
        ("", higher, noisy, GateOutcome::Undecided),
        ("", noisy, noisy, GateOutcome::Passed),
        ("--metric p99", noisy, noisy, GateOutcome::Undecided),
        ("--metric cpu_per_op", higher, higher, GateOutcome::Passed),
        ("--metric missed", higher, higher, GateOutcome::Passed),
    ] {
        let gate = evaluate_p99_gate(args, initial_ratios, confirmation_ratios);
        assert_eq!(gate.get_outcome(), expected, "{args}: {gate:?}");
    }
    assert_eq!(
        evaluate_p99_gate("", noisy, noisy).find_worst_status(),
        Some(&GateStatus::SecondaryUndecided)
    );
}

#[test]
fn judges_requested_metrics_in_cases_that_measure_them() {
    let gate = evaluate_p99_gate("task/await --metric p50 --metric p99", [50.0; 2], [50.0; 2]);
    let statuses = (gate.comparisons.iter()).map(|pair| {
        (
            &pair.case[..4],
            pair.metric.as_deref().unwrap(),
            &pair.status,
        )
    });
    assert_eq!(
        Vec::from_iter(statuses),
        [
            ("net/", "p50", &GateStatus::Passed),
            ("net/", "p99", &GateStatus::Worse),
            ("net/", "missed", &GateStatus::Passed),
            ("task", "p50", &GateStatus::Unmeasured),
            ("task", "p99", &GateStatus::Unmeasured),
        ]
    );
}

#[test]
fn passes_new_job_only_if_another_case_is_compared() {
    for (jobs, expected) in [
        ("task/await task/chain", GateOutcome::Passed),
        ("task/await", GateOutcome::NothingCompared),
    ] {
        let mut plan = plan_run(&format!("{jobs} --runtime one,two --fail-on worse"));
        let missing_job = UnsupportedReason {
            reason: "no such job".into(),
            kind: UnsupportedKind::MissingJob,
        };
        plan.cases[0]
            .unsupported_reasons
            .insert("one".into(), missing_job);
        let gate = Gate::from_summary(
            &FakeRunner::new(|_| FakeResult::Value(100.0)).summarize_plan(&plan),
        );
        assert_eq!(gate.comparisons[0].status, GateStatus::NewJob);
        assert_eq!(gate.get_outcome(), expected);
    }
}

#[test]
fn gives_no_rounds_to_optional_metric_after_regression() {
    let count_rounds = |options: &str, cpu_ratio: f64| {
        let script = |trial: &TrialInput| {
            // The noise leaves p50 undecided at the first analysis, but decidable at a later one.
            let (cpu_ratio, p50_ratio) = match trial.subject_name {
                "two" => (cpu_ratio, [0.94, 0.99, 1.0, 1.01, 1.06][trial.round % 5]),
                _ => (1.0, 1.0),
            };
            FakeResult::Metrics(vec![
                (metric::CPU_PER_OP, 100.0 * cpu_ratio),
                (metric::P50, 1e4 * p50_ratio),
                (metric::P99, 1e5),
            ])
        };
        let args = format!("net/echo --set rate=20k --runtime one,two --fail-on worse {options}");
        count_cell_rounds(&FakeRunner::new(script).summarize_plan(&plan_run(&args)))[0][1]
    };
    assert_eq!(count_rounds("", 2.0), 10);
    assert!(count_rounds("", 1.0) > 10);
    assert!(count_rounds("--metric p50", 2.0) > 10);
}
