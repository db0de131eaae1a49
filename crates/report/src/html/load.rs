//! Latency against offered load, for cases that differ only in their rate. It distinguishes an
//! overloaded server from a saturated load generator, and includes the job's closed-loop throughput.

use itertools::Itertools;
use maud::{Html, html};
use runoff_results::metric::{ACHIEVED, CPU_PER_OP, GOODPUT, P50, P99, P999, THROUGHPUT};
use runoff_results::{CellStatus, InvalidState, Metric, MetricUnit, ParameterRole};

use super::case_charts::{build_series, render_figure, render_primary_figure};
use super::context::{PageCase, PageContext, group_by_key};
use super::matrix;
use crate::chart::{self, Axis, DataPoint};
use crate::model::cell_view::CellView;
use crate::model::formatting::{
    self, MISSING_VALUE, format_interval, format_metric_label, format_trimmed,
};
use crate::model::unequal_work;

/// A generator-limited cell has unreliable latencies, but its server sustained the load if it served
/// at least this fraction of the offered rate.
const MIN_SERVED_FRACTION: f64 = 0.99;

const CAPTION: &str = "Lower is better. A ring is a load at which the server was overloaded or the generator was the limit: do not cite it.";

const GOODPUT_CAPTION: &str =
    "Higher is better. It counts the correct responses that arrived within the deadline.";

pub(super) fn render_section(page: &PageContext) -> Html {
    let fixed_rate_cases = page
        .cases
        .iter()
        .filter(|page_case| page_case.get_case().rate.is_some());
    let sweeps = group_by_key(fixed_rate_cases, |page_case| {
        (
            page_case.get_sweep_key(Some(ParameterRole::Load)),
            page_case.get_case().worker_count,
        )
    });
    html! { @for sweep in sweeps { @if sweep.len() > 1 { (render_sweep(page, sweep)) } } }
}

fn get_rate(page_case: &PageCase) -> f64 {
    page_case.get_case().rate.unwrap_or_default()
}

fn format_rate(page_case: &PageCase) -> String {
    format_trimmed(get_rate(page_case), MetricUnit::PerSecond)
}

/// The case that ranks the job of `fixed_rate_case` by closed-loop throughput, in the same run and with
/// the same worker count. One with the same other parameters is preferred.
fn find_closed_loop_case<'p, 'a>(
    page: &'p PageContext<'a>,
    fixed_rate_case: &PageCase,
) -> Option<&'p PageCase<'a>> {
    let expected = fixed_rate_case.get_case();
    let get_key = |page_case: &PageCase| page_case.get_sweep_key(Some(ParameterRole::Load));
    page.cases
        .iter()
        .filter(|page_case| {
            let case = page_case.get_case();
            page_case.run_index == fixed_rate_case.run_index
                && case.job == expected.job
                && case.worker_count == expected.worker_count
                && case.runtime_filter == expected.runtime_filter
                && case.rate.is_none()
                && case.primary_metric == THROUGHPUT
        })
        .find_or_first(|page_case| get_key(page_case) == get_key(fixed_rate_case))
}

fn render_sweep(page: &PageContext, mut sweep: Vec<&PageCase>) -> Html {
    sweep.sort_by(|left, right| get_rate(left).total_cmp(&get_rate(right)));
    let case = sweep[0].get_case();
    let subject_names = sweep
        .iter()
        .flat_map(|page_case| &page_case.get_case().subjects)
        .unique()
        .collect_vec();
    let goodput = (case.primary_metric == GOODPUT).then_some(GOODPUT);
    let metrics = goodput
        .into_iter()
        .chain([P50, P99, P999, CPU_PER_OP])
        .filter_map(|name| sweep[0].results.find_metric(name));
    let closed_loop_case = find_closed_loop_case(page, sweep[0]);
    let body = html! {
        div.charts.two-columns[closed_loop_case.is_none()] {
            @if let Some(page_case) = closed_loop_case {
                (render_primary_figure(page, page_case, "closed-loop throughput, higher is better"))
            }
            @for metric in metrics {
                (render_figure(&format!("{} against load", format_metric_label(case, metric)), if metric.name == GOODPUT { GOODPUT_CAPTION } else { CAPTION }, render_load_chart(page, &sweep, &subject_names, metric)))
            }
        }
        div.scroll { table.load {
            (matrix::render_table_head(page, "p99 latency with its interval, and CPU time for a request, at", &subject_names))
            @for page_case in &sweep {
                tr {
                    th { a href={ "#" (page_case.anchor) } { (format_rate(page_case)) } }
                    @for name in &subject_names { (render_cell(page_case.find_view(name))) }
                }
            }
            tr.sustained {
                th { "Highest sustained load" }
                @for name in &subject_names { td { (format_max_sustained_rate(&sweep, name)) } }
            }
            @if let Some(page_case) = closed_loop_case {
                tr {
                    th { a href={ "#" (page_case.anchor) } { "Closed-loop throughput" } }
                    @for name in &subject_names {
                        td { (page_case.find_view(name).map_or("not run".into(), CellView::format_estimate_or_state)) }
                    }
                }
            }
        } }
    };
    page.render_sweep_article(
        &sweep.iter().copied().chain(closed_loop_case).collect_vec(),
        &case.format_title(Some(ParameterRole::Load), true),
        body,
    )
}

fn render_load_chart(
    page: &PageContext,
    sweep: &[&PageCase],
    subject_names: &[&String],
    metric: &Metric,
) -> Option<Html> {
    let build_point = |page_case: &PageCase, subject_name: &str| {
        let view = page_case.find_view(subject_name)?;
        Some(DataPoint {
            x: get_rate(page_case),
            y: view.estimate_value(metric.name)?,
            is_valid: view.is_metric_valid(metric.name),
        })
    };
    let mut all_series = Vec::new();
    for name in subject_names {
        let points = sweep.iter().map(|page_case| {
            build_point(page_case, name).unwrap_or(DataPoint::new_missing(get_rate(page_case)))
        });
        all_series.push(build_series(page, name, points));
    }
    let x_axis = Axis::from_values(
        sweep.iter().map(|page_case| get_rate(page_case)),
        MetricUnit::PerSecond,
    );
    chart::render_line_chart(all_series, x_axis, "offered load", metric.unit)
}

fn get_served_fraction(view: &CellView) -> Option<f64> {
    view.results.get_value(view.cell, ACHIEVED)
}

fn is_overloaded(view: &CellView) -> bool {
    // With a deadline, overload voids only the latencies.
    view.get_metric_status(P50).get_invalid_state() == Some(InvalidState::Overloaded)
}

fn has_sustained_load(view: &CellView) -> bool {
    let is_generator_limited =
        view.status.get_invalid_state() == Some(InvalidState::GeneratorLimited);
    view.is_valid()
        || is_generator_limited && get_served_fraction(view) >= Some(MIN_SERVED_FRACTION)
}

fn render_cell(view: Option<&CellView>) -> Html {
    let format_time = |time_ns| formatting::format_value(time_ns, MetricUnit::Nanoseconds);
    html! {
        @match view {
            Some(view) if view.is_valid() => td {
                @let latency_status = view.get_metric_status(P99);
                @match view.estimate_value(P99) {
                    _ if latency_status != CellStatus::Ok => span.invalid-value title=[latency_status.get_reason()] { (view.format_metric_state(P99)) },
                    Some(p99) => { (format_time(p99.value)) small { (format_interval(p99, MetricUnit::Nanoseconds)) } },
                    None => { (MISSING_VALUE) small { "too few samples" } },
                }
                @if let Some(goodput) = view.estimate_value(GOODPUT) { small { "goodput " (formatting::format_value(goodput.value, MetricUnit::PerSecond)) } }
                @if let Some(cpu_time) = view.estimate_value(CPU_PER_OP) { small { (format_time(cpu_time.value)) " CPU" } }
                @if let Some(failures) = unequal_work::format_failures(view.results, view.cell) { small { (failures) } }
            },
            Some(view) => td class=(if is_overloaded(view) { "worse large" } else { "no-value" }) title=(view.format_verdict_with_reason()) {
                (view.format_state())
                @if let Some(fraction) = get_served_fraction(view) { small { "served " (formatting::format_value(fraction, MetricUnit::Fraction)) } }
            },
            None => td.no-value { "not run" },
        }
    }
}

/// The highest rate that `subject_name` sustained below the first rate that overloaded it. It is a
/// lower bound unless the next rate in `sweep` overloaded it.
fn format_max_sustained_rate(sweep: &[&PageCase], subject_name: &str) -> String {
    let steps = sweep
        .iter()
        .filter_map(|page_case| Some((*page_case, page_case.find_view(subject_name)?)))
        .collect_vec();
    let overload_index = steps.iter().position(|(_, view)| is_overloaded(view));
    let steps_below_overload = &steps[..overload_index.unwrap_or(steps.len())];
    let Some(index) = steps_below_overload
        .iter()
        .rposition(|(_, view)| has_sustained_load(view))
    else {
        return MISSING_VALUE.into();
    };
    let (page_case, _) = steps[index];
    match overload_index == Some(index + 1) {
        true => format_rate(page_case),
        false => format!("at least {}", format_rate(page_case)),
    }
}
