//! The interim analyses of format 3: their exact error rate, and their simulated false positive rate.

mod support;
#[path = "support/server.rs"]
mod server;

use std::f64::consts::PI;
use std::sync::LazyLock;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use runoff_results::metric::{CPU_PER_OP, P99, REUSED};
use runoff_results::statistics::{
    InterimAnalysis, MAX_ROUND_COUNT, compute_overall_error_rate, get_process_index,
    plan_sequential_test,
};
use runoff_results::{CaseResults, Trial, TrialOutcome, Verdict};
use server::{compare_metric, make_server_plan, make_server_trial, summarize_trials};
use support::{make_case, make_plan, make_trial};

/// Each valid `max_rounds` with its analyses.
static SCHEDULES: LazyLock<Vec<(usize, Vec<InterimAnalysis>)>> = LazyLock::new(|| {
    (1..=MAX_ROUND_COUNT)
        .map(|max_rounds| (max_rounds, plan_sequential_test(max_rounds, false)))
        .collect()
});

#[test]
fn keeps_exact_error_rate_within_one_percent_for_every_round_limit() {
    for (max_rounds, analyses) in &*SCHEDULES {
        let error_rate = compute_overall_error_rate(analyses);
        assert!(
            (0.008..=0.01).contains(&error_rate),
            "{max_rounds}: {error_rate}"
        );
    }
}

#[test]
fn plans_intervals_from_ten_rounds_and_at_round_limit() {
    for (max_rounds, analyses) in &*SCHEDULES {
        let counts: Vec<_> = analyses
            .iter()
            .map(|analysis| analysis.round_count)
            .collect();
        assert!(
            counts.is_sorted_by(|left, right| left < right),
            "{counts:?}"
        );
        assert_eq!([counts[0], counts[counts.len() - 1]], [10, 512]);
        assert!(
            *max_rounds < 10 || counts.contains(max_rounds),
            "{max_rounds}"
        );
        assert!(
            analyses
                .iter()
                .all(|analysis| analysis.trim_count.is_some()),
            "{analyses:?}"
        );
    }
}

#[test]
fn trims_one_value_at_each_end_at_limit_of_twelve_rounds() {
    let expected = [(10, 0), (12, 1)].map(|(round_count, trim_count)| InterimAnalysis {
        round_count,
        trim_count: Some(trim_count),
    });
    assert_eq!(plan_sequential_test(12, false)[..2], expected);
}

#[test]
fn uses_stable_trim_counts() {
    let list_trim_counts = |max_rounds| -> Vec<_> {
        plan_sequential_test(max_rounds, false)
            .iter()
            .map(|analysis| analysis.trim_count.unwrap())
            .collect()
    };
    assert_eq!(
        list_trim_counts(12),
        [0, 1, 1, 3, 4, 6, 12, 17, 30, 43, 69, 97, 154, 213]
    );
    assert_eq!(
        list_trim_counts(32),
        [0, 1, 3, 5, 7, 13, 18, 31, 43, 70, 99, 155, 213]
    );
    assert_eq!(
        list_trim_counts(96),
        [0, 1, 3, 5, 7, 12, 18, 31, 45, 71, 99, 157, 215]
    );
    assert_eq!(
        list_trim_counts(192),
        [0, 1, 3, 5, 7, 12, 18, 31, 44, 71, 100, 157, 216]
    );
}

/// An extension has a smaller error rate per analysis, so its first interval can be wider than the last
/// planned one. Twice the rounds must compensate for that.
#[test]
fn narrows_interval_in_extension_with_twice_the_rounds() {
    let compute_trimmed_fraction = |analysis: &InterimAnalysis| {
        analysis.trim_count.unwrap() as f64 / analysis.round_count as f64
    };
    for (max_rounds, analyses) in &*SCHEDULES {
        for earlier in analyses
            .iter()
            .filter(|analysis| analysis.round_count >= *max_rounds)
        {
            for later in analyses
                .iter()
                .filter(|analysis| analysis.round_count >= 2 * earlier.round_count)
            {
                assert!(
                    compute_trimmed_fraction(later) > compute_trimmed_fraction(earlier),
                    "{max_rounds}: {earlier:?}, {later:?}"
                );
            }
        }
    }
}

#[test]
fn finds_next_analysis_up_to_last_round_count() {
    let results = CaseResults::new(&make_case(), &make_plan());
    let actual =
        [0, 9, 10, 96, 511, 512].map(|round_count| results.find_next_analysis(round_count));
    assert_eq!(
        actual,
        [Some(10), Some(10), Some(14), Some(128), Some(512), None]
    );
}

/// Whether any analysis of `empty_results` up to `round_limit` finds a difference. `create_trial` receives the
/// subject's name and the round.
fn has_difference_in_any_analysis(
    empty_results: &CaseResults,
    round_limit: usize,
    mut create_trial: impl FnMut(&str, usize) -> Trial,
) -> bool {
    let mut results = empty_results.clone();
    (0..round_limit).any(|round| {
        results.add_trial(&create_trial("a", round));
        results.add_trial(&create_trial("b", round));
        // An effect of a factor of 5 can be decided in any round before the first analysis.
        let is_analysed = round < 10 || results.find_next_analysis(round) == Some(round + 1);
        is_analysed
            && compare_metric(&results, [1, 0], results.case.primary_metric).is_some_and(
                |comparison| matches!(comparison.verdict, Some(Verdict::Better | Verdict::Worse)),
            )
    })
}

#[test]
fn limits_false_positives_of_heavy_tailed_noise_over_all_analyses() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let results = CaseResults::new(&make_case(), &make_plan());
    let false_positives = (0..5000)
        .filter(|&index| {
            // One run in five is extended to the last analysis.
            let round_limit = if index % 5 == 0 { MAX_ROUND_COUNT } else { 96 };
            has_difference_in_any_analysis(&results, round_limit, |name, round| {
                let cauchy_noise = (PI * random.random_range(-0.499..0.499)).tan();
                make_trial(name, round, 100.0 * (0.05 * cauchy_noise).exp())
            })
        })
        .count();
    assert!(false_positives <= 50, "{false_positives} of 5000");
}

fn mark_reused(mut trial: Trial) -> Trial {
    if let TrialOutcome::Ok { metrics, .. } = &mut trial.outcome {
        metrics.insert(REUSED, 1.0);
    }
    trial
}

#[test]
fn limits_false_positives_of_reused_processes_over_all_analyses() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut plan = make_plan();
    plan.metrics.extend(
        make_server_plan()
            .metrics
            .into_iter()
            .filter(|metric| metric.name == REUSED),
    );
    let results = CaseResults::new(&make_case(), &plan);
    let false_positives = (0..2000)
        .filter(|_| {
            let process_effects: [[f64; 2]; 14] = random.random();
            has_difference_in_any_analysis(&results, 96, |name, round| {
                let effect = process_effects[get_process_index(round)][usize::from(name == "b")];
                mark_reused(make_trial(
                    name,
                    round,
                    (1.0 + 0.2 * effect) * random.random_range(100.0..101.0),
                ))
            })
        })
        .count();
    assert!(false_positives <= 20, "{false_positives} of 2000");
}

#[test]
fn computes_pooled_and_clustered_intervals_beyond_127_rounds() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for (round_count, is_reused) in [(128, false), (192, true), (512, false), (512, true)] {
        let mut plan = make_server_plan();
        plan.cases[0].max_rounds = round_count;
        let mut trials = Vec::new();
        for round in 0..round_count {
            for (name, time_ns) in [("a", 1e5), ("b", 2e5)] {
                let time_ns = time_ns * random.random_range(0.8..1.2);
                let trial = make_server_trial(name, round, time_ns, time_ns);
                trials.push(if is_reused { mark_reused(trial) } else { trial });
            }
        }
        let results = &summarize_trials(plan, trials).cases[0];
        for metric in [CPU_PER_OP, P99] {
            let comparison = compare_metric(results, [1, 0], metric).unwrap();
            assert_eq!(
                (comparison.round_count, comparison.verdict),
                (round_count, Some(Verdict::Worse))
            );
            assert!(comparison.ratio.contains_value(2.0), "{comparison:?}");
            assert!(
                results
                    .estimate_value(&results.cells[1], metric)
                    .unwrap()
                    .interval
                    .is_some()
            );
        }
    }
}

#[test]
fn keeps_error_rate_of_quick_run_whose_first_analysis_has_eight_rounds() {
    for max_rounds in (1..=40).chain([96, 512]) {
        let analyses = plan_sequential_test(max_rounds, true);
        assert_eq!(
            (analyses[0].round_count, analyses[0].trim_count),
            (8, Some(0))
        );
        assert!(
            compute_overall_error_rate(&analyses) <= 0.01,
            "{max_rounds}"
        );
    }
    let analyses = plan_sequential_test(32, true).into_iter().take(4);
    let counts = analyses.map(|analysis| (analysis.round_count, analysis.trim_count.unwrap()));
    assert_eq!(
        counts.collect::<Vec<_>>(),
        [(8, 0), (16, 1), (24, 3), (32, 6)]
    );
}
