//! One subject's trials of one case, indexed by round so that they can be paired with the trials of
//! another subject.

mod pooling;

use std::collections::BTreeMap;
use std::iter::Sum;
use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use strum::Display;

use crate::metric::{MAX, MISSED, P50, P90, is_latency};
use crate::statistics::Estimate;
use crate::{
    EncodedHistogram, EventCounts, InvalidState, Metric, MetricDirection, MetricName, Trial,
    TrialOutcome,
};

/// The status of a [`Cell`]. It displays as the `status` column of `summary.csv`.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
#[strum(serialize_all = "lowercase")]
pub enum CellStatus {
    /// Measured and valid.
    Ok,
    /// The subject or the machine cannot run the case.
    Unsupported(String),
    /// A trial crashed, hung or computed a wrong result.
    Failed(String),
    /// Not measured, or measured under conditions that permit no verdict.
    Invalid(InvalidState, String),
}

impl CellStatus {
    /// Why the cell is not `ok`.
    pub fn get_reason(&self) -> Option<&str> {
        match self {
            Self::Ok => None,
            Self::Unsupported(reason) | Self::Failed(reason) | Self::Invalid(_, reason) => {
                Some(reason)
            }
        }
    }

    /// The state of an invalid cell. `None` for any other status.
    pub fn get_invalid_state(&self) -> Option<InvalidState> {
        match self {
            Self::Invalid(state, _) => Some(*state),
            Self::Ok | Self::Unsupported(_) | Self::Failed(_) => None,
        }
    }
}

/// The numbers of failed and of attempted operations in one or more trials.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FailureCount {
    /// The number of operations that failed, by an error or a timeout.
    pub failed: f64,
    /// The number of failed and successful operations.
    pub attempted: f64,
}

impl FailureCount {
    /// The fraction of the attempted operations that failed.
    pub fn to_fraction(self) -> f64 {
        self.failed / self.attempted.max(f64::MIN_POSITIVE)
    }
}

impl Sum for FailureCount {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |total, count| Self {
            failed: total.failed + count.failed,
            attempted: total.attempted + count.attempted,
        })
    }
}

/// The results of one subject on one case. A failed or unsupported cell has no values.
#[derive(Clone, Debug)]
pub struct Cell {
    /// The subject's name.
    pub subject: String,
    /// The result of the counting trial, if there was one.
    pub counts: Option<EventCounts>,
    /// The status of the first trial that was not `ok`. Later trials are ignored.
    pub(crate) terminal_status: Option<CellStatus>,
    plan_metrics: Arc<[Metric]>,
    /// Whether the subject is a server, whose operation count excludes failed requests.
    is_server: bool,
    /// The latest attempt at each round.
    rounds: BTreeMap<usize, RoundResult>,
    /// The lazily computed pooled estimate of each percentile among `plan_metrics`, in the same order.
    percentile_cache: Vec<OnceLock<Option<Estimate>>>,
}

/// The values of a cell's trial in one round.
#[derive(Clone, Debug)]
struct RoundResult {
    attempt: usize,
    /// One value for each of the plan's metrics, in the same order.
    values: Vec<Option<f64>>,
    /// The latencies of all operations, without a name, and those of each request of a mix.
    latencies: Vec<(Option<String>, LazyHistogram)>,
    /// `None` if the job has no operations that can fail.
    failures: Option<FailureCount>,
    disturbance: Option<String>,
    failure_cause: Option<String>,
}

#[derive(Clone, Debug)]
struct LazyHistogram {
    encoded: EncodedHistogram,
    /// The decoded `(latency, count)` buckets.
    buckets: OnceLock<Vec<(u64, u64)>>,
}

impl RoundResult {
    /// The histogram from which the latency `metric` is computed.
    fn find_histogram(&self, metric: MetricName) -> Option<&LazyHistogram> {
        let (_, request) = metric.split_request();
        let (_, histogram) =
            (self.latencies.iter()).find(|(name, _)| name.as_deref() == request)?;
        Some(histogram)
    }

    fn get_buckets(&self, metric: MetricName) -> &[(u64, u64)] {
        self.find_histogram(metric)
            .map_or(&[], |LazyHistogram { encoded, buckets }| {
                buckets.get_or_init(|| encoded.decode_buckets().unwrap_or_default())
            })
    }
}

impl Cell {
    pub(crate) fn new(subject: String, plan_metrics: Arc<[Metric]>, is_server: bool) -> Self {
        Self {
            subject,
            counts: None,
            terminal_status: None,
            percentile_cache: vec![OnceLock::new(); plan_metrics.len()],
            plan_metrics,
            is_server,
            rounds: BTreeMap::new(),
        }
    }

    pub(crate) fn add_trial(&mut self, trial: &Trial) {
        self.percentile_cache.fill(OnceLock::new());
        match &trial.outcome {
            TrialOutcome::Ok {
                operation_count,
                metrics,
                latencies,
                request_latencies,
                disturbance,
                failure_cause,
                ..
            } => {
                let failures = metrics.get(&MISSED).map(|&fraction| {
                    let attempted = match self.is_server {
                        true => *operation_count as f64 / (1.0 - fraction).max(f64::EPSILON),
                        false => *operation_count as f64,
                    };
                    let failed = fraction * attempted;
                    FailureCount { failed, attempted }
                });
                let get_value = |metric: &Metric| metrics.get(&metric.name).copied();
                let result = RoundResult {
                    attempt: trial.attempt,
                    values: self.plan_metrics.iter().map(get_value).collect(),
                    latencies: (latencies.iter().map(|histogram| (None, histogram)))
                        .chain(
                            request_latencies
                                .iter()
                                .map(|(name, histogram)| (Some(name.clone()), histogram)),
                        )
                        .map(|(name, histogram)| {
                            (
                                name,
                                LazyHistogram {
                                    encoded: histogram.clone(),
                                    buckets: OnceLock::new(),
                                },
                            )
                        })
                        .collect(),
                    failures,
                    disturbance: disturbance.clone(),
                    failure_cause: failure_cause.clone(),
                };
                self.rounds.insert(trial.round, result);
            }
            TrialOutcome::Unsupported(reason) => {
                self.terminal_status = Some(CellStatus::Unsupported(reason.clone()))
            }
            TrialOutcome::Failed(reason) => {
                self.terminal_status = Some(CellStatus::Failed(reason.clone()))
            }
        }
        if self.terminal_status.is_some() {
            self.rounds.clear();
        }
    }

    /// The number of completed rounds.
    pub fn count_rounds(&self) -> usize {
        self.rounds.len()
    }

    /// The number of rounds that this cell and `other` completed together.
    pub fn count_paired_rounds(&self, other: &Self) -> usize {
        self.rounds
            .keys()
            .filter(|&&round| self.is_paired_with(other, round))
            .count()
    }

    /// A copy named `subject`, with only the rounds that precede `round_limit`.
    pub(crate) fn copy_first_rounds(&self, subject: String, round_limit: usize) -> Self {
        let rounds = self.rounds.range(..round_limit);
        Self {
            terminal_status: self.terminal_status.clone(),
            rounds: rounds
                .map(|(&round, result)| (round, result.clone()))
                .collect(),
            ..Self::new(subject, self.plan_metrics.clone(), self.is_server)
        }
    }

    /// The disturbance of each disturbed trial that is still included, because it was not retried or
    /// its retry was also disturbed.
    pub fn iter_disturbances(&self) -> impl Iterator<Item = &str> {
        self.rounds
            .values()
            .filter_map(|result| result.disturbance.as_deref())
    }

    /// The most frequent cause of failed requests among the trials, and the number of trials that had
    /// failed requests.
    pub fn summarize_failure_causes(&self) -> Option<(&str, usize)> {
        let causes = self
            .rounds
            .values()
            .filter_map(|result| result.failure_cause.as_deref());
        let (_, most_frequent_cause) = causes.clone().sorted().dedup_with_count().max()?;
        Some((most_frequent_cause, causes.count()))
    }

    /// The metrics for which the cell has a value, in plan order.
    pub fn iter_metrics(&self) -> impl Iterator<Item = &Metric> {
        self.plan_metrics
            .iter()
            .filter(|metric| self.has_value(metric.name))
    }

    /// Whether the cell has a value for `metric`.
    pub fn has_value(&self, metric: MetricName) -> bool {
        match self.is_pooled(metric) {
            true => self
                .collect_histograms(metric, &self.list_rounds_with_latencies(metric))
                .is_some(),
            false => {
                !self.list_round_values(metric).is_empty() || self.get_event_count(metric).is_some()
            }
        }
    }

    fn get_event_count(&self, metric: MetricName) -> Option<f64> {
        self.counts.as_ref()?.metrics.get(&metric).copied()
    }

    fn find_metric_index(&self, name: MetricName) -> Option<usize> {
        self.plan_metrics
            .iter()
            .position(|metric| metric.name == name)
    }

    pub(crate) fn find_metric(&self, name: MetricName) -> Option<&Metric> {
        self.plan_metrics.iter().find(|metric| metric.name == name)
    }

    /// The `(round, value)` of each trial, or for a latency metric of each trial that recorded
    /// latencies.
    ///
    /// Empty if one of these trials has no value for `metric`. Such trials are the slow ones, so
    /// omitting them would bias the result.
    pub fn list_round_values(&self, metric: MetricName) -> Vec<(usize, f64)> {
        let index = self.find_metric_index(metric);
        let requires_latencies = is_latency(metric) && self.has_latencies(metric);
        self.rounds
            .iter()
            .filter(|(_, result)| !requires_latencies || result.find_histogram(metric).is_some())
            .map(|(&round, result)| Some((round, result.values[index?]?)))
            .collect::<Option<_>>()
            .unwrap_or_default()
    }

    /// The value of `metric` with its 95% interval. It is the median of the trials, unless the metric is
    /// pooled, averaged or from the counting trial.
    ///
    /// The latency percentiles and the maximum are in non-decreasing order. A report prints
    /// [`CaseResults::estimate_value`](crate::CaseResults::estimate_value) instead, which agrees with the ratios.
    pub fn estimate_metric(&self, metric: MetricName) -> Option<Estimate> {
        let value = match metric {
            _ if let Some(count) = self.get_event_count(metric) => count,
            _ if self.is_pooled(metric) => return self.estimate_percentile(metric),
            MAX => self.find_max_latency()?,
            MISSED => self.count_failures()?.to_fraction(),
            // If most trials were slow and had few operations, their median can exceed the pooled p90.
            P50 if self.is_pooled(P90)
                && let Some(p90) = self.estimate_percentile(P90)
                && self.estimate_median(P50)?.value > p90.value =>
            {
                return self.estimate_percentile(P50);
            }
            _ if self.find_metric(metric)?.direction == MetricDirection::Averaged => {
                self.compute_mean(metric)?
            }
            _ => return self.estimate_median(metric),
        };
        let interval = None;
        Some(Estimate { value, interval })
    }

    /// The value of [`estimate_metric`](Self::estimate_metric), without its interval.
    pub fn get_value(&self, metric: MetricName) -> Option<f64> {
        self.estimate_metric(metric).map(|estimate| estimate.value)
    }

    /// The median of the trials' values of `metric`.
    pub(crate) fn estimate_median(&self, metric: MetricName) -> Option<Estimate> {
        let values = self.list_round_values(metric).into_iter();
        Estimate::from_samples(values.map(|(_, value)| value).collect())
    }

    fn find_max_latency(&self) -> Option<f64> {
        let maxima = self
            .list_round_values(MAX)
            .into_iter()
            .map(|(_, latency)| latency);
        maxima.reduce(f64::max)
    }

    /// The failed and attempted operations, summed over all trials.
    pub(crate) fn count_failures(&self) -> Option<FailureCount> {
        let counts = self.rounds.values().filter_map(|result| result.failures);
        counts.clone().next().map(|_| counts.sum())
    }

    /// The failure counts of this cell and of `other`, for each paired round.
    pub(crate) fn pair_failures(&self, other: &Self) -> Vec<(FailureCount, FailureCount)> {
        self.rounds
            .iter()
            .filter(|(round, _)| self.is_paired_with(other, **round))
            .filter_map(|(round, result)| result.failures.zip(other.rounds[round].failures))
            .collect()
    }

    /// The mean over the trials that reported `metric`.
    pub(crate) fn compute_mean(&self, metric: MetricName) -> Option<f64> {
        let index = self.find_metric_index(metric)?;
        let values = self
            .rounds
            .values()
            .filter_map(|result| result.values[index]);
        let count = values.clone().count();
        (count > 0).then(|| values.sum::<f64>() / count as f64)
    }

    /// Whether this cell and `other` both have a result from the same attempt at `round`.
    pub(crate) fn is_paired_with(&self, other: &Self, round: usize) -> bool {
        let get_attempt = |cell: &Self| cell.rounds.get(&round).map(|result| result.attempt);
        get_attempt(self).is_some_and(|attempt| get_attempt(other) == Some(attempt))
    }

    /// The values of `metric` in this cell and in `other`, for each paired round.
    pub(crate) fn pair_values(&self, other: &Self, metric: MetricName) -> Vec<(f64, f64)> {
        self.pair_listed_values(other, |cell| cell.list_round_values(metric))
    }

    fn pair_listed_values(
        &self,
        other: &Self,
        list_values: impl Fn(&Self) -> Vec<(usize, f64)>,
    ) -> Vec<(f64, f64)> {
        let other_values = BTreeMap::from_iter(list_values(other));
        list_values(self)
            .into_iter()
            .filter(|&(round, _)| self.is_paired_with(other, round))
            .filter_map(|(round, value)| Some((value, *other_values.get(&round)?)))
            .collect()
    }
}
