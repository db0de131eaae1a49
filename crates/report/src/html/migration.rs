//! The migration section: every judged metric of two subjects, grouped into gains, losses and the rest.

use maud::{Html, html};

use super::context::PageContext;
use crate::model::key_findings::MetricRow;
use crate::model::migration::{Migration, MigrationOutcome, find_migration, iter_name_pairs};
use crate::model::{effect_size, topics};

pub(super) fn render_section(page: &PageContext, rows: &[MetricRow]) -> Html {
    html! {
        @if let Some((_, default_target)) = iter_name_pairs(rows).next() {
            p.target-selector hidden {
                label { "From the baseline to " select name="to" form="controls" {
                    @for name in &page.subject_names { option value=(name) selected[*name == default_target] { (name) } }
                } }
            }
            div #migration-details { (render_details(page, rows, default_target)) }
        }
    }
}

pub(super) fn render_details(page: &PageContext, rows: &[MetricRow], target_name: &str) -> Html {
    let Some(migration) = find_migration(rows, target_name) else {
        return html! { p.muted { "Choose a subject that was ranked against the baseline." } };
    };
    // A large page omits the cases without the target, which would dominate if it ran only a few.
    let is_listed =
        |row: &MetricRow| !page.fragments.is_enabled() || row.find_view(target_name).is_some();
    html! {
        p.claim { (migration.format_summary()) " " (migration.describe_uncovered_topics().unwrap_or_default()) }
        div.outcome-groups {
            @for (outcome, rows) in &migration.rows_by_outcome {
                details data-group open[*outcome <= MigrationOutcome::Loss] {
                    summary { (outcome.get_heading()) }
                    ul { @for row in rows { @if is_listed(row) { (render_list_item(page, row, &migration)) } } }
                }
            }
        }
    }
}

fn render_list_item(page: &PageContext, row: &MetricRow, migration: &Migration) -> Html {
    let page_case = &page.cases[row.case_index];
    let case = page_case.get_case();
    let first_view = row.get_first_view();
    let ranked_view = row
        .find_view(migration.target_name)
        .filter(|view| view.get_verdict().is_some());
    html! {
        li data-case=(case.name) data-workers=(case.worker_count) data-keywords=(topics::format_keywords(case, first_view.metric)) {
            (row.get_topic()) ": " b { (migration.describe_change(row)) } " "
            small {
                a href={ "#" (page_case.anchor) } { (case.name) } ", " (first_view.format_metric_label())
                @if let Some(view) = ranked_view {
                    ": " (effect_size::format_both_estimates(view))
                    @if let Some(sensitivity) = view.format_sensitivity() { "; " (sensitivity) }
                }
            }
        }
    }
}
