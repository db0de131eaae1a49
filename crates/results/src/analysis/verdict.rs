//! Classifies a ratio and its confidence interval against the margin: between two subjects, and
//! between two runs.

use strum::Display;

use crate::statistics::paired_ratio::PairedLogRatios;
use crate::statistics::{Estimate, InterimAnalysis, Interval};

/// The result of comparing a subject with a baseline.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    /// The interval excludes 1, and the estimate favours the subject by more than the margin.
    Better,
    /// The interval is inside the margin.
    Tie,
    /// The interval excludes 1, and the estimate favours the baseline by more than the margin.
    Worse,
    /// The data support none of the other verdicts.
    Inconclusive,
}

/// The ratio of a subject's value to a baseline's value, with its verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comparison {
    /// The ratio and its confidence interval.
    pub ratio: Estimate,
    /// The number of rounds from which `ratio` is estimated.
    pub round_count: usize,
    /// Set if the metric gets verdicts in this case and both cells are `ok`.
    pub verdict: Option<Verdict>,
    /// If the ratios are bimodal, the number of rounds in which the subject was worse by more than the
    /// margin.
    pub bimodal_worse_count: Option<usize>,
}

impl Comparison {
    /// The median ratio of `(subject, baseline)` pairs in round order, at the latest of `analyses` that
    /// they reach.
    ///
    /// `None` if `pairs` is empty, or if zero values make the ratio zero or infinite.
    pub fn from_pairs(
        pairs: &[(f64, f64)],
        analyses: &[InterimAnalysis],
        margin: f64,
        is_higher_better: bool,
    ) -> Option<Self> {
        let log_ratios = PairedLogRatios::new(pairs, analyses);
        Self::from_log_ratio(
            log_ratios.estimate_median()?,
            log_ratios.values.len(),
            margin,
            is_higher_better,
        )
    }

    /// `None` if the value of `log_ratio` is not finite. An interval that is not finite is dropped.
    pub(crate) fn from_log_ratio(
        mut log_ratio: Estimate,
        round_count: usize,
        margin: f64,
        is_higher_better: bool,
    ) -> Option<Self> {
        log_ratio.interval = log_ratio
            .interval
            .filter(|Interval { low, high }| low.is_finite() && high.is_finite());
        log_ratio.value.is_finite().then(|| Self {
            ratio: log_ratio.map(f64::exp),
            round_count,
            verdict: Some(classify_log_ratio(log_ratio, margin, is_higher_better)),
            bimodal_worse_count: None,
        })
    }

    /// Whether there is a verdict other than `inconclusive`.
    pub fn is_decided(&self) -> bool {
        self.verdict
            .is_some_and(|verdict| verdict != Verdict::Inconclusive)
    }

    /// Whether the comparison is projected to be decided after `max_rounds` rounds, if the estimate is
    /// unchanged and its interval narrows with the square root of the round count.
    pub(crate) fn is_decidable_within(&self, max_rounds: usize, margin: f64) -> bool {
        let log_ratio = self.ratio.map(f64::ln);
        let completed_fraction = self.round_count as f64 / max_rounds as f64;
        let projected = log_ratio.scale_interval(completed_fraction.sqrt());
        log_ratio.interval.is_none()
            || classify_log_ratio(projected, margin, false) != Verdict::Inconclusive
    }
}

fn classify_log_ratio(log_ratio: Estimate, margin: f64, is_higher_better: bool) -> Verdict {
    let log_margin = margin.ln_1p();
    let Interval { low, high } = log_ratio.interval.unwrap_or(Interval {
        low: f64::MIN,
        high: f64::MAX,
    });
    if -log_margin <= low && high <= log_margin {
        Verdict::Tie
    } else if (low <= 0.0 && 0.0 <= high) || log_ratio.value.abs() <= log_margin {
        Verdict::Inconclusive
    } else if (log_ratio.value > 0.0) == is_higher_better {
        Verdict::Better
    } else {
        Verdict::Worse
    }
}

/// The classification of a [`RatioChange`].
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, PartialOrd, Ord)]
pub enum RatioChangeKind {
    /// The ratio increased by more than the margin, and the interval excludes 1.
    #[strum(to_string = "rose")]
    Increased,
    /// The ratio decreased by more than the margin, and the interval excludes 1.
    #[strum(to_string = "fell")]
    Decreased,
    /// The interval is inside the margin.
    #[strum(to_string = "held")]
    Unchanged,
    /// The two runs support none of the other classifications.
    #[strum(to_string = "inconclusive")]
    Inconclusive,
}

/// The change of a subject's ratio to its baseline between two runs. Absolute times drift with the
/// machine, so only ratios are comparable across runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RatioChange {
    /// The new ratio divided by the old ratio.
    pub change: Estimate,
    /// The classification of `change`.
    pub kind: RatioChangeKind,
}

impl RatioChange {
    /// Compares the ratios `old` and `new`, each from the paired rounds of one run.
    ///
    /// Rounds of separate runs cannot be paired, so the interval spans the extremes of both intervals.
    /// By the union bound, its error rate is at most the sum of their error rates.
    pub fn from_ratios(old: Estimate, new: Estimate, margin: f64) -> Self {
        let value = new.value / old.value;
        let interval = old.interval.zip(new.interval).map(|(old, new)| Interval {
            low: new.low / old.high,
            high: new.high / old.low,
        });
        let upper_margin = 1.0 + margin;
        let lower_margin = 1.0 / upper_margin;
        let kind = match interval {
            Some(Interval { low, high }) if lower_margin <= low && high <= upper_margin => {
                RatioChangeKind::Unchanged
            }
            Some(Interval { low, .. }) if low > 1.0 && value > upper_margin => {
                RatioChangeKind::Increased
            }
            Some(Interval { high, .. }) if high < 1.0 && value < lower_margin => {
                RatioChangeKind::Decreased
            }
            _ => RatioChangeKind::Inconclusive,
        };
        Self {
            change: Estimate { value, interval },
            kind,
        }
    }
}
