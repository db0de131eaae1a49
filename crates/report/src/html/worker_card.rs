//! The table on the card for servers on several workers. Whether tasks should move between workers depends on
//! throughput, CPU time and tail latency together, and on how even the load is.

use itertools::Itertools;
use maud::{Html, html};

use runoff_results::metric::{CPU_PER_OP, P99, THROUGHPUT};
use runoff_results::{MetricName, ParameterRole};

use super::findings::get_verdict_symbol;
use crate::model::cell_view::CellView;
use crate::model::formatting::format_factor;
use crate::model::key_findings::MetricRow;

/// The metrics of the table's columns, with their headings.
const COLUMN_METRICS: [(MetricName, &str); 3] = [
    (THROUGHPUT, "Throughput"),
    (CPU_PER_OP, "CPU"),
    (P99, "p99"),
];
const MAX_COLUMN_COUNT: usize = 5;

/// The ratios of the `rows` that have the job and the worker count of the first.
pub(super) fn render_ratio_table(rows: &[&MetricRow]) -> Html {
    let key_case = &rows[0].get_first_view().results.case;
    let columns = (rows.iter())
        .filter_map(|row| {
            let CellView {
                results, metric, ..
            } = row.get_first_view();
            let (_, heading) = COLUMN_METRICS
                .iter()
                .find(|(name, _)| *name == metric.name)?;
            let case = &results.case;
            (case.job == key_case.job && case.worker_count == key_case.worker_count)
                .then_some((*row, case, *heading))
        })
        .sorted_by_key(|(row, ..)| row.case_index)
        .take(MAX_COLUMN_COUNT)
        .collect_vec();
    // A column names the settings of its case that not all columns have.
    let is_common = |setting: &String| {
        columns
            .iter()
            .all(|(_, case, _)| case.format_settings(None).contains(setting))
    };
    html! {
        table.ratio-table {
            tr {
                th {}
                @for (_, case, heading) in &columns {
                    th title=(case.name) {
                        (heading)
                        @for parameter in case.parameters.iter().filter(|parameter| !parameter.is_default && !is_common(&format!("{}={}", parameter.name, parameter.value))) {
                            small title=(parameter.name) { (parameter.value) @if parameter.role == Some(ParameterRole::Load) { "/s" } }
                        }
                    }
                }
            }
            @for name in rows[0].views.iter().map(CellView::get_name).filter(|name| key_case.can_run(name)) {
                tr {
                    th { (name) }
                    @for (row, ..) in &columns {
                        @let view = row.find_view(name);
                        td title=[view.map(CellView::format_verdict_with_reason)] { (view.map(format_cell).unwrap_or_default()) }
                    }
                }
            }
        }
    }
}

/// The baseline's value, or another subject's ratio and verdict.
fn format_cell(view: &CellView) -> String {
    match view
        .get_displayed_comparison()
        .filter(|_| view.get_verdict().is_some())
    {
        Some(comparison) => format!(
            "{}{} {}",
            view.get_censoring_sign(),
            format_factor(comparison.ratio.value),
            get_verdict_symbol(view)
        ),
        None if view.is_baseline() && view.is_valid() => view.format_estimate(),
        None => "–".into(),
    }
}
