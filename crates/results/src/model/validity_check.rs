//! Validity checks: conditions under which a cell's values are attributable to the subject, and would
//! hold in a long run. A failed check invalidates the cell, or only its latency metrics.

use serde::{Deserialize, Serialize};
use strum::Display;

use crate::MetricName;
use crate::metric::is_latency;

/// Why a cell is invalid. It displays as the cell's status in a report.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InvalidState {
    /// The server did not sustain the offered rate, failed requests or left connections unserved.
    #[strum(to_string = "overloaded")]
    Overloaded,
    /// The load generator could not offer the planned load.
    #[strum(to_string = "generator-limited")]
    GeneratorLimited,
    /// The first and second halves of the trials differ.
    #[strum(to_string = "not steady")]
    NotSteady,
    /// Any other cause, which the reason names.
    #[strum(to_string = "invalid")]
    Other,
}

/// The metrics that a failed [`ValidityCheck`] invalidates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckScope {
    /// Every metric of the cell.
    #[default]
    Cell,
    /// Only the latency metrics.
    Latency,
}

/// The inclusive limits of a [`ValidityCheck`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ValidRange {
    /// The lowest valid value, if there is a lower limit.
    pub min_value: Option<f64>,
    /// The highest valid value, if there is an upper limit.
    pub max_value: Option<f64>,
}

impl ValidRange {
    /// Creates a range without an upper limit.
    pub fn from_min(min_value: f64) -> Self {
        Self {
            min_value: Some(min_value),
            max_value: None,
        }
    }

    /// Creates a range without a lower limit.
    pub fn from_max(max_value: f64) -> Self {
        Self {
            min_value: None,
            max_value: Some(max_value),
        }
    }
}

/// Restricts a [`ValidityCheck`] to the cells whose value of `metric` is at least `min_value`. It is
/// stored as an array of its fields.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(MetricName, f64)", into = "(MetricName, f64)")]
pub struct Precondition {
    /// The name of the tested metric.
    pub metric: MetricName,
    /// The lowest value at which the check applies.
    pub min_value: f64,
}

impl From<(MetricName, f64)> for Precondition {
    fn from((metric, min_value): (MetricName, f64)) -> Self {
        Self { metric, min_value }
    }
}

impl From<Precondition> for (MetricName, f64) {
    fn from(precondition: Precondition) -> Self {
        (precondition.metric, precondition.min_value)
    }
}

/// The valid range of one metric of a cell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "crate::storage::format_2::StoredValidityCheck")]
pub struct ValidityCheck {
    /// The name of the checked metric.
    pub metric: MetricName,
    /// The lowest valid value.
    #[serde(rename = "at_least")]
    pub min_value: Option<f64>,
    /// The highest valid value.
    #[serde(rename = "at_most")]
    pub max_value: Option<f64>,
    /// The state of a cell that fails the check.
    pub state: InvalidState,
    /// The failure message, with the fix. `{}` is replaced with the measured value, and `{throughput}` with the cell's.
    pub reason: String,
    /// If set, the check applies only to a cell that meets this condition.
    #[serde(rename = "only_if")]
    pub precondition: Option<Precondition>,
    /// Whether the check fails only if the whole confidence interval is outside the range. Used for
    /// noisy metrics.
    #[serde(rename = "needs_certainty")]
    pub uses_interval: bool,
    /// The metrics that a failure invalidates.
    pub scope: CheckScope,
}

impl ValidityCheck {
    /// Creates a check that `metric` is within `range`.
    pub fn new(metric: MetricName, range: ValidRange, state: InvalidState, reason: &str) -> Self {
        Self {
            metric,
            min_value: range.min_value,
            max_value: range.max_value,
            state,
            reason: reason.into(),
            precondition: None,
            uses_interval: false,
            scope: CheckScope::Cell,
        }
    }

    /// Restricts the effect of a failure to the latency metrics.
    pub fn with_latency_scope(self) -> Self {
        Self {
            scope: CheckScope::Latency,
            ..self
        }
    }

    /// Whether a failure of this check invalidates `metric`.
    pub fn is_applicable_to(&self, metric: MetricName) -> bool {
        self.scope == CheckScope::Cell || is_latency(metric)
    }

    /// Whether the interval from `low` to `high` is entirely outside the valid range.
    pub(crate) fn is_out_of_range(&self, low: f64, high: f64) -> bool {
        self.min_value.is_some_and(|min| high < min) || self.max_value.is_some_and(|max| low > max)
    }
}
