//! Corrects an interval for autocorrelation between rounds. A machine alternates between slow and fast
//! periods, and rounds within one period carry less information than independent rounds.
//!
//! The interval is widened by `sqrt((1 + r) / (1 - r))`, which follows from the effective sample size
//! of a first-order autoregressive series with lag-1 autocorrelation `r`.
//!
//! Source: G. V. Bayley and J. M. Hammersley (1946), "The 'effective' number of independent
//! observations in an autocorrelated time series". Estimating `r` from signs, and applying the factor
//! to an order-statistic interval only if `r` is significant, is runoff's own heuristic.

use itertools::Itertools;

use super::median_interval::Estimate;
use super::paired_ratio::PairedLogRatios;

/// The upper limit on the autocorrelation. It triples the width of an interval.
const MAX_AUTOCORRELATION: f64 = 0.8;

/// The critical value of the standard normal distribution for a one-sided test at the 5% level.
const CRITICAL_Z: f64 = 1.645;

/// Widens the interval of `estimate` if successive `log_ratios` are on the same side of their median
/// significantly more often than independent values would be.
pub(crate) fn widen_for_autocorrelation(
    estimate: Estimate,
    log_ratios: &PairedLogRatios,
) -> Estimate {
    let Some(median) = log_ratios.estimate_median() else {
        return estimate;
    };
    let round_count = log_ratios.values.len() as f64;
    let sign_products = log_ratios
        .values
        .iter()
        .map(|value| f64::from(value.total_cmp(&median.value) as i8))
        .tuple_windows()
        .map(|(sign, next_sign)| sign * next_sign);
    let autocorrelation = sign_products.sum::<f64>() / round_count;
    if autocorrelation <= CRITICAL_Z / round_count.sqrt() {
        return estimate;
    }
    let autocorrelation = autocorrelation.min(MAX_AUTOCORRELATION);
    estimate.scale_interval(((1.0 + autocorrelation) / (1.0 - autocorrelation)).sqrt())
}
