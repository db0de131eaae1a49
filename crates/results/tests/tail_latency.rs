//! Pooled tail latency: its value, error rate and power, and the evaluation of latency objectives.

mod support;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use runoff_results::metric::{MAX, P50, P99, PERCENTILES, TIME_PER_OP};
use runoff_results::statistics::compute_percentiles;
use runoff_results::{
    CaseResults, Comparison, EncodedHistogram, InvalidState, LatencySlo, Metric, MetricDirection,
    MetricName, MetricUnit, PlannedCase, SloStatus, TrialOutcome, ValidRange, ValidityCheck,
    Verdict,
};
use support::{make_case, make_plan, make_trial};

/// The `(latency, count)` pairs of one trial.
type LatencyBuckets = Vec<(u64, u64)>;

fn list_latency_metrics() -> impl Iterator<Item = MetricName> {
    PERCENTILES
        .into_iter()
        .map(|percentile| percentile.name)
        .chain([MAX])
}

/// The results of `round_count` rounds of `case`, with p99 as a secondary metric. `get_latencies`
/// receives the subject's name and the round.
fn make_results(
    mut case: PlannedCase,
    round_count: usize,
    mut get_latencies: impl FnMut(&str, usize) -> LatencyBuckets,
) -> CaseResults {
    let mut plan = make_plan();
    plan.metrics.extend(list_latency_metrics().map(|name| {
        let direction = match name {
            P50 => MetricDirection::Lower,
            _ => MetricDirection::LowerTail,
        };
        Metric::new(name, MetricUnit::Nanoseconds, direction, name.as_str())
    }));
    case.secondary_metrics = vec![P99];
    let mut results = CaseResults::new(&case, &plan);
    for round in 0..round_count {
        for subject_name in ["a", "b"] {
            let mut trial = make_trial(subject_name, round, 10.0);
            let buckets = get_latencies(subject_name, round);
            if let TrialOutcome::Ok {
                metrics, latencies, ..
            } = &mut trial.outcome
            {
                for (name, value) in compute_percentiles(&buckets) {
                    metrics.insert(name, value);
                }
                *latencies = EncodedHistogram::from_buckets(&buckets);
            }
            results.add_trial(&trial);
        }
    }
    results
}

fn compare_p99(results: &CaseResults) -> Comparison {
    let metric = results.find_metric(P99).unwrap();
    results
        .compare_cells(&results.cells[1], &results.cells[0], metric)
        .unwrap()
}

/// About 2,000 requests whose p99 is `tail_ns`, and `stalled_count` more with 10 to 50 times that latency.
fn make_latencies(tail_ns: f64, stalled_count: u64) -> LatencyBuckets {
    let normal = (1..=8).map(|step| ((tail_ns * f64::from(step) / 7.0) as u64, 2048 >> step));
    let stalled = (1..=5).map(|step| ((tail_ns * f64::from(10 * step)) as u64, stalled_count / 5));
    normal.chain(stalled).collect()
}

/// The p99 verdict of a simulated comparison in which the machine stalls 20% of the trials, and `b` has
/// `subject_stalled_count` additional stalled requests in every trial.
fn simulate_comparison(seed: u64, subject_stalled_count: u64) -> Verdict {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let case = PlannedCase {
        max_rounds: 24,
        ..make_case()
    };
    let results = make_results(case, 24, |subject_name, _| {
        let machine_count = random.random_range(0..40) * u64::from(random.random_bool(0.2));
        let subject_count = subject_stalled_count * u64::from(subject_name == "b");
        make_latencies(
            random.random_range(6e4..14e4),
            machine_count + subject_count,
        )
    });
    let metric = results.find_metric(P99).unwrap();
    let comparison = results.replay_comparison(&results.cells[1], &results.cells[0], metric);
    comparison.unwrap().verdict.unwrap()
}

#[test]
fn limits_false_positives_under_machine_stalls() {
    let verdicts = (0..300).map(|seed| simulate_comparison(seed, 0));
    let false_positives =
        verdicts.filter(|verdict| matches!(verdict, Verdict::Better | Verdict::Worse));
    assert!(false_positives.count() <= 3);
}

#[test]
fn detects_stall_of_one_request_in_forty_under_machine_stalls() {
    let detections = (0..50).filter(|&seed| simulate_comparison(seed, 50) == Verdict::Worse);
    assert!(detections.count() >= 48);
}

#[test]
fn reports_worse_if_faster_subject_stalls_in_every_third_trial() {
    let get_latencies = |subject_name: &str, round: usize| match subject_name {
        "a" => make_latencies(4e5, 0),
        _ => make_latencies(1e5, 400 * u64::from(round % 3 == 1)),
    };
    let early = compare_p99(&make_results(make_case(), 12, get_latencies));
    assert_eq!(early.verdict, Some(Verdict::Inconclusive));
    let late = compare_p99(&make_results(make_case(), 48, get_latencies));
    assert_eq!(late.verdict, Some(Verdict::Worse));
    assert_eq!(late.bimodal_worse_count, Some(16));
    assert!((late.ratio.value / 12.5 - 1.0).abs() < 0.02, "{late:?}");
}

#[test]
fn reports_inconclusive_for_stall_in_single_trial() {
    let get_latencies = |subject_name: &str, round| {
        make_latencies(1e5, 2000 * u64::from(subject_name == "b" && round == 5))
    };
    let comparison = compare_p99(&make_results(make_case(), 24, get_latencies));
    assert!(comparison.ratio.value > 10.0);
    assert_eq!(comparison.verdict, Some(Verdict::Inconclusive));
}

#[test]
fn pools_trials_with_too_few_samples_for_percentile() {
    let get_latencies =
        |subject_name: &str, _| vec![(100, 90), (if subject_name == "a" { 200 } else { 800 }, 10)];
    assert!(!make_results(make_case(), 9, get_latencies).cells[0].has_value(P99));
    assert_eq!(
        compare_p99(&make_results(make_case(), 12, get_latencies)).verdict,
        Some(Verdict::Worse)
    );
}

#[test]
fn decides_slo_only_if_interval_excludes_limit() {
    let evaluate_slo = |max_latency_ns, round_count, checks: &[ValidityCheck]| {
        let case = PlannedCase {
            slo: Some(LatencySlo {
                metric: P99,
                max_latency_ns,
            }),
            validity_checks: checks.into(),
            ..make_case()
        };
        let results = make_results(case, round_count, |_, round| {
            make_latencies(1e5 + 1e4 * round as f64, 0)
        });
        results.evaluate_slo(&results.cells[0]).unwrap()
    };
    assert_eq!(evaluate_slo(3e5, 12, &[]), SloStatus::Met);
    assert_eq!(evaluate_slo(5e4, 12, &[]), SloStatus::NotMet);
    assert_eq!(evaluate_slo(1.8e5, 12, &[]), SloStatus::Undecided);
    assert_eq!(evaluate_slo(3e5, 9, &[]), SloStatus::Undecided);
    let make_failing_check =
        |state| ValidityCheck::new(TIME_PER_OP, ValidRange::from_max(1.0), state, "");
    assert_eq!(
        evaluate_slo(3e5, 4, &[make_failing_check(InvalidState::Overloaded)]),
        SloStatus::NotMet
    );
    assert_eq!(
        evaluate_slo(
            5e4,
            12,
            &[make_failing_check(InvalidState::GeneratorLimited)]
        ),
        SloStatus::Undecided
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(64) })]

    /// A histogram stores latencies up to 255 exactly.
    #[test]
    fn computes_pooled_percentile_from_all_samples(
        trials in prop::collection::vec(prop::collection::vec((1..255_u64, 1..200_u64), 1..20), 1..16),
    ) {
        let results = make_results(make_case(), trials.len(), |_, round| trials[round].clone());
        let expected = compute_percentiles(&trials.concat()).into_iter().find(|&(name, _)| name == P99);
        let estimate = results.cells[0].estimate_metric(P99);
        prop_assert_eq!(estimate.map(|estimate| estimate.value), expected.map(|(_, value)| value));
        let interval = estimate.and_then(|estimate| estimate.interval);
        prop_assert_eq!(interval.is_some(), estimate.is_some() && trials.len() >= 6);
    }

    /// The latencies and counts of each trial have a different scale, as in closed-loop trials on a
    /// noisy host.
    #[test]
    fn orders_percentiles_up_to_overall_maximum(
        trials in prop::collection::vec((prop::collection::vec((100..999_u64, 20..50_u64), 1..6), 0..4_u32), 1..16),
    ) {
        let scale_buckets = |(buckets, exponent): &(LatencyBuckets, u32)| -> LatencyBuckets {
            let factor = 10_u64.pow(*exponent);
            buckets.iter().map(|(latency, count)| (latency * factor, count * 1000 / factor)).collect()
        };
        let trials: Vec<_> = trials.iter().map(scale_buckets).collect();
        let results = make_results(make_case(), trials.len(), |_, round| trials[round].clone());
        let values: Vec<_> = list_latency_metrics().filter_map(|name| results.cells[0].get_value(name)).collect();
        let max_latency = trials.iter().flatten().map(|&(latency, _)| latency).max().unwrap();
        prop_assert!(values.is_sorted(), "{values:?}");
        prop_assert_eq!(values.last(), Some(&(max_latency as f64)));
    }
}

#[test]
fn stops_replay_for_futility_like_default_run() {
    let mut results = CaseResults::new(&make_case(), &make_plan());
    for round in 0..96 {
        // The first 48 rounds project no verdict. The later rounds would decide one if they were analysed.
        let time_ns = match round {
            ..48 => [5.0, 20.0][round % 2],
            _ => 20.0,
        };
        results.add_trial(&make_trial("a", round, 10.0));
        results.add_trial(&make_trial("b", round, time_ns));
    }
    let metric = results.find_metric(TIME_PER_OP).unwrap();
    let comparison = results
        .replay_comparison(&results.cells[1], &results.cells[0], metric)
        .unwrap();
    assert_eq!(comparison.round_count, 48);
    assert_eq!(comparison.verdict, Some(Verdict::Inconclusive));
}
