//! Paired log ratios. Each ratio is computed within one round, so a disturbance that slows the whole
//! round cancels out.
//!
//! The interval is that of `median_interval`. The early interval for a very large effect is runoff's
//! own heuristic, and has no exact error rate.

use super::alpha_spending::{InterimAnalysis, find_latest_analysis};
use super::median_interval::{Estimate, Interval};

/// The minimum ratio, in every round, of an effect that is decided before the first interim analysis.
/// To cause it, a disturbance would have to dominate the same subject's trial in every round.
pub(crate) const LARGE_EFFECT_MIN_RATIO: f64 = 5.0;

/// The minimum number of rounds that must show such an effect.
const LARGE_EFFECT_MIN_ROUNDS: usize = 4;

/// The factor by which the range of those rounds is widened at each end. They are too few for an
/// order-statistic interval.
const LARGE_EFFECT_WIDENING_FACTOR: f64 = 1.5;

/// The natural logarithm of `subject_value / baseline_value`. It is 0 if both values are 0.
pub(crate) fn compute_log_ratio(subject_value: f64, baseline_value: f64) -> f64 {
    if subject_value == baseline_value {
        0.0
    } else {
        subject_value.ln() - baseline_value.ln()
    }
}

/// The log ratio of each round, up to the latest interim analysis.
pub(crate) struct PairedLogRatios {
    /// The log ratios in round order.
    pub values: Vec<f64>,
    trim_count: Option<usize>,
}

impl PairedLogRatios {
    /// Computes the log ratios of `(subject, baseline)` pairs in round order.
    pub fn new(pairs: &[(f64, f64)], analyses: &[InterimAnalysis]) -> Self {
        let analysis = find_latest_analysis(analyses, pairs.len());
        let values = pairs[..analysis.round_count]
            .iter()
            .map(|&(subject, baseline)| compute_log_ratio(subject, baseline))
            .collect();
        Self {
            values,
            trim_count: analysis.trim_count,
        }
    }

    /// The median log ratio, with the interval of the interim analysis. `None` without rounds.
    pub fn estimate_median(&self) -> Option<Estimate> {
        Estimate::from_order_statistics(self.values.clone(), self.trim_count)
    }

    /// The median with an approximate interval, if there is no exact interval yet and every round shows
    /// at least [`LARGE_EFFECT_MIN_RATIO`] in the same direction.
    pub fn estimate_large_effect(&self) -> Option<Estimate> {
        if self.trim_count.is_some() || self.values.len() < LARGE_EFFECT_MIN_ROUNDS {
            return None;
        }
        let full_range = Estimate::from_order_statistics(self.values.clone(), Some(0))?;
        let Interval { low, high } = full_range.interval?;
        let log_widening = LARGE_EFFECT_WIDENING_FACTOR.ln();
        (low.max(-high) >= LARGE_EFFECT_MIN_RATIO.ln()).then_some(Estimate {
            interval: Some(Interval {
                low: low - log_widening,
                high: high + log_widening,
            }),
            ..full_range
        })
    }
}
