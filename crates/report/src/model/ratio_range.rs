//! Phrases the interval of a ratio as the effects that it leaves possible: "between 12% less and 45% more".

use runoff_results::statistics::Interval;
use runoff_results::{Metric, Verdict};

use super::cell_view::CellView;
use super::effect_size::EffectPhrase;

/// A smaller relative difference is displayed as `0%`.
const MIN_DISPLAYED_DIFFERENCE: f64 = 0.0005;

/// The ratios to a baseline that one or more intervals do not rule out.
pub(crate) struct RatioRange<'a> {
    metric: &'a Metric,
    interval: Interval,
    /// Whether the interval is that of the median of bimodal rounds, which ignores the smaller mode.
    is_bimodal: bool,
}

impl<'a> RatioRange<'a> {
    /// The range of an `inconclusive` comparison. `None` for any other, and without an interval.
    pub fn from_undecided_view(view: &CellView<'a>) -> Option<Self> {
        Self::from_view(view).filter(|_| view.get_verdict() == Some(Verdict::Inconclusive))
    }

    /// The smallest range that contains the interval of each of `views`, which must share a metric.
    /// `None` if one of them has no interval.
    pub fn from_views(views: &[&CellView<'a>]) -> Option<Self> {
        let ranges: Option<Vec<_>> = views.iter().map(|view| Self::from_view(view)).collect();
        ranges?.into_iter().reduce(|left, right| Self {
            metric: left.metric,
            interval: Interval {
                low: left.interval.low.min(right.interval.low),
                high: left.interval.high.max(right.interval.high),
            },
            is_bimodal: left.is_bimodal || right.is_bimodal,
        })
    }

    fn from_view(view: &CellView<'a>) -> Option<Self> {
        let comparison = view.get_displayed_comparison()?;
        Some(Self {
            metric: view.metric,
            interval: comparison.ratio.interval?,
            is_bimodal: comparison.bimodal_worse_count.is_some()
                && !view.cell.is_pooled(view.metric.name),
        })
    }

    /// Whether both limits are displayed as `0%`, as those of a deterministic metric can be.
    pub fn is_negligible(&self) -> bool {
        let Interval { low, high } = self.interval;
        (1.0 - low).max(high - 1.0) < MIN_DISPLAYED_DIFFERENCE
    }

    /// `between 12% less and 45% more`, for a context that names the metric.
    pub fn format_limits(&self) -> String {
        self.format_with_noun(None)
    }

    /// `between 12% less and 45% more CPU time`.
    pub fn describe_limits(&self) -> String {
        self.format_with_noun(EffectPhrase::new(self.metric, self.interval.high).noun)
    }

    /// The factor by which the subject may be worse than the baseline. It is below 1 if it cannot be.
    pub fn compute_max_loss_factor(&self) -> f64 {
        match self.metric.is_higher_better() {
            true => 1.0 / self.interval.low,
            false => self.interval.high,
        }
    }

    /// The worse limit: `45% more CPU time`.
    pub fn describe_max_loss(&self) -> String {
        let ratio = match self.metric.is_higher_better() {
            true => self.interval.low,
            false => self.interval.high,
        };
        let phrase = EffectPhrase::new(self.metric, ratio);
        format!("{phrase}{}", self.get_qualifier())
    }

    fn get_qualifier(&self) -> &'static str {
        if self.is_bimodal {
            " in the median round"
        } else {
            ""
        }
    }

    fn format_with_noun(&self, noun: Option<&str>) -> String {
        let Interval { low, high } = self.interval;
        // Two limits on the same side of 1 are in ascending order of their amounts.
        let limits = if high < 1.0 { [high, low] } else { [low, high] };
        let [first, second] = limits.map(|ratio| EffectPhrase::new(self.metric, ratio));
        let range = if first.comparative != second.comparative {
            format!(
                "between {} {} and {}",
                first.amount, first.comparative, second.amount
            )
        } else if first.amount != second.amount {
            format!("between {} and {}", first.amount, second.amount)
        } else {
            second.amount
        };
        let noun = noun.map(|noun| format!(" {noun}")).unwrap_or_default();
        format!(
            "{range} {}{noun}{}",
            second.comparative,
            self.get_qualifier()
        )
    }
}

/// The verdict of `view`, with its range if it is undecided:
/// `inconclusive: between 12% less and 45% more CPU time`.
pub(crate) fn format_verdict_with_range(view: &CellView) -> String {
    let verdict = view.format_verdict();
    match RatioRange::from_undecided_view(view) {
        Some(range) => format!("{verdict}: {}", range.describe_limits()),
        None => verdict,
    }
}
