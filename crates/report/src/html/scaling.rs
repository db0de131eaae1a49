//! Speed-up and efficiency against one worker. Cases that differ only in their worker count share a
//! chart, because a trend is easy to miss across separate cases.

use itertools::Itertools;
use maud::{Html, html};
use runoff_results::metric::THROUGHPUT;
use runoff_results::{MetricUnit, Scaling};

use super::case_charts::{build_series, describe_omitted_cells, render_figure};
use super::context::{PageCase, PageContext, group_by_key};
use crate::chart::{self, Axis, DataPoint, LineSeries};
use crate::model::formatting::{self, MISSING_VALUE, format_count, format_ratio};

/// The scaling of one subject in each case of a sweep.
struct SubjectScaling<'a> {
    subject_name: &'a str,
    /// `None` where the case has no speed-up for the subject, which includes the case of one worker.
    by_case: Vec<Option<Scaling>>,
}

pub(super) fn render_section(page: &PageContext) -> Html {
    let sweeps = group_by_key(&page.cases, |page_case| page_case.get_sweep_key(None));
    html! { @for sweep in sweeps { (render_sweep(page, sweep)) } }
}

fn render_sweep(page: &PageContext, mut sweep: Vec<&PageCase>) -> Html {
    sweep.sort_by_key(|page_case| page_case.get_case().worker_count);
    let mut subjects = Vec::new();
    for subject_name in &page.subject_names {
        let compute_scaling = |page_case: &&PageCase| {
            page.get_summary(page_case).compute_scaling(
                page_case.results,
                page_case.results.find_cell(subject_name)?,
            )
        };
        let by_case = sweep.iter().map(compute_scaling).collect_vec();
        if by_case.iter().any(Option::is_some) {
            subjects.push(SubjectScaling {
                subject_name,
                by_case,
            });
        }
    }
    if subjects.is_empty() {
        return Html::default();
    }
    let omission_note = describe_omitted_cells(
        sweep.iter().flat_map(|page_case| page_case.get_views()),
        THROUGHPUT,
    );
    let caption = format!(
        "Throughput over the same runtime's on one worker, paired by round.{omission_note}"
    );
    let body = html! {
        div.chart-with-table {
            (render_figure("speed-up", &caption, render_speedup_chart(page, &sweep, &subjects)))
            div.scroll { table {
                thead { tr {
                    th { "Speed-up [interval], efficiency" }
                    @for page_case in &sweep[1..] { th { (format_count(page_case.get_case().worker_count, "worker")) } }
                } }
                @for subject in &subjects {
                    tr {
                        th { (page.render_subject_name(subject.subject_name)) }
                        @for scaling in &subject.by_case[1..] { td { (scaling.map_or(MISSING_VALUE.into(), format_scaling)) } }
                    }
                }
            } }
        }
    };
    page.render_sweep_article(&sweep, &sweep[0].get_case().format_title(None, false), body)
}

fn render_speedup_chart(
    page: &PageContext,
    sweep: &[&PageCase],
    subjects: &[SubjectScaling],
) -> Option<Html> {
    let worker_counts = sweep
        .iter()
        .map(|page_case| page_case.get_case().worker_count);
    let ideal_points = worker_counts
        .clone()
        .enumerate()
        .map(|(index, worker_count)| DataPoint::new_exact(index as f64, worker_count as f64));
    let mut all_series = vec![LineSeries {
        name: "ideal".into(),
        color: chart::NEUTRAL_COLOR,
        points: ideal_points.collect(),
    }];
    for subject in subjects {
        let mut points = vec![DataPoint::new_exact(0.0, 1.0)];
        for (index, scaling) in subject.by_case.iter().enumerate() {
            points.extend(scaling.map(|scaling| DataPoint {
                x: index as f64,
                y: scaling.speed_up,
                is_valid: true,
            }));
        }
        all_series.push(build_series(page, subject.subject_name, points));
    }
    let x_axis = Axis::from_categories(worker_counts.map(|worker_count| worker_count.to_string()));
    chart::render_line_chart(all_series, x_axis, "workers", MetricUnit::Count)
}

fn format_scaling(scaling: Scaling) -> String {
    let efficiency = formatting::format_value(scaling.efficiency.value, MetricUnit::Fraction);
    format!("{}, {efficiency}", format_ratio(scaling.speed_up))
}
