//! Evaluates a [`ValidityCheck`] on a cell, and formats the reason for a failure.

use std::time::Duration;

use crate::metric::{ACHIEVED, GENERATOR_BUSY, THROUGHPUT};
use crate::statistics::Interval;
use crate::{Cell, InvalidState, MetricUnit, Precondition, ValidityCheck};

/// A load generator that is busy for more than this fraction of its time cannot offer more load.
pub const MAX_GENERATOR_BUSY: f64 = 0.95;

/// A late generator that has idle time recovers its schedule, so the server still achieves at least
/// this fraction of the offered rate.
const MIN_ACHIEVED_WITH_LATE_GENERATOR: f64 = 0.8;

/// A rounded value within this fraction of one rounding step of a limit counts as equal to the limit.
const ROUNDING_TOLERANCE_STEPS: f64 = 0.01;

impl ValidityCheck {
    pub(crate) fn is_failed_by(&self, cell: &Cell) -> bool {
        let is_met = |precondition: Precondition| {
            cell.get_value(precondition.metric) >= Some(precondition.min_value)
        };
        let range =
            cell.estimate_metric(self.metric)
                .and_then(|estimate| match self.uses_interval {
                    true => estimate.interval,
                    false => Some(Interval::from_point(estimate.value)),
                });
        range.is_some_and(|Interval { low, high }| self.is_out_of_range(low, high))
            && self.precondition.is_none_or(is_met)
    }

    /// Whether `cell` fails the check and the value of each of its trials is out of range.
    pub fn is_failed_by_every_trial(&self, cell: &Cell) -> bool {
        let mut values = cell.list_round_values(self.metric).into_iter();
        self.is_failed_by(cell) && values.all(|(_, value)| self.is_out_of_range(value, value))
    }

    /// Whether a failure of this check proves that the server was overloaded, even if the generator was
    /// late.
    pub(crate) fn is_proof_of_overload(&self, cell: &Cell) -> bool {
        let is_generator_saturated = cell.get_value(GENERATOR_BUSY) > Some(MAX_GENERATOR_BUSY);
        let is_small_shortfall = self.metric == ACHIEVED
            && cell.get_value(ACHIEVED) >= Some(MIN_ACHIEVED_WITH_LATE_GENERATOR);
        self.state == InvalidState::Overloaded && !is_generator_saturated && !is_small_shortfall
    }

    /// The state and the reason, with the measured value of `cell` inserted.
    pub(crate) fn format_reason(&self, cell: &Cell) -> String {
        let unit = cell
            .find_metric(self.metric)
            .map_or(MetricUnit::Count, |metric| metric.unit);
        let value = cell.get_value(self.metric).unwrap_or_default();
        let throughput = cell.get_value(THROUGHPUT).unwrap_or_default();
        let reason = (self.reason.replace("{}", &self.format_value(value, unit)))
            .replace("{throughput}", &format!("{throughput:.0}"));
        match (self.state, cell.summarize_failure_causes()) {
            (InvalidState::Other, _) => reason,
            (state @ InvalidState::Overloaded, Some((cause, _))) => {
                format!("{state}: {reason}. The most frequent failure: {cause}")
            }
            (state, _) => format!("{state}: {reason}"),
        }
    }

    /// Formats `value`, rounded so that it remains outside the valid range.
    fn format_value(&self, value: f64, unit: MetricUnit) -> String {
        // The value of the last displayed digit.
        let step = match unit {
            MetricUnit::Fraction => 0.001,
            MetricUnit::Nanoseconds => 1e3_f64.powi(value.log(1e3).clamp(0.0, 3.0) as i32) / 10.0,
            _ => 1.0,
        };
        let mut step_count = (value / step).round();
        let low = (step_count - ROUNDING_TOLERANCE_STEPS) * step;
        let high = (step_count + ROUNDING_TOLERANCE_STEPS) * step;
        if !self.is_out_of_range(low, high) {
            let is_too_low = Some(value) < self.min_value;
            step_count += if is_too_low { -1.0 } else { 1.0 };
        }
        match unit {
            MetricUnit::Fraction => format!("{:.1}%", step_count / 10.0),
            MetricUnit::Nanoseconds => {
                let duration = Duration::from_nanos((step_count * step).round() as u64);
                format!("{duration:.1?}")
            }
            _ => format!("{step_count:.0}"),
        }
    }
}
