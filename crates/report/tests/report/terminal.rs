//! The terminal output of a run and of a gate.

use insta::assert_snapshot;
use runoff_report::{
    compare_runs, export_comment, format_gate, format_gate_as_markdown, render_digest,
    render_tables,
};
use runoff_results::{Gate, MetricUnit, Summary, TrialOutcome, metric};

use crate::support::{
    SUITE_SUMMARY, SyntheticRun, build_exact_run, build_suite, find_line, parse_csv, render_files,
    truncate_at,
};

#[test]
fn formats_values_with_three_significant_digits() {
    for (value, unit, expected) in [
        (0.0, MetricUnit::Nanoseconds, "0 ns"),
        (9.996, MetricUnit::Nanoseconds, "10.0 ns"),
        (999.4, MetricUnit::Nanoseconds, "999 ns"),
        (999.6, MetricUnit::Nanoseconds, "1.00 µs"),
        (4.32e13, MetricUnit::Nanoseconds, "43200 s"),
        (20_000.0, MetricUnit::PerSecond, "20.0 k/s"),
        (1000.0, MetricUnit::Bytes, "1000 B"),
        (3.5 * 1_048_576.0, MetricUnit::Bytes, "3.50 MiB"),
        (-2048.0, MetricUnit::Bytes, "-2.00 KiB"),
        (3.0, MetricUnit::Count, "3"),
        (3.000_000_000_000_000_4, MetricUnit::Count, "3"),
        (0.004, MetricUnit::Count, "0.00400"),
        (0.255, MetricUnit::Fraction, "25.5%"),
        (f64::NAN, MetricUnit::Bytes, "–"),
    ] {
        assert_eq!(runoff_report::format_value(value, unit), expected);
    }
}

/// A ratio uses the 26 rounds of the last interim analysis, not all 30.
#[test]
fn prints_value_ratio_round_count_and_verdict() {
    assert_snapshot!(render_tables(
        &build_exact_run(metric::TIME_PER_OP, &[200.0, 100.0, 202.0]).summarize()
    ));
}

#[test]
fn fits_100_columns_and_strips_control_characters() {
    let mut run = build_suite();
    run.set_outcome(
        "smol",
        TrialOutcome::Failed("x".repeat(300) + &" and\nmore\x1b[2J".repeat(30)),
    );
    let summary = run.summarize();
    for text in [render_tables(&summary), compare_runs(&summary, &summary)] {
        assert!(
            text.lines().all(|line| line.chars().count() <= 100),
            "{text}"
        );
        assert!(!text.contains('\x1b'));
    }
}

#[test]
fn ranks_nothing_against_failed_baseline() {
    let mut run = build_exact_run(metric::TIME_PER_OP, &[200.0, 100.0]);
    run.set_outcome("tokio", TrialOutcome::Failed("timed out".into()));
    assert_snapshot!(truncate_at(&render_tables(&run.summarize()), "\n\n"));
}

#[test]
fn describes_capacity_effect_without_double_comparative() {
    let summary = build_exact_run(metric::CAPACITY, &[1e5, 1.12e5]).summarize();
    let html = render_files(&summary).html;
    assert!(html.contains("12% higher capacity"));
    assert!(!html.contains("higher highest"));
}

#[test]
fn ranks_censored_capacity_better_but_never_tied() {
    let mut run = build_exact_run(metric::CAPACITY, &[5e4, 1e5, 0.0]);
    run.set_metric("smol", metric::CAPPED, 1.0);
    assert_snapshot!(truncate_at(&render_tables(&run.summarize()), "\n\n"));

    let mut run = build_exact_run(metric::CAPACITY, &[1e5, 1e5]);
    let summary = run.set_metric("smol", metric::CAPPED, 1.0).summarize();
    assert!(find_line(&render_tables(&summary), "smol").contains("unranked, generator-limited"));
    assert!(
        parse_csv(&render_files(&summary).csv)
            .iter()
            .all(|row| row["verdict"].is_empty())
    );
}

#[test]
fn replaces_long_tables_with_failures_and_key_findings() {
    let text = render_digest(&SUITE_SUMMARY, "runoff report --tables");
    assert!(text.lines().count() < 70, "{text}");
    assert_snapshot!(text);
}

#[test]
fn keeps_short_tables_in_digest() {
    let summary = build_exact_run(metric::TIME_PER_OP, &[2.0, 1.0]).summarize();
    assert_eq!(
        render_digest(&summary, "runoff report --tables"),
        render_tables(&summary)
    );
}

/// A run in which `new` uses the same CPU time as `old`, and `memory_factor` times its memory.
fn summarize_memory_change(memory_factor: f64) -> Summary {
    let mut run = SyntheticRun::new(&["old", "new"]);
    run.add_case_with_noise(
        "net/http workers=1",
        metric::CPU_PER_OP,
        &[200.0, 200.0],
        12,
        0.0,
    );
    run.set_metric("new", metric::PEAK_MEMORY, 5e6 * memory_factor);
    run.get_last_case().secondary_metrics = vec![metric::PEAK_MEMORY];
    run.summarize()
}

fn confirm_gate(initial: &Summary, confirmation: &Summary) -> Gate {
    let mut gate = Gate::from_summary(initial);
    gate.apply_confirmation(&Gate::from_summary(confirmation));
    gate
}

#[test]
fn reports_tripped_gate_with_judged_metrics() {
    let summary = summarize_memory_change(7.0);
    assert_snapshot!(format_gate(&confirm_gate(&summary, &summary)));
}

#[test]
fn explains_refuted_regression_in_comment_of_passed_gate() {
    let summary = summarize_memory_change(7.0);
    let preamble = format_gate_as_markdown(&confirm_gate(&summary, &summarize_memory_change(1.0)));
    assert_snapshot!(truncate_at(
        &export_comment(&summary, &preamble),
        "- Versions"
    ));
}
