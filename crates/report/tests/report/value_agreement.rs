//! Each printed ratio is the quotient of the two values that are printed with it.

use itertools::Itertools;
use runoff_report::{ExportFormat, cite_cases, export_summary, render_tables};
use runoff_results::{Summary, TrialOutcome, metric};
use serde_json::Value;

use crate::support::{
    SPAWN_CASE, SyntheticRun, assert_contains, decode_baseline_views, find_all_between,
    find_between, find_line, parse_csv, render_files,
};

const SUBJECTS: [&str; 3] = ["a", "b", "c"];
/// The error of two values with three significant digits and a ratio with two decimals.
const PRINTED_TOLERANCE: f64 = 0.02;

/// The machine slows down from round to round, and `b` and `c` stop before the baseline does.
fn summarize_drifting_run() -> Summary {
    let mut run = SyntheticRun::new(&SUBJECTS);
    run.add_case_with_noise(
        SPAWN_CASE,
        metric::TIME_PER_OP,
        &[150.0, 225.0, 120.0],
        48,
        0.15,
    );
    run.run.trials.retain(|trial| match trial.subject.as_str() {
        "b" => trial.round < 10,
        "c" => trial.round < 20,
        _ => true,
    });
    for trial in run
        .run
        .trials
        .iter_mut()
        .filter(|trial| trial.case == SPAWN_CASE)
    {
        if let TrialOutcome::Ok { metrics, .. } = &mut trial.outcome {
            for name in [metric::TIME_PER_OP, metric::CPU_PER_OP] {
                *metrics.get_mut(&name).unwrap() *= 1.0 + trial.round as f64 / 24.0;
            }
        }
    }
    let summary = run.summarize();
    let own_medians = summary.cases[0]
        .cells
        .iter()
        .map(|cell| cell.get_value(metric::TIME_PER_OP).unwrap())
        .collect_vec();
    assert!(
        own_medians[1] / own_medians[0] < 1.1,
        "the medians must disagree with the true ratio of 1.5"
    );
    summary
}

/// The number that precedes the first `suffix` in `text`.
fn parse_number_before(text: &str, suffix: &str) -> f64 {
    let prefix = text.split_once(suffix).unwrap().0;
    prefix.rsplit([' ', '>']).next().unwrap().parse().unwrap()
}

/// Checks `cell_texts`, which have a time in nanoseconds and, except for the baseline's, a ratio.
fn assert_ratios_match_values(cell_texts: &[String], baseline_index: usize) {
    assert_eq!(cell_texts.len(), SUBJECTS.len());
    let baseline_value = parse_number_before(&cell_texts[baseline_index], " ns");
    for (_, text) in cell_texts
        .iter()
        .enumerate()
        .filter(|(index, _)| *index != baseline_index)
    {
        let quotient = parse_number_before(text, " ns") / baseline_value;
        let ratio = parse_number_before(text, "×");
        assert!(
            (quotient / ratio - 1.0).abs() < PRINTED_TOLERANCE,
            "{cell_texts:?}"
        );
    }
}

#[test]
fn agrees_in_matrix_and_citation_for_each_baseline() {
    let summary = summarize_drifting_run();
    let baseline_views = decode_baseline_views(&render_files(&summary).html);
    assert_eq!(baseline_views.len(), SUBJECTS.len());
    for (baseline_index, baseline_view) in baseline_views.iter().enumerate() {
        let matrix = baseline_view["slots"]["matrix"].as_str().unwrap();
        let cells = find_all_between(matrix, "data-subject=", "</td>").map(String::from);
        assert_ratios_match_values(&cells.collect_vec(), baseline_index);

        let citation = cite_cases(&summary, SPAWN_CASE, Some(SUBJECTS[baseline_index])).unwrap();
        let rows = SUBJECTS.map(|name| find_line(&citation, &format!("| {name} |")));
        assert_ratios_match_values(&rows, baseline_index);
    }
}

#[test]
fn agrees_in_terminal_chart_and_metrics_table() {
    let summary = summarize_drifting_run();
    let tables = render_tables(&summary);
    let rows = SUBJECTS.map(|name| find_line(&tables, &format!("{name} ")));
    assert_ratios_match_values(&rows, 0);

    let files = render_files(&summary);
    let value = format!("{} ns", parse_number_before(&rows[1], " ns"));
    assert_contains(find_between(&files.html, "<svg ", "</svg>"), &value);
    let [baseline_cpu_ns, cpu_ns] = [0, 1].map(|index| {
        let row = find_between(&files.html, "<th>CPU time per task</th>", "</tr>");
        parse_number_before(row.split("</td>").nth(index).unwrap(), " ns")
    });
    assert!((1.3..1.7).contains(&(cpu_ns / baseline_cpu_ns)));
}

#[test]
fn agrees_in_summary_csv_for_every_metric() {
    let rows = parse_csv(&render_files(&summarize_drifting_run()).csv);
    let ratio_rows = rows
        .iter()
        .filter(|row| !row["ratio"].is_empty())
        .collect_vec();
    assert!(ratio_rows.len() > 3 * SUBJECTS.len());
    for row in ratio_rows {
        let baseline_row = rows
            .iter()
            .find(|other| other["runtime"] == "a" && other["metric"] == row["metric"])
            .unwrap();
        let [value, baseline_value, ratio] = [&row["value"], &baseline_row["value"], &row["ratio"]]
            .map(|text| text.parse::<f64>().unwrap());
        assert!(
            (value / baseline_value / ratio - 1.0).abs() < 1e-9,
            "{row:?}"
        );
    }
}

#[test]
fn agrees_in_json_for_every_pair() {
    let json: Value = serde_json::from_str(&export_summary(
        &summarize_drifting_run(),
        ExportFormat::Json,
    ))
    .unwrap();
    let case = &json["cases"][0];
    let get_value = |name: &Value| {
        let cell = case["cells"]
            .as_array()
            .unwrap()
            .iter()
            .find(|cell| cell["runtime"] == *name)
            .unwrap();
        cell["metrics"]["time_per_op"]["value"].as_f64().unwrap()
    };
    let comparisons = case["comparisons"].as_array().unwrap();
    assert_eq!(comparisons.len(), 6);
    for comparison in comparisons {
        let quotient = get_value(&comparison["runtime"]) / get_value(&comparison["baseline"]);
        assert!((quotient / comparison["ratio"]["value"].as_f64().unwrap() - 1.0).abs() < 1e-9);
    }
}
