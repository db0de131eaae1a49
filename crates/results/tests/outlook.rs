//! The outlook of a comparison, from which the scheduler decides whether it gets more rounds.

mod support;
#[path = "support/server.rs"]
mod server;

use runoff_results::metric::{CPU_PER_OP, P99};
use runoff_results::{
    CaseResults, Censoring, CensoringCause, CensoringDirection, EncodedHistogram, InvalidState,
    MetricName, Outlook, TrialOutcome, ValidRange, ValidityCheck, Verdict,
};
use server::{compare_metric, make_server_plan, make_server_trial, summarize_trials};

/// Ratios around 1 whose interval does not fit into the margin in any number of rounds.
const WIDE_RATIOS: &[f64] = &[0.25, 4.0];

/// `round_count` rounds in which the ratio of `b` to `a` cycles through `ratios`.
fn make_results(round_count: usize, ratios: &[f64]) -> CaseResults {
    let trials = (0..round_count).flat_map(|round| {
        [("a", 1e5), ("b", 1e5 * ratios[round % ratios.len()])]
            .map(|(name, time_ns)| make_server_trial(name, round, time_ns, time_ns))
    });
    summarize_trials(make_server_plan(), trials).cases.remove(0)
}

fn assess_metric(results: &CaseResults, name: MetricName, round_limit: usize) -> Outlook {
    let pair = [&results.cells[1], &results.cells[0]];
    results.assess_outlook(pair, results.find_metric(name).unwrap(), round_limit)
}

#[test]
fn closes_decided_comparison_only_after_min_rounds() {
    for (round_count, ratio) in [(10, 1.0), (10, 2.0), (4, 6.0)] {
        let mut results = make_results(round_count, &[ratio]);
        assert_eq!(assess_metric(&results, CPU_PER_OP, 96), Outlook::Closed);
        results.case.min_rounds = 14;
        assert_eq!(assess_metric(&results, CPU_PER_OP, 96), Outlook::Promising);
    }
}

#[test]
fn progresses_from_promising_to_futile_with_round_count() {
    let actual = [9, 10, 47, 48]
        .map(|round_count| assess_metric(&make_results(round_count, WIDE_RATIOS), CPU_PER_OP, 96));
    assert_eq!(
        actual,
        [
            Outlook::Promising,
            Outlook::Doubtful,
            Outlook::Doubtful,
            Outlook::Futile
        ]
    );
}

#[test]
fn projects_interval_to_round_limit() {
    let results = make_results(10, &[0.9, 1.1]);
    assert_eq!(
        compare_metric(&results, [1, 0], CPU_PER_OP)
            .unwrap()
            .verdict,
        Some(Verdict::Inconclusive)
    );
    assert_eq!(assess_metric(&results, CPU_PER_OP, 20), Outlook::Doubtful);
    assert_eq!(assess_metric(&results, CPU_PER_OP, 96), Outlook::Promising);
}

#[test]
fn projects_tail_latency_only_after_two_measured_seconds() {
    let mut results = make_results(10, WIDE_RATIOS);
    results.cells.swap(0, 1);
    results.add_trial(&make_server_trial("a", 0, 1e5, 1e7));
    results.case.min_trial_seconds = 0.19;
    assert_eq!(assess_metric(&results, P99, 10), Outlook::Promising);
    results.case.min_trial_seconds = 0.2;
    assert_eq!(assess_metric(&results, P99, 10), Outlook::Doubtful);
}

#[test]
fn continues_pooled_percentile_with_too_few_samples() {
    let trials = ["a", "b"].map(|name| {
        let mut trial = make_server_trial(name, 0, 1e5, 1e5);
        if let TrialOutcome::Ok { latencies, .. } = &mut trial.outcome {
            *latencies = EncodedHistogram::from_buckets(&[(100, 50)]);
        }
        trial
    });
    let results = &summarize_trials(make_server_plan(), trials).cases[0];
    assert_eq!(compare_metric(results, [1, 0], P99), None);
    assert_eq!(assess_metric(results, P99, 96), Outlook::Promising);
}

#[test]
fn closes_comparison_only_if_both_values_are_censored() {
    // At 2e5 only `b` is censored. It keeps its own median, whose ratio of 2.1 is projected to be decided.
    for (threshold, expected) in [(0.0, Outlook::Closed), (2e5, Outlook::Promising)] {
        let mut results = make_results(10, WIDE_RATIOS);
        results.case.censoring_rules.push(Censoring {
            metric: CPU_PER_OP,
            direction: CensoringDirection::AtLeast,
            trigger_metric: CPU_PER_OP,
            threshold,
            cause: CensoringCause::Starved,
        });
        assert_eq!(assess_metric(&results, CPU_PER_OP, 96), expected);
    }
}

#[test]
fn closes_only_invalid_metrics() {
    let mut results = make_results(9, &[1.0]);
    let check = ValidityCheck::new(
        CPU_PER_OP,
        ValidRange::from_max(0.0),
        InvalidState::GeneratorLimited,
        "late",
    );
    results
        .case
        .validity_checks
        .push(check.with_latency_scope());
    assert_eq!(assess_metric(&results, P99, 96), Outlook::Closed);
    assert_eq!(assess_metric(&results, CPU_PER_OP, 96), Outlook::Promising);
}

#[test]
fn closes_every_metric_if_baseline_failed() {
    let mut results = make_results(10, WIDE_RATIOS);
    let mut trial = make_server_trial("a", 10, 1e5, 1e5);
    trial.outcome = TrialOutcome::Failed("crashed".into());
    results.add_trial(&trial);
    assert_eq!(
        [CPU_PER_OP, P99].map(|name| assess_metric(&results, name, 96)),
        [Outlook::Closed; 2]
    );
}

#[test]
fn continues_case_with_fewer_than_ten_planned_rounds_in_extension() {
    let mut plan = make_server_plan();
    plan.cases[0].max_rounds = 5;
    let trials =
        (0..5).flat_map(|round| ["a", "b"].map(|name| make_server_trial(name, round, 1e5, 1e5)));
    let results = &summarize_trials(plan, trials).cases[0];
    assert_eq!(assess_metric(results, CPU_PER_OP, 5), Outlook::Closed);
    assert_eq!(assess_metric(results, CPU_PER_OP, 512), Outlook::Promising);
}
