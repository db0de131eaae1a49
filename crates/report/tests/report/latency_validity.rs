//! A late load generator invalidates a cell's latencies, and leaves its other metrics valid.

use runoff_report::{
    ExportFormat, cite_cases, cite_summary, export_summary, render_digest, render_tables,
};
use runoff_results::{Summary, metric};
use serde_json::Value;

use crate::support::{
    SyntheticRun, assert_contains, build_server_suite, extract_chart_labels, extract_section_text,
    find_between, parse_csv, render_files,
};

const REASON: &str = "generator-limited: it was late";

fn summarize_late_generator(late_subject: &str) -> Summary {
    SyntheticRun::new(&["old", "new"])
        .add_case_with_noise(
            "net/http rate=1000 workers=1",
            metric::CPU_PER_OP,
            &[200.0, 100.0],
            10,
            0.0,
        )
        .configure_server_case()
        .set_metric(late_subject, metric::SEND_DELAY, 9e5)
        .summarize()
}

#[test]
fn exports_status_and_reason_of_each_metric() {
    let summary = summarize_late_generator("new");
    let summary_rows = parse_csv(&render_files(&summary).csv);
    let round_rows = parse_csv(&export_summary(&summary, ExportFormat::RoundsCsv));
    let json: Value = serde_json::from_str(&export_summary(&summary, ExportFormat::Json)).unwrap();
    for (metric_name, status, reason, verdict) in [
        ("cpu_per_op", "ok", "", "better"),
        ("p99", "invalid", REASON, ""),
        ("max", "invalid", REASON, ""),
    ] {
        let [summary_row, round_row] = [&summary_rows, &round_rows].map(|rows| {
            rows.iter()
                .find(|row| row["runtime"] == "new" && row["metric"] == metric_name)
                .unwrap()
        });
        assert_eq!(
            ["status", "reason", "verdict"].map(|column| &*summary_row[column]),
            [status, reason, verdict]
        );
        assert_eq!(summary_row["ratio"].is_empty(), status == "invalid");
        assert_eq!(round_row["status"], status);
        let entry = &json["cases"][0]["cells"][1]["metrics"][metric_name];
        assert_eq!(entry["status"], status);
        assert_eq!(entry["reason"].as_str().unwrap_or_default(), reason);
    }
}

#[test]
fn shows_reason_in_tables_notes_and_migration() {
    let summary = summarize_late_generator("new");
    let html = render_files(&summary).html;
    let cases = extract_section_text(&html, "cases");
    for text in [
        &render_tables(&summary),
        &cite_cases(&summary, "net/", None).unwrap(),
        &cases,
    ] {
        assert_contains(text, REASON);
        assert_contains(text, "Latencies are invalid for new (generator-limited)");
    }
    assert_contains(&cases, "p99 latency | 2.40 µs | 1.20 µs (invalid)");
    assert_contains(
        &cite_summary(&summary, "", None, None).unwrap(),
        "of 3 comparisons: 1 better and 2 with no verdict",
    );
    assert_contains(
        &extract_section_text(&html, "findings"),
        "No verdict against old: generator-limited on new.",
    );
}

#[test]
fn omits_invalid_latencies_from_percentile_chart() {
    let html = render_files(&summarize_late_generator("new")).html;
    let figure = find_between(&html, "latency by percentile", "</figure>");
    assert_contains(figure, "Left out: new (generator-limited).");
    let labels = extract_chart_labels(figure);
    assert!(labels.contains(&"old".into()) && !labels.contains(&"new".into()));
}

#[test]
fn ranks_only_cpu_time_against_baseline_with_invalid_latencies() {
    let citation = cite_cases(&summarize_late_generator("old"), "net/", None).unwrap();
    assert_contains(&citation, "new (0.50×) did better");
    assert_contains(
        &citation,
        "Nothing is ranked against old, whose p99 latency is invalid.",
    );
    assert_contains(&citation, "unranked: baseline generator-limited");
}

#[test]
fn names_invalid_latencies_in_digest() {
    assert_contains(
        &render_digest(&build_server_suite().summarize(), "tables"),
        "web/hello rate=30000 workers=1: Latencies are invalid for monoio",
    );
}
