//! The matrix of cases by subjects, with separate tables for each worker count.

use itertools::Itertools;
use maud::{Html, html};
use runoff_results::{FamilyScore, MetricUnit};

use super::context::{PageCase, PageContext, group_by_key};
use super::stability::{StabilityMap, VerdictKey, VerdictStability};
use crate::model::cell_view::CellView;
use crate::model::effect_size::{compute_advantage, compute_magnitude};
use crate::model::formatting::{
    format_count, format_factor, format_ratio_interval, format_trimmed,
};
use crate::model::{sensitivity, topics};

/// A difference of at least this factor gets the stronger background color.
const LARGE_EFFECT_FACTOR: f64 = 1.5;

/// A longer reason is collapsed, so that it does not enlarge its row.
const MAX_INLINE_REASON_BYTES: usize = 40;

pub(super) fn render_section(page: &PageContext, stabilities: &StabilityMap) -> Html {
    let margins = page.runs.iter().map(|run| {
        format_trimmed(
            run.summary.plan.options.get_margin_fraction(),
            MetricUnit::Fraction,
        )
    });
    let sensitivity_legends = page
        .runs
        .iter()
        .map(|run| sensitivity::get_legend(run.summary));
    html! {
        @if !page.cases.is_empty() {
            p.muted {
                "A cell shows the value, its ratio to the baseline, the ratio's interval and the verdict. "
                span.legend.better { "better" } " and " span.legend.worse { "worse" }
                " are significant differences, estimated beyond the margin of " (margins.unique().join(" or "))
                " (twice that for tail latency); a " span.legend.tie { "tie" }
                " is shown to lie within it; " span.legend.inconclusive { "inconclusive" } " is neither. "
                (sensitivity_legends.unique().join(" "))
            }
            div #matrix { (render_matrix(page, 0, stabilities)) }
        }
    }
}

/// The tables of all worker counts, against the subject at `baseline_index`.
pub(super) fn render_matrix(
    page: &PageContext,
    baseline_index: usize,
    stabilities: &StabilityMap,
) -> Html {
    let baseline_name = page.subject_names[baseline_index];
    let scores_by_run = page
        .runs
        .iter()
        .map(|run| run.summary.count_family_verdicts(baseline_name))
        .collect_vec();
    html! {
        @for worker_count in page.list_worker_counts() {
            @let cases = page.cases.iter().filter(|page_case| page_case.get_case().worker_count == worker_count).collect_vec();
            div data-group {
                h3 { (format_count(worker_count, "worker")) }
                @for table_cases in partition_by_rare_subjects(page, &cases) {
                    (render_case_table(page, &table_cases, baseline_index, stabilities))
                }
                @for (run, scores) in page.runs.iter().zip(&scores_by_run) {
                    @let scores = scores.iter().filter(|score| score.worker_count == worker_count);
                    (render_family_table(page, run.label.as_deref(), baseline_name, scores))
                }
            }
        }
    }
}

fn has_subject(page_case: &PageCase, subject_name: &str) -> bool {
    page_case
        .get_case()
        .subjects
        .iter()
        .any(|name| name == subject_name)
}

/// Separates the cases with a subject that most `cases` lack, so that the others need no column for it.
fn partition_by_rare_subjects<'p, 'a>(
    page: &PageContext,
    cases: &[&'p PageCase<'a>],
) -> Vec<Vec<&'p PageCase<'a>>> {
    let count_cases = |name| {
        cases
            .iter()
            .filter(|page_case| has_subject(page_case, name))
            .count()
    };
    let rare_names = page
        .subject_names
        .iter()
        .filter(|name| 2 * count_cases(name) < cases.len())
        .collect_vec();
    group_by_key(cases.iter().copied(), |page_case| {
        rare_names.iter().any(|name| has_subject(page_case, name))
    })
}

fn render_case_table(
    page: &PageContext,
    cases: &[&PageCase],
    baseline_index: usize,
    stabilities: &StabilityMap,
) -> Html {
    let is_present = |name: &&str| cases.iter().any(|page_case| has_subject(page_case, name));
    let column_names = page
        .subject_names
        .iter()
        .copied()
        .filter(is_present)
        .collect_vec();
    html! {
        div.scroll data-group { table.matrix {
            (render_table_head(page, "Case", &column_names))
            tbody { @for page_case in cases {
                @for views in CellView::expand_judged_metrics(&page_case.views_by_baseline[baseline_index]) {
                    (render_row(page, page_case, &views, &column_names, stabilities))
                }
            } }
        } }
    }
}

/// A `thead` with `first_title`, followed by a column for each of `subject_names`.
pub(super) fn render_table_head(
    page: &PageContext,
    first_title: &str,
    subject_names: &[impl AsRef<str>],
) -> Html {
    html! {
        thead { tr {
            th { (first_title) }
            @for name in subject_names { th { (page.render_subject_name(name.as_ref())) } }
        } }
    }
}

fn render_row(
    page: &PageContext,
    page_case: &PageCase,
    views: &[CellView],
    column_names: &[&str],
    stabilities: &StabilityMap,
) -> Html {
    let case = page_case.get_case();
    let keywords = topics::format_keywords(case, views[0].metric);
    html! {
        tr data-case=(case.name) data-workers=(case.worker_count) data-keywords=(keywords) data-advantages=(format_advantages(page, views)) {
            th {
                a href={ "#" (page_case.anchor) } { (case.format_title(None, false)) }
                small { (views[0].describe_metric()) }
                (page.render_run_label(page_case))
            }
            @for name in column_names {
                @match views.iter().find(|view| view.get_name() == *name) {
                    Some(view) => (render_cell(page_case, view, stabilities)),
                    None => td.no-value data-subject=(name) { "not run" },
                }
            }
        }
    }
}

/// The script's sort keys: each subject's advantage over the baseline, separated by commas. The
/// baseline's key is its advantage over the best other subject.
fn format_advantages(page: &PageContext, views: &[CellView]) -> String {
    let max_advantage = views.iter().filter_map(compute_advantage).reduce(f64::max);
    let format_advantage = |name: &str| {
        let view = views.iter().find(|view| view.get_name() == name)?;
        let advantage = if view.is_baseline() {
            -max_advantage?
        } else {
            compute_advantage(view)?
        };
        Some(format!("{advantage:.3}"))
    };
    page.subject_names
        .iter()
        .map(|name| format_advantage(name).unwrap_or_default())
        .join(",")
}

fn render_cell(page_case: &PageCase, view: &CellView, stabilities: &StabilityMap) -> Html {
    let stability = stabilities.get(&VerdictKey::from_view(view));
    html! {
        td class=(format_verdict_class(view)) data-subject=(view.get_name()) {
            @if view.is_valid() {
                @if let Some(censoring) = view.find_censoring() { small.reason { (censoring.cause) } }
                a href={ "#" (page_case.anchor) } { (view.format_estimate()) }
            }
            (render_verdict(view))
            @if let Some(stability @ (VerdictStability::Moved | VerdictStability::Reversed)) = stability { mark { (stability) } }
        }
    }
}

/// The CSS classes that color a cell by its verdict.
pub(super) fn format_verdict_class(view: &CellView) -> String {
    let is_large = view.is_better_or_worse() && compute_magnitude(view) >= LARGE_EFFECT_FACTOR.ln();
    view.format_verdict() + if is_large { " large" } else { "" }
}

/// The ratio, interval and verdict of `view`, or why it has none.
pub(super) fn render_verdict(view: &CellView) -> Html {
    html! {
        @if let Some(comparison) = view.get_displayed_comparison() {
            span {
                (view.get_censoring_sign()) (format_factor(comparison.ratio.value)) " "
                small { (format_ratio_interval(comparison.ratio)) }
            }
        } @else if view.results.case.scenario.is_some() {
            span { (view.format_ratio()) }
        }
        i { (view.format_state()) }
        @match view.describe_reason() {
            Some(reason) if reason.len() > MAX_INLINE_REASON_BYTES => details { summary { "reason" } small { (reason) } },
            Some(reason) => small.reason { (reason) },
            None => {}
        }
    }
}

/// The number of each verdict, by job family and subject.
fn render_family_table<'s>(
    page: &PageContext,
    run_label: Option<&str>,
    baseline_name: &str,
    scores: impl Iterator<Item = &'s FamilyScore>,
) -> Html {
    let scores_by_family = group_by_key(scores, |score| score.family.as_str());
    let column_names = page
        .subject_names
        .iter()
        .filter(|name| **name != baseline_name)
        .collect_vec();
    html! {
        @if !scores_by_family.is_empty() {
            details {
                summary {
                    "Verdicts against " (baseline_name) " by family"
                    @if let Some(label) = run_label { " (" (label) ")" }
                }
                div.scroll { table {
                    (render_table_head(page, "Family", &column_names))
                    @for family_scores in &scores_by_family {
                        tr {
                            th { (family_scores[0].family) "/" }
                            @for name in &column_names {
                                @let scores = family_scores.iter().filter(|score| score.subject == **name);
                                td { @for (verdict, count) in scores.flat_map(|score| &score.verdict_counts) {
                                    div { (count) " " (verdict) }
                                } }
                            }
                        }
                    }
                } }
            }
        }
    }
}
