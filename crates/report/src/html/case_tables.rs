//! The tables of one case: every metric of each subject, and the verdict of every pair. They hold the
//! values that explain a verdict, and the pairs that the matrix omits.

use itertools::Itertools;
use maud::{Html, html};
use runoff_results::metric::{
    CAPPED, CPU_PER_OP, KERNEL_SHARE, NO_GOODPUT, SYSCALLS, THROUGHPUT, TIME_PER_OP, WAITING,
};
use runoff_results::{CaseResults, Metric, MetricName, MetricUnit, PlannedCase};

use super::case_charts::is_ranked_by_throughput;
use super::context::{PageCase, PageContext};
use super::matrix;
use crate::model::cell_view::CellView;
use crate::model::formatting::{self, MISSING_VALUE, format_interval, format_metric_label};
use crate::model::{attribution, provenance};

/// A row of the metrics table.
struct TableRow {
    title: String,
    /// The text for each subject, or `None` where the value is missing.
    texts: Vec<Option<String>>,
    /// The metric whose status applies to the row, if that can differ from the cell's.
    metric: Option<MetricName>,
}

impl TableRow {
    fn new(
        title: impl Into<String>,
        views: &[&CellView],
        format_cell: impl Fn(&CellView) -> Option<String>,
    ) -> Self {
        Self {
            title: title.into(),
            texts: views.iter().map(|view| format_cell(view)).collect(),
            metric: None,
        }
    }

    fn is_valid_for(&self, view: &CellView) -> bool {
        view.is_metric_valid(self.metric.unwrap_or(view.metric.name))
    }
}

/// Every metric of every measured subject, which shows why one was faster.
pub(super) fn render_metrics_table(page: &PageContext, page_case: &PageCase) -> Html {
    let views = page_case
        .get_views()
        .iter()
        .filter(|view| view.cell.count_rounds() > 0)
        .collect_vec();
    if views.is_empty() {
        return Html::default();
    }
    let subject_names = views.iter().map(|view| view.get_name()).collect_vec();
    let mut rows = build_primary_rows(page_case.results, &views);
    for metric in page_case.results.metrics() {
        if views.iter().any(|view| view.cell.has_value(metric.name)) {
            rows.extend(build_secondary_rows(page_case.get_case(), metric, &views));
        }
    }
    let title = match provenance::has_earlier_format(page.get_summary(page_case)) {
        true => "Median of the rounds; for failures, and p90 and beyond, all trials together",
        false => {
            "Median of the paired rounds; for failures, and p90 and beyond, all trials together"
        }
    };
    html! {
        div.scroll { table.metrics {
            (matrix::render_table_head(page, title, &subject_names))
            tbody { @for row in &rows {
                tr {
                    th { (row.title) }
                    @for (view, text) in views.iter().zip(&row.texts) {
                        td.invalid-value[!row.is_valid_for(view)] { (text.as_deref().unwrap_or(MISSING_VALUE)) }
                    }
                }
            } }
        } }
    }
}

fn build_primary_rows(results: &CaseResults, views: &[&CellView]) -> Vec<TableRow> {
    let label = format_metric_label(&results.case, results.get_primary_metric());
    let value_row = TableRow::new(label, views, |view| Some(view.format_estimate_or_state()));
    if results.case.scenario.is_some() {
        return vec![value_row];
    }
    let interval_row = TableRow::new("its 95% interval", views, |view| {
        let estimate = view.estimate.filter(|_| view.find_censoring().is_none())?;
        Some(format_interval(estimate, results.get_primary_metric().unit))
    });
    let rounds_row = TableRow::new("rounds", views, |view| {
        Some(view.cell.count_rounds().to_string())
    });
    vec![value_row, interval_row, rounds_row]
}

fn build_secondary_rows(case: &PlannedCase, metric: &Metric, views: &[&CellView]) -> Vec<TableRow> {
    let label = format_metric_label(case, metric);
    let build_value_row = |title: String| {
        let format_cell = |view: &CellView| {
            let text = view.format_metric_value(metric, view.estimate_value(metric.name)?.value);
            // The first row has the state of a cell that is not valid in any metric.
            Some(
                match view.is_valid() && !view.is_metric_valid(metric.name) {
                    true => format!("{text} (invalid)"),
                    false => text,
                },
            )
        };
        TableRow {
            metric: Some(metric.name),
            ..TableRow::new(title, views, format_cell)
        }
    };
    let build_cpu_row = |mode: &str, is_kernel: bool| {
        TableRow::new(
            format!("{mode} CPU per {} (coarse)", case.operation),
            views,
            |view| {
                Some(formatting::format_value(
                    compute_cpu_time_ns(view, is_kernel)?,
                    MetricUnit::Nanoseconds,
                ))
            },
        )
    };
    match metric.name {
        name if name == case.primary_metric => Vec::new(),
        // Time per operation is the reciprocal of throughput. The others are shown as a bound.
        TIME_PER_OP | CAPPED | NO_GOODPUT | WAITING => Vec::new(),
        THROUGHPUT if !is_ranked_by_throughput(case) => {
            vec![build_value_row(label + " (not a ranking)")]
        }
        SYSCALLS => vec![
            build_value_row(label),
            TableRow::new("by name", views, |view| {
                attribution::format_syscalls(view.cell)
            }),
        ],
        KERNEL_SHARE => vec![build_cpu_row("user", false), build_cpu_row("kernel", true)],
        _ => vec![build_value_row(label)],
    }
}

/// The kernel CPU time per operation if `is_kernel`, and otherwise the user CPU time.
fn compute_cpu_time_ns(view: &CellView, is_kernel: bool) -> Option<f64> {
    let kernel_fraction = view.estimate_value(KERNEL_SHARE)?.value;
    let fraction = if is_kernel {
        kernel_fraction
    } else {
        1.0 - kernel_fraction
    };
    Some(view.estimate_value(CPU_PER_OP)?.value * fraction)
}

/// The verdict of each valid subject against each other one.
pub(super) fn render_pairwise_table(page: &PageContext, page_case: &PageCase) -> Html {
    let valid_views = page_case.get_views().iter().filter(|view| view.is_valid());
    let subject_names = valid_views.map(CellView::get_name).collect_vec();
    let find_view = |subject_name: &str, baseline_name: &str| {
        let mut views = page_case.views_by_baseline.iter().flatten();
        views.find(|view| view.get_name() == subject_name && view.baseline.subject == baseline_name)
    };
    html! {
        @if subject_names.len() > 1 && page_case.get_case().scenario.is_none() {
            details {
                summary { "All pairwise verdicts" }
                div.scroll { table.matrix {
                    (matrix::render_table_head(page, "Row against column", &subject_names))
                    @for name in &subject_names {
                        tr {
                            th { (page.render_subject_name(name)) }
                            @for view in subject_names.iter().filter_map(|baseline_name| find_view(name, baseline_name)) {
                                @if view.is_baseline() { td {} }
                                @else { td class=(matrix::format_verdict_class(view)) { (matrix::render_verdict(view)) } }
                            }
                        }
                    }
                } }
            }
        }
    }
}
