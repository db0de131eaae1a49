//! Reports which ratios to the baseline moved between two runs, and which values changed by more than
//! a machine drifts. A case that the runs measured differently is skipped, with the reason.

use std::collections::HashMap;

use itertools::Itertools;
use runoff_results::{CaseResults, RatioChangeKind, RunPlan, Summary};

use super::terminal::{format_columns, wrap_paragraph};
use crate::model::cell_view::CellView;
use crate::model::cross_run::{
    CaseInRun, REDACTED_VALUES_NOTE, compute_ratio_change, find_incompatibility,
};
use crate::model::formatting::{format_count, format_factor, format_ratio};
use crate::model::provenance;

/// A value that changed by this factor is flagged. The fast and the slow state of a shared host are up to
/// 1.7 times apart, so the machine may explain a smaller change.
const LARGE_CHANGE_FACTOR: f64 = 1.8;

/// Totals over all tables of a comparison.
#[derive(Default)]
struct ChangeTotals {
    movements: Vec<RatioChangeKind>,
    large_change_count: usize,
}

/// Reports which ratios to the baseline moved from `old` to `new`, and flags each large change in a value.
pub fn compare_runs(old: &Summary, new: &Summary) -> String {
    let mut output = render_header(old, new);
    let mut unmatched_old_cases: HashMap<_, _> = old
        .cases
        .iter()
        .map(|results| (&results.case.name, results))
        .collect();
    let mut totals = ChangeTotals::default();
    let mut skipped_cases = Vec::new();
    for new_results in &new.cases {
        let name = &new_results.case.name;
        let tables = match unmatched_old_cases.remove(name) {
            Some(old_results) => render_case(
                CaseInRun {
                    summary: old,
                    results: old_results,
                },
                CaseInRun {
                    summary: new,
                    results: new_results,
                },
                &mut totals,
            ),
            None => Err("only in the new run"),
        };
        match tables {
            Ok(tables) => output += &tables,
            Err(reason) => skipped_cases.push(format!("{name}: {reason}")),
        }
    }
    let old_only_names = unmatched_old_cases.keys().sorted();
    skipped_cases.extend(old_only_names.map(|name| format!("{name}: only in the old run")));
    output.push('\n');
    for skipped_case in skipped_cases {
        output += &wrap_paragraph(&format!("Not compared: {skipped_case}."));
    }
    output + &format_totals(&totals)
}

fn render_header(old: &Summary, new: &Summary) -> String {
    let mut output = String::new();
    for (label, summary) in [("Old", old), ("New", new)] {
        output += &wrap_paragraph(&format!(
            "{label}: {}, on {}. {}",
            provenance::describe_run(summary),
            provenance::describe_machines(&summary.plan),
            provenance::describe_citability(summary)
        ));
    }
    if provenance::has_earlier_format(old) != provenance::has_earlier_format(new) {
        output += &wrap_paragraph(
            "Only one of the runs could interleave its trials, which alone can move a ratio.",
        );
    }
    for change in list_environment_changes(&old.plan, &new.plan) {
        output += &wrap_paragraph(&change);
    }
    output
        + &wrap_paragraph(
            "Absolute times from separate runs are not ranked, because a machine's speed drifts. Each \
         ratio comes from the paired rounds of one run, and moves if either side of it does. A change \
         that affects every runtime alike moves no ratio.",
        )
}

fn format_totals(totals: &ChangeTotals) -> String {
    let movements = &totals.movements;
    let count_movements = |kind| {
        movements
            .iter()
            .filter(|&&movement| movement == kind)
            .count()
    };
    let ratio_counts = format!(
        "{}, {} moved, {} held and {} inconclusive.",
        format_count(movements.len(), "ratio"),
        count_movements(RatioChangeKind::Increased) + count_movements(RatioChangeKind::Decreased),
        count_movements(RatioChangeKind::Unchanged),
        count_movements(RatioChangeKind::Inconclusive),
    );
    wrap_paragraph(&match totals.large_change_count {
        0 => format!("Of {ratio_counts}"),
        change_count => format!(
            "{} changed by a factor of {LARGE_CHANGE_FACTOR} or more. To tell a change in the code from one in the machine, \
             run both builds in the same rounds: runoff run --against OLD_EXECUTABLE. Of the remaining {ratio_counts}",
            format_count(change_count, "value")
        ),
    })
}

/// The changes in machine, subject versions and compiler, any of which could move a ratio.
fn list_environment_changes(old: &RunPlan, new: &RunPlan) -> Vec<String> {
    let mut changes = Vec::new();
    if old.machine != new.machine || old.load_machine != new.load_machine {
        changes.push("The machines differ, which alone can move a ratio.".into());
    }
    let subject_pairs = old.subjects.iter().cartesian_product(&new.subjects);
    let version_pairs = subject_pairs
        .filter(|(old, new)| old.name == new.name)
        .map(|(old, new)| {
            (
                provenance::format_subject_version(old),
                provenance::format_subject_version(new),
            )
        })
        .chain([(old.build.compiler.clone(), new.build.compiler.clone())]);
    for (old_version, new_version) in version_pairs {
        if old_version != new_version {
            changes.push(format!("Changed: {old_version} to {new_version}."));
        }
    }
    changes
}

/// The tables of one case, or why `old` and `new` cannot be compared.
fn render_case(
    old: CaseInRun,
    new: CaseInRun,
    totals: &mut ChangeTotals,
) -> Result<String, &'static str> {
    if let Some(reason) = find_incompatibility(old, new) {
        return Err(reason);
    }
    let baseline_name = (new.results.case.subjects.iter())
        .find(|name| old.results.find_cell(name).is_some())
        .ok_or("the runs share no runtime in it")?;
    let [old_metrics, new_metrics] = [old.results, new.results].map(|results: &CaseResults| {
        CellView::expand_judged_metrics(&CellView::list_cells_against(results, Some(baseline_name)))
    });
    let mut output = String::new();
    for (new_views, old_views) in new_metrics.iter().cartesian_product(&old_metrics) {
        if new_views[0].metric.name == old_views[0].metric.name {
            output += &render_metric_table(old_views, new_views, totals);
        }
    }
    if output.is_empty() {
        return Err("the runs share only one runtime in it, so it has no ratio");
    }
    if new.summary.plan.has_redacted_values(&new.results.case) {
        output += &wrap_paragraph(REDACTED_VALUES_NOTE);
    }
    Ok(output)
}

/// The table of one metric. The baseline has a row only if its value changed greatly.
fn render_metric_table(
    old_views: &[CellView],
    new_views: &[CellView],
    totals: &mut ChangeTotals,
) -> String {
    let mut rows = Vec::new();
    let mut changed_values = Vec::new();
    for (new, old) in new_views.iter().cartesian_product(old_views) {
        if new.get_name() != old.get_name() {
            continue;
        }
        let large_change = describe_large_change(old, new);
        if new.is_baseline() && large_change.is_none() {
            continue;
        }
        let ratio_change = compute_ratio_change(old, new).filter(|_| !new.is_baseline());
        let movement = ratio_change.map(|ratio_change| ratio_change.kind);
        let moved_label = match movement {
            Some(direction @ (RatioChangeKind::Increased | RatioChangeKind::Decreased)) => {
                Some(format!(
                    "moved: {}",
                    classify_change(new, direction == RatioChangeKind::Increased)
                ))
            }
            _ => None,
        };
        // An unchanged ratio is not reported as `held` when the value itself changed greatly.
        let finding = match large_change {
            Some(large_change) => {
                changed_values.push(format!(
                    "{} from {} to {}",
                    new.get_name(),
                    old.format_estimate(),
                    new.format_estimate()
                ));
                [large_change]
                    .into_iter()
                    .chain(moved_label)
                    .join("; ratio ")
            }
            None => {
                totals.movements.extend(movement);
                let unmoved_label = movement.map(|movement| movement.to_string());
                moved_label
                    .or(unmoved_label)
                    .unwrap_or("not compared".into())
            }
        };
        let [old_ratio, new_ratio] = [old, new].map(|view| match view.get_displayed_comparison() {
            Some(_) => view.format_ratio(),
            None => view.format_verdict(),
        });
        let quotient = ratio_change.map(|ratio_change| format_ratio(ratio_change.change));
        rows.push([
            new.get_name().into(),
            old_ratio,
            new_ratio,
            quotient.unwrap_or_default(),
            finding,
        ]);
    }
    if rows.is_empty() {
        return String::new();
    }
    let first_view = &new_views[0];
    let heading = format!(
        "{}: ratios to {} in {}",
        first_view.results.case.name,
        first_view.baseline.subject,
        first_view.describe_metric()
    );
    let titles = ["runtime", "old", "new", "new / old", "finding"];
    let min_widths = [14, 20, 20, 20, 15];
    let mut output = format!(
        "\n{}{}",
        wrap_paragraph(&heading),
        format_columns(titles, min_widths, rows)
    );
    totals.large_change_count += changed_values.len();
    if !changed_values.is_empty() {
        output += &wrap_paragraph(&format!("Values changed: {}.", changed_values.join("; ")));
    }
    output
}

/// `better` or `worse`, for an increase or a decrease in the metric of `view`.
fn classify_change(view: &CellView, is_increase: bool) -> &'static str {
    if is_increase == view.metric.is_higher_better() {
        "better"
    } else {
        "worse"
    }
}

/// `value 4.40× worse`, if the change is large and the intervals are disjoint.
fn describe_large_change(old: &CellView, new: &CellView) -> Option<String> {
    let old_estimate = old.estimate?;
    let new_estimate = new.estimate?;
    let is_increase = new_estimate.value > old_estimate.value;
    let (lower, higher) = match is_increase {
        true => (old_estimate, new_estimate),
        false => (new_estimate, old_estimate),
    };
    let factor = higher.value / lower.value;
    let intervals = lower.interval.zip(higher.interval);
    let is_overlapping = intervals.is_some_and(|(lower, higher)| lower.high >= higher.low);
    (factor.is_finite() && factor >= LARGE_CHANGE_FACTOR && !is_overlapping).then(|| {
        format!(
            "value {} {}",
            format_factor(factor),
            classify_change(new, is_increase)
        )
    })
}
