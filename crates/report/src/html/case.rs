//! An article with the details of each case. The matrix links to it, for the evidence behind a verdict.

use maud::{Html, html};

use super::context::{PageCase, PageContext};
use super::{case_charts, case_tables};
use crate::model::cell_view::CellView;
use crate::model::formatting::capitalize_sentence;
use crate::model::{claim, latency_validity, notes};

pub(super) fn render_section(page: &PageContext) -> Html {
    html! { @for page_case in &page.cases { (render_article(page, page_case)) } }
}

fn render_article(page: &PageContext, page_case: &PageCase) -> Html {
    let case = page_case.get_case();
    let charts = case_charts::render_charts(page, page_case);
    let tables = html! {
        (case_tables::render_metrics_table(page, page_case))
        (case_tables::render_pairwise_table(page, page_case))
    };
    html! {
        article id=(page_case.anchor) data-case=(case.name) data-workers=(case.worker_count) data-keywords=(page_case.format_keywords()) data-run=(page_case.run_index) {
            div.heading {
                h3 { a href={ "#" (page_case.anchor) } { (case.name) } }
                button.cite type="button" hidden { "Copy citation" }
            }
            (page.render_run_label(page_case))
            p.claim id=(format_claim_id(page_case)) { (render_claim(page_case.get_views())) }
            div.charts { (render_description(page, page_case)) (page.fragments.defer_fragment(charts)) }
            p.rerun { span.muted { "Rerun: " } code { (case.command) } }
            (page.fragments.defer_fragment(tables))
        }
    }
}

fn render_description(page: &PageContext, page_case: &PageCase) -> Html {
    let case = page_case.get_case();
    let notes = notes::list_case_notes(page_case.results);
    html! {
        dl {
            dt { "Measures" } dd { (case.description) }
            dt { "Leaves out" } dd { (case.limitations) }
            @if !notes.is_empty() { dt { "Notes" } dd { (notes.join(" ")) } }
            @if !case.parameters.is_empty() {
                dt { "Parameters" }
                dd { @for parameter in &case.parameters {
                    div {
                        code { (parameter.name) "=" (parameter.value) } " "
                        span.muted { (parameter.description) }
                    }
                } }
            }
            @for view in page_case.get_views() {
                @if let Some(reason) = view.status.get_reason() {
                    dt { (page.render_subject_name(view.get_name())) } dd { b { (view.status) } ": " (reason) }
                } @else if let Some((_, reason)) = latency_validity::find_invalid_latency(view.results, view.cell) {
                    dt { (page.render_subject_name(view.get_name())) } dd { b { "invalid latencies" } ": " (reason) }
                }
            }
        }
    }
}

/// The id of the element that contains the claim. It is unique, because no anchor contains `--`.
pub(super) fn format_claim_id(page_case: &PageCase) -> String {
    format!("{}--claim", page_case.anchor)
}

pub(super) fn render_claim(views: &[CellView]) -> Html {
    html! {
        (capitalize_sentence(&claim::format_claim(views)))
        @for note in notes::list_verdict_notes(views) { small { (note) } }
    }
}
