//! An undecided comparison states what its interval rules out.

use runoff_report::{cite_cases, cite_summary, count_open_comparisons, render_tables};
use runoff_results::{MetricName, Summary, metric};

use crate::support::{
    SPAWN_CASE, SyntheticRun, assert_contains, extract_section_text, parse_csv, render_files,
};

/// A run of 10 rounds, whose interval is the range of the ratios: from `low` to `high`.
fn summarize_interval(metric_name: MetricName, low: f64, high: f64) -> Summary {
    let mut run = SyntheticRun::new(&["a", "b"]);
    run.add_case_with_noise(SPAWN_CASE, metric_name, &[100.0, 100.0], 10, 0.0);
    // Ratios in ascending order would be autocorrelated, which widens the interval.
    let values: Vec<_> = [0, 9, 4, 7, 2, 5, 1, 8, 3, 6]
        .into_iter()
        .map(|index| 100.0 * (low + (high - low) * f64::from(index) / 9.0))
        .collect();
    run.cycle_metric("b", metric_name, &values).summarize()
}

#[test]
fn phrases_interval_in_terms_of_metric() {
    for (metric_name, low, high, expected) in [
        (
            metric::CPU_PER_OP,
            0.88,
            1.45,
            "between 12% less and 45% more",
        ),
        (
            metric::TIME_PER_OP,
            0.8,
            1.45,
            "between 25% faster and 45% slower",
        ),
        (
            metric::THROUGHPUT,
            0.8,
            1.45,
            "between 25% slower and 45% faster",
        ),
        (
            metric::P50,
            0.9,
            3.0,
            "between 10% lower and 3.0 times higher",
        ),
        (metric::CPU_PER_OP, 1.004, 1.08, "between 0.4% and 8% more"),
        (metric::CPU_PER_OP, 0.93, 0.99, "between 1% and 7% less"),
    ] {
        let citation = cite_cases(
            &summarize_interval(metric_name, low, high),
            SPAWN_CASE,
            None,
        )
        .unwrap();
        assert_contains(&citation, &format!("it is inconclusive for b ({expected})"));
    }
}

#[test]
fn states_interval_in_all_prose_and_keeps_exported_verdict() {
    let summary = summarize_interval(metric::CPU_PER_OP, 0.88, 1.45);
    let files = render_files(&summary);
    let limits = "between 12% less and 45% more";
    assert_contains(&render_tables(&summary), &format!("inconclusive: {limits}"));
    assert_contains(&files.html, &format!("inconclusive: {limits}\""));
    assert_contains(
        &extract_section_text(&files.html, "results"),
        &format!("inconclusive {limits}"),
    );
    assert_contains(
        &extract_section_text(&files.html, "findings"),
        &format!("None was shown to differ from a: b uses {limits} CPU time."),
    );
    for text in [
        extract_section_text(&files.html, "migration"),
        cite_summary(&summary, "", None, None).unwrap(),
    ] {
        assert_contains(&text, &format!("inconclusive: {limits} CPU time"));
        assert_contains(&text, "does not rule out: 45% more CPU time in task/spawn");
    }
    let rows = parse_csv(&files.csv);
    let row = rows.iter().find(|row| row["runtime"] == "b").unwrap();
    assert_eq!([&row["verdict"], &row["reason"]], ["inconclusive", ""]);
}

#[test]
fn counts_open_comparisons_against_baseline_in_all_judged_metrics() {
    let mut run = SyntheticRun::new(&["a", "b", "c"]);
    run.add_case_with_noise(
        "net/echo rate=1000 workers=1",
        metric::CPU_PER_OP,
        &[100.0, 100.0, 200.0],
        10,
        0.0,
    );
    run.configure_server_case();
    assert_eq!(count_open_comparisons(&run.summarize()), 0);
    run.cycle_metric("b", metric::CPU_PER_OP, &[80.0, 100.0, 120.0]);
    assert_eq!(count_open_comparisons(&run.summarize()), 1);
    run.cycle_metric("c", metric::P50, &[300.0, 400.0, 500.0]);
    assert_eq!(count_open_comparisons(&run.summarize()), 2);
}
