//! Go's benchmark format, with a line for each round, so that benchstat can analyse the same data.

use std::collections::HashMap;

use itertools::Itertools;
use runoff_results::metric::{CPU_PER_OP, MEMORY_PER_OP, MISSED, TIME_PER_OP};
use runoff_results::{Metric, MetricUnit, Summary};

use super::trackers::iter_exact_estimates;
use crate::model::cell_view::CellView;
use crate::model::formatting::to_single_line;
use crate::model::provenance;

pub(super) fn render_go_benchmarks(summary: &Summary) -> String {
    // benchstat compares only results whose configuration keys agree, and skips a line that starts with `#`.
    let configuration = [
        ("machine", provenance::describe_machines(&summary.plan)),
        ("# source", provenance::describe_run(summary)),
        ("# standing", provenance::describe_citability(summary)),
    ];
    let mut output = String::new();
    for (key, value) in configuration {
        output += &format!("{key}: {}\n", to_single_line(&value));
    }
    let primary_metrics = summary
        .cases
        .iter()
        .map(|results| results.get_primary_metric());
    for metric in primary_metrics.unique_by(|metric| metric.name) {
        let direction = if metric.is_higher_better() {
            "higher"
        } else {
            "lower"
        };
        output += &format!("Unit {} better={direction}\n", format_unit(metric));
    }
    for (view, _) in iter_exact_estimates(summary) {
        output += &render_cell_rounds(&view);
    }
    output
}

fn render_cell_rounds(view: &CellView) -> String {
    let results = view.results;
    let runtime = to_single_line(view.get_name())
        .replace('/', " ")
        .split_whitespace()
        .join("_");
    let case_name = to_single_line(&results.case.name)
        .split_whitespace()
        .join("/");
    let unit = format_unit(results.get_primary_metric());
    let has_failures = results
        .cells
        .iter()
        .any(|cell| results.get_failures(cell).is_some());
    let failed_fractions: HashMap<_, _> = view
        .cell
        .list_round_values(MISSED)
        .into_iter()
        .filter(|_| has_failures)
        .collect();
    let mut output = String::new();
    for (round, value) in view.cell.list_round_values(results.case.primary_metric) {
        // The runtime comes first, because a name that ends in `-2` would be parsed as GOMAXPROCS.
        output += &format!("BenchmarkRunoff/runtime={runtime}/{case_name} 1 {value} {unit}");
        if let Some(fraction) = failed_fractions.get(&round) {
            output += &format!(" {fraction} {MISSED}-share");
        }
        output.push('\n');
    }
    output
}

/// The unit of a metric. Go's tools may rescale the part after the last hyphen.
fn format_unit(Metric { name, unit, .. }: &Metric) -> String {
    match (*name, unit) {
        (TIME_PER_OP, _) => "ns/op".into(),
        (CPU_PER_OP, _) => "cpu-ns/op".into(),
        (MEMORY_PER_OP, _) => "B/op".into(),
        (_, MetricUnit::PerSecond) => format!("{name}-ops/s"),
        (_, unit) => format!("{name}-{unit}"),
    }
}
