//! The binomial distribution, and the tests that are based on it.
//!
//! Sources:
//! - Sign test: W. J. Dixon and A. M. Mood (1946), "The statistical sign test".
//! - Exact error rate of repeated tests, by recursion over the paths that have not stopped:
//!   P. Armitage, C. K. McPherson and B. C. Rowe (1969), "Repeated significance tests on accumulating
//!   data".
//! - Tail bound: H. Chernoff (1952), "A measure of asymptotic efficiency for tests of a hypothesis
//!   based on the sum of observations".

use std::sync::OnceLock;

/// The distributions of fewer samples than this are cached. It exceeds the maximum round count.
const CACHED_DISTRIBUTION_COUNT: usize = 513;

/// The distribution of the number of samples below the true median, which is binomial with p = 1/2,
/// restricted to the sample paths that no earlier test has rejected.
pub(super) struct SequentialBinomial {
    /// At index `k`, the probability of `k` samples below the median and no rejection so far.
    probabilities: Vec<f64>,
    /// The total probability of the rejected paths.
    pub rejected_probability: f64,
}

impl SequentialBinomial {
    /// Creates the distribution for zero samples.
    pub fn new() -> Self {
        Self {
            probabilities: vec![1.0],
            rejected_probability: 0.0,
        }
    }

    /// Adds samples until the distribution is that of `sample_count` samples.
    ///
    /// This takes quadratic time, and each interval and each sign test starts from zero samples, so
    /// the results for that initial state are cached.
    pub fn extend_samples(&mut self, sample_count: usize) {
        static CACHE: [OnceLock<Vec<f64>>; CACHED_DISTRIBUTION_COUNT] =
            [const { OnceLock::new() }; CACHED_DISTRIBUTION_COUNT];
        match CACHE.get(sample_count) {
            Some(entry) if self.probabilities == [1.0] => {
                let probabilities = entry.get_or_init(|| {
                    self.convolve_samples(sample_count);
                    self.probabilities.clone()
                });
                self.probabilities.clone_from(probabilities);
            }
            _ => self.convolve_samples(sample_count),
        }
    }

    /// [`Self::extend_samples`] without the cache.
    fn convolve_samples(&mut self, sample_count: usize) {
        let probabilities = &mut self.probabilities;
        while probabilities.len() <= sample_count {
            probabilities.push(0.0);
            for index in (1..probabilities.len()).rev() {
                probabilities[index] = (probabilities[index] + probabilities[index - 1]) / 2.0;
            }
            probabilities[0] /= 2.0;
        }
    }

    /// The probability of the remaining paths with at most `max_count` samples on one side.
    pub fn sum_tails(&self, max_count: usize) -> f64 {
        2.0 * self.probabilities[..=max_count].iter().sum::<f64>()
    }

    /// Rejects the paths with at most `max_count` samples on one side.
    pub fn reject_tails(&mut self, max_count: usize) {
        self.rejected_probability += self.sum_tails(max_count);
        let sample_count = self.probabilities.len() - 1;
        self.probabilities[..=max_count].fill(0.0);
        self.probabilities[sample_count - max_count..].fill(0.0);
    }
}

/// The two-sided p-value of a sign test: twice the probability that at most `minority_count` of
/// `sample_count` samples have a given sign. It is not clamped to 1.
pub(crate) fn compute_sign_test_p_value(sample_count: usize, minority_count: usize) -> f64 {
    let mut distribution = SequentialBinomial::new();
    distribution.extend_samples(sample_count);
    distribution.sum_tails(minority_count)
}

/// The event count and the event rate of one group of observations.
#[derive(Clone, Copy)]
pub(crate) struct GroupRate {
    pub event_count: f64,
    pub rate: f64,
}

/// An upper bound on the one-sided p-value for the hypothesis that both `groups` have `pooled_rate`.
///
/// Given the total event count, one group's count is binomial. This is the Chernoff bound on its tail.
pub(crate) fn compute_chernoff_bound(groups: [GroupRate; 2], pooled_rate: f64) -> f64 {
    let divergence_terms = groups
        .into_iter()
        .filter(|group| group.event_count > 0.0)
        .map(|group| group.event_count * (group.rate / pooled_rate).ln());
    (-divergence_terms.sum::<f64>()).exp()
}

#[cfg(test)]
mod tests {
    use super::{CACHED_DISTRIBUTION_COUNT, SequentialBinomial};

    #[test]
    fn cached_distribution_equals_computed_distribution() {
        let sample_counts = 0..CACHED_DISTRIBUTION_COUNT + 2;
        // The first pass fills the cache, and the second pass reads it.
        for sample_count in sample_counts.clone().chain(sample_counts) {
            let mut actual = SequentialBinomial::new();
            actual.extend_samples(sample_count);
            let mut expected = SequentialBinomial::new();
            expected.convolve_samples(sample_count);
            assert_eq!(actual.probabilities, expected.probabilities);
        }
    }

    #[test]
    fn extends_distribution_with_rejected_paths_without_cache() {
        let mut distribution = SequentialBinomial::new();
        distribution.extend_samples(2);
        distribution.reject_tails(0);
        distribution.extend_samples(3);
        assert_eq!(distribution.probabilities, [0.0, 0.25, 0.25, 0.0]);
    }
}
