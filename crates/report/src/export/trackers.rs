//! The formats of services that track benchmarks from commit to commit: Bencher and
//! github-action-benchmark. They cannot qualify a number, so they receive only exact values.

use indexmap::IndexMap;
use runoff_results::Summary;
use runoff_results::metric::{MISSED, TIME_PER_OP};
use runoff_results::statistics::{Estimate, Interval};
use serde_json::{Value, json};

use crate::model::cell_view::CellView;
use crate::model::provenance;

/// Each valid cell whose primary metric is finite and not censored, with that metric's estimate.
pub(super) fn iter_exact_estimates(
    summary: &Summary,
) -> impl Iterator<Item = (CellView<'_>, Estimate)> {
    summary
        .cases
        .iter()
        .flat_map(CellView::list_cells)
        .filter_map(|view| {
            let is_exact = view.find_censoring().is_none();
            let estimate = view
                .estimate
                .filter(|estimate| is_exact && estimate.value.is_finite())?;
            Some((view, estimate))
        })
}

/// The name that identifies the cell of `view` across runs.
fn format_series_name(view: &CellView) -> String {
    format!("{} runtime={}", view.results.case.name, view.get_name())
}

/// Bencher Metric Format 1: each case is a benchmark, with the runtime as a parameter.
pub(super) fn render_bencher_v1(summary: &Summary) -> String {
    let mut benchmarks = IndexMap::<_, Vec<_>>::new();
    for (view, estimate) in iter_exact_estimates(summary) {
        let entry = json!({ "parameters": { "runtime": view.get_name() }, "measures": build_bencher_measures(&view, estimate) });
        benchmarks
            .entry(view.results.case.name.clone())
            .or_default()
            .push(entry);
    }
    if let Some((name, measures)) = build_warning_benchmark(summary) {
        benchmarks.insert(name, vec![json!({ "measures": measures })]);
    }
    format!("{:#}\n", json!(benchmarks))
}

/// Bencher Metric Format 0: each cell is a benchmark.
pub(super) fn render_bencher_v0(summary: &Summary) -> String {
    let benchmarks = iter_exact_estimates(summary).map(|(view, estimate)| {
        (
            format_series_name(&view),
            build_bencher_measures(&view, estimate),
        )
    });
    format!(
        "{:#}\n",
        benchmarks
            .chain(build_warning_benchmark(summary))
            .collect::<Value>()
    )
}

/// A benchmark whose name is the run's warning, because a name is Bencher's only text field.
fn build_warning_benchmark(summary: &Summary) -> Option<(String, Value)> {
    Some((
        provenance::format_warning(summary)?,
        json!({ "citable": { "value": 0 } }),
    ))
}

fn build_bencher_measures(view: &CellView, estimate: Estimate) -> Value {
    let slug = match view.results.case.primary_metric {
        // Bencher's built-in measure of nanoseconds per operation.
        TIME_PER_OP => "latency".into(),
        metric => metric.as_str().replace(['_', '.'], "-"),
    };
    let mut measures = json!({ slug: to_bencher_measure(estimate) });
    if let Some(comparison) = view
        .get_exact_comparison()
        .and(view.get_displayed_comparison())
    {
        measures["ratio-to-baseline"] = to_bencher_measure(comparison.ratio);
    }
    if let Some(failures) = view.results.get_failures(view.cell) {
        measures[MISSED.as_str()] = json!({ "value": failures.to_fraction() });
    }
    measures
}

fn to_bencher_measure(Estimate { value, interval }: Estimate) -> Value {
    match interval.filter(|Interval { low, high }| low.is_finite() && high.is_finite()) {
        Some(Interval { low, high }) => {
            json!({ "value": value, "lower_value": low, "upper_value": high })
        }
        None => json!({ "value": value }),
    }
}

/// The input of github-action-benchmark's `customSmallerIsBetter` tool.
pub(super) fn render_github_action(summary: &Summary) -> String {
    let source = format!(
        "{}\n{}",
        provenance::describe_run(summary),
        provenance::describe_citability(summary)
    );
    let entries = iter_exact_estimates(summary).filter_map(|(view, estimate)| {
        let metric = view.results.get_primary_metric();
        // All entries of a file have one direction, so a rate is converted to time per operation.
        let (value, interval, unit) = if metric.is_higher_better() {
            let interval = estimate.interval.map(|Interval { low, high }| Interval { low: 1e9 / high, high: 1e9 / low });
            (1e9 / estimate.value, interval, "ns/op".into())
        } else {
            (estimate.value, estimate.interval, metric.unit.to_string())
        };
        let result = format!("{}: {} {}", metric.label, view.format_estimate_with_cause(), view.format_ratio());
        let mut entry = json!({
            "name": format_series_name(&view),
            "unit": unit,
            "value": value,
            "extra": format!("{}, {}\n{source}", result.trim_end(), view.format_verdict_with_reason()),
        });
        if let Some(Interval { low, high }) = interval && low.is_finite() && high.is_finite() {
            entry["range"] = format!("{low:.1} to {high:.1}").into();
        }
        value.is_finite().then_some(entry)
    });
    format!("{:#}\n", entries.collect::<Value>())
}
