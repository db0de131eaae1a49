//! The values that a report prints, and their agreement with the ratios printed beside them.
//!
//! A machine's speed varies between rounds, and subjects stop after different numbers of them, so the
//! quotient of two cells' own medians can be far from their paired ratio. A subject's value is therefore
//! the baseline's median multiplied by that ratio, and every printed ratio is the quotient of two values.

use crate::metric::{MAX, MISSED, PERCENTILES, is_latency};
use crate::statistics::paired_ratio::{PairedLogRatios, compute_log_ratio};
use crate::statistics::{Estimate, Interval};
use crate::{CaseResults, Cell, CellStatus, MetricDirection, MetricName, MetricUnit};

/// The relative error that a logarithm and its inverse can introduce.
const MAX_ROUNDING_ERROR: f64 = 1e-12;

impl CaseResults {
    /// The value of `metric` to print for `cell`, with its 95% interval.
    ///
    /// A fraction, a count from the counting trial, a censored value and an invalid one are the cell's own
    /// [`estimate_metric`](Cell::estimate_metric). So is every value of a run in format 1 or 2.
    pub fn estimate_value(&self, cell: &Cell, metric: MetricName) -> Option<Estimate> {
        let own_estimate = cell.estimate_metric(metric)?;
        let mut value = (self.scale_reference_value(cell, metric)).unwrap_or(own_estimate.value);
        if self.has_current_format() && is_latency(metric) {
            // Each percentile has its own ratio, so scaling can reverse the order of two of them.
            let (_, request) = metric.split_request();
            let names = PERCENTILES
                .iter()
                .map(|percentile| percentile.name.for_request(request));
            value = names
                .take_while(|&name| name != metric)
                .filter_map(|name| {
                    self.scale_reference_value(cell, name)
                        .or_else(|| cell.get_value(name))
                })
                .fold(value, f64::max);
        }
        if value == own_estimate.value || own_estimate.value == 0.0 {
            return Some(own_estimate);
        }
        Some(Estimate {
            value,
            ..own_estimate.map(|limit| limit * (value / own_estimate.value))
        })
    }

    /// The value of [`estimate_value`](Self::estimate_value), without its interval.
    pub fn get_value(&self, cell: &Cell, metric: MetricName) -> Option<f64> {
        Some(self.estimate_value(cell, metric)?.value)
    }

    /// The value of the baseline, or if that is invalid of the first valid cell, multiplied by the paired
    /// ratio of `cell` to it. `None` if `cell` keeps its own value.
    fn scale_reference_value(&self, cell: &Cell, name: MetricName) -> Option<f64> {
        let metric = self.find_metric(name)?;
        let is_scalable = metric.direction != MetricDirection::Averaged
            && metric.unit != MetricUnit::Fraction
            && ![MAX, MISSED].contains(&name);
        if !self.has_current_format() || !is_scalable {
            return None;
        }
        let is_valid = |cell: &&Cell| self.get_metric_status(cell, name) == CellStatus::Ok;
        let reference = self.cells.iter().find(is_valid)?;
        let is_censored = self.find_censoring(cell, name).is_some();
        if reference.subject == cell.subject || !is_valid(&cell) || is_censored {
            return None;
        }
        let analyses = &self.interim_analyses;
        let log_ratio = match cell.is_pooled(name) {
            true => {
                self.estimate_pooled_log_ratio(analyses, cell, reference, name)?
                    .0
            }
            false => PairedLogRatios::new(&cell.pair_values(reference, name), analyses)
                .estimate_median()?,
        };
        let value = reference.get_value(name)? * log_ratio.value.exp();
        let own_value = cell.get_value(name)?;
        // An exact value, such as a thread count, must not acquire a rounding error.
        let is_changed = (value / own_value - 1.0).abs() > MAX_ROUNDING_ERROR;
        (value.is_normal() && own_value > 0.0 && is_changed).then_some(value)
    }

    /// Replaces the point estimate of `log_ratio` with the quotient of the two printed values, and widens
    /// its interval to include that. Widening cannot raise the error rate.
    pub(crate) fn align_with_values(
        &self,
        log_ratio: Estimate,
        [subject, baseline]: [&Cell; 2],
        metric: MetricName,
    ) -> Option<Estimate> {
        if !self.has_current_format() {
            return Some(log_ratio);
        }
        let value = compute_log_ratio(
            self.get_value(subject, metric)?,
            self.get_value(baseline, metric)?,
        );
        let interval = log_ratio.interval.map(|Interval { low, high }| Interval {
            low: low.min(value),
            high: high.max(value),
        });
        Some(Estimate { value, interval })
    }
}
