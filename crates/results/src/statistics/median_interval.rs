//! The distribution-free confidence interval of a median, from order statistics.
//!
//! Each value is below the true median with probability 1/2. An interval that excludes `k` values at
//! each end fails to cover the median only if at most `k` values are on one side of it, so its error
//! rate is exactly that of a sign test.
//!
//! Source: W. R. Thompson (1936), "On confidence ranges for the median and other expectation
//! distributions for populations of unknown distribution form".

use super::alpha_spending::plan_interim_analyses;

/// The error rate of the confidence interval of a single cell's value.
pub(crate) const CELL_ALPHA: f64 = 0.05;

/// A confidence interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    /// The lower limit, inclusive.
    pub low: f64,
    /// The upper limit, inclusive.
    pub high: f64,
}

impl Interval {
    /// Creates the interval that contains only `value`.
    pub fn from_point(value: f64) -> Self {
        Self {
            low: value,
            high: value,
        }
    }
}

/// A point estimate, with a confidence interval if there were enough rounds for one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// The median of the rounds, or for a tail latency the percentile of all trials pooled.
    pub value: f64,
    /// The confidence interval of `value`.
    pub interval: Option<Interval>,
}

impl Estimate {
    /// The median of `values` with a 95% confidence interval. `None` if `values` is empty.
    pub fn from_samples(values: Vec<f64>) -> Option<Self> {
        let analysis = plan_interim_analyses(&[values.len()], CELL_ALPHA)[0];
        Self::from_order_statistics(values, analysis.trim_count)
    }

    /// The median of `values`, with the interval that excludes `trim_count` values at each end.
    pub(crate) fn from_order_statistics(
        mut values: Vec<f64>,
        trim_count: Option<usize>,
    ) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let last_index = values.len().checked_sub(1)?;
        Some(Self {
            value: values[last_index / 2].midpoint(values[last_index.div_ceil(2)]),
            interval: trim_count.map(|count| Interval {
                low: values[count],
                high: values[last_index - count],
            }),
        })
    }

    /// Whether there is an interval and it contains `value`.
    pub fn contains_value(self, value: f64) -> bool {
        self.interval
            .is_some_and(|Interval { low, high }| (low..=high).contains(&value))
    }

    /// Applies `function`, which must be monotonically increasing, to the value and both limits.
    pub fn map(self, function: impl Fn(f64) -> f64) -> Self {
        Self {
            value: function(self.value),
            interval: self.interval.map(|Interval { low, high }| Interval {
                low: function(low),
                high: function(high),
            }),
        }
    }

    /// Multiplies the distance from the value to each limit of the interval by `factor`.
    pub(crate) fn scale_interval(self, factor: f64) -> Self {
        self.map(|limit| self.value + (limit - self.value) * factor)
    }
}
