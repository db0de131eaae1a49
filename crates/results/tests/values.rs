//! The printed values of format 3, and their agreement with the ratios and verdicts.

mod support;
#[path = "support/server.rs"]
mod server;

use itertools::iproduct;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use runoff_results::metric::{CPU_PER_OP, P50, P90, P99};
use runoff_results::{
    CaseResults, InvalidState, MetricName, TrialOutcome, ValidRange, ValidityCheck, Verdict,
};
use server::{compare_metric, make_server_plan, make_server_trial, summarize_trials};

#[derive(Clone, Copy, Debug)]
enum BaselineState {
    Valid,
    Invalid,
    Failed,
}

/// A run on a machine whose speed varies by a factor of 3, in which each subject stops after its entry of
/// `round_counts`.
fn simulate_run(seed: u64, round_counts: [usize; 3], baseline_state: BaselineState) -> CaseResults {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut plan = make_server_plan();
    plan.cases[0].validity_checks.push(ValidityCheck::new(
        CPU_PER_OP,
        ValidRange::from_max(1e7),
        InvalidState::Other,
        "slow",
    ));
    let mut times_ns = [(); 3].map(|()| random.random_range(1e4..1e5));
    if matches!(baseline_state, BaselineState::Invalid) {
        times_ns[0] = 1e8;
    }
    let mut trials = Vec::new();
    for round in 0..round_counts.into_iter().max().unwrap() {
        let slowdown = random.random_range(1.0..3.0);
        for (index, name) in ["a", "b", "c"].into_iter().enumerate() {
            let mut sample_time = || times_ns[index] * slowdown * random.random_range(0.7..1.4);
            if round < round_counts[index] {
                trials.push(make_server_trial(name, round, sample_time(), sample_time()));
            }
        }
    }
    if matches!(baseline_state, BaselineState::Failed) {
        trials[0].outcome = TrialOutcome::Failed("crashed".into());
    }
    summarize_trials(plan, trials).cases.remove(0)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(48) })]

    #[test]
    fn prints_ratios_that_are_quotients_of_ordered_values(
        seed: u64,
        round_counts in prop::array::uniform3(1..40_usize),
        baseline_state in prop::sample::select(&[BaselineState::Valid, BaselineState::Invalid, BaselineState::Failed]),
    ) {
        let results = simulate_run(seed, round_counts, baseline_state);
        let reference_index = usize::from(!matches!(baseline_state, BaselineState::Valid));
        for (subject, baseline, metric) in iproduct!(&results.cells, &results.cells, results.metrics()) {
            let comparison = results.compare_cells(subject, baseline, metric);
            let values = [subject, baseline].map(|cell| results.get_value(cell, metric.name));
            let [Some(subject_value), Some(baseline_value)] = values else {
                prop_assert_eq!(comparison, None);
                continue;
            };
            let ratio = comparison.unwrap().ratio;
            prop_assert!((ratio.value * baseline_value / subject_value - 1.0).abs() < 1e-12);
            prop_assert!(ratio.interval.is_none() || ratio.contains_value(ratio.value));
        }
        for cell in &results.cells {
            let percentiles = [P50, P90, P99].map(|name| results.get_value(cell, name));
            prop_assert!(percentiles.is_sorted(), "{percentiles:?}");
        }
        for cell in &results.cells[..=reference_index] {
            prop_assert_eq!(results.estimate_value(cell, CPU_PER_OP), cell.estimate_metric(CPU_PER_OP));
        }
    }

    #[test]
    fn prints_values_within_their_intervals(seed: u64, round_counts in prop::array::uniform3(6..40_usize)) {
        let results = simulate_run(seed, round_counts, BaselineState::Valid);
        for (cell, metric) in iproduct!(&results.cells, results.metrics()) {
            if let Some(estimate) = results.estimate_value(cell, metric.name) {
                prop_assert!(estimate.contains_value(estimate.value), "{estimate:?}");
            }
        }
    }
}

/// `b` takes `true_ratio` times as long as `a` and stops after 10 rounds. `a` continues to 32 rounds, in
/// which the machine is half as fast.
fn simulate_slowdown_after_early_stop(true_ratio: f64) -> CaseResults {
    let baseline_trials = (0..32).map(|round| {
        let time_ns = if round < 10 { 1e5 } else { 2e5 };
        make_server_trial("a", round, time_ns, time_ns)
    });
    let time_ns = 1e5 * true_ratio;
    let subject_trials = (0..10).map(|round| make_server_trial("b", round, time_ns, time_ns));
    summarize_trials(make_server_plan(), baseline_trials.chain(subject_trials))
        .cases
        .remove(0)
}

#[track_caller]
fn assert_unpaired_rounds_keep_verdicts(metric: MetricName) {
    let actual = [0.97, 1.5].map(|true_ratio| {
        let results = simulate_slowdown_after_early_stop(true_ratio);
        compare_metric(&results, [1, 0], metric)
            .unwrap()
            .verdict
            .unwrap()
    });
    assert_eq!(actual, [Verdict::Tie, Verdict::Worse]);
}

#[test]
fn keeps_cpu_verdict_if_machine_slows_after_subject_stops() {
    assert_unpaired_rounds_keep_verdicts(CPU_PER_OP);
    let results = simulate_slowdown_after_early_stop(1.5);
    assert!((results.get_value(&results.cells[1], CPU_PER_OP).unwrap() - 3e5).abs() < 1e-6);
}

#[test]
fn keeps_p50_verdict_if_machine_slows_after_subject_stops() {
    assert_unpaired_rounds_keep_verdicts(P50);
}

#[test]
fn keeps_p99_verdict_if_machine_slows_after_subject_stops() {
    assert_unpaired_rounds_keep_verdicts(P99);
}

#[test]
fn keeps_own_values_and_finite_ratios_if_values_are_zero() {
    for (times_ns, expected_ratio) in [
        ([0.0, 0.0], Some(1.0)),
        ([0.0, 5.0], None),
        ([5.0, 0.0], None),
    ] {
        let trials = (0..10).flat_map(|round| {
            [("a", times_ns[0]), ("b", times_ns[1])]
                .map(|(name, cpu_ns)| make_server_trial(name, round, cpu_ns, 1e5))
        });
        let results = &summarize_trials(make_server_plan(), trials).cases[0];
        for (cell, time_ns) in results.cells.iter().zip(times_ns) {
            let estimate = results.estimate_value(cell, CPU_PER_OP).unwrap();
            assert_eq!(estimate.value, time_ns);
            assert!(estimate.contains_value(time_ns));
        }
        let comparison = compare_metric(results, [1, 0], CPU_PER_OP);
        assert_eq!(
            comparison.map(|comparison| comparison.ratio.value),
            expected_ratio
        );
    }
}
