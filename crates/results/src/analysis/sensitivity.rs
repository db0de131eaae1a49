//! Evaluates sensitivity checks. A verdict depends on a factor only if the check shows a significant
//! change, so a wide interval alone is never a dependency.

use itertools::Itertools;

use crate::statistics::paired_ratio::compute_log_ratio;
use crate::statistics::{Estimate, Interval, plan_interim_analyses};
use crate::{
    CaseResults, Cell, CheckedPair, Comparison, Metric, SensitivityCheck, SensitivityFactor,
    SensitivityResult, Verdict,
};

/// Intervals that are separated by at least this factor need no confirmation with controls. A slow or
/// fast period of the machine changes a ratio by less.
const MIN_SEPARATION_WITHOUT_CONTROLS: f64 = 1.4;

/// The false positive rate of a confirmation's sign test. It admits one outlier among a check's 10 rounds,
/// which would otherwise report a real dependency as absent.
const CONFIRMATION_ALPHA: f64 = 0.025;

/// The same in formats 1 and 2, whose checks had at least 12 rounds.
const EARLIER_CONFIRMATION_ALPHA: f64 = 0.01;

/// The index of the subject in a `[subject, baseline]` pair.
const SUBJECT_INDEX: usize = 0;

/// The index of the baseline in a `[subject, baseline]` pair.
const BASELINE_INDEX: usize = 1;

/// The evidence that a verdict depends on a factor.
#[derive(Clone, Copy, Debug)]
pub struct VerdictDependency<'a> {
    /// The sensitivity check that showed the dependency.
    pub sensitivity_result: &'a SensitivityResult,
    /// The subject's cell in that check.
    pub subject: &'a Cell,
    /// The baseline's cell in that check.
    pub baseline: &'a Cell,
    /// The comparison of `subject` with `baseline`.
    pub comparison: Comparison,
    /// If only the worse subject is tuned in `comparison`, the comparison with both subjects tuned.
    pub both_tuned_comparison: Option<Comparison>,
}

impl<'a> VerdictDependency<'a> {
    /// Compares `cells` of `sensitivity_result`. `None` if a cell is missing, or there is no verdict or no interval.
    fn from_cells(
        sensitivity_result: &'a SensitivityResult,
        cells: [Option<&'a Cell>; 2],
        metric: &Metric,
    ) -> Option<Self> {
        let [Some(subject), Some(baseline)] = cells else {
            return None;
        };
        let comparison = sensitivity_result
            .results
            .compare_cells(subject, baseline, metric)?;
        let is_usable = comparison.verdict.is_some() && comparison.ratio.interval.is_some();
        is_usable.then_some(Self {
            sensitivity_result,
            subject,
            baseline,
            comparison,
            both_tuned_comparison: None,
        })
    }

    /// The log ratio of `subject` to `baseline` in each paired round.
    fn list_log_ratios(&self, metric: &Metric) -> Vec<f64> {
        self.subject
            .pair_values(self.baseline, metric.name)
            .into_iter()
            .map(|(subject_value, baseline_value)| compute_log_ratio(subject_value, baseline_value))
            .collect()
    }

    /// Whether the ratio differs significantly from that of `control`, which ran in the same rounds.
    fn is_different_from(&self, control: &Self, metric: &Metric) -> bool {
        let log_ratios = self.list_log_ratios(metric);
        let control_log_ratios = control.list_log_ratios(metric);
        let alpha = match self.sensitivity_result.results.has_current_format() {
            true => CONFIRMATION_ALPHA,
            false => EARLIER_CONFIRMATION_ALPHA,
        };
        let analysis = plan_interim_analyses(&[log_ratios.len()], alpha)[0];
        // A pooled percentile has no per-round value, and a large effect may have too few for a sign test.
        if self.subject.is_pooled(metric.name)
            || analysis.trim_count.is_none()
            || log_ratios.len() != control_log_ratios.len()
        {
            return compute_separation(self.comparison.ratio, control.comparison.ratio) > 1.0;
        }
        let differences = log_ratios
            .iter()
            .zip(&control_log_ratios)
            .map(|(log_ratio, control_log_ratio)| log_ratio - control_log_ratio);
        Estimate::from_order_statistics(differences.collect(), analysis.trim_count)
            .and_then(|median| median.interval)
            .is_some_and(|Interval { low, high }| low > 0.0 || high < 0.0)
    }
}

/// The effect of one factor on one verdict.
enum FactorEffect<'a> {
    /// There is no decided verdict, or no usable check of the factor.
    Untested,
    /// The verdict does not depend on the factor.
    Unchanged,
    /// The first check showed a change, and there is no confirmation with controls yet.
    Unconfirmed,
    /// The verdict depends on the factor.
    Confirmed(VerdictDependency<'a>),
}

impl CaseResults {
    /// The dependencies of the verdict of `subject` against `baseline`. Empty if no factor changed it.
    /// `None` if no dependency was found and some factor is untested or unconfirmed.
    pub fn find_dependencies(
        &self,
        subject: &Cell,
        baseline: &Cell,
        metric: &Metric,
    ) -> Option<Vec<VerdictDependency<'_>>> {
        if self.sensitivity_results.is_empty() {
            return None;
        }
        let mut dependencies = Vec::new();
        let mut is_complete = true;
        for &factor in &self.case.sensitivity_factors {
            match self.evaluate_factor(factor, [subject, baseline], metric) {
                FactorEffect::Confirmed(dependency) => dependencies.push(dependency),
                FactorEffect::Unchanged => {}
                FactorEffect::Untested | FactorEffect::Unconfirmed => is_complete = false,
            }
        }
        dependencies.sort_by_key(|dependency| dependency.sensitivity_result.factor);
        (is_complete || !dependencies.is_empty()).then_some(dependencies)
    }

    /// The factors that were checked and did not change the verdict of `subject` against `baseline`.
    pub fn list_factors_without_effect(
        &self,
        subject: &Cell,
        baseline: &Cell,
        metric: &Metric,
    ) -> Vec<SensitivityFactor> {
        let checked_factors = self.sensitivity_results.iter().map(|check| check.factor);
        checked_factors
            .sorted()
            .dedup()
            .filter(|&factor| {
                let effect = self.evaluate_factor(factor, [subject, baseline], metric);
                matches!(effect, FactorEffect::Unchanged)
            })
            .collect()
    }

    /// Attaches the `results` of `check`.
    ///
    /// A check shares its rounds with this case, so this case's cells are its controls, and stand for the
    /// subjects that it leaves unchanged. Formats 1 and 2 ran separate rounds, with controls of their own.
    pub(crate) fn add_sensitivity_check(&mut self, check: &SensitivityCheck, mut results: Self) {
        let create_result = |is_confirmation, results| SensitivityResult {
            factor: check.factor,
            is_confirmation,
            results,
        };
        if !self.has_current_format() {
            self.sensitivity_results
                .push(create_result(check.is_confirmation, results));
            return;
        }
        let mut controls = Vec::new();
        for cell in &self.cells {
            let copy_cell = |name| cell.copy_first_rounds(name, check.case.max_rounds);
            match check.changes_subject(&cell.subject) {
                true => controls.push(copy_cell(SensitivityCheck::format_control_name(
                    &cell.subject,
                ))),
                false => results.insert_cell(copy_cell(cell.subject.clone())),
            }
        }
        let mut controlled_results = results.clone();
        for control in controls {
            controlled_results.insert_cell(control);
        }
        self.sensitivity_results.extend([
            create_result(false, results),
            create_result(true, controlled_results),
        ]);
    }

    fn find_sensitivity_result(
        &self,
        factor: SensitivityFactor,
        is_confirmation: bool,
    ) -> Option<&SensitivityResult> {
        self.sensitivity_results
            .iter()
            .find(|check| check.factor == factor && check.is_confirmation == is_confirmation)
    }

    /// The effect of `factor` on the verdict of the `[subject, baseline]` cells in `pair`.
    fn evaluate_factor(
        &self,
        factor: SensitivityFactor,
        pair: [&Cell; 2],
        metric: &Metric,
    ) -> FactorEffect<'_> {
        let [subject, baseline] = pair;
        let original = self
            .compare_cells(subject, baseline, metric)
            .filter(Comparison::is_decided);
        let Some((original, check)) = original.zip(self.find_sensitivity_result(factor, false))
        else {
            return FactorEffect::Untested;
        };
        let variants = pair.map(|cell| check.results.find_cell(&cell.subject));
        let Some(changed) = VerdictDependency::from_cells(check, variants, metric) else {
            return match variants {
                [Some(subject), Some(baseline)]
                    if self.has_current_format()
                        && self.is_change_ruled_out(
                            CheckedPair {
                                factor,
                                controls: pair,
                                variants: [subject, baseline],
                            },
                            metric,
                        ) =>
                {
                    FactorEffect::Unchanged
                }
                _ => FactorEffect::Untested,
            };
        };
        let margin = self.get_margin(metric);
        let changed_ratio = changed.comparison.ratio;
        let is_contradicted = is_verdict_contradicted(original, changed.comparison, margin);
        if is_contradicted
            && compute_separation(changed_ratio, original.ratio) >= MIN_SEPARATION_WITHOUT_CONTROLS
        {
            return FactorEffect::Confirmed(changed);
        }
        // If tuning changed the worse subject, that subject may now match the other's default settings.
        let worse_index = match original.verdict {
            Some(Verdict::Better) => Some(BASELINE_INDEX),
            Some(Verdict::Worse) => Some(SUBJECT_INDEX),
            _ => None,
        };
        let tuned_worse_index = worse_index.filter(|&index| {
            factor == SensitivityFactor::Tuning
                && changed
                    .sensitivity_result
                    .results
                    .case
                    .is_tuned(&pair[index].subject)
        });
        let ratio_with_worse_tuned = tuned_worse_index.and_then(|index| {
            let changed_cells = [changed.subject, changed.baseline];
            let change = changed_cells[index].get_value(metric.name)?
                / pair[index].get_value(metric.name)?;
            let ratio_change = if index == SUBJECT_INDEX {
                change
            } else {
                1.0 / change
            };
            Some(original.ratio.value * ratio_change)
        });
        let is_changed_by_tuning_worse = ratio_with_worse_tuned
            .is_some_and(|ratio| is_effect_size_changed(original.ratio.value, ratio, margin));
        let is_ratio_shifted = !original.ratio.contains_value(changed_ratio.value)
            || !changed_ratio.contains_value(original.ratio.value);
        let needs_confirmation = is_contradicted && is_ratio_shifted
            || is_changed_by_tuning_worse
            || self.has_current_format() && tuned_worse_index.is_some();
        if !needs_confirmation {
            return FactorEffect::Unchanged;
        }
        self.find_sensitivity_result(factor, true)
            .and_then(|check| {
                check.evaluate_confirmation(pair, tuned_worse_index, original, metric)
            })
            .unwrap_or(FactorEffect::Unconfirmed)
    }
}

impl SensitivityResult {
    /// The effect that this check with controls shows on the `original` comparison of `pair`. `None` if
    /// the check has no intervals.
    ///
    /// If `tuned_worse_index` is set, tuning only that cell of `pair` is also evaluated.
    fn evaluate_confirmation(
        &self,
        pair: [&Cell; 2],
        tuned_worse_index: Option<usize>,
        original: Comparison,
        metric: &Metric,
    ) -> Option<FactorEffect<'_>> {
        let results = &self.results;
        let margin = results.get_margin(metric);
        let changed_cells = pair.map(|cell| results.find_cell(&cell.subject));
        // A subject that the check does not change has no separate control.
        let control_cells = pair.map(|cell| {
            let control_name = SensitivityCheck::format_control_name(&cell.subject);
            results
                .find_cell(&control_name)
                .or(results.find_cell(&cell.subject))
        });
        let both_changed = VerdictDependency::from_cells(self, changed_cells, metric)?;
        let control = VerdictDependency::from_cells(self, control_cells, metric)?;
        let only_worse_changed = tuned_worse_index.and_then(|index| {
            let mut cells = control_cells;
            cells[index] = changed_cells[index];
            Some(VerdictDependency {
                both_tuned_comparison: Some(both_changed.comparison),
                ..VerdictDependency::from_cells(self, cells, metric)?
            })
        });
        let is_confirmed = |candidate: &VerdictDependency| {
            is_verdict_contradicted(original, candidate.comparison, margin)
                && is_effect_size_changed(
                    control.comparison.ratio.value,
                    candidate.comparison.ratio.value,
                    margin,
                )
                && candidate.is_different_from(&control, metric)
        };
        let dependency = [both_changed]
            .into_iter()
            .chain(only_worse_changed)
            .find(is_confirmed);
        Some(dependency.map_or(FactorEffect::Unchanged, FactorEffect::Confirmed))
    }
}

/// The factor between the nearest limits of two intervals. It is at most 1 if they overlap, and 0 if an
/// interval is missing.
fn compute_separation(first: Estimate, second: Estimate) -> f64 {
    match first.interval.zip(second.interval) {
        Some((first, second)) => (first.low / second.high).max(second.low / first.high),
        None => 0.0,
    }
}

/// Whether `changed` excludes the verdict of `original`, or halves or doubles its effect size. Citations
/// state the size of an effect as well as its direction.
fn is_verdict_contradicted(original: Comparison, changed: Comparison, margin: f64) -> bool {
    let upper_margin = 1.0 + margin;
    let Interval { low, high } = changed.ratio.interval.unwrap_or(Interval {
        low: 0.0,
        high: f64::MAX,
    });
    match original.verdict {
        Some(Verdict::Tie) => matches!(changed.verdict, Some(Verdict::Better | Verdict::Worse)),
        _ if is_effect_size_changed(original.ratio.value, changed.ratio.value, margin) => true,
        _ if original.ratio.value > 1.0 => high < upper_margin,
        _ => low > 1.0 / upper_margin,
    }
}

/// Whether the effect sizes of two ratios differ by more than `margin`, and one is at most half of the
/// other or has the opposite sign.
pub(super) fn is_effect_size_changed(first_ratio: f64, second_ratio: f64, margin: f64) -> bool {
    let [first, second] = [first_ratio, second_ratio].map(|ratio| {
        if ratio < 1.0 {
            1.0 - 1.0 / ratio
        } else {
            ratio - 1.0
        }
    });
    (first - second).abs() > margin && (first / second <= 0.5 || second / first <= 0.5)
}
