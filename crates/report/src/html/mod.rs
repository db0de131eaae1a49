//! The HTML report: one self-contained file that is readable without its script.

mod case;
mod case_charts;
mod case_tables;
mod context;
mod embed;
mod findings;
mod header;
mod load;
mod matrix;
mod method;
mod migration;
mod parameter_sweep;
mod runtimes;
mod scaling;
mod stability;
mod timelines;
mod views;
mod worker_card;

use maud::{DOCTYPE, Html, html};
use runoff_results::Summary;

use crate::export::summary_csv::render_summary_csv;
use crate::model::key_findings::{self, MetricRow};
use context::PageContext;

/// Forbids every network request, whatever text a run contains.
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";

/// A top-level section of the page, with its link in the navigation bar.
struct PageSection {
    id: &'static str,
    title: &'static str,
    body_html: String,
}

/// Renders the report of one run, with `csv` as its download.
pub(crate) fn render_report(summary: &Summary, csv: String) -> String {
    render_page(&PageContext::new([(summary, csv)]))
}

/// Renders one HTML page of several runs. They are never pooled: a case has a row for each run that
/// contains it, labelled with that run's machine.
pub fn render_side_by_side(summaries: &[Summary]) -> String {
    render_page(&PageContext::new(
        summaries
            .iter()
            .map(|summary| (summary, render_summary_csv(summary))),
    ))
}

fn render_page(page: &PageContext) -> String {
    let rows = page.build_rows(0);
    let sections = render_sections(page, &rows);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_SECURITY_POLICY);
                link rel="icon" href="data:,";
                title { "runoff: " (page.format_title()) }
                style { (Html::from_already_escaped_const(include_str!("style.css"))) (page.format_color_rules()) }
            }
            body {
                (header::render_header(page))
                main {
                    (render_controls(page))
                    p #filter-notice {}
                    @if !rows.is_empty() { (render_findings_section(page, &rows)) }
                    nav aria-label="Sections" {
                        @for section in &sections { a href={ "#" (section.id) } { (section.title) } }
                    }
                    @for PageSection { id, title, body_html } in sections {
                        section id=(id) { h2 { (title) } (Html::from_already_escaped(body_html)) }
                    }
                }
                (page.fragments.render_data_element())
                (views::render_baseline_views(page))
                script type="module" { (Html::from_already_escaped_const(include_str!("page.js"))) }
            }
        }
    }
    .into_string()
}

/// The sections below the key findings, without those that are empty.
fn render_sections(page: &PageContext, rows: &[MetricRow]) -> Vec<PageSection> {
    let mut sections = Vec::new();
    let mut add_section = |id, title, body: Html| {
        let body_html = body.into_string();
        if !body_html.is_empty() {
            sections.push(PageSection {
                id,
                title,
                body_html,
            });
        }
    };
    add_section(
        "parameters",
        "Against a parameter",
        page.fragments
            .defer_fragment(parameter_sweep::render_section(page)),
    );
    add_section(
        "load",
        "Latency against load",
        page.fragments.defer_fragment(load::render_section(page)),
    );
    if page.has_disjoint_runs() {
        add_section(
            "migration",
            "Migration",
            migration::render_section(page, rows),
        );
    }
    let stabilities = stability::build_stability_map(page, rows);
    add_section(
        "results",
        "Results",
        matrix::render_section(page, &stabilities),
    );
    add_section(
        "scaling",
        "Scaling",
        page.fragments.defer_fragment(scaling::render_section(page)),
    );
    add_section(
        "timelines",
        "Timelines",
        page.fragments
            .defer_fragment(timelines::render_section(page)),
    );
    add_section("cases", "Cases", case::render_section(page));
    add_section("runtimes", "Runtimes", runtimes::render_runtimes(page));
    add_section("method", "Method and limits", method::render_method(page));
    sections
}

fn render_findings_section(page: &PageContext, rows: &[MetricRow]) -> Html {
    let title = if page.has_disjoint_runs() {
        "Key findings"
    } else {
        "Across the runs,"
    };
    html! {
        section #findings {
            div.heading {
                h2 { (title) " against " span #baseline-name { (key_findings::describe_baseline(rows).unwrap_or_default()) } }
                @if page.has_disjoint_runs() {
                    small.wide-only {
                        "Right of the line is better, up to 8 times; a bar is the interval. ▲ better, ▼ worse, = tie, ? inconclusive. "
                        "Counts are per operation."
                    }
                }
            }
            div #findings-list { (views::render_findings(page, rows, false)) }
        }
    }
}

/// The filter, baseline and sort controls. They need the script, so they are hidden until it runs.
fn render_controls(page: &PageContext) -> Html {
    html! {
        form #controls hidden autocomplete="off" {
            label { "Filter" input type="search" name="filter" placeholder="latency, net/, spawn"; }
            label { "Workers" select name="workers" {
                option value="" { "all" }
                @for worker_count in page.list_worker_counts() { option { (worker_count) } }
            } }
            label { "Baseline" select name="baseline" {
                @for name in &page.subject_names { option value=(name) { (name) } }
            } }
            label { "Sort" select name="sort" {
                option value="" { "as planned" }
                @for name in &page.subject_names { option value=(name) { "best for " (name) } }
            } }
            output #case-count {}
        }
    }
}
