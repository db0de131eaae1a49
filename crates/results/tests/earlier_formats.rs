//! Runs in formats 1 and 2 keep their analyses, values and verdicts, because they may have been cited.

mod support;

use itertools::Itertools;
use runoff_results::statistics::{Estimate, compute_overall_error_rate};
use runoff_results::{CaseResults, PlannedCase, Run, RunPlan, Summary};
use support::{make_case, make_plan, make_trial};

fn format_estimate(estimate: Estimate) -> String {
    let interval = estimate
        .interval
        .map(|interval| format!(" [{:.6e} {:.6e}]", interval.low, interval.high));
    format!("{:.6e}{}", estimate.value, interval.unwrap_or_default())
}

/// The warnings of `run`, and each case's analyses, statuses, values and comparisons of all pairs.
fn list_result_lines(run: &Run) -> Vec<String> {
    let summary = Summary::from_run(run);
    let mut lines = vec![format!(
        "{} {:?}",
        summary.id,
        summary
            .list_warnings()
            .iter()
            .map(ToString::to_string)
            .collect_vec()
    )];
    for results in &summary.cases {
        lines.push(format!(
            "{}: {:?}",
            results.case.name, results.interim_analyses
        ));
        for (index, cell) in results.cells.iter().enumerate() {
            lines.push(format!(
                " {}: {:?}, SLO {:?}",
                cell.subject,
                results.get_status(cell),
                results.evaluate_slo(cell)
            ));
            for metric in cell.iter_metrics() {
                let value = results
                    .estimate_value(cell, metric.name)
                    .map(format_estimate);
                let mut line = format!("  {} {}", metric.name, value.unwrap_or_default());
                for baseline in &results.cells[..index] {
                    if let Some(comparison) = results.compare_cells(cell, baseline, metric) {
                        let ratio = format_estimate(comparison.ratio);
                        line += &format!(
                            "; {} {ratio} {} {:?}",
                            baseline.subject, comparison.round_count, comparison.verdict
                        );
                    }
                }
                lines.push(line);
            }
        }
    }
    lines
}

#[test]
fn keeps_results_of_stored_runs() {
    for (text, expected) in [
        (
            include_str!("data/format-1.jsonl"),
            include_str!("data/format-1.txt"),
        ),
        (
            include_str!("data/format-2.jsonl"),
            include_str!("data/format-2.txt"),
        ),
    ] {
        let actual = list_result_lines(&Run::from_bytes(text.as_bytes()).unwrap());
        itertools::assert_equal(actual.iter().map(String::as_str), expected.lines());
    }
}

fn make_format_2_results(subject_count: usize, max_rounds: usize) -> CaseResults {
    let subjects = ('a'..).take(subject_count).map(String::from).collect();
    CaseResults::new(
        &PlannedCase {
            subjects,
            max_rounds,
            ..make_case()
        },
        &RunPlan {
            format: 2,
            ..make_plan()
        },
    )
}

#[test]
fn keeps_format_2_error_rate_within_alpha_for_all_subject_and_analysis_counts() {
    let round_counts = [12, 18, 24, 32, 48, 64, 96];
    for subject_count in 2..=14 {
        let pair_count = (subject_count * (subject_count - 1) / 2) as f64;
        for (index, max_rounds) in round_counts.into_iter().enumerate() {
            let analyses = make_format_2_results(subject_count, max_rounds).interim_analyses;
            assert_eq!(
                analyses
                    .iter()
                    .map(|analysis| analysis.round_count)
                    .collect_vec(),
                round_counts[..=index]
            );
            assert!(
                compute_overall_error_rate(&analyses) <= f64::min(0.01, 0.05 / pair_count),
                "{analyses:?}"
            );
            assert!(
                analyses
                    .iter()
                    .all(|analysis| analysis.trim_count.is_some()),
                "{subject_count}: {analyses:?}"
            );
        }
    }
}

#[test]
fn keeps_format_2_trim_counts() {
    let list_trim_counts = |subject_count| {
        make_format_2_results(subject_count, 96)
            .interim_analyses
            .iter()
            .map(|analysis| analysis.trim_count.unwrap())
            .collect_vec()
    };
    assert_eq!(list_trim_counts(2), [0, 2, 4, 7, 14, 19, 32]);
    assert_eq!(list_trim_counts(8), [0, 1, 3, 6, 11, 17, 30]);
}

#[test]
fn keeps_own_median_of_format_2_subject_that_stopped_early() {
    let mut results = make_format_2_results(2, 96);
    for round in 0..32 {
        results.add_trial(&make_trial(
            "a",
            round,
            if round < 12 { 10.0 } else { 40.0 },
        ));
        if round < 12 {
            results.add_trial(&make_trial("b", round, 20.0));
        }
    }
    let metric = results.get_primary_metric();
    assert_eq!(
        results
            .estimate_value(&results.cells[1], metric.name)
            .unwrap()
            .value,
        20.0
    );
    let comparison = results
        .compare_cells(&results.cells[1], &results.cells[0], metric)
        .unwrap();
    assert!((comparison.ratio.value - 2.0).abs() < 1e-12);
}
