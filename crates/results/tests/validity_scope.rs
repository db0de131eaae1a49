//! Validity checks that invalidate only the latency metrics of a cell.

mod support;
#[path = "support/server.rs"]
mod server;

use runoff_results::metric::{CPU_PER_OP, P50, P99};
use runoff_results::{
    CellStatus, CheckScope, Gate, GateOutcome, GateStatus, InvalidState, LatencySlo, RunPlan,
    SloStatus, Summary, ValidRange, ValidityCheck, Verdict,
};
use server::{compare_metric, make_server_plan, make_server_trial, summarize_trials};

/// A plan with a check of latency scope, which a cell fails if its p50 exceeds 1 ms.
fn make_checked_plan() -> RunPlan {
    let mut plan = make_server_plan();
    let check = ValidityCheck::new(
        P50,
        ValidRange::from_max(1e6),
        InvalidState::GeneratorLimited,
        "late",
    );
    plan.cases[0]
        .validity_checks
        .push(check.with_latency_scope());
    plan
}

/// Ten rounds in which only `b` fails the check, and uses `cpu_ratio` times the CPU time of `a` and `c`.
fn summarize_late_subject(plan: RunPlan, cpu_ratio: f64) -> Summary {
    let subjects = [
        ("a", 100.0, 1e5),
        ("b", 100.0 * cpu_ratio, 2e6),
        ("c", 100.0, 1e5),
    ];
    summarize_trials(
        plan,
        (0..10).flat_map(|round| {
            subjects.map(|(name, cpu_ns, p50_ns)| make_server_trial(name, round, cpu_ns, p50_ns))
        }),
    )
}

fn list_verdicts(summary: &Summary, indexes: [usize; 2]) -> [Option<Verdict>; 3] {
    [CPU_PER_OP, P50, P99].map(|name| {
        compare_metric(&summary.cases[0], indexes, name)
            .unwrap()
            .verdict
    })
}

fn make_late_status() -> CellStatus {
    CellStatus::Invalid(
        InvalidState::GeneratorLimited,
        "generator-limited: late".into(),
    )
}

#[test]
fn keeps_cpu_verdict_and_suppresses_latency_verdicts() {
    let summary = summarize_late_subject(make_checked_plan(), 2.0);
    assert_eq!(
        list_verdicts(&summary, [1, 0]),
        [Some(Verdict::Worse), None, None]
    );
    assert_eq!(
        list_verdicts(&summary, [0, 1]),
        [Some(Verdict::Better), None, None]
    );
    assert_eq!(list_verdicts(&summary, [2, 0]), [Some(Verdict::Tie); 3]);
    let results = &summary.cases[0];
    assert_eq!(results.get_status(&results.cells[1]), CellStatus::Ok);
    assert_eq!(
        results.get_metric_status(&results.cells[1], P99),
        make_late_status()
    );
}

#[test]
fn invalidates_cell_if_scope_is_cell_or_primary_metric_is_latency() {
    let mut cell_scope_plan = make_checked_plan();
    cell_scope_plan.cases[0].validity_checks[0].scope = CheckScope::Cell;
    let mut latency_plan = make_checked_plan();
    latency_plan.cases[0].primary_metric = P99;
    latency_plan.cases[0].secondary_metrics = vec![CPU_PER_OP, P50];
    for plan in [cell_scope_plan, latency_plan] {
        let summary = summarize_late_subject(plan, 2.0);
        let results = &summary.cases[0];
        assert_eq!(results.get_status(&results.cells[1]), make_late_status());
        assert_eq!(list_verdicts(&summary, [1, 0]), [None; 3]);
    }
}

#[test]
fn leaves_slo_undecided_if_latency_is_invalid() {
    for (max_latency_ns, valid_status) in [(1e9, SloStatus::Met), (1e3, SloStatus::NotMet)] {
        let mut plan = make_checked_plan();
        plan.cases[0].slo = Some(LatencySlo {
            metric: P99,
            max_latency_ns,
        });
        let results = &summarize_late_subject(plan, 1.0).cases[0];
        assert_eq!(results.evaluate_slo(&results.cells[0]), Some(valid_status));
        assert_eq!(
            results.evaluate_slo(&results.cells[1]),
            Some(SloStatus::Undecided)
        );
    }
}

#[test]
fn gates_on_cpu_and_never_passes_required_invalid_latency() {
    let evaluate_gate = |cpu_ratio, required_metric: Option<&str>| {
        let mut plan = make_checked_plan();
        plan.options
            .metric
            .extend(required_metric.map(String::from));
        Gate::from_summary(&summarize_late_subject(plan, cpu_ratio))
    };
    assert_eq!(
        evaluate_gate(2.0, None).get_outcome(),
        GateOutcome::Regressed
    );
    let mut invalid_gate = evaluate_gate(1.0, Some("p99"));
    assert_eq!(invalid_gate.get_outcome(), GateOutcome::NotCompared);
    let reason = "the p99 of b is invalid: generator-limited: late";
    assert_eq!(
        invalid_gate.find_worst_status(),
        Some(&GateStatus::NotCompared(reason.into()))
    );
    // The generator may be on time in the confirmation run.
    assert!(
        invalid_gate
            .plan_confirmation(&summarize_late_subject(make_checked_plan(), 1.0))
            .is_some()
    );
    let mut confirmation = invalid_gate.clone();
    for comparison in &mut confirmation.comparisons {
        comparison.status = GateStatus::Passed;
    }
    invalid_gate.apply_confirmation(&confirmation);
    assert_eq!(invalid_gate.get_outcome(), GateOutcome::Passed);
    let gate = evaluate_gate(1.0, None);
    let statuses = gate.comparisons[..3]
        .iter()
        .map(|comparison| comparison.status.clone());
    assert_eq!(
        statuses.collect::<Vec<_>>(),
        [
            GateStatus::Passed,
            GateStatus::SecondaryUndecided,
            GateStatus::SecondaryUndecided
        ]
    );
    assert_eq!(gate.get_outcome(), GateOutcome::Passed);
}

#[test]
fn derives_no_latency_value_from_baseline_with_invalid_latency() {
    let trials = (0..10).flat_map(|round| {
        let valid_p50_ns = [1.0e5, 1.1e5, 1.5e5][round % 3];
        let late_p50_ns = [4e6, 9e6, 2e6][round % 3];
        [("a", late_p50_ns), ("b", valid_p50_ns), ("c", valid_p50_ns)]
            .map(|(name, p50_ns)| make_server_trial(name, round, 100.0, p50_ns))
    });
    let results = &summarize_trials(make_checked_plan(), trials).cases[0];
    assert_eq!(results.get_value(&results.cells[1], P50), Some(1.1e5));
}
