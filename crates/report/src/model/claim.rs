//! States a case's results as a sentence. The page and the citations share it, so that both claim
//! exactly what the verdicts support.

use itertools::Itertools;
use runoff_results::{MetricUnit, ScenarioExpectation, Verdict};

use super::cell_view::CellView;
use super::formatting::{capitalize_sentence, format_factor, format_list, format_trimmed};
use super::ratio_range::RatioRange;
use super::verdict_text::describe_bimodality;

/// A sentence for each judged metric of the case of `views`. The text starts with a lower-case word
/// that is never a subject's name, so the caller can capitalize it.
pub(crate) fn format_claim(views: &[CellView]) -> String {
    let mut text = format_metric_claim(views);
    if views
        .iter()
        .any(|view| view.is_baseline() && view.is_valid())
    {
        for metric_views in CellView::expand_judged_metrics(views).iter().skip(1) {
            text += &format!(
                " {}",
                capitalize_sentence(&format_metric_claim(metric_views))
            );
        }
    }
    text
}

fn format_metric_claim(views: &[CellView]) -> String {
    let Some(baseline) = views.iter().find(|view| view.is_baseline()) else {
        return "nothing was measured.".into();
    };
    if let Some(ideal) = &baseline.results.case.scenario {
        return format_scenario_claim(views, baseline, ideal);
    }
    let baseline_name = baseline.get_name();
    if !baseline.is_valid() {
        let noun = match baseline.is_metric_valid(baseline.results.case.primary_metric) {
            true => baseline.format_metric_label(),
            false => "result".into(),
        };
        return format!(
            "nothing is ranked against {baseline_name}, whose {noun} is {}.",
            baseline.status
        );
    }
    let list_subjects = |verdict: Option<Verdict>| {
        let matching_views = views.iter().filter(|view| {
            view.get_verdict() == verdict && (verdict.is_some() || !view.is_baseline())
        });
        Some(format_list(matching_views.map(format_subject_details)))
            .filter(|names| !names.is_empty())
    };
    let margin = format_trimmed(
        baseline.results.get_margin(baseline.metric),
        MetricUnit::Fraction,
    );
    let clauses = [
        list_subjects(Some(Verdict::Better)).map(|names| format!("{names} did better")),
        list_subjects(Some(Verdict::Tie)).map(|names| format!("{names} tied, within {margin}")),
        list_subjects(Some(Verdict::Worse)).map(|names| format!("{names} did worse")),
        list_subjects(Some(Verdict::Inconclusive))
            .map(|names| format!("it is inconclusive for {names}")),
    ];
    let unranked_note = list_subjects(None)
        .map(|names| format!(" There is no verdict for {names}."))
        .unwrap_or_default();
    let label = baseline.format_metric_label();
    let baseline_value = baseline.format_estimate_with_cause();
    match clauses.into_iter().flatten().join("; ").as_str() {
        "" => format!(
            "the {label} of {baseline_name} was {baseline_value}; nothing is ranked against it.{unranked_note}"
        ),
        clauses => format!(
            "against {baseline_name}'s {label} ({baseline_value}), {clauses}.{unranked_note}"
        ),
    }
}

fn format_scenario_claim(
    views: &[CellView],
    baseline: &CellView,
    ideal: &ScenarioExpectation,
) -> String {
    let valid_views = views.iter().filter(|view| view.is_valid());
    let times = format_list(valid_views.map(|view| {
        format!(
            "{} on {}",
            view.format_estimate_with_cause(),
            view.get_name()
        )
    }));
    match times.as_str() {
        "" => "no runtime completed it.".into(),
        _ => format!(
            "the {}, was {times}. Checked: {}",
            baseline.describe_metric(),
            ideal.outcome
        ),
    }
}

/// The subject's name, with its ratio if it is better or worse, its range if it is undecided, its lost
/// rounds if they are bimodal, and any difference from the baseline's work.
fn format_subject_details(view: &CellView) -> String {
    let ratio = view
        .comparison
        .filter(|_| view.is_better_or_worse())
        .map(|comparison| {
            format!(
                "{}{}",
                view.get_censoring_sign(),
                format_factor(comparison.ratio.value)
            )
        });
    let details = [
        ratio,
        RatioRange::from_undecided_view(view).map(|range| range.format_limits()),
        view.comparison.and_then(describe_bimodality),
        view.describe_work_difference(),
    ];
    match details.into_iter().flatten().join(", ").as_str() {
        "" => view.get_name().into(),
        details => format!("{} ({details})", view.get_name()),
    }
}
