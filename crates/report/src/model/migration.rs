//! The gains, losses and open questions of a migration from the baseline to another subject.

use std::collections::BTreeMap;

use itertools::Itertools;
use runoff_results::{CellStatus, Verdict};

use super::cell_view::CellView;
use super::formatting::{format_count, format_list};
use super::key_findings::{self, MetricRow};
use super::ratio_range::{RatioRange, format_verdict_with_range};
use super::{effect_size, topics, unequal_work};

/// The result of a migration in one [`MetricRow`]. The variants are in display order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MigrationOutcome {
    Gain,
    Loss,
    Tie,
    Inconclusive,
    /// The target ran, but failed or could not be ranked.
    Unranked,
    Untested,
}

impl MigrationOutcome {
    fn from_view(target_view: Option<&CellView>) -> Self {
        let Some(view) =
            target_view.filter(|view| !matches!(view.status, CellStatus::Unsupported(_)))
        else {
            return Self::Untested;
        };
        match view.get_verdict() {
            Some(Verdict::Better) => Self::Gain,
            Some(Verdict::Worse) => Self::Loss,
            Some(Verdict::Tie) => Self::Tie,
            Some(Verdict::Inconclusive) => Self::Inconclusive,
            None => Self::Unranked,
        }
    }

    pub fn get_heading(self) -> &'static str {
        match self {
            Self::Gain => "You gain",
            Self::Loss => "You lose",
            Self::Tie => "Ties",
            Self::Inconclusive => "Inconclusive",
            Self::Unranked => "No verdict",
            Self::Untested => "Not tested",
        }
    }

    /// The text that follows a row count, as in `3 tied`.
    fn get_count_label(self) -> &'static str {
        match self {
            Self::Gain => "better",
            Self::Loss => "worse",
            Self::Tie => "tied",
            Self::Inconclusive => "inconclusive",
            Self::Unranked => "with no verdict",
            Self::Untested => "not tested",
        }
    }
}

/// The rows against one baseline, grouped by their outcome for one target subject.
pub(crate) struct Migration<'r, 'a> {
    pub baseline_name: &'a str,
    pub target_name: &'a str,
    /// Each group is non-empty, and ordered by topic.
    pub rows_by_outcome: BTreeMap<MigrationOutcome, Vec<&'r MetricRow<'a>>>,
}

impl<'r, 'a> Migration<'r, 'a> {
    fn new(rows: &'r [MetricRow<'a>], baseline_name: &'a str, target_name: &'a str) -> Self {
        let baseline_rows = rows
            .iter()
            .filter(|row| row.get_baseline_name() == baseline_name);
        let mut rows_by_outcome = BTreeMap::<_, Vec<_>>::new();
        for row in key_findings::group_by_topic(baseline_rows)
            .into_values()
            .flatten()
        {
            let outcome = MigrationOutcome::from_view(row.find_view(target_name));
            rows_by_outcome.entry(outcome).or_default().push(row);
        }
        Self {
            baseline_name,
            target_name,
            rows_by_outcome,
        }
    }

    pub fn iter_rows(&self) -> impl Iterator<Item = &'r MetricRow<'a>> {
        self.rows_by_outcome.values().flatten().copied()
    }

    /// The change in `row`: `3.1 times faster`, `tie`, what an undecided one rules out, or why there is no verdict.
    pub fn describe_change(&self, row: &MetricRow) -> String {
        match row.find_view(self.target_name) {
            None => "not run".into(),
            Some(view) if view.is_better_or_worse() => effect_size::describe_effect(view),
            Some(view) if view.get_verdict().is_some() => {
                let size_difference =
                    unequal_work::format_size_difference(view.cell, view.baseline);
                [format_verdict_with_range(view)]
                    .into_iter()
                    .chain(size_difference)
                    .join(", with ")
            }
            Some(view) => view.format_verdict_with_reason(),
        }
    }

    /// A sentence on the built-in topics without a case. `None` if all or none of them have one.
    pub fn describe_uncovered_topics(&self) -> Option<String> {
        let (covered, uncovered): (Vec<_>, Vec<_>) = topics::BUILT_IN_TOPICS
            .into_iter()
            .partition(|topic| self.iter_rows().any(|row| row.get_topic() == *topic));
        (!covered.is_empty() && !uncovered.is_empty())
            .then(|| format!("No case covers: {}.", uncovered.join(", ")))
    }

    /// The row count of each outcome, followed by the largest gain and the largest loss.
    pub fn format_summary(&self) -> String {
        let outcome_counts = self
            .rows_by_outcome
            .iter()
            .map(|(outcome, rows)| format!("{} {}", rows.len(), outcome.get_count_label()));
        let mut text = format!(
            "Migrating from {} to {}, of {}: {}.",
            self.baseline_name,
            self.target_name,
            format_count(self.iter_rows().count(), "comparison"),
            format_list(outcome_counts)
        );
        text.extend(self.describe_largest_change(MigrationOutcome::Gain, "gain"));
        let largest_loss = self.describe_largest_change(MigrationOutcome::Loss, "loss");
        text.extend(largest_loss.or_else(|| self.describe_largest_possible_loss()));
        text
    }

    /// The worst limit among the inconclusive comparisons. `None` if one of them has no interval.
    fn describe_largest_possible_loss(&self) -> Option<String> {
        let rows = self.rows_by_outcome.get(&MigrationOutcome::Inconclusive)?;
        let mut ranges = Vec::new();
        for row in rows {
            let view = row.find_view(self.target_name)?;
            ranges.push((
                RatioRange::from_undecided_view(view)?,
                &view.results.case.name,
            ));
        }
        let (range, case_name) = ranges.into_iter().max_by(|(left, _), (right, _)| {
            left.compute_max_loss_factor()
                .total_cmp(&right.compute_max_loss_factor())
        })?;
        (range.compute_max_loss_factor() > 1.0).then(|| {
            format!(
                " Largest loss that an inconclusive one does not rule out: {} in {case_name}.",
                range.describe_max_loss()
            )
        })
    }

    fn describe_largest_change(&self, outcome: MigrationOutcome, noun: &str) -> Option<String> {
        let rows = self.rows_by_outcome.get(&outcome)?;
        let view = effect_size::find_largest_effect(
            rows.iter()
                .filter_map(|row| row.find_view(self.target_name)),
        )?;
        Some(format!(
            " Largest {noun}: {} in {} ({}; {}).",
            effect_size::describe_effect(view),
            view.results.case.name,
            effect_size::format_both_estimates(view),
            view.format_sensitivity()?
        ))
    }
}

/// A migration for each baseline in `rows` and each subject that was compared with it.
pub(crate) fn list_migrations<'r, 'a>(rows: &'r [MetricRow<'a>]) -> Vec<Migration<'r, 'a>> {
    iter_name_pairs(rows)
        .map(|(baseline_name, target_name)| Migration::new(rows, baseline_name, target_name))
        .collect()
}

/// The migration to `target_name`. `None` if that subject was not compared with any baseline.
pub(crate) fn find_migration<'r, 'a>(
    rows: &'r [MetricRow<'a>],
    target_name: &str,
) -> Option<Migration<'r, 'a>> {
    let (baseline_name, target_name) =
        iter_name_pairs(rows).find(|(_, name)| *name == target_name)?;
    Some(Migration::new(rows, baseline_name, target_name))
}

/// Each distinct pair of a baseline's name and the name of a subject that was compared with it.
pub(crate) fn iter_name_pairs<'a>(
    rows: &[MetricRow<'a>],
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let target_views = rows
        .iter()
        .flat_map(|row| &row.views)
        .filter(|view| !view.is_baseline());
    target_views
        .map(|view| (&*view.baseline.subject, view.get_name()))
        .unique()
}
