//! The search for the highest request rate that meets a latency objective. Each trial runs its own
//! search, so capacity gets its confidence interval from the rounds like any other metric.

use anyhow::Result;
use runoff_workload::Objective;

use crate::{LoadReport, SATURATION_THRESHOLD};

/// The search ends when the ratio of the failing rate to the passing rate is at most this value.
const RESOLUTION_RATIO: f64 = 1.012;
/// The lowest rate to probe, relative to the closed-loop rate. Below it, the capacity is 0.
const MIN_RELATIVE_RATE: f64 = 1.0 / 40.0;
/// The highest rate to probe, relative to the closed-loop rate. Above it, the result is a lower
/// bound.
const MAX_RELATIVE_RATE: f64 = 4.0;
/// The first rate relative to the closed-loop rate, at a `dither` of 0.
const INITIAL_RELATIVE_RATE: f64 = 0.7;
/// What a `dither` of 1 adds to [`INITIAL_RELATIVE_RATE`].
const DITHER_RANGE: f64 = 0.1;
/// The factor by which the rate grows until a probe fails.
const GROWTH_FACTOR: f64 = 1.45;
/// A failed probe is repeated while the ratio of the failing rate to the passing rate exceeds this.
const MIN_RATIO_FOR_RETRY: f64 = 1.2;

/// The outcome of one period of load at a fixed rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeOutcome {
    /// The objective was met.
    Met,
    /// The server violated the objective.
    Violated,
    /// The objective was violated, but the generator or the mock backend was the bottleneck.
    Inconclusive,
}

impl ProbeOutcome {
    /// Evaluates `report` against `objective`. `server_busy_fraction` is the server's CPU
    /// utilisation in the same period.
    pub fn from_report(
        report: &LoadReport,
        objective: Objective,
        server_busy_fraction: f64,
    ) -> Self {
        let Objective {
            share: quantile,
            latency: max_latency,
        } = objective;
        let generator_delay = report.send_delays.compute_quantile(quantile)
            + report.backend_delays.compute_quantile(quantile);
        let is_generator_saturated = report.busy_fraction >= SATURATION_THRESHOLD
            && server_busy_fraction < SATURATION_THRESHOLD;
        let request_count = report.success_count + report.failure_count;
        let has_too_many_failures =
            report.failure_count as f64 > (1.0 - quantile) * request_count as f64;
        let measured_latency = report.latencies.compute_quantile(quantile);
        if report.success_count > 0 && !has_too_many_failures && measured_latency <= max_latency {
            Self::Met
        } else if is_generator_saturated
            || (!has_too_many_failures
                && measured_latency.saturating_sub(generator_delay) <= max_latency / 2)
        {
            Self::Inconclusive
        } else {
            Self::Violated
        }
    }
}

/// The result of a capacity search.
#[derive(Debug, PartialEq)]
pub struct CapacityEstimate {
    /// The highest rate that met the objective, in requests per second, or 0 if none did.
    pub rate: f64,
    /// Whether `rate` is only a lower bound of the capacity.
    pub is_lower_bound: bool,
}

/// Brackets the capacity, starting from `closed_loop_rate`, and then bisects the bracket. `dither`,
/// from 0 to 1, shifts every rate, so that two subjects do not tie by probing the same rates.
pub fn search_capacity(
    closed_loop_rate: f64,
    dither: f64,
    mut probe_rate: impl FnMut(f64) -> Result<ProbeOutcome>,
) -> Result<CapacityEstimate> {
    let mut passing_rate = 0.0;
    let mut failing_rate = f64::INFINITY;
    let mut is_lower_bound = true;
    let mut rate = closed_loop_rate * (INITIAL_RELATIVE_RATE + DITHER_RANGE * dither);
    while failing_rate > passing_rate * RESOLUTION_RATIO
        && (MIN_RELATIVE_RATE..MAX_RELATIVE_RATE).contains(&(rate / closed_loop_rate))
    {
        // An external stall can fail a probe that the server would pass, but never the reverse. The
        // early probes affect the result the most, so they are retried once.
        let mut outcome = probe_rate(rate)?;
        if outcome != ProbeOutcome::Met && failing_rate > passing_rate * MIN_RATIO_FOR_RETRY {
            outcome = probe_rate(rate)?;
        }
        match outcome {
            ProbeOutcome::Met => passing_rate = rate,
            _ => {
                failing_rate = rate;
                is_lower_bound = outcome == ProbeOutcome::Inconclusive;
            }
        }
        rate = match (passing_rate > 0.0, failing_rate.is_finite()) {
            (true, true) => (passing_rate * failing_rate).sqrt(),
            (true, false) => passing_rate * GROWTH_FACTOR,
            (false, _) => failing_rate / 2.0,
        };
    }
    Ok(CapacityEstimate {
        rate: passing_rate,
        is_lower_bound,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn simulate_search(
        capacity: f64,
        dither: f64,
        outcome_above_capacity: ProbeOutcome,
    ) -> CapacityEstimate {
        search_capacity(1000.0, dither, |rate| {
            Ok(if rate <= capacity {
                ProbeOutcome::Met
            } else {
                outcome_above_capacity
            })
        })
        .unwrap()
    }

    #[test]
    fn brackets_capacity_across_search_range() {
        for (capacity, dither) in (60..3000)
            .step_by(7)
            .zip([0.0, 0.3, 0.99].into_iter().cycle())
        {
            let capacity = f64::from(capacity);
            let estimate = simulate_search(capacity, dither, ProbeOutcome::Violated);
            assert!(estimate.rate <= capacity, "{capacity}: {estimate:?}");
            assert!(
                estimate.is_lower_bound || capacity < estimate.rate * RESOLUTION_RATIO,
                "{capacity}: {estimate:?}"
            );
            assert!(
                capacity > 2000.0 || !estimate.is_lower_bound,
                "{capacity}: {estimate:?}"
            );
        }
    }

    #[test]
    fn avoids_ties_through_resolution_and_dither() {
        assert!(
            simulate_search(848.0, 0.5, ProbeOutcome::Violated).rate
                / simulate_search(800.0, 0.5, ProbeOutcome::Violated).rate
                > 1.047
        );
        assert_ne!(
            simulate_search(800.0, 0.2, ProbeOutcome::Violated),
            simulate_search(800.0, 0.6, ProbeOutcome::Violated)
        );
    }

    #[test]
    fn returns_lower_bound_if_inconclusive_and_zero_if_no_rate_passes() {
        assert!(simulate_search(500.0, 0.5, ProbeOutcome::Inconclusive).is_lower_bound);
        assert_eq!(
            simulate_search(1.0, 0.5, ProbeOutcome::Violated),
            CapacityEstimate {
                rate: 0.0,
                is_lower_bound: false
            }
        );
    }
}
