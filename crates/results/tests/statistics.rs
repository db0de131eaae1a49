//! The error rate, symmetry and power of verdicts, and the computation of percentiles.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use runoff_results::statistics::{
    InterimAnalysis, compute_overall_error_rate, compute_percentiles, plan_sequential_test,
};
use runoff_results::{Comparison, Verdict, metric};

const MARGIN: f64 = 0.05;

const MAX_ROUNDS: usize = 96;

static ANALYSES: LazyLock<Vec<InterimAnalysis>> =
    LazyLock::new(|| plan_sequential_test(MAX_ROUNDS, false));

fn compare_pairs(pairs: &[(f64, f64)]) -> Comparison {
    Comparison::from_pairs(pairs, &ANALYSES, MARGIN, false).unwrap()
}

/// The verdict at the first decided interim analysis of a simulated comparison with `true_ratio`.
/// `get_machine_speed` maps a trial index to the machine's relative speed.
fn simulate_comparison(
    seed: u64,
    true_ratio: f64,
    get_machine_speed: impl Fn(usize) -> f64,
) -> Verdict {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let simulate_round = |round: usize| {
        let subject_slot = usize::from(random.random_bool(0.5));
        let mut sample_time = |slot: usize| {
            let stall_factor = if random.random_bool(0.05) { 2.0 } else { 1.0 };
            random.random_range(0.93..1.07) * stall_factor / get_machine_speed(2 * round + slot)
        };
        (
            sample_time(subject_slot) * true_ratio,
            sample_time(1 - subject_slot),
        )
    };
    let pairs: Vec<_> = (0..MAX_ROUNDS).map(simulate_round).collect();
    let first_decided = ANALYSES
        .iter()
        .filter_map(|analysis| pairs.get(..analysis.round_count))
        .map(compare_pairs)
        .find(Comparison::is_decided);
    first_decided
        .unwrap_or(compare_pairs(&pairs))
        .verdict
        .unwrap()
}

#[test]
fn computes_same_error_rate_as_exhaustive_enumeration() {
    let analyses = [(6, 0), (11, 1), (16, 3)].map(|(round_count, trim_count)| InterimAnalysis {
        round_count,
        trim_count: Some(trim_count),
    });
    // Bit `i` of `signs` is set if round `i` is below the true median.
    let excludes_median = |signs: &u32| {
        analyses.iter().any(|analysis| {
            let below_count = (signs & ((1 << analysis.round_count) - 1)).count_ones() as usize;
            below_count.min(analysis.round_count - below_count) <= analysis.trim_count.unwrap()
        })
    };
    assert_eq!(
        compute_overall_error_rate(&analyses),
        (0..1 << 16).filter(excludes_median).count() as f64 / 65536.0
    );
}

#[test]
fn limits_false_positives_under_machine_drift() {
    let get_machine_speed = |trial_index: usize| {
        (1.0 + trial_index as f64 / 50.0) * if trial_index % 37 < 9 { 0.5 } else { 1.0 }
    };
    let verdicts = (0..1000).map(|seed| simulate_comparison(seed, 1.0, get_machine_speed));
    let false_positives =
        verdicts.filter(|verdict| matches!(verdict, Verdict::Better | Verdict::Worse));
    assert!(false_positives.count() <= 10);
}

#[test]
fn detects_known_effect_without_sign_errors() {
    let verdicts: Vec<_> = (0..500)
        .map(|seed| simulate_comparison(seed, 1.1, |_| 1.0))
        .collect();
    let detections = verdicts
        .iter()
        .filter(|&&verdict| verdict == Verdict::Worse);
    assert!(detections.count() >= 495);
    assert!(!verdicts.contains(&Verdict::Better));
}

#[test]
fn classifies_intervals_against_margin() {
    let classify_interval = |low: f64, high: f64| {
        let pairs: Vec<_> = (0..10)
            .map(|step| (low + (high - low) * f64::from(step) / 9.0, 1.0))
            .collect();
        compare_pairs(&pairs).verdict.unwrap()
    };
    assert_eq!(classify_interval(1.01, 1.04), Verdict::Tie);
    assert_eq!(classify_interval(1.01, 1.06), Verdict::Inconclusive);
    assert_eq!(classify_interval(0.99, 1.50), Verdict::Inconclusive);
    assert_eq!(classify_interval(1.01, 1.50), Verdict::Worse);
    assert_eq!(classify_interval(0.50, 0.90), Verdict::Better);
}

#[test]
fn computes_intervals_only_at_interim_analyses() {
    let before_first_analysis = compare_pairs(&[(9.0, 1.0); 9]);
    assert_eq!(before_first_analysis.ratio.interval, None);
    assert_eq!(before_first_analysis.verdict, Some(Verdict::Inconclusive));
    assert_eq!(compare_pairs(&[(9.0, 1.0); 13]).round_count, 10);
}

#[test]
fn returns_no_infinite_ratio_for_zero_values() {
    assert_eq!(
        Comparison::from_pairs(&[(1.0, 0.0); 12], &ANALYSES, MARGIN, false),
        None
    );
    assert_eq!(compare_pairs(&[(0.0, 0.0); 12]).ratio.value, 1.0);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn inverts_result_if_subject_and_baseline_are_swapped(
        true_ratio in 0.7..1.4,
        noise in prop::collection::vec(0.9..1.1, 1..100),
    ) {
        let pairs: Vec<(f64, f64)> = noise.iter().map(|noise| (true_ratio * noise, 1.0)).collect();
        let swapped_pairs: Vec<_> = pairs.iter().map(|&(subject, baseline)| (baseline, subject)).collect();
        let original = compare_pairs(&pairs);
        let swapped = compare_pairs(&swapped_pairs);
        prop_assert!((original.ratio.value * swapped.ratio.value - 1.0).abs() < 1e-12);
        let inverted_verdict = original.verdict.map(|verdict| match verdict {
            Verdict::Better => Verdict::Worse,
            Verdict::Worse => Verdict::Better,
            symmetric => symmetric,
        });
        prop_assert_eq!(swapped.verdict, inverted_verdict);
        let higher_is_better = Comparison::from_pairs(&pairs, &ANALYSES, MARGIN, true).unwrap();
        prop_assert_eq!(higher_is_better.verdict, inverted_verdict);
    }

    #[test]
    fn computes_same_percentiles_as_sorted_samples(buckets in prop::collection::vec((0..1000_u64, 0..60_u64), 0..80)) {
        let mut samples: Vec<_> = buckets.iter().flat_map(|&(value, count)| vec![value as f64; count as usize]).collect();
        samples.sort_by(f64::total_cmp);
        let actual = compute_percentiles(&buckets);
        let get_actual = |metric| actual.iter().find_map(|&(name, value)| (name == metric).then_some(value));
        prop_assert_eq!(get_actual(metric::MAX), samples.last().copied());
        for (metric, percent, min_sample_count) in [(metric::P50, 50, 20), (metric::P90, 90, 100), (metric::P99, 99, 1000)] {
            let expected = (samples.len() >= min_sample_count).then(|| samples[(samples.len() * percent).div_ceil(100) - 1]);
            prop_assert_eq!(get_actual(metric), expected);
        }
    }
}
