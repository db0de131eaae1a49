//! How each verdict changed between the runs of a side-by-side page. A verdict that depends on the
//! machine must not be mistaken for a property of the runtime.

use std::collections::HashMap;

use itertools::Itertools;
use maud::{Html, html};
use runoff_results::{MetricName, RatioChangeKind, Verdict};
use strum::Display;

use super::context::{PageCase, PageContext, group_by_key};
use crate::model::cell_view::CellView;
use crate::model::cross_run::{self, CaseInRun};
use crate::model::formatting::format_count;
use crate::model::key_findings::MetricRow;
use crate::model::{effect_size, ratio_range};

/// How one subject's verdict on one metric of a case behaves across runs.
#[derive(Clone, Copy, Display, PartialEq, Eq)]
#[strum(serialize_all = "lowercase")]
pub(super) enum VerdictStability {
    Reversed,
    Moved,
    Held,
    Undecided,
}

impl VerdictStability {
    /// Every variant, in display order.
    const ALL: [Self; 4] = [Self::Reversed, Self::Moved, Self::Held, Self::Undecided];

    /// Classifies `views`, which are the same cell in different runs.
    fn from_views(views: &[&CellView]) -> Self {
        let has_verdict = |verdict| views.iter().any(|view| view.get_verdict() == Some(verdict));
        let mut changes = views
            .iter()
            .array_combinations()
            .filter_map(|[old, new]| cross_run::compute_ratio_change(old, new));
        if has_verdict(Verdict::Better) && has_verdict(Verdict::Worse) {
            Self::Reversed
        } else if changes.any(|change| {
            matches!(
                change.kind,
                RatioChangeKind::Increased | RatioChangeKind::Decreased
            )
        }) {
            Self::Moved
        } else if views.iter().map(|view| view.get_verdict()).all_equal()
            && !has_verdict(Verdict::Inconclusive)
        {
            Self::Held
        } else {
            Self::Undecided
        }
    }

    fn get_definition(self) -> &'static str {
        match self {
            Self::Reversed => "better in one run and worse in another",
            Self::Moved => "the ratio changed by more than the margin",
            Self::Held => "the same verdict in every run",
            Self::Undecided => "the intervals are too wide to tell",
        }
    }
}

/// Identifies a verdict across runs.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct VerdictKey<'a> {
    case_name: &'a str,
    metric_name: MetricName,
    subject_name: &'a str,
}

impl<'a> VerdictKey<'a> {
    pub fn from_view(view: &CellView<'a>) -> Self {
        Self {
            case_name: &view.results.case.name,
            metric_name: view.metric.name,
            subject_name: view.get_name(),
        }
    }
}

pub(super) type StabilityMap<'a> = HashMap<VerdictKey<'a>, VerdictStability>;

/// A verdict that several comparable runs share.
struct SharedVerdict<'r, 'a> {
    /// The case in the first of those runs.
    page_case: &'r PageCase<'a>,
    /// The cell in each run.
    views: Vec<&'r CellView<'a>>,
    stability: VerdictStability,
}

/// Why any two of `cases`, which are one case in different runs, cannot be compared.
fn find_incompatibility(page: &PageContext, cases: &[&PageCase]) -> Option<&'static str> {
    cases
        .iter()
        .map(|page_case| CaseInRun {
            summary: page.get_summary(page_case),
            results: page_case.results,
        })
        .array_combinations()
        .find_map(|[old, new]| cross_run::find_incompatibility(old, new))
}

fn list_shared_verdicts<'r, 'a>(
    page: &'r PageContext<'a>,
    rows: &'r [MetricRow<'a>],
) -> Vec<SharedVerdict<'r, 'a>> {
    let ranked_cells = rows
        .iter()
        .flat_map(|row| {
            row.views
                .iter()
                .map(|view| (&page.cases[row.case_index], view))
        })
        .filter(|(_, view)| view.get_verdict().is_some());
    let mut shared_verdicts = Vec::new();
    for group in group_by_key(ranked_cells, |(_, view)| VerdictKey::from_view(view)) {
        let (cases, views): (Vec<_>, Vec<_>) = group.into_iter().unzip();
        if cases.len() > 1 && find_incompatibility(page, &cases).is_none() {
            shared_verdicts.push(SharedVerdict {
                page_case: cases[0],
                stability: VerdictStability::from_views(&views),
                views,
            });
        }
    }
    shared_verdicts
}

pub(super) fn build_stability_map<'a>(
    page: &PageContext<'a>,
    rows: &[MetricRow<'a>],
) -> StabilityMap<'a> {
    list_shared_verdicts(page, rows)
        .iter()
        .map(|verdict| (VerdictKey::from_view(verdict.views[0]), verdict.stability))
        .collect()
}

pub(super) fn render_stability_summary(page: &PageContext, rows: &[MetricRow]) -> Html {
    let shared_verdicts = list_shared_verdicts(page, rows);
    let groups = VerdictStability::ALL.map(|stability| {
        let verdicts = shared_verdicts
            .iter()
            .filter(|verdict| verdict.stability == stability);
        (stability, verdicts.collect_vec())
    });
    let group_sizes = groups
        .iter()
        .map(|(stability, verdicts)| format!("{} {stability}", verdicts.len()))
        .join(", ");
    let has_redacted_values = shared_verdicts.iter().any(|verdict| {
        page.get_summary(verdict.page_case)
            .plan
            .has_redacted_values(verdict.page_case.get_case())
    });
    html! {
        p.claim { "Of " (format_count(shared_verdicts.len(), "verdict")) " that the runs share: " (group_sizes) "." }
        @for (stability, verdicts) in groups.iter().filter(|(_, verdicts)| !verdicts.is_empty()) {
            details data-group open[*stability != VerdictStability::Undecided] {
                summary { b { (verdicts.len()) " " (stability) } ": " (stability.get_definition()) }
                ul.stability-list { @for verdict in verdicts { (render_list_item(page, verdict)) } }
            }
        }
        @if has_redacted_values { p.muted { (cross_run::REDACTED_VALUES_NOTE) } }
        (render_skipped_cases(page))
    }
}

/// A paragraph for each reason that cases were not compared, with the names of those cases.
fn render_skipped_cases(page: &PageContext) -> Html {
    let ranked_cases = page
        .cases
        .iter()
        .filter(|page_case| page_case.get_case().scenario.is_none());
    let mut names_by_reason = indexmap::IndexMap::<_, Vec<&str>>::new();
    for cases in group_by_key(ranked_cases, |page_case| &page_case.get_case().name) {
        let reason = match cases.len() {
            1 => Some("it is in one run only"),
            _ => find_incompatibility(page, &cases),
        };
        if let Some(reason) = reason {
            names_by_reason
                .entry(reason)
                .or_default()
                .push(&cases[0].get_case().name);
        }
    }
    html! {
        @for (reason, names) in names_by_reason { p.muted { "Not compared, as " (reason) ": " (names.join("; ")) "." } }
    }
}

fn render_list_item(
    page: &PageContext,
    SharedVerdict {
        page_case, views, ..
    }: &SharedVerdict,
) -> Html {
    let case = page_case.get_case();
    let describe_result = |view: &&CellView| {
        if view.is_better_or_worse() {
            effect_size::describe_effect(view)
        } else {
            ratio_range::format_verdict_with_range(view)
        }
    };
    html! {
        li data-case=(case.name) data-workers=(case.worker_count) data-keywords=(page_case.format_keywords()) {
            (page.render_subject_name(views[0].get_name())) " in " a href={ "#" (page_case.anchor) } { (case.name) } ": "
            (views.iter().map(describe_result).join(", then "))
        }
    }
}
