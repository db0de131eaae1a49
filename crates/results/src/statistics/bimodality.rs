//! Detects a second mode among the log ratios that contradicts their median.
//!
//! A disturbance affects either subject with equal probability, so it produces outliers on both sides.
//! Only a significant excess on one side, by a sign test, counts as a mode. This rule and its
//! thresholds are runoff's own heuristic.

use super::binomial::compute_sign_test_p_value;
use super::paired_ratio::PairedLogRatios;

/// A second mode contains at least `1 / MODE_SIZE_DENOMINATOR` of the rounds.
const MODE_SIZE_DENOMINATOR: usize = 6;

/// The minimum distance of a second mode from the median, in multiples of the log margin.
const MIN_MODE_DISTANCE_MARGINS: f64 = 4.0;

/// The two-sided error rate of the sign test for an excess of outliers on one side.
const MODE_ALPHA: f64 = 0.02;

/// The number of rounds outside the margin on each side of a bimodal comparison.
#[derive(Clone, Copy)]
pub(crate) struct BimodalCounts {
    pub above_margin: usize,
    pub below_margin: usize,
}

/// Returns the counts if `log_ratios` have a second mode that is outside `margin`, on a side where
/// their median is not.
pub(crate) fn detect_bimodality(
    log_ratios: &PairedLogRatios,
    margin: f64,
) -> Option<BimodalCounts> {
    let median = log_ratios.estimate_median()?.value;
    let log_margin = margin.ln_1p();
    let values = &log_ratios.values;
    let negated_values: Vec<f64> = values.iter().map(|value| -value).collect();
    let is_bimodal = has_upper_mode(values, median, log_margin)
        || has_upper_mode(&negated_values, -median, log_margin);
    is_bimodal.then(|| BimodalCounts {
        above_margin: count_values(values, |value| value > log_margin),
        below_margin: count_values(values, |value| value < -log_margin),
    })
}

/// Whether `values` have a second mode above `log_margin` while their `median` is not above it.
fn has_upper_mode(values: &[f64], median: f64, log_margin: f64) -> bool {
    let distance_to_margin = log_margin - median;
    let min_distance = distance_to_margin.max(MIN_MODE_DISTANCE_MARGINS * log_margin);
    let upper_count = count_values(values, |value| value - median > min_distance);
    let lower_count = count_values(values, |value| median - value > min_distance);
    distance_to_margin >= 0.0
        && upper_count * MODE_SIZE_DENOMINATOR >= values.len()
        && lower_count < upper_count
        && compute_sign_test_p_value(upper_count + lower_count, lower_count) <= MODE_ALPHA
}

fn count_values(values: &[f64], predicate: impl Fn(f64) -> bool) -> usize {
    values.iter().filter(|&&value| predicate(value)).count()
}
