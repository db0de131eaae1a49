//! Every output shows failed requests beside a value, and a difference in response size beside a verdict.

use runoff_report::{ExportFormat, cite_cases, cite_summary, export_summary, render_tables};
use runoff_results::metric::{CPU_PER_OP, MISSED, RESPONSE_SIZE};
use runoff_results::{Metric, MetricDirection, MetricName, MetricUnit, Summary};

use crate::support::{SyntheticRun, collapse_whitespace, parse_csv, render_files};

/// A run in which `new` uses half the CPU time of `old`, which fails no request and responds with 400 bytes.
fn summarize_servers(failed_fraction: f64, response_bytes: f64) -> Summary {
    let mut run = SyntheticRun::new(&["old", "new"]);
    run.run.plan.metrics.push(Metric::new(
        RESPONSE_SIZE,
        MetricUnit::Bytes,
        MetricDirection::Averaged,
        "response size",
    ));
    run.add_case_with_noise("net/http workers=1", CPU_PER_OP, &[200.0, 100.0], 12, 0.0);
    run.set_metric("old", MISSED, 0.0)
        .set_metric("old", RESPONSE_SIZE, 400.0);
    run.set_metric("new", MISSED, failed_fraction)
        .set_metric("new", RESPONSE_SIZE, response_bytes);
    run.get_last_case().memory_item = Some("connection".into());
    run.summarize()
}

/// The human-readable outputs, each with its whitespace collapsed.
fn render_texts(summary: &Summary) -> [String; 7] {
    let files = render_files(summary);
    let texts = [
        render_tables(summary),
        cite_cases(summary, "net/http", None).unwrap(),
        cite_summary(summary, "", None, None).unwrap(),
        export_summary(summary, ExportFormat::Markdown),
        export_summary(summary, ExportFormat::GithubAction),
        files.html,
        files.csv,
    ];
    texts.map(|text| collapse_whitespace(&text))
}

/// The verdict of `new` in the row of `summary.csv` for `metric`.
fn get_verdict(summary: &Summary, metric: MetricName) -> String {
    let rows = parse_csv(&render_files(summary).csv);
    let row = rows
        .iter()
        .find(|row| row["runtime"] == "new" && row["metric"] == metric.as_str());
    row.unwrap()["verdict"].clone()
}

#[test]
fn reports_failed_requests_in_every_output() {
    let summary = summarize_servers(0.008, 400.0);
    for text in render_texts(&summary) {
        assert!(
            text.contains("0.800% failed") && text.contains("fails more requests than old"),
            "{text}"
        );
    }
    assert_eq!(
        [CPU_PER_OP, MISSED].map(|metric| get_verdict(&summary, metric)),
        ["", "worse"]
    );

    let parse_export = |format| {
        serde_json::from_str::<serde_json::Value>(&export_summary(&summary, format)).unwrap()
    };
    assert_eq!(
        parse_export(ExportFormat::Json)["cases"][0]["cells"][1]["failed_requests"],
        97
    );
    let measures = &parse_export(ExportFormat::BencherV0)["net/http workers=1 runtime=new"];
    assert!((measures[MISSED.as_str()]["value"].as_f64().unwrap() - 0.008).abs() < 1e-9);
    assert!(measures["ratio-to-baseline"].is_null());
    assert!(
        export_summary(&summary, ExportFormat::Go).contains(" 100 cpu-ns/op 0.008 missed-share\n")
    );
}

#[test]
fn reports_large_response_size_difference_with_verdict() {
    let summary = summarize_servers(0.0, 11.0);
    assert_eq!(get_verdict(&summary, CPU_PER_OP), "better");
    for text in render_texts(&summary) {
        assert!(text.contains("responses of 11 B against 400 B"), "{text}");
    }
}

#[test]
fn replaces_verdict_with_reason_for_empty_body() {
    let summary = summarize_servers(0.0, 0.0);
    assert_eq!(get_verdict(&summary, CPU_PER_OP), "");
    for text in render_texts(&summary) {
        assert!(text.contains("an empty body is not ranked"), "{text}");
    }
}

#[test]
fn adds_no_note_for_equal_work() {
    for text in render_texts(&summarize_servers(0.0, 420.0)) {
        assert!(
            !text.contains("% failed") && !text.contains("responses of"),
            "{text}"
        );
    }
}

#[test]
fn plots_no_ratio_for_suppressed_verdict() {
    let count_markers = |summary: Summary| {
        render_files(&summary)
            .html
            .matches("<b style=\"left:")
            .count()
    };
    let baseline_marker_count = count_markers(summarize_servers(0.008, 400.0));
    assert!(baseline_marker_count > 0);
    assert_eq!(
        count_markers(summarize_servers(0.0, 400.0)),
        2 * baseline_marker_count
    );
}
