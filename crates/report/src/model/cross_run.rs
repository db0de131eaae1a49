//! Decides whether a case can be compared between two runs, and how its ratios changed.

use itertools::Itertools;
use runoff_results::{CaseResults, RatioChange, Summary};

use super::cell_view::CellView;

/// The note on a case with a private parameter, whose name is the same for any value of it.
pub(crate) const REDACTED_VALUES_NOTE: &str = "Runs do not store private values, such as a header's or a body, so check that both runs used the same.";

/// One case, with the run that it belongs to.
#[derive(Clone, Copy)]
pub(crate) struct CaseInRun<'a> {
    pub summary: &'a Summary,
    pub results: &'a CaseResults,
}

/// Why the ratios of `old` and `new` do not measure the same thing, or cannot be trusted.
pub(crate) fn find_incompatibility(old: CaseInRun, new: CaseInRun) -> Option<&'static str> {
    let old_case = &old.results.case;
    let new_case = &new.results.case;
    let old_plan = &old.summary.plan;
    let new_plan = &new.summary.plan;
    // A name omits default parameters, and a default can change between versions. A parameter that
    // only one run has was added with a default that preserves the work.
    let mut parameter_pairs = old_case
        .parameters
        .iter()
        .cartesian_product(&new_case.parameters);
    let has_different_definition = parameter_pairs
        .any(|(old, new)| old.name == new.name && old.value != new.value)
        || old_case.primary_metric != new_case.primary_metric
        || old_case.rate != new_case.rate;
    let is_pooled = |results: &CaseResults| {
        results
            .cells
            .iter()
            .any(|cell| cell.is_pooled(results.case.primary_metric))
    };
    let uses_trial_time = old_case.uses_trial_time && new_case.uses_trial_time;

    if old.results.has_failed_aa_test || new.results.has_failed_aa_test {
        Some("a run's verdicts are withdrawn, because its A/A test found a difference")
    } else if has_different_definition {
        Some("its parameters or its metric differ")
    } else if old_case.revision != new_case.revision {
        Some("the job was revised between the runs, and does different work")
    } else if is_pooled(old.results) != is_pooled(new.results) {
        Some("one run takes its tail latency from the median trial, and the other from all trials")
    } else if old_case.cpus.pool.as_ref().map(Vec::len) != new_case.cpus.pool.as_ref().map(Vec::len)
    {
        Some("its blocking pools had different CPU counts")
    } else if old_plan.build.optimised != new_plan.build.optimised {
        Some("only one of the builds was optimised")
    } else if new_case.scenario.is_some() {
        Some("a scenario has no verdicts")
    } else if uses_trial_time
        && old_plan.options.get_trial_time() != new_plan.options.get_trial_time()
    {
        Some("its trial times differ; pass the same --trial-time to both runs")
    } else {
        None
    }
}

/// The change from the ratio of `old` to that of `new`. `None` if either is censored or compares unequal work.
pub(crate) fn compute_ratio_change(old: &CellView, new: &CellView) -> Option<RatioChange> {
    Some(RatioChange::from_ratios(
        old.get_exact_comparison()?.ratio,
        new.get_exact_comparison()?.ratio,
        new.results.get_margin(new.metric),
    ))
}
