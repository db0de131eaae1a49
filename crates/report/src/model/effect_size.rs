//! Phrases a ratio as an effect size: "3.1 times faster" for 0.32×.

use std::fmt;

use runoff_results::Metric;
use runoff_results::metric::{CAPACITY, CPU_PER_OP, MEMORY_PER_OP, THROUGHPUT, TIME_PER_OP};

use super::cell_view::CellView;
use super::unequal_work;

/// A difference below this factor is phrased as a percentage, and any other as a multiple.
const MIN_MULTIPLE: f64 = 1.95;

/// A ratio in the words of its metric. It displays as `12% less CPU time`.
pub(crate) struct EffectPhrase<'a> {
    /// `12%` or `3.1 times`.
    pub amount: String,
    /// `less`, `faster` or `higher`.
    pub comparative: &'static str,
    /// `CPU time`. `None` where the comparative implies the metric.
    pub noun: Option<&'a str>,
}

impl<'a> EffectPhrase<'a> {
    pub fn new(metric: &'a Metric, ratio: f64) -> Self {
        let factor = ratio.max(1.0 / ratio);
        let ([if_lower, if_higher], noun) = match metric.name {
            TIME_PER_OP => (["faster", "slower"], None),
            THROUGHPUT => (["slower", "faster"], None),
            CPU_PER_OP => (["less", "more"], Some("CPU time")),
            MEMORY_PER_OP => (["less", "more"], Some("memory")),
            CAPACITY => (["lower", "higher"], Some("capacity")),
            _ => (["lower", "higher"], Some(metric.label.as_str())),
        };
        // `faster` and `slower` are relative to the smaller of the two values.
        let percent = 100.0 * (if noun.is_none() { factor } else { ratio } - 1.0).abs();
        let amount = match factor {
            ..MIN_MULTIPLE if (0.05..0.95).contains(&percent) => format!("{percent:.1}%"),
            ..MIN_MULTIPLE => format!("{percent:.0}%"),
            ..9.95 => format!("{factor:.1} times"),
            _ => format!("{factor:.0} times"),
        };
        Self {
            amount,
            comparative: if ratio < 1.0 { if_lower } else { if_higher },
            noun,
        }
    }
}

impl fmt::Display for EffectPhrase<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.amount, self.comparative)?;
        self.noun
            .map_or(Ok(()), |noun| write!(formatter, " {noun}"))
    }
}

/// The verb between a subject and an [`EffectPhrase`] of `metric`.
pub(crate) fn get_verb(metric: &Metric) -> &'static str {
    match metric.name {
        TIME_PER_OP | THROUGHPUT => "is",
        CPU_PER_OP | MEMORY_PER_OP => "uses",
        _ => "has",
    }
}

/// The log ratio to the baseline, signed so that positive is better. `None` without a verdict.
pub(crate) fn compute_advantage(view: &CellView) -> Option<f64> {
    let log_ratio = view.get_verdict().and(view.comparison)?.ratio.value.ln();
    Some(if view.metric.is_higher_better() {
        log_ratio
    } else {
        -log_ratio
    })
}

/// The absolute log ratio to the baseline, or 0 without a verdict.
pub(crate) fn compute_magnitude(view: &CellView) -> f64 {
    compute_advantage(view).map_or(0.0, f64::abs)
}

/// The view with the largest effect. Any exact ratio outranks a censored one, whose size depends
/// more on the trial than on the runtime.
pub(crate) fn find_largest_effect<'v, 'a>(
    views: impl Iterator<Item = &'v CellView<'a>>,
) -> Option<&'v CellView<'a>> {
    let compute_rank = |view: &CellView| {
        if view.has_censored_ratio() {
            0.0
        } else {
            compute_magnitude(view)
        }
    };
    views.max_by(|left, right| compute_rank(left).total_cmp(&compute_rank(right)))
}

/// `3.1 times faster`, `12% less CPU time`, `at least 40 times higher p99 latency`.
pub(crate) fn describe_effect(view: &CellView) -> String {
    let ratio = view
        .comparison
        .map_or(1.0, |comparison| comparison.ratio.value);
    let qualifier = if view.has_censored_ratio() {
        "at least "
    } else {
        ""
    };
    let size_note = unequal_work::format_size_difference(view.cell, view.baseline)
        .map(|sizes| format!(", with {sizes}"));
    format!(
        "{qualifier}{}{}",
        EffectPhrase::new(view.metric, ratio),
        size_note.unwrap_or_default()
    )
}

/// [`describe_effect`] as a clause: `smol is 3.1 times faster`, `smol uses 12% less CPU time`.
pub(crate) fn format_effect_clause(view: &CellView) -> String {
    let verb = get_verb(view.metric);
    format!("{} {verb} {}", view.get_name(), describe_effect(view))
}

/// The estimates of the cell and the baseline: `52.0 ns against 295 ns`.
pub(crate) fn format_both_estimates(view: &CellView) -> String {
    format!(
        "{} against {}",
        view.format_estimate(),
        view.format_baseline_estimate()
    )
}
