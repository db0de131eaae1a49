//! Censored values: measurements that only bound the true value, because something other than the
//! subject limited them. A censored value can prove a difference, but never a tie, and never a
//! difference that a value beyond the bound could reverse.

use serde::{Deserialize, Serialize};
use strum::Display;

use crate::metric::{
    CAPACITY, CAPPED, GENERATOR_BUSY, GOODPUT, MAX, MISSED, NO_GOODPUT, PERCENTILES, SYSCALLS,
    THROUGHPUT, TIME_PER_OP, WAITING,
};
use crate::{Metric, MetricName};

/// A capacity or a goodput is censored if it is a bound in at least this fraction of the trials.
const MIN_CAPPED_FRACTION: f64 = 0.5;

/// A closed-loop generator that is busy for at least this fraction of its time may be the bottleneck.
const SATURATED_GENERATOR_BUSY: f64 = 0.99;

/// A system call count is censored if at least this fraction of the calls waits for an event.
const MIN_WAITING_CALL_FRACTION: f64 = 0.05;

/// Where the true value lies relative to the measured value. It displays as the `bound` column of
/// `summary.csv`.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CensoringDirection {
    /// The true value may be higher.
    AtLeast,
    /// The true value may be lower.
    AtMost,
}

/// Why a value is censored.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
pub enum CensoringCause {
    /// The load generator or the mock backend saturated before the subject.
    #[serde(rename = "generator-limited")]
    #[strum(to_string = "generator-limited")]
    GeneratorLimited,
    /// Operations ran only after their trial had ended.
    #[serde(rename = "starved")]
    #[strum(to_string = "starved")]
    Starved,
    /// No response arrived within the deadline, so the goodput is below one response for each trial.
    #[serde(rename = "none in time")]
    #[strum(to_string = "none in time")]
    NoGoodput,
    /// The overhead of counting system calls changed their number.
    #[serde(rename = "slowed by counting")]
    #[strum(to_string = "slowed by counting")]
    SlowedByCounting,
}

/// A rule that marks one metric of a cell as censored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Censoring {
    /// The name of the censored metric.
    pub metric: MetricName,
    /// Where the true value lies.
    #[serde(rename = "side")]
    pub direction: CensoringDirection,
    /// The name of the metric that is compared with `threshold`.
    #[serde(rename = "when")]
    pub trigger_metric: MetricName,
    /// The rule applies if the cell's value of `trigger_metric` is at least this.
    #[serde(rename = "from")]
    pub threshold: f64,
    /// Why the value is censored.
    #[serde(rename = "state")]
    pub cause: CensoringCause,
}

impl Censoring {
    /// The rules for a capacity search, which ends early if the generator or the backend saturates.
    pub fn create_capacity_rules() -> Vec<Self> {
        vec![Self {
            metric: CAPACITY,
            direction: CensoringDirection::AtLeast,
            trigger_metric: CAPPED,
            threshold: MIN_CAPPED_FRACTION,
            cause: CensoringCause::GeneratorLimited,
        }]
    }

    /// The rules for closed-loop load. A generator that never waits for the server may be the
    /// bottleneck.
    pub fn create_closed_loop_rules() -> Vec<Self> {
        let create_rule = |metric: MetricName, direction| Self {
            metric,
            direction,
            trigger_metric: GENERATOR_BUSY,
            threshold: SATURATED_GENERATOR_BUSY,
            cause: CensoringCause::GeneratorLimited,
        };
        vec![
            create_rule(THROUGHPUT, CensoringDirection::AtLeast),
            create_rule(TIME_PER_OP, CensoringDirection::AtMost),
            create_rule(GOODPUT, CensoringDirection::AtLeast),
        ]
    }

    /// The rule for a server that met no deadline. A goodput of zero would have no ratio.
    pub fn create_goodput_rule() -> Self {
        Self {
            metric: GOODPUT,
            direction: CensoringDirection::AtMost,
            trigger_metric: NO_GOODPUT,
            threshold: MIN_CAPPED_FRACTION,
            cause: CensoringCause::NoGoodput,
        }
    }

    /// The rule for system call counts. Counting slows every call, so more events accumulate between
    /// two waits, and there are fewer waiting calls.
    pub fn create_syscall_rule() -> Self {
        Self {
            metric: SYSCALLS,
            direction: CensoringDirection::AtLeast,
            trigger_metric: WAITING,
            threshold: MIN_WAITING_CALL_FRACTION,
            cause: CensoringCause::SlowedByCounting,
        }
    }

    /// The rules for starvation. A starved operation runs only after its trial, so its latency is the
    /// trial's duration. This censors each percentile whose tail fraction is at most the starved
    /// fraction.
    pub fn create_starvation_rules() -> Vec<Self> {
        PERCENTILES
            .into_iter()
            .map(|percentile| (percentile.name, 1.0 / percentile.tail_denominator as f64))
            .chain([(MAX, f64::MIN_POSITIVE)])
            .map(|(name, tail_fraction)| Self {
                metric: name,
                direction: CensoringDirection::AtLeast,
                trigger_metric: MISSED,
                threshold: tail_fraction,
                cause: CensoringCause::Starved,
            })
            .collect()
    }

    /// Whether the true value of `metric` can be better than the measured one. If not, it can be worse.
    pub(crate) fn can_be_better(&self, metric: &Metric) -> bool {
        (self.direction == CensoringDirection::AtLeast) == metric.is_higher_better()
    }
}
