//! The verdict of a [`CellView`] as text, with the reasons that qualify it.

use itertools::Itertools;
use runoff_results::{CellStatus, Comparison, MetricName};

use super::cell_view::CellView;
use super::ratio_range::RatioRange;

impl CellView<'_> {
    /// The verdict, or the status word of a cell that has none.
    pub fn format_verdict(&self) -> String {
        match self.get_verdict() {
            Some(verdict) => verdict.to_string(),
            None if !self.is_valid() => self.status.to_string(),
            None if self.results.case.scenario.is_some() => "checked".into(),
            None if self.is_baseline() => "baseline".into(),
            None => "unranked".into(),
        }
    }

    /// Like [`Self::format_verdict`], with a specific state such as `overloaded` in place of `invalid`.
    pub fn format_state(&self) -> String {
        let state = self.status.get_invalid_state();
        state.map_or_else(|| self.format_verdict(), |state| state.to_string())
    }

    /// The cell's status word in `metric`, with a specific state such as `overloaded` in place of `invalid`.
    pub fn format_metric_state(&self, metric: MetricName) -> String {
        let status = self.get_metric_status(metric);
        let state = status.get_invalid_state();
        state.map_or_else(|| status.to_string(), |state| state.to_string())
    }

    /// The result of the sensitivity checks: `holds`, `depends on allocator`, `only tested for tuning`
    /// or `unchallenged`. `None` without a decided verdict.
    pub fn format_sensitivity(&self) -> Option<String> {
        self.get_displayed_comparison()
            .filter(Comparison::is_decided)?;
        let Self {
            results,
            cell,
            baseline,
            metric,
            ..
        } = *self;
        Some(
            match results.find_dependencies(cell, baseline, metric).as_deref() {
                Some([]) => "holds".into(),
                Some(dependencies) => {
                    let mut factors = dependencies
                        .iter()
                        .map(|dependency| dependency.sensitivity_result.factor);
                    format!("depends on {}", factors.join(" and "))
                }
                None => match &results.list_factors_without_effect(cell, baseline, metric)[..] {
                    [] => "unchallenged".into(),
                    factors => format!("only tested for {}", factors.iter().join(" and ")),
                },
            },
        )
    }

    /// Whether the verdict was shown to depend on the allocator, on tuning or on sample length.
    pub fn has_dependency(&self) -> bool {
        let dependencies = self
            .results
            .find_dependencies(self.cell, self.baseline, self.metric);
        dependencies.is_some_and(|dependencies| !dependencies.is_empty())
    }

    /// Why an expected verdict is missing, or what qualifies the verdict.
    pub fn describe_reason(&self) -> Option<String> {
        if let Some(reason) = self.status.get_reason() {
            return Some(reason.into());
        }
        let objective = self.results.case.slo.as_ref();
        let slo_status = objective
            .filter(|objective| objective.metric == self.metric.name)
            .and_then(|_| self.results.evaluate_slo(self.cell));
        let clauses = [
            self.explain_missing_verdict(),
            RatioRange::from_undecided_view(self).map(|range| range.format_limits()),
            self.describe_work_difference(),
            self.get_displayed_comparison()
                .and_then(describe_bimodality),
            self.format_sensitivity()
                .filter(|_| !self.results.sensitivity_results.is_empty()),
            slo_status.map(|status| format!("objective {status}")),
        ];
        clauses
            .into_iter()
            .flatten()
            .reduce(|text, clause| format!("{text}; {clause}"))
    }

    fn explain_missing_verdict(&self) -> Option<String> {
        if self.get_verdict().is_some()
            || self.is_baseline()
            || self.results.case.scenario.is_some()
        {
            return None;
        }
        Some(match &self.baseline_status {
            CellStatus::Ok if self.results.has_failed_aa_test => {
                "the A/A test found a difference".into()
            }
            CellStatus::Ok if self.find_unequal_work().is_some() => return None,
            CellStatus::Ok if self.comparison.is_some() => "too few rounds".into(),
            CellStatus::Ok if self.find_censoring().is_some() => "the value is censored".into(),
            CellStatus::Ok if let Some(censoring) = self.find_baseline_censoring() => {
                format!("baseline {}", censoring.cause)
            }
            CellStatus::Ok if self.estimate.is_none() => "too few samples".into(),
            CellStatus::Ok => "a value of zero has no ratio".into(),
            CellStatus::Invalid(state, _) => format!("baseline {state}"),
            status => format!("baseline {status}"),
        })
    }

    /// [`Self::format_verdict`] followed by [`Self::describe_reason`].
    pub fn format_verdict_with_reason(&self) -> String {
        let verdict = self.format_verdict();
        match self.describe_reason() {
            Some(reason) => format!("{verdict}: {reason}"),
            None => verdict,
        }
    }
}

/// `lost 8 of 24 rounds`, if the per-round ratios of `comparison` are bimodal.
pub(crate) fn describe_bimodality(comparison: Comparison) -> Option<String> {
    Some(format!(
        "lost {} of {} rounds",
        comparison.bimodal_worse_count?, comparison.round_count
    ))
}
