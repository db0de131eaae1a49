//! Pre-renders all content that depends on the baseline, once for each baseline, so that the script
//! computes no statistics.

use maud::{Html, html};
use serde_json::{Value, json};

use super::context::PageContext;
use super::{case, embed, findings, matrix, migration, stability};
use crate::model::key_findings::{self, MetricRow};
use crate::text::citation;

/// A compressed `script` element for each baseline, so that the browser decompresses only those that
/// are selected. Each omits the slots and citations that equal those of the first.
pub(super) fn render_baseline_views(page: &PageContext) -> Html {
    let mut baseline_views = (0..page.subject_names.len())
        .map(|baseline_index| build_baseline_view(page, baseline_index));
    let Some(default_view) = baseline_views.next() else {
        return Html::default();
    };
    let other_views = baseline_views.map(|mut baseline_view| {
        for key in ["slots", "citations"] {
            if let Some(entries) = baseline_view[key].as_object_mut() {
                entries.retain(|id, text| *text != default_view[key][id]);
            }
        }
        baseline_view
    });
    let render_element = |baseline_view: &Value| {
        html! {
            script.baseline-view type="application/gzip" { (embed::encode_gzip_base64(&baseline_view.to_string())) }
        }
    };
    html! { (render_element(&default_view)) @for baseline_view in other_views { (render_element(&baseline_view)) } }
}

/// The key findings, or the stability of each verdict if the runs share a case.
pub(super) fn render_findings(
    page: &PageContext,
    rows: &[MetricRow],
    include_alternates: bool,
) -> Html {
    match page.has_disjoint_runs() {
        true => findings::render_cards(page, rows, include_alternates),
        false => stability::render_stability_summary(page, rows),
    }
}

/// An object with `slots` (HTML by element id), `migrations` (HTML by the target's index) and
/// `citations` (Markdown by the case's anchor).
fn build_baseline_view(page: &PageContext, baseline_index: usize) -> Value {
    let rows = page.build_rows(baseline_index);
    let baseline =
        key_findings::describe_baseline(&rows).unwrap_or(page.subject_names[baseline_index]);
    let stabilities = stability::build_stability_map(page, &rows);
    let mut slots = json!({
        "baseline-name": html! { (baseline) }.into_string(),
        "findings-list": render_findings(page, &rows, true).into_string(),
        "matrix": matrix::render_matrix(page, baseline_index, &stabilities).into_string(),
    });
    let mut citations = json!({});
    for page_case in &page.cases {
        let run = &page.runs[page_case.run_index];
        let views = &page_case.views_by_baseline[baseline_index];
        let provenance = citation::render_provenance(run.summary, &page_case.get_case().subjects);
        slots[case::format_claim_id(page_case)] = case::render_claim(views).into_string().into();
        citations[&page_case.anchor] = format!(
            "{}{}{provenance}",
            run.citation_warning,
            citation::render_case(views)
        )
        .into();
    }
    let mut migrations = Vec::new();
    if page.has_disjoint_runs() {
        for target_name in &page.subject_names {
            migrations.push(migration::render_details(page, &rows, target_name).into_string());
        }
    }
    json!({ "slots": slots, "migrations": migrations, "citations": citations })
}
