//! The traced trials, with the modes of one job on one time scale. Side by side, they show the effect
//! of concurrent waiting or of a blocking call.

use std::collections::HashMap;

use itertools::izip;
use maud::{Html, html};
use runoff_results::{ParameterRole, Timeline};

use super::case_charts::render_figure;
use super::context::{PageCase, PageContext, group_by_key};
use crate::chart;
use crate::model::formatting::describe_metric;

#[derive(PartialEq, Eq, Hash)]
struct TimelineKey<'a> {
    run_index: usize,
    case_name: &'a str,
    subject_name: &'a str,
}

type TimelineMap<'a> = HashMap<TimelineKey<'a>, &'a Timeline>;

pub(super) fn render_section(page: &PageContext) -> Html {
    let mut timelines = TimelineMap::new();
    for (run_index, run) in page.runs.iter().enumerate() {
        for timeline in &run.summary.timelines {
            let key = TimelineKey {
                run_index,
                case_name: &timeline.case,
                subject_name: &timeline.subject,
            };
            timelines.insert(key, timeline);
        }
    }
    let traced_cases = page.cases.iter().filter(|page_case| {
        page.subject_names
            .iter()
            .any(|name| find_timeline(&timelines, page_case, name).is_some())
    });
    let sweeps = group_by_key(traced_cases, |page_case| {
        (
            page_case.get_sweep_key(Some(ParameterRole::Mode)),
            page_case.get_case().worker_count,
        )
    });
    html! {
        @if !sweeps.is_empty() {
            p.muted {
                "One extra trial, outside the statistics, with a line for each task. A task holds its thread while it \
                 computes, and also while it makes a blocking call. A span shorter than a pixel is drawn a pixel wide. \
                 A runtime's modes share one time scale."
            }
        }
        @for sweep in &sweeps { (render_sweep(page, &timelines, sweep)) }
    }
}

fn find_timeline<'a>(
    timelines: &TimelineMap<'a>,
    page_case: &PageCase<'a>,
    subject_name: &'a str,
) -> Option<&'a Timeline> {
    let key = TimelineKey {
        run_index: page_case.run_index,
        case_name: &page_case.get_case().name,
        subject_name,
    };
    timelines.get(&key).copied()
}

/// An article on the modes of one job, with a collapsible group of timelines for each subject.
fn render_sweep<'a>(
    page: &PageContext<'a>,
    timelines: &TimelineMap<'a>,
    sweep: &[&PageCase<'a>],
) -> Html {
    let mut subject_groups = Vec::new();
    for name in &page.subject_names {
        let (cases, subject_timelines): (Vec<&PageCase>, Vec<_>) = sweep
            .iter()
            .filter_map(|page_case| Some((*page_case, find_timeline(timelines, page_case, name)?)))
            .unzip();
        if cases.is_empty() {
            continue;
        }
        let charts = chart::render_timelines(&subject_timelines, page.get_color(name));
        let is_first_subject = subject_groups.is_empty();
        subject_groups.push(html! {
            details open[is_first_subject] {
                summary { (page.render_subject_name(name)) }
                div.stacked {
                    @for (page_case, timeline, chart) in izip!(cases, subject_timelines, charts) {
                        (render_timeline_figure(page_case, timeline, chart))
                    }
                }
            }
        });
    }
    let title = sweep[0]
        .get_case()
        .format_title(Some(ParameterRole::Mode), true);
    page.render_sweep_article(
        sweep,
        &title,
        html! { @for group in subject_groups { (group) } },
    )
}

fn render_timeline_figure(page_case: &PageCase, timeline: &Timeline, chart: Html) -> Html {
    let case = page_case.get_case();
    let subject_name = &timeline.subject;
    let title = match case.find_parameter(ParameterRole::Mode) {
        Some(mode) => format!("{} {} on {subject_name}", mode.name, mode.value),
        None => format!("{} on {subject_name}", case.job),
    };
    let mut notes = case.notes.clone();
    notes.extend(case.scenario.iter().map(|ideal| ideal.outcome.clone()));
    if let Some(view) = page_case.find_view(subject_name) {
        notes.push(format!(
            "Untraced: {} ({}).",
            view.format_estimate_or_state(),
            describe_metric(case, page_case.results.get_primary_metric())
        ));
    }
    if timeline.truncated {
        notes.push("Some tasks or spans are left out.".into());
    }
    render_figure(&title, &notes.join(" "), Some(chart))
}
