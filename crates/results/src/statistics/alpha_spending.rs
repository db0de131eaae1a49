//! Alpha spending for a group sequential sign test. A comparison is analysed after several round
//! counts and may stop at any of them, so the error rate `alpha` is divided among the analyses.
//!
//! Source: K. K. G. Lan and D. L. DeMets (1983), "Discrete sequential boundaries for clinical trials".
//! The round counts and the spending functions are runoff's own choices.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::binomial::{SequentialBinomial, compute_sign_test_p_value};

/// The round count of the first interim analysis. The range of this many ratios is a 99.8% interval.
pub const FIRST_ANALYSIS_ROUNDS: usize = 10;

/// The round count of the last interim analysis, which no extension of a run exceeds.
pub const MAX_ROUND_COUNT: usize = 512;

/// The round counts of the interim analyses. A case has one more at its own round limit.
const ANALYSIS_ROUND_COUNTS: [usize; 13] = [
    FIRST_ANALYSIS_ROUNDS,
    14,
    20,
    26,
    32,
    48,
    64,
    96,
    128,
    192,
    256,
    384,
    MAX_ROUND_COUNT,
];

/// The round counts that replace the lower ones in a quick run, whose budget seldom reaches a second analysis.
/// The range of 8 ratios is a 99.2% interval, which leaves little of the error rate for the others.
const QUICK_ROUND_COUNTS: [usize; 4] = [8, 16, 24, 32];

/// The error rate of one comparison, over all its interim analyses and any extension of the run.
pub const COMPARISON_ALPHA: f64 = 0.01;

/// The fraction of [`COMPARISON_ALPHA`] that is spent up to a case's round limit. The rest is left for
/// extensions.
const PLANNED_ALPHA_FRACTION: f64 = 0.9;

/// One interim analysis of a group sequential test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InterimAnalysis {
    /// The number of rounds that are analysed.
    pub round_count: usize,
    /// The number of values that the interval excludes at each end. `None` if no interval has the
    /// required confidence.
    pub trim_count: Option<usize>,
}

impl InterimAnalysis {
    /// The probability that this analysis's interval excludes the true median, ignoring other analyses.
    pub(crate) fn compute_nominal_alpha(self) -> Option<f64> {
        Some(compute_sign_test_p_value(
            self.round_count,
            self.trim_count?,
        ))
    }
}

/// The last of `analyses` that needs at most `round_count` rounds. If there is none, an analysis of all
/// `round_count` rounds without an interval.
pub(crate) fn find_latest_analysis(
    analyses: &[InterimAnalysis],
    round_count: usize,
) -> InterimAnalysis {
    let latest = analyses
        .iter()
        .rfind(|analysis| analysis.round_count <= round_count);
    latest.copied().unwrap_or(InterimAnalysis {
        round_count,
        trim_count: None,
    })
}

/// The round count of the first interim analysis in a run that `is_quick` or not.
pub fn get_first_analysis_rounds(is_quick: bool) -> usize {
    match is_quick {
        true => QUICK_ROUND_COUNTS[0],
        false => FIRST_ANALYSIS_ROUNDS,
    }
}

/// The interim analyses of a case that is planned to stop after at most `max_rounds` rounds, followed by
/// those that only an extension reaches. Their overall error rate is at most [`COMPARISON_ALPHA`].
pub fn plan_sequential_test(max_rounds: usize, is_quick: bool) -> Vec<InterimAnalysis> {
    let mut round_counts = ANALYSIS_ROUND_COUNTS.to_vec();
    if is_quick {
        round_counts.retain(|count| Some(count) > QUICK_ROUND_COUNTS.last());
        round_counts.splice(..0, QUICK_ROUND_COUNTS);
    }
    // A case that is planned without any analysis spends all of its error rate in extensions.
    let last_planned = match (round_counts[0]..=MAX_ROUND_COUNT).contains(&max_rounds) {
        true => max_rounds,
        false => MAX_ROUND_COUNT,
    };
    let last_planned_index = round_counts
        .binary_search(&last_planned)
        .unwrap_or_else(|index| {
            round_counts.insert(index, last_planned);
            index
        });
    let first_fraction = compute_sign_test_p_value(round_counts[0], 0) / COMPARISON_ALPHA;
    let extension_count = round_counts.len() - 1 - last_planned_index;
    spend_alpha(&round_counts, COMPARISON_ALPHA, |fraction| {
        let index = (fraction * round_counts.len() as f64).round() as usize - 1;
        match index.checked_sub(last_planned_index) {
            // Most pairs are decided in the first few analyses, so those get most of the error rate.
            None => {
                let progress = (index as f64 / last_planned_index as f64).cbrt();
                first_fraction + (PLANNED_ALPHA_FRACTION - first_fraction) * progress
            }
            Some(extension_index) => {
                let progress = extension_index as f64 / extension_count.max(1) as f64;
                PLANNED_ALPHA_FRACTION + (1.0 - PLANNED_ALPHA_FRACTION) * progress
            }
        }
    })
}

/// The arguments of [`plan_interim_analyses`], as the key of its cache.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ScheduleKey {
    alpha_bits: u64,
    round_counts: Vec<usize>,
}

/// The narrowest intervals at `round_counts` whose overall error rate is at most `alpha`.
///
/// Most pairs are decided early, so the spending function assigns most of `alpha` to early analyses.
pub fn plan_interim_analyses(round_counts: &[usize], alpha: f64) -> Vec<InterimAnalysis> {
    // Every estimate needs a schedule, and a run has only a few distinct ones.
    thread_local! {
        static SCHEDULES: RefCell<BTreeMap<ScheduleKey, Vec<InterimAnalysis>>> =
            const { RefCell::new(BTreeMap::new()) };
    }
    let key = ScheduleKey {
        alpha_bits: alpha.to_bits(),
        round_counts: round_counts.to_vec(),
    };
    SCHEDULES.with_borrow_mut(|schedules| {
        schedules
            .entry(key)
            .or_insert_with(|| spend_alpha(round_counts, alpha, f64::sqrt))
            .clone()
    })
}

/// Divides `alpha` among analyses at `round_counts`.
///
/// `spending_function` maps the fraction of completed analyses to the cumulative fraction of `alpha`.
/// An analysis may exceed that limit, up to `alpha`, if even its widest interval requires it.
pub(crate) fn spend_alpha(
    round_counts: &[usize],
    alpha: f64,
    spending_function: impl Fn(f64) -> f64,
) -> Vec<InterimAnalysis> {
    let mut distribution = SequentialBinomial::new();
    let mut analyses = Vec::new();
    for (index, &round_count) in round_counts.iter().enumerate() {
        distribution.extend_samples(round_count);
        let compute_cumulative_alpha =
            |trim_count| distribution.rejected_probability + distribution.sum_tails(trim_count);
        let scheduled_alpha =
            alpha * spending_function((index + 1) as f64 / round_counts.len() as f64);
        let alpha_limit = scheduled_alpha.max(alpha.min(compute_cumulative_alpha(0)));
        let trim_count = (0..round_count / 2)
            .take_while(|&trim_count| compute_cumulative_alpha(trim_count) <= alpha_limit)
            .last();
        if let Some(trim_count) = trim_count {
            distribution.reject_tails(trim_count);
        }
        analyses.push(InterimAnalysis {
            round_count,
            trim_count,
        });
    }
    analyses
}

/// The exact probability that at least one interval of `analyses` excludes the true median.
pub fn compute_overall_error_rate(analyses: &[InterimAnalysis]) -> f64 {
    let mut distribution = SequentialBinomial::new();
    for analysis in analyses {
        distribution.extend_samples(analysis.round_count);
        if let Some(trim_count) = analysis.trim_count {
            distribution.reject_tails(trim_count);
        }
    }
    distribution.rejected_probability
}

#[cfg(test)]
mod tests {
    use super::{ANALYSIS_ROUND_COUNTS, plan_interim_analyses, spend_alpha};

    #[test]
    fn cached_schedule_equals_computed_schedule() {
        for alpha in [0.05, 0.001, 0.05, 0.001] {
            for analysis_count in 1..=ANALYSIS_ROUND_COUNTS.len() {
                let round_counts = &ANALYSIS_ROUND_COUNTS[..analysis_count];
                assert_eq!(
                    plan_interim_analyses(round_counts, alpha),
                    spend_alpha(round_counts, alpha, f64::sqrt)
                );
            }
        }
    }
}
