//! The first screen: a card with the key finding of each topic, for readers who skip the matrix.

use maud::{Html, html};
use runoff_results::Verdict;
use runoff_results::statistics::Interval;

use super::context::PageContext;
use super::worker_card::render_ratio_table;
use crate::model::cell_view::CellView;
use crate::model::formatting::{capitalize_sentence, format_ratio};
use crate::model::key_findings::{self, MetricRow};
use crate::model::{attribution, effect_size, topics};

/// A card's plot extends by this factor to each side of the baseline. All cards share the scale, so
/// that a small difference looks small.
const PLOT_RANGE_FACTOR: f64 = 8.0;

/// A card for each topic. With `include_alternates`, hidden cards for the topic's other rows follow it,
/// so that the filter can show the first one that matches.
pub(super) fn render_cards(
    page: &PageContext,
    rows: &[MetricRow],
    include_alternates: bool,
) -> Html {
    let max_card_count = if include_alternates { usize::MAX } else { 1 };
    html! {
        ul.findings {
            @for (topic, topic_rows) in key_findings::group_by_topic(rows) {
                li data-group data-first-match-only {
                    h3 { (capitalize_sentence(topic)) }
                    @for (index, row) in topic_rows.iter().take(max_card_count).enumerate() {
                        @let table = (topic == topics::SEVERAL_WORKERS && index == 0 && topic_rows.len() > 1).then(|| render_ratio_table(&topic_rows));
                        (render_card(page, row, table, index > 0))
                    }
                    @let verdict_counts = key_findings::format_verdict_counts(&topic_rows);
                    @if !verdict_counts.is_empty() { small.verdict-counts { "All its cases: " (verdict_counts) "." } }
                }
            }
        }
    }
}

/// The card of `row`, with `table` in place of its plot.
fn render_card(page: &PageContext, row: &MetricRow, table: Option<Html>, is_hidden: bool) -> Html {
    let page_case = &page.cases[row.case_index];
    let case = page_case.get_case();
    let first_view = row.get_first_view();
    let best_view = row.find_largest_effect(Verdict::Better);
    let worst_view = row.find_largest_effect(Verdict::Worse);
    html! {
        div hidden[is_hidden] data-case=(case.name) data-workers=(case.worker_count) data-keywords=(topics::format_keywords(case, first_view.metric)) {
            p.case-link { a href={ "#" (page_case.anchor) } title={ (case.name) ". " (case.description) } {
                (capitalize_sentence(&first_view.format_metric_label())) " in " (case.format_title(None, case.worker_count > 1))
            } }
            (page.render_run_label(page_case))
            @if let Some(table) = table { (table) } @else {
                div.ratio-plot { @for view in &row.views { (render_ratio_plot_row(page, view)) } }
            }
            div.wide-only {
                @for view in best_view.into_iter().chain(worst_view) { (render_effect(row, view)) }
                @match (best_view, worst_view) {
                    (None, None) => p { (row.describe_no_difference()) },
                    (None, Some(_)) => p { "None was shown to be better than " (row.get_baseline_name()) "." },
                    (Some(_), None) => p { "None was shown to be worse than " (row.get_baseline_name()) "." },
                    (Some(_), Some(_)) => {}
                }
            }
            a.summary-line href={ "#" (page_case.anchor) } { (row.format_summary_line()) }
        }
    }
}

/// A paragraph with the effect size, attribution and sensitivity of `view`.
fn render_effect(row: &MetricRow, view: &CellView) -> Html {
    let sensitivity = view.format_sensitivity().unwrap_or_default();
    html! {
        p {
            (get_verdict_symbol(view)) " " b { (effect_size::format_effect_clause(view)) } (row.describe_similar_subjects(view)) ". "
            @if let Some(difference) = attribution::find_dominant_difference(view) {
                (capitalize_sentence(&difference.description))
                @if let Some(counts) = difference.counts { ": " (counts) }
                ". "
            }
            span.sensitivity.has-dependency[view.has_dependency()] { (capitalize_sentence(&sensitivity)) "." }
        }
    }
}

pub(super) fn get_verdict_symbol(view: &CellView) -> &'static str {
    match view.get_verdict() {
        Some(Verdict::Better) => "▲",
        Some(Verdict::Worse) => "▼",
        Some(Verdict::Tie) => "=",
        Some(Verdict::Inconclusive) => "?",
        None => "",
    }
}

/// The subject's name, its ratio and interval with better to the right, its value and its verdict.
fn render_ratio_plot_row(page: &PageContext, view: &CellView) -> Html {
    let direction = if view.metric.is_higher_better() {
        1.0
    } else {
        -1.0
    };
    let to_percent =
        |ratio: f64| (50.0 + direction * 50.0 * ratio.log(PLOT_RANGE_FACTOR)).clamp(0.0, 100.0);
    // A marker on the better side would imply the verdict that unequal work suppresses.
    let is_verdict_suppressed = view.get_verdict().is_none() && view.find_unequal_work().is_some();
    let plotted_ratio = view
        .comparison
        .map(|comparison| comparison.ratio)
        .filter(|ratio| !is_verdict_suppressed && ratio.value.is_finite());
    let tooltip_prefix = view
        .get_displayed_comparison()
        .map(|comparison| format!("{}: ", format_ratio(comparison.ratio)))
        .unwrap_or_default();
    let value = view
        .format_estimate_or_state()
        .replace("at least ", "≥")
        .replace("at most ", "≤");
    html! {
        div class={ (page.format_color_class(view.get_name())) @if view.is_baseline() { " is-baseline" } }
            title={ (tooltip_prefix) (view.format_verdict_with_reason()) }
        {
            span { (view.get_name()) }
            i { @if let Some(ratio) = plotted_ratio {
                @let Interval { low, high } = ratio.interval.unwrap_or(Interval::from_point(ratio.value));
                @let [low, high] = [low, high].map(to_percent);
                u style=(format!("left:{:.1}%;width:{:.1}%", low.min(high), (high - low).abs())) {}
                b style=(format!("left:{:.1}%", to_percent(ratio.value))) {}
            } }
            span { (value) }
            span { (get_verdict_symbol(view)) }
        }
    }
}
