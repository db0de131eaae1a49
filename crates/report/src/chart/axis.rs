//! Axes whose range is always finite and non-empty, because plotters hangs or panics on other ranges.

use std::ops::Range;

use itertools::Itertools;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use runoff_results::MetricUnit;

use crate::model::formatting::{format_trimmed, to_single_line};

/// Values whose maximum exceeds their minimum by more than this factor get a logarithmic axis.
const MAX_LINEAR_RANGE_FACTOR: f64 = 30.0;
/// The maximum number of intervals between ticks, which keeps labels from overlapping.
const MAX_TICK_INTERVALS: usize = 4;
/// The factor by which a linear axis extends beyond its values, so that no dot is clipped.
const LINEAR_PADDING_FACTOR: f64 = 1.03;
/// The factor by which a logarithmic axis extends beyond its values.
const LOGARITHMIC_PADDING_FACTOR: f64 = 1.5;
/// A value of larger magnitude is ignored when the range is chosen.
const MAX_MAGNITUDE: f64 = 1e30;
/// A smaller value or range is treated as zero.
const MIN_MAGNITUDE: f64 = 1e-30;

/// A range of values with labelled ticks.
#[derive(Clone, Debug)]
pub(crate) struct Axis {
    start: f64,
    end: f64,
    is_logarithmic: bool,
    ticks: Vec<AxisTick>,
}

#[derive(Clone, Debug)]
struct AxisTick {
    value: f64,
    label: String,
}

impl Axis {
    /// A linear axis that includes zero, or a logarithmic one if `values` are positive and far apart.
    pub fn from_values(values: impl IntoIterator<Item = f64>, unit: MetricUnit) -> Self {
        let finite_values = values
            .into_iter()
            .filter(|value| value.abs() < MAX_MAGNITUDE);
        let (min, max) = finite_values.minmax().into_option().unwrap_or_default();
        if min > MIN_MAGNITUDE && max / min > MAX_LINEAR_RANGE_FACTOR {
            Self::new_logarithmic(min, max, unit)
        } else {
            Self::new_linear(min, max, unit)
        }
    }

    /// A linear axis that includes `min`, `max` and zero.
    pub fn new_linear(min: f64, max: f64, unit: MetricUnit) -> Self {
        let min = min.min(0.0);
        let max = max.max(0.0);
        let max = if max - min > MIN_MAGNITUDE { max } else { 1.0 };
        let min_step = (max - min) / MAX_TICK_INTERVALS as f64;
        let step = if unit == MetricUnit::Bytes {
            min_step.log2().ceil().exp2()
        } else {
            let decade = 10_f64.powf(min_step.log10().floor());
            let is_large_enough = |multiple: &f64| multiple * decade >= min_step;
            [1.0, 2.0, 2.5, 5.0]
                .into_iter()
                .find(is_large_enough)
                .unwrap_or(10.0)
                * decade
        };
        let start = min * LINEAR_PADDING_FACTOR;
        let end = max * LINEAR_PADDING_FACTOR;
        let tick_indices = (start / step).ceil() as i32..=(end / step).floor() as i32;
        let ticks = label_ticks(tick_indices.map(|index| f64::from(index) * step), unit);
        Self {
            start,
            end,
            is_logarithmic: false,
            ticks,
        }
    }

    fn new_logarithmic(min: f64, max: f64, unit: MetricUnit) -> Self {
        let base: f64 = if unit == MetricUnit::Bytes { 4.0 } else { 10.0 };
        let start = min / LOGARITHMIC_PADDING_FACTOR;
        let end = max * LOGARITHMIC_PADDING_FACTOR;
        let exponents = start.log(base).ceil() as i32..=end.log(base).floor() as i32;
        let stride = exponents
            .clone()
            .count()
            .div_ceil(MAX_TICK_INTERVALS)
            .max(1);
        let mut tick_values = exponents
            .step_by(stride)
            .map(|exponent| base.powi(exponent))
            .collect_vec();
        // One or two ticks would leave much of the axis unlabelled, so intermediate ones are added.
        if let [first] | [first, _] = tick_values[..] {
            tick_values = [0.3, 1.0, 3.0, 10.0, 30.0]
                .map(|factor| first * factor)
                .into();
            tick_values.retain(|value| (start..=end).contains(value));
        }
        Self {
            start,
            end,
            is_logarithmic: true,
            ticks: label_ticks(tick_values, unit),
        }
    }

    /// A categorical axis, with `labels` at 0, 1, 2 and so on.
    pub fn from_categories(labels: impl IntoIterator<Item = String>) -> Self {
        let ticks = (0..)
            .zip(labels)
            .map(|(index, label)| AxisTick {
                value: f64::from(index),
                label: to_single_line(&label),
            })
            .collect_vec();
        Self {
            start: -0.5,
            end: ticks.len().max(1) as f64 - 0.5,
            is_logarithmic: false,
            ticks,
        }
    }

    pub fn into_reversed(self) -> Self {
        Self {
            start: self.end,
            end: self.start,
            ..self
        }
    }

    pub fn is_logarithmic(&self) -> bool {
        self.is_logarithmic
    }

    pub fn iter_labels(&self) -> impl Iterator<Item = &str> {
        self.ticks.iter().map(|tick| tick.label.as_str())
    }
}

fn label_ticks(values: impl IntoIterator<Item = f64>, unit: MetricUnit) -> Vec<AxisTick> {
    let build_tick = |value| AxisTick {
        value,
        label: if value == 0.0 {
            "0".into()
        } else {
            format_trimmed(value, unit)
        },
    };
    values.into_iter().map(build_tick).collect()
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (start_pixel, end_pixel): (i32, i32)) -> i32 {
        let apply_scale = |value: f64| {
            if self.is_logarithmic {
                value.ln()
            } else {
                value
            }
        };
        let fraction = (apply_scale(*value) - apply_scale(self.start))
            / (apply_scale(self.end) - apply_scale(self.start));
        start_pixel + (fraction.clamp(0.0, 1.0) * f64::from(end_pixel - start_pixel)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.iter().map(|tick| tick.value).collect()
    }

    fn range(&self) -> Range<f64> {
        self.start..self.end
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        let tick = self.ticks.iter().find(|tick| tick.value == *value);
        tick.map(|tick| tick.label.clone()).unwrap_or_default()
    }
}
