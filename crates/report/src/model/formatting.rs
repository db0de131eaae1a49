//! Formats numbers, metric names and lists. Every output uses these functions, so that one value
//! never appears in two forms.

use itertools::Itertools;
use runoff_results::metric::{MEMORY_PER_OP, is_latency};
use runoff_results::statistics::{Estimate, Interval};
use runoff_results::{Metric, MetricUnit, PlannedCase};

/// The placeholder for a missing or non-finite value.
pub(crate) const MISSING_VALUE: &str = "–";

/// Formats `value` with three significant digits and a suitable prefix of `unit`: `1.25 µs`,
/// `3.50 MiB`, `20.0 k/s`.
pub fn format_value(value: f64, unit: MetricUnit) -> String {
    if !value.is_finite() {
        return MISSING_VALUE.into();
    }
    let (base, suffixes): (f64, &[&str]) = match unit {
        MetricUnit::Nanoseconds => (1e3, &[" ns", " µs", " ms", " s"]),
        MetricUnit::PerSecond => (1e3, &["/s", " k/s", " M/s", " G/s"]),
        MetricUnit::Bytes => (1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"]),
        MetricUnit::Count if is_integer(value) && value.abs() < 1e9 => {
            return value.round().to_string();
        }
        MetricUnit::Count => return format_significant_digits(value),
        MetricUnit::Fraction => return format!("{}%", format_significant_digits(value * 100.0)),
    };
    let mut scaled = value;
    let mut suffix_index = 0;
    while scaled.abs() >= base - 0.5 && suffix_index + 1 < suffixes.len() {
        scaled /= base;
        suffix_index += 1;
    }
    format!(
        "{}{}",
        format_significant_digits(scaled),
        suffixes[suffix_index]
    )
}

/// Like [`format_value`], without trailing zeros. It suits round numbers, such as axis ticks.
pub(crate) fn format_trimmed(value: f64, unit: MetricUnit) -> String {
    let text = format_value(value, unit);
    let (number, suffix) = split_unit_suffix(&text);
    if number.contains('.') && !number.contains('e') {
        format!(
            "{}{suffix}",
            number.trim_end_matches('0').trim_end_matches('.')
        )
    } else {
        text
    }
}

/// Formats a duration without trailing zeros: `2.5 ms`.
pub(crate) fn format_seconds(seconds: f64) -> String {
    format_trimmed(seconds * 1e9, MetricUnit::Nanoseconds)
}

/// Whether `value` is an integer, except for the rounding error of a multiplication by a ratio.
fn is_integer(value: f64) -> bool {
    (value - value.round()).abs() <= 1e-12 * value.abs()
}

fn format_significant_digits(value: f64) -> String {
    let magnitude = value.abs();
    if magnitude == 0.0 {
        return "0".into();
    }
    if !(1e-5..1e9).contains(&magnitude) {
        return format!("{value:.2e}");
    }
    // 9.996 rounds to 10.0, which has one decimal fewer.
    let decimal_count = (2.0 - (magnitude / 0.9995).log10().floor()).max(0.0) as usize;
    format!("{value:.decimal_count$}")
}

fn format_ratio_digits(value: f64) -> String {
    match value {
        0.0995..1.0 => format!("{value:.2}"),
        0.01..0.0995 => format!("{value:.3}"),
        _ => format_significant_digits(value),
    }
}

/// Formats a ratio without its interval: `0.35×`.
pub(crate) fn format_factor(value: f64) -> String {
    format!("{}×", format_ratio_digits(value))
}

/// Formats the interval of `ratio`: `0.33–0.37`.
pub(crate) fn format_ratio_interval(ratio: Estimate) -> String {
    match ratio.interval {
        Some(Interval { low, high }) => {
            format!("{}–{}", format_ratio_digits(low), format_ratio_digits(high))
        }
        None => "no interval".into(),
    }
}

/// Formats `ratio` with its interval: `0.35× [0.33–0.37]`.
pub(crate) fn format_ratio(ratio: Estimate) -> String {
    format!(
        "{} [{}]",
        format_factor(ratio.value),
        format_ratio_interval(ratio)
    )
}

/// Formats the interval of `estimate`, with one suffix if both ends share it: `1.20–1.31 µs`.
pub(crate) fn format_interval(estimate: Estimate, unit: MetricUnit) -> String {
    let Some(Interval { low, high }) = estimate.interval else {
        return MISSING_VALUE.into();
    };
    let [low, high] = [low, high].map(|limit| format_value(limit, unit));
    let (low_number, low_suffix) = split_unit_suffix(&low);
    let (_, high_suffix) = split_unit_suffix(&high);
    if low_suffix == high_suffix {
        format!("{low_number}–{high}")
    } else {
        format!("{low}–{high}")
    }
}

/// Splits a formatted value into its number and its unit suffix.
fn split_unit_suffix(text: &str) -> (&str, &str) {
    text.split_at(text.find([' ', '/', '%']).unwrap_or(text.len()))
}

/// The label of `metric`, with the name of the operation of `case`: `time per task`.
pub(crate) fn format_metric_label(case: &PlannedCase, metric: &Metric) -> String {
    let memory_noun = case
        .memory_item
        .as_ref()
        .filter(|_| metric.name == MEMORY_PER_OP);
    let noun = memory_noun.unwrap_or(&case.operation);
    let label = metric
        .label
        .replace("per operation", &format!("per {noun}"));
    match case.closed_loop && is_latency(metric.name) {
        true => format!("closed-loop {label}"),
        false => label,
    }
}

/// The label of `metric` with its direction, or with a scenario's ideal value:
/// `time per task, lower is better`.
pub(crate) fn describe_metric(case: &PlannedCase, metric: &Metric) -> String {
    let label = format_metric_label(case, metric);
    match &case.scenario {
        Some(ideal) => format!(
            "{label}, ideally {}",
            format_value(ideal.time_per_op_ns, MetricUnit::Nanoseconds)
        ),
        None if metric.is_higher_better() => format!("{label}, higher is better"),
        None => format!("{label}, lower is better"),
    }
}

/// Formats `count` with `noun` in the singular or plural: `1 worker`, `2 workers`.
pub(crate) fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Joins `items` as an English list: `a`, `a and b`, `a, b and c`.
pub(crate) fn format_list(items: impl IntoIterator<Item = String>) -> String {
    match items.into_iter().collect_vec().as_slice() {
        [leading @ .., last] if !leading.is_empty() => format!("{} and {last}", leading.join(", ")),
        at_most_one => at_most_one.concat(),
    }
}

/// Converts the first letter of `sentence` to upper case, unless it starts a percentile such as `p99`.
pub(crate) fn capitalize_sentence(sentence: &str) -> String {
    let mut characters = sentence.chars();
    match characters.next() {
        Some(first) if !sentence.starts_with("p9") => {
            first.to_uppercase().chain(characters).collect()
        }
        _ => sentence.into(),
    }
}

/// Replaces line breaks and other control characters, which a terminal would interpret, with spaces.
pub(crate) fn to_single_line(text: &str) -> String {
    text.split(char::is_control)
        .filter(|segment| !segment.is_empty())
        .join(" ")
}
