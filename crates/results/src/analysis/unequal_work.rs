//! Detects unequal work from failed requests and response sizes. A server that rejects its expensive
//! requests, or responds with empty bodies, does less work than its baseline, and must not be ranked
//! better because of that.

use std::cmp::Ordering;

use crate::metric::{GOODPUT, RESPONSE_SIZE};
use crate::statistics::binomial::{GroupRate, compute_chernoff_bound, compute_sign_test_p_value};
use crate::{CaseResults, Cell, FailureCount, MetricName, Verdict};

/// The one-sided error rate of a test for more failures: half of a verdict's two-sided 1%.
const FAILURE_ALPHA: f64 = 0.005;

/// The one-sided error rate of a gate's sign test. A gate needs that result in two independent sets
/// of rounds, and their combined error rate is below 1%.
const GATE_ALPHA: f64 = 0.125;

/// Mean response sizes that differ by this factor or more are reported with each verdict.
const LARGE_SIZE_RATIO: f64 = 1.25;

/// The evidence that one server fails more requests than another.
///
/// It exists if the failure counts differ significantly, assuming independent requests. That is enough
/// to suppress a verdict. One stall can fail many requests, so `worse` also needs a sign test over rounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ExcessFailures {
    /// The one-sided p-value of the sign test over rounds.
    round_p_value: f64,
}

impl ExcessFailures {
    /// Whether the excess occurred in enough rounds to be significant at [`GATE_ALPHA`].
    pub(crate) fn is_recurrent(self) -> bool {
        self.round_p_value <= GATE_ALPHA
    }
}

/// Why two servers did not do the same work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnequalWork {
    /// The subject failed more requests than the baseline.
    SubjectFailsMore(ExcessFailures),
    /// The baseline failed more requests than the subject.
    BaselineFailsMore(ExcessFailures),
    /// Exactly one of the two responded with empty bodies.
    EmptyResponses,
}

impl UnequalWork {
    /// Whether `verdict` remains valid, because it is against the server that did less work.
    pub(crate) fn permits_verdict(self, verdict: Verdict) -> bool {
        matches!(
            (self, verdict),
            (Self::SubjectFailsMore(_), Verdict::Worse)
                | (Self::BaselineFailsMore(_), Verdict::Better)
        )
    }

    /// The verdict on the fraction of failed requests. `None` if the difference is in response size.
    pub fn get_failure_verdict(self) -> Option<Verdict> {
        let (excess, verdict) = match self {
            Self::SubjectFailsMore(excess) => (excess, Verdict::Worse),
            Self::BaselineFailsMore(excess) => (excess, Verdict::Better),
            Self::EmptyResponses => return None,
        };
        Some(match excess.round_p_value <= FAILURE_ALPHA {
            true => verdict,
            false => Verdict::Inconclusive,
        })
    }
}

impl CaseResults {
    /// The failed requests of `cell` over all trials. `None` unless it is a server with failed requests.
    pub fn get_failures(&self, cell: &Cell) -> Option<FailureCount> {
        let count = cell.count_failures().filter(|_| self.case.is_server_case());
        count.filter(|count| count.failed > 0.0)
    }

    /// How the work of `subject` differs from that of `baseline`, as far as that affects `metric`. Failed requests do
    /// not affect goodput, which already excludes them. `None` if no difference is detected.
    pub fn find_unequal_work(
        &self,
        subject: &Cell,
        baseline: &Cell,
        metric: MetricName,
    ) -> Option<UnequalWork> {
        let find_excess =
            |cell, other| (metric != GOODPUT).then(|| self.find_excess_failures(cell, other))?;
        if let Some(excess) = find_excess(subject, baseline) {
            return Some(UnequalWork::SubjectFailsMore(excess));
        }
        if find_size_difference(subject, baseline).is_some_and(|sizes| sizes.contains(&0.0)) {
            return Some(UnequalWork::EmptyResponses);
        }
        find_excess(baseline, subject).map(UnequalWork::BaselineFailsMore)
    }

    /// The evidence that `cell` fails more requests than `other`, over their paired rounds.
    fn find_excess_failures(&self, cell: &Cell, other: &Cell) -> Option<ExcessFailures> {
        self.get_failures(cell)?;
        let pairs = cell.pair_failures(other);
        let total: FailureCount = pairs.iter().map(|&(count, _)| count).sum();
        let other_total: FailureCount = pairs.iter().map(|&(_, other_count)| other_count).sum();
        let margin = self.get_margin(self.get_primary_metric());
        if total.to_fraction() <= other_total.to_fraction() * (1.0 + margin)
            || compute_request_p_value(total, other_total) > FAILURE_ALPHA
        {
            return None;
        }
        let count_rounds = |expected: Ordering| {
            let orderings = pairs.iter().map(|(count, other_count)| {
                count.to_fraction().total_cmp(&other_count.to_fraction())
            });
            orderings.filter(|&ordering| ordering == expected).count()
        };
        let more_count = count_rounds(Ordering::Greater);
        let fewer_count = count_rounds(Ordering::Less);
        let round_p_value = compute_sign_test_p_value(more_count + fewer_count, fewer_count) / 2.0;
        Some(ExcessFailures { round_p_value })
    }
}

/// The mean response sizes of `subject` and `baseline` in bytes, if they differ by 25% or more.
pub fn find_size_difference(subject: &Cell, baseline: &Cell) -> Option<[f64; 2]> {
    let subject_size = subject.get_value(RESPONSE_SIZE)?;
    let baseline_size = baseline.get_value(RESPONSE_SIZE)?;
    let ratio = subject_size.max(baseline_size) / subject_size.min(baseline_size);
    (ratio >= LARGE_SIZE_RATIO).then_some([subject_size, baseline_size])
}

/// An upper bound on the p-value for equal failure rates in `count` and `other`, assuming independent
/// requests.
fn compute_request_p_value(count: FailureCount, other: FailureCount) -> f64 {
    let pooled_rate = [count, other]
        .into_iter()
        .sum::<FailureCount>()
        .to_fraction();
    let groups = [count, other].map(|count| GroupRate {
        event_count: count.failed,
        rate: count.to_fraction(),
    });
    compute_chernoff_bound(groups, pooled_rate)
}
