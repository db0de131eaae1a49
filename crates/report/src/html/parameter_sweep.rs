//! The primary metric against a parameter, for cases that differ only in that parameter.

use itertools::Itertools;
use maud::{Html, html};
use runoff_results::ParameterRole;

use super::case_charts::{build_series, render_figure};
use super::context::{PageCase, PageContext, group_by_key};
use crate::chart::{self, Axis, DataPoint};
use crate::model::formatting::{describe_metric, format_metric_label};

pub(super) fn render_section(page: &PageContext) -> Html {
    let sweeps = group_by_key(
        page.cases
            .iter()
            .filter(|page_case| find_value(page_case).is_some()),
        |page_case| {
            (
                page_case.get_sweep_key(Some(ParameterRole::Axis)),
                page_case.get_case().worker_count,
            )
        },
    );
    html! { @for sweep in sweeps { @if sweep.len() > 1 { (render_sweep(page, sweep)) } } }
}

fn find_value<'a>(page_case: &PageCase<'a>) -> Option<&'a str> {
    Some(
        &page_case
            .get_case()
            .find_parameter(ParameterRole::Axis)?
            .value,
    )
}

fn render_sweep(page: &PageContext, mut sweep: Vec<&PageCase>) -> Html {
    sweep.sort_by_key(|page_case| find_value(page_case)?.parse::<u64>().ok());
    let case = sweep[0].get_case();
    let metric = sweep[0].results.get_primary_metric();
    let parameter_name = case
        .find_parameter(ParameterRole::Axis)
        .map_or("", |parameter| &parameter.name);
    let build_point = |(index, page_case): (usize, &&PageCase), subject_name: &str| {
        let view = page_case.find_view(subject_name);
        match view.and_then(|view| Some((view, view.estimate?))) {
            Some((view, y)) => DataPoint {
                x: index as f64,
                y,
                is_valid: view.is_valid(),
            },
            None => DataPoint::new_missing(index as f64),
        }
    };
    let all_series = (sweep
        .iter()
        .flat_map(|page_case| &page_case.get_case().subjects)
        .unique())
    .map(|name| {
        build_series(
            page,
            name,
            sweep.iter().enumerate().map(|item| build_point(item, name)),
        )
    })
    .collect();
    let x_axis = Axis::from_categories(
        sweep
            .iter()
            .filter_map(|page_case| find_value(page_case))
            .map(String::from),
    );
    let figure = render_figure(
        &format!(
            "{} against {parameter_name}",
            format_metric_label(case, metric)
        ),
        &format!("The {}.", describe_metric(case, metric)),
        chart::render_line_chart(all_series, x_axis, parameter_name, metric.unit),
    );
    page.render_sweep_article(
        &sweep,
        &case.format_title(Some(ParameterRole::Axis), true),
        html! { div.charts { (figure) } },
    )
}
