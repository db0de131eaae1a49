//! The charts of one case. They include only valid values.

use itertools::Itertools;
use maud::{Html, html};
use runoff_results::metric::{MAX, P50, PERCENTILES, THROUGHPUT, TIME_PER_OP};
use runoff_results::{Metric, MetricName, MetricUnit, PlannedCase};

use super::context::{PageCase, PageContext};
use crate::chart::{self, Axis, DataPoint, DotPlotRow, LineSeries, ReferenceLine};
use crate::model::cell_view::CellView;
use crate::model::formatting::describe_metric;

const ROUNDS_CAPTION: &str = "Dots are rounds; a cross is the estimate and its 95% interval.";
const SCENARIO_CAPTION: &str = "One trial each.";
const THROUGHPUT_CAPTION: &str = "The estimate with its 95% interval.";
const LATENCY_CAPTION: &str = "Each with its 95% interval. A ring is only a lower bound.";
const MISSING_PERCENTILE_NOTE: &str =
    " A line breaks where a percentile has under 10 samples beyond it.";

pub(super) fn render_charts(page: &PageContext, page_case: &PageCase) -> Html {
    let case = page_case.get_case();
    let primary_metric = page_case.results.get_primary_metric();
    let valid_views = list_valid_views(page_case, primary_metric.name);
    let omission_note = describe_omitted_cells(page_case.get_views(), primary_metric.name);

    let ideal_line = case.scenario.as_ref().map(|ideal| ReferenceLine {
        label: "the ideal",
        value: ideal.time_per_op_ns,
    });
    let primary_caption = if ideal_line.is_some() {
        SCENARIO_CAPTION
    } else {
        ROUNDS_CAPTION
    };
    let primary_chart = render_metric_chart(page, &valid_views, primary_metric, ideal_line);
    let throughput_metric = page_case
        .results
        .find_metric(THROUGHPUT)
        .filter(|_| is_ranked_by_throughput(case));
    let throughput_chart =
        throughput_metric.and_then(|metric| render_metric_chart(page, &valid_views, metric, None));
    html! {
        (render_figure(&describe_metric(case, primary_metric), &format!("{primary_caption}{omission_note}"), primary_chart))
        (render_figure("throughput, higher is better", &format!("{THROUGHPUT_CAPTION}{omission_note}"), throughput_chart))
        (render_latency_figure(page, page_case))
    }
}

/// The chart of the primary metric of `page_case`, with `title`, for a section other than the case's own.
pub(super) fn render_primary_figure(page: &PageContext, page_case: &PageCase, title: &str) -> Html {
    let metric = page_case.results.get_primary_metric();
    let omission_note = describe_omitted_cells(page_case.get_views(), metric.name);
    let caption = format!(
        "Of {}. {ROUNDS_CAPTION}{omission_note}",
        page_case.get_case().name
    );
    let valid_views = list_valid_views(page_case, metric.name);
    render_figure(
        title,
        &caption,
        render_metric_chart(page, &valid_views, metric, None),
    )
}

fn list_valid_views<'p, 'a>(
    page_case: &'p PageCase<'a>,
    metric: MetricName,
) -> Vec<&'p CellView<'a>> {
    let views = page_case.get_views().iter();
    views.filter(|view| view.is_metric_valid(metric)).collect()
}

/// Whether throughput is the reciprocal of the primary metric. It ranks nothing at a fixed rate, in a
/// scenario, or where the primary metric is latency or memory.
pub(super) fn is_ranked_by_throughput(case: &PlannedCase) -> bool {
    case.primary_metric == TIME_PER_OP && case.rate.is_none() && case.scenario.is_none()
}

/// A caption sentence on the cells that a chart of `metric` omits, because a saved chart is read without
/// the page.
pub(super) fn describe_omitted_cells<'v, 'a: 'v>(
    views: impl IntoIterator<Item = &'v CellView<'a>>,
    metric: MetricName,
) -> String {
    let omitted_views = views
        .into_iter()
        .filter(|view| !view.is_metric_valid(metric));
    match omitted_views
        .map(|view| format!("{} ({})", view.get_name(), view.format_metric_state(metric)))
        .unique()
        .join(", ")
        .as_str()
    {
        "" => String::new(),
        names => format!(" Left out: {names}."),
    }
}

/// A `figure` element with `chart`, `title` and `caption`. Empty if `chart` is `None`.
pub(super) fn render_figure(title: &str, caption: &str, chart: Option<Html>) -> Html {
    html! {
        @if let Some(chart) = chart {
            figure { figcaption { b { (title) } " " small { (caption) } } (chart) }
        }
    }
}

/// A dot for each round of the primary metric, or a bar for any other `metric`. Rows keep the plan's
/// order, because sorting would rank subjects that tied.
fn render_metric_chart(
    page: &PageContext,
    valid_views: &[&CellView],
    metric: &Metric,
    ideal_line: Option<ReferenceLine>,
) -> Option<Html> {
    let mut rows = Vec::new();
    for view in valid_views {
        let Some(estimate) = view.estimate_value(metric.name) else {
            continue;
        };
        let is_primary = metric.name == view.results.case.primary_metric;
        let mut round_values = Vec::new();
        if is_primary && ideal_line.is_none() {
            round_values.extend(
                view.cell
                    .list_round_values(metric.name)
                    .into_iter()
                    .map(|(_, value)| value),
            );
        }
        rows.push(DotPlotRow {
            name: view.get_name().into(),
            color: page.get_color(view.get_name()),
            estimate,
            value_label: if is_primary {
                view.format_estimate()
            } else {
                view.format_metric_value(metric, estimate.value)
            },
            round_values,
        });
    }
    (!rows.is_empty()).then(|| chart::render_dot_plot(&rows, metric.unit, ideal_line))
}

fn render_latency_figure(page: &PageContext, page_case: &PageCase) -> Html {
    let case = page_case.get_case();
    // All latency metrics of a cell have the same status.
    let valid_views = list_valid_views(page_case, P50);
    let omission_note = describe_omitted_cells(page_case.get_views(), P50);
    let latency_metrics = PERCENTILES
        .into_iter()
        .map(|percentile| percentile.name)
        .chain([MAX]);
    let measured_metrics = latency_metrics
        .filter(|&metric| valid_views.iter().any(|view| view.cell.has_value(metric)))
        .collect_vec();
    let mut all_series = Vec::new();
    let mut missing_note = "";
    for view in valid_views {
        let mut points = Vec::new();
        for (index, &metric) in measured_metrics.iter().enumerate() {
            let x = index as f64;
            if let Some(y) = view.estimate_value(metric) {
                let is_valid = view.results.find_censoring(view.cell, metric).is_none();
                points.push(DataPoint { x, y, is_valid });
            } else {
                missing_note = MISSING_PERCENTILE_NOTE;
                points.push(DataPoint::new_missing(x));
            }
        }
        all_series.push(build_series(page, view.get_name(), points));
    }
    let x_axis = Axis::from_categories(measured_metrics.iter().map(ToString::to_string));
    let prefix = if case.closed_loop { "closed-loop " } else { "" };
    render_figure(
        &format!("{prefix}latency by percentile, lower is better"),
        &format!("{LATENCY_CAPTION}{missing_note}{omission_note}"),
        chart::render_line_chart(all_series, x_axis, "", MetricUnit::Nanoseconds),
    )
}

/// A series of `points`, with the name and color of `subject_name`.
pub(super) fn build_series(
    page: &PageContext,
    subject_name: &str,
    points: impl IntoIterator<Item = DataPoint>,
) -> LineSeries {
    LineSeries {
        name: subject_name.into(),
        color: page.get_color(subject_name),
        points: points.into_iter().collect(),
    }
}
