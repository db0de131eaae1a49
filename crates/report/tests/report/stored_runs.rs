//! Reports of stored runs: those of an earlier format, and those with a metric from a later version.

use std::path::Path;

use runoff_results::{
    InvalidState, Metric, MetricDirection, MetricName, MetricUnit, Run, SloStatus, Summary,
    UnsupportedKind, metric,
};

use crate::support::{FORMAT_1_RUN, SPAWN_CASE, SyntheticRun, parse_csv, render_files};

const FORMAT_2_RUN: &[u8] = include_bytes!("../../../results/tests/data/format-2.jsonl");

fn summarize_stored_run(run_file: &[u8]) -> Summary {
    Summary::from_run(&Run::from_bytes(run_file).unwrap())
}

/// Compares `csv` with `released_csv`, which was written by the release that stored the run. That
/// release took `max` and `missed` from the median trial, and described failed requests differently.
fn assert_values_match_release(csv: &str, released_csv: &str) {
    let current_rows = parse_csv(csv);
    let released_rows = parse_csv(released_csv);
    assert_eq!(current_rows.len(), released_rows.len());
    for (row, released_row) in current_rows.iter().zip(released_rows) {
        let is_pooled = [metric::MAX, metric::MISSED]
            .map(MetricName::as_str)
            .contains(&&*row["metric"]);
        for (column, released_value) in released_row {
            let is_value = ["value", "low", "high", "verdict"].contains(&&*column)
                || column.starts_with("ratio");
            let is_failure_reason = column == "reason" && released_value.contains("missed");
            if !(is_pooled && is_value || is_failure_reason) && row[&column] != released_value {
                // That release reported the upper end of the last bucket, which exceeds the exact maximum.
                let [value, released_value] =
                    [&row[&column], &released_value].map(|text| text.parse::<f64>().unwrap());
                assert!(
                    row["metric"].starts_with("p9")
                        && (0.99..1.0).contains(&(value / released_value)),
                    "{column} differs in {row:?}"
                );
            }
        }
    }
}

#[test]
fn preserves_id_and_values_of_format_1() {
    let files = render_files(&summarize_stored_run(FORMAT_1_RUN));
    assert_values_match_release(
        &files.csv,
        include_str!("../../../results/tests/data/format-1.csv"),
    );
    assert!(files.html.contains("mode sequential on smol@old"));
}

#[test]
fn preserves_id_and_values_of_format_2() {
    let files = render_files(&summarize_stored_run(FORMAT_2_RUN));
    assert_values_match_release(
        &files.csv,
        include_str!("../../../results/tests/data/format-2.csv"),
    );
}

#[test]
fn preserves_summary_csv_of_reference_runs() {
    let reference_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../reports/reference");
    for directory in [reference_directory.join("stacks"), reference_directory] {
        let summary = Summary::from_run(&Run::from_directory(&directory).unwrap());
        let stored_csv = std::fs::read_to_string(directory.join("summary.csv")).unwrap();
        assert!(
            render_files(&summary).csv == stored_csv,
            "{} differs",
            directory.display()
        );
    }
}

/// In the stored run, the server `shedding` rejects 3% of its requests at two rates.
#[test]
fn infers_invalid_states_of_format_2() {
    let summary = summarize_stored_run(FORMAT_2_RUN);
    let results = &summary.cases[0];
    let cell = results.find_cell("shedding").unwrap();
    assert_eq!(
        results.get_status(cell).get_invalid_state(),
        Some(InvalidState::Overloaded)
    );
    assert_eq!(results.evaluate_slo(cell), Some(SloStatus::NotMet));
    assert_eq!(
        render_files(&summary)
            .html
            .matches(">overloaded<small>served")
            .count(),
        2
    );

    let send_delay_check = results
        .case
        .validity_checks
        .iter()
        .find(|check| check.metric == metric::SEND_DELAY)
        .unwrap();
    assert_eq!(send_delay_check.state, InvalidState::GeneratorLimited);
    assert!(send_delay_check.reason.starts_with("its p99 send delay"));
    assert_eq!(
        results.case.unsupported_reasons["monoio"].kind,
        UnsupportedKind::Inherent
    );
}

#[test]
fn keeps_percentiles_monotonic() {
    for run_file in [FORMAT_1_RUN, FORMAT_2_RUN] {
        let summary = summarize_stored_run(run_file);
        let cells = summary.cases.iter().flat_map(|results| &results.cells);
        let cells: Vec<_> = cells.filter(|cell| cell.has_value(metric::MAX)).collect();
        assert!(!cells.is_empty());
        for cell in cells {
            let names = metric::PERCENTILES
                .iter()
                .map(|percentile| percentile.name)
                .chain([metric::MAX]);
            let values: Vec<_> = names.filter_map(|name| cell.get_value(name)).collect();
            let trial_maxima = cell
                .list_round_values(metric::MAX)
                .into_iter()
                .map(|(_, value)| value);
            assert!(values.is_sorted(), "{values:?}");
            assert_eq!(values.last().copied(), trial_maxima.reduce(f64::max));
        }
    }
}

#[test]
fn judges_metric_defined_only_in_plan() {
    let mut run = SyntheticRun::new(&["tokio", "smol"]);
    let unknown_metric: MetricName = serde_json::from_str(r#""hits""#).unwrap();
    run.add_case(SPAWN_CASE, metric::TIME_PER_OP, &[200.0, 100.0]);
    run.run.plan.metrics.push(Metric::new(
        unknown_metric,
        MetricUnit::Fraction,
        MetricDirection::Higher,
        "share of cache hits",
    ));
    run.set_metric("tokio", unknown_metric, 0.25)
        .set_metric("smol", unknown_metric, 0.75);
    run.get_last_case().primary_metric = unknown_metric;
    let files = render_files(&run.summarize());
    let smol_row = parse_csv(&files.csv)
        .into_iter()
        .rfind(|row| row["metric"] == "hits")
        .unwrap();
    assert_eq!(
        ["unit", "value", "verdict"].map(|column| &*smol_row[column]),
        ["share", "0.75", "better"]
    );
    assert!(
        files.html.contains("share of cache hits, higher is better")
            && files.html.contains("75.0%")
    );
}
