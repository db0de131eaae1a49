//! Describes the results of the sensitivity checks on a verdict.

use itertools::Itertools;
use runoff_results::{Metric, SensitivityFactor, Summary, VerdictDependency};

use super::cell_view::CellView;
use super::formatting::{self, format_factor, format_ratio};
use super::provenance;

fn find_dependencies<'a>(
    view: &CellView<'a>,
    metric: &Metric,
) -> Option<Vec<VerdictDependency<'a>>> {
    view.results
        .find_dependencies(view.cell, view.baseline, metric)
}

/// The `depends_on` field: the factors that change the verdict, or `nothing`. `None` if the verdict
/// was not checked.
pub(crate) fn format_depends_on(view: &CellView, metric: &Metric) -> Option<String> {
    let dependencies = find_dependencies(view, metric)?;
    Some(match dependencies.is_empty() {
        true => "nothing".into(),
        false => dependencies
            .iter()
            .map(|dependency| dependency.sensitivity_result.factor)
            .join(" "),
    })
}

/// A sentence for each factor that changes a verdict of `views`, with the values under that factor.
pub(crate) fn describe_dependencies(views: &[CellView]) -> Vec<String> {
    let mut sentences = Vec::new();
    for view in CellView::expand_judged_metrics(views).iter().flatten() {
        for dependency in find_dependencies(view, view.metric).unwrap_or_default() {
            sentences.extend(describe_dependency(view, dependency));
        }
    }
    sentences
}

fn describe_dependency(view: &CellView, dependency: VerdictDependency) -> Option<String> {
    let names = [view.get_name(), &view.baseline.subject];
    let check_results = &dependency.sensitivity_result.results;
    let tuned_settings = &check_results.case.tuned_settings;
    let cells = [dependency.subject, dependency.baseline];
    let format_side = |index: usize| {
        let cell = cells[index];
        let settings = tuned_settings
            .get(&cell.subject)
            .filter(|settings| !settings.is_empty());
        let settings = settings
            .map(|settings| format!(" with {settings}"))
            .unwrap_or_default();
        let value = formatting::format_value(
            check_results.get_value(cell, view.metric.name)?,
            view.metric.unit,
        );
        Some(format!("{value} on {}{settings}", names[index]))
    };
    let condition = match dependency.sensitivity_result.factor {
        SensitivityFactor::Allocator => "With mimalloc under both",
        SensitivityFactor::Tuning if dependency.both_tuned_comparison.is_some() => {
            "With only the worse subject tuned"
        }
        SensitivityFactor::Tuning => "With both tuned",
        SensitivityFactor::Length => match &view.results.case.design {
            None => "In trials ten times as long",
            Some(design) if design.sequential_reason.is_some() => {
                "In one continuous sample at least ten times as long"
            }
            Some(_) => "In one continuous sample at least ten times as long as a slice",
        },
    };
    let both_tuned_note = dependency
        .both_tuned_comparison
        .map(|comparison| format!(" With both tuned it is {}.", format_ratio(comparison.ratio)));
    Some(format!(
        "{condition}, the {} is {} and {}: {} instead of {}.{}",
        view.format_metric_label(),
        format_side(0)?,
        format_side(1)?,
        format_ratio(dependency.comparison.ratio),
        format_factor(view.comparison?.ratio.value),
        both_tuned_note.unwrap_or_default(),
    ))
}

/// Explains the sensitivity labels, or states that the run has no sensitivity checks.
pub(crate) fn get_legend(summary: &Summary) -> &'static str {
    let has_checks = summary
        .cases
        .iter()
        .any(|results| !results.sensitivity_results.is_empty());
    match (has_checks, provenance::has_earlier_format(summary)) {
        (true, false) => {
            "A verdict that holds passed every sensitivity check that applies to its case: another allocator, both sides tuned, and one long continuous sample. One that is only tested for some factors passed those checks. One with no label is unchallenged. The checks ran as further subjects in the same rounds."
        }
        (true, true) => {
            "A verdict that holds passed every sensitivity check that applies to its case: another allocator, both sides tuned, and longer trials. One that is only tested for some factors passed those checks. One with no label is unchallenged."
        }
        (false, false) => {
            "Every verdict is unchallenged: it may change with the allocator, with tuning or in longer samples. --challenge runs these sensitivity checks."
        }
        (false, true) => {
            "Every verdict is unchallenged: it may change with the allocator, with tuning or in longer trials. --challenge runs these sensitivity checks."
        }
    }
}
