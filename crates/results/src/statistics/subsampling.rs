//! Confidence intervals of pooled statistics, from random subsamples of rounds.
//!
//! Latencies within a trial are not independent, because one stall delays many operations. So the
//! sampling unit is the round, and each subsample includes each round with probability 1/2. If the
//! rounds' errors are symmetric, the true value is equally likely to lie in each of the intervals into
//! which the sorted subsample values divide the real line.
//!
//! Source: J. A. Hartigan (1969), "Using subsample values as typical values".

use itertools::Itertools;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::median_interval::{Estimate, Interval};

/// The minimum number of random subsamples for one interval.
const MIN_SUBSAMPLE_COUNT: f64 = 399.0;

/// The maximum number of subsamples for one interval.
const MAX_SUBSAMPLE_COUNT: f64 = 32_767.0;

/// The number of rounds that a bit mask selects. Each further round is selected by a random bit of its own.
const MAX_MASKED_ROUNDS: usize = 127;

/// A fixed seed, so that a run file always produces the same report.
const SUBSAMPLE_SEED: u64 = 0;

/// The statistic of all `round_count` rounds, with an interval whose error rate is `alpha`.
///
/// `compute_statistic` receives the indexes of a subsample's rounds. There is no interval if `alpha` is
/// `None`, or if `round_count` is too small for that error rate.
pub(crate) fn estimate_by_subsampling(
    round_count: usize,
    alpha: Option<f64>,
    compute_statistic: impl Fn(&[usize]) -> f64,
) -> Estimate {
    let value = compute_statistic(&(0..round_count).collect_vec());
    // Each non-empty subset of the first rounds is a bit mask from 1 to `subset_count`.
    let masked_count = round_count.min(MAX_MASKED_ROUNDS);
    let subset_count = (1_u128 << masked_count) - 1;
    let Some(alpha) = alpha.filter(|alpha| alpha * (subset_count as f64 + 1.0) >= 2.0) else {
        return Estimate {
            value,
            interval: None,
        };
    };
    let subsample_count = (2.0 / alpha - 1.0)
        .ceil()
        .clamp(MIN_SUBSAMPLE_COUNT, MAX_SUBSAMPLE_COUNT) as u128;
    let is_exhaustive = subset_count <= subsample_count;
    let mut random = Xoshiro256PlusPlus::seed_from_u64(SUBSAMPLE_SEED);
    let mut indexes = Vec::new();
    let mut subsample_values = Vec::new();
    for subsample_number in 1..=subset_count.min(subsample_count) {
        let mask = match is_exhaustive {
            true => subsample_number,
            false => random.random_range(1..=subset_count),
        };
        indexes.clear();
        indexes.extend((0..masked_count).filter(|index| mask >> index & 1 == 1));
        indexes.extend((masked_count..round_count).filter(|_| random.random()));
        subsample_values.push(compute_statistic(&indexes));
    }
    subsample_values.sort_unstable_by(f64::total_cmp);
    let limit_rank = ((alpha * (subsample_values.len() + 1) as f64 / 2.0) as usize).max(1);
    let low = subsample_values[limit_rank - 1];
    let high = subsample_values[subsample_values.len() - limit_rank];
    Estimate {
        value,
        interval: Some(Interval {
            low: low.min(value),
            high: high.max(value),
        }),
    }
}
