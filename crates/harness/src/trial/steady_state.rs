//! Finds the end of an external server's warm-up in a series of load periods. JIT compilation, caches and
//! heap growth can take seconds.

use itertools::Itertools;

/// The factor by which a steady server's median CPU time per response may differ from its final level.
const CPU_TOLERANCE: f64 = 1.08;
/// The corresponding factor for the median latency.
const LATENCY_TOLERANCE: f64 = 1.25;
/// The corresponding factor for the mean CPU time per response over many periods.
const MEAN_CPU_TOLERANCE: f64 = 1.15;
/// The initial deviation, in tolerances, above which noise of the machine cannot explain a warm-up.
const CONCLUSIVE_DEVIATION: f64 = 6.0;
/// The number of consecutive periods whose median is compared with the final level.
const WINDOW_LENGTH: usize = 3;

/// The result of observing one server process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WarmUpEstimate {
    /// The number of periods before the server reached its final level.
    pub period_count: usize,
    /// Whether the first periods were too far from that level for noise of the machine to explain it.
    pub is_conclusive: bool,
}

/// The metrics of one warm-up period.
pub struct PeriodMetrics {
    pub cpu_ns_per_response: f64,
    pub median_latency_seconds: f64,
}

/// Returns the larger of the log ratios between the medians of `first` and `second`, for CPU time and for
/// latency, each in units of its tolerance.
fn compute_deviation(first: &[PeriodMetrics], second: &[PeriodMetrics]) -> f64 {
    let compare_medians = |get_metric: fn(&PeriodMetrics) -> f64, tolerance: f64| {
        let compute_median = |periods: &[PeriodMetrics]| {
            let values = periods.iter().map(|period| get_metric(period).max(1e-9));
            values
                .sorted_by(f64::total_cmp)
                .nth(periods.len() / 2)
                .unwrap_or(1.0)
        };
        (compute_median(first) / compute_median(second)).ln().abs() / tolerance.ln()
    };
    let cpu_deviation = compare_medians(|period| period.cpu_ns_per_response, CPU_TOLERANCE);
    cpu_deviation.max(compare_medians(
        |period| period.median_latency_seconds,
        LATENCY_TOLERANCE,
    ))
}

fn compute_mean_cpu_ns(periods: &[PeriodMetrics]) -> f64 {
    periods
        .iter()
        .map(|period| period.cpu_ns_per_response)
        .sum::<f64>()
        / periods.len() as f64
}

/// Finds the first of `periods` that is at the level of their second half. Returns `None` if that half is
/// not steady itself.
pub fn detect_steady_state(periods: &[PeriodMetrics]) -> Option<WarmUpEstimate> {
    let second_half = periods
        .get(periods.len() / 2..)
        .filter(|half| half.len() >= WINDOW_LENGTH)?;
    let (third_quarter, last_quarter) = second_half.split_at(second_half.len() / 2);
    // A JIT compiler works in bursts, and the gap between two must not count as the steady state. A median
    // hides the bursts, so the mean is checked too.
    let is_between_bursts = |index: usize| {
        let following = &periods[index..periods.len().min(index + 1 + index / 2)];
        index > 0
            && compute_mean_cpu_ns(following)
                > MEAN_CPU_TOLERANCE * compute_mean_cpu_ns(second_half)
    };
    let period_count = periods
        .windows(WINDOW_LENGTH)
        .positions(|window| compute_deviation(window, second_half) <= 1.0)
        .find(|&index| !is_between_bursts(index))?;
    let is_conclusive =
        compute_deviation(&periods[..WINDOW_LENGTH], second_half) > CONCLUSIVE_DEVIATION;
    (compute_deviation(third_quarter, last_quarter) <= 1.0).then_some(WarmUpEstimate {
        period_count,
        is_conclusive,
    })
}

/// Whether noise of the machine could explain any difference between the first `periods` and the later ones.
pub fn is_start_within_noise(periods: &[PeriodMetrics]) -> bool {
    let Some(last_index) = periods.len().checked_sub(WINDOW_LENGTH) else {
        return false;
    };
    [&periods[periods.len() / 2..], &periods[last_index..]]
        .into_iter()
        .all(|later| compute_deviation(&periods[..WINDOW_LENGTH], later) <= CONCLUSIVE_DEVIATION)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attributes_only_small_changes_since_start_to_noise() {
        let is_noise = |slow_count: usize, slow_cpu_ns: f64| {
            let periods = (0..20).map(|index| PeriodMetrics {
                cpu_ns_per_response: if index < slow_count {
                    slow_cpu_ns
                } else {
                    10.0
                },
                median_latency_seconds: 1.0,
            });
            is_start_within_noise(&periods.collect_vec())
        };
        assert!(is_noise(8, 14.0) && is_noise(17, 7.0));
        assert!(!is_noise(4, 30.0) && !is_noise(17, 30.0));
    }

    /// Runs the detector on 60 periods, whose metrics are functions of the period's index.
    fn detect_in_series(
        get_cpu_ns: fn(usize) -> f64,
        get_latency_seconds: fn(usize) -> f64,
    ) -> Option<WarmUpEstimate> {
        let periods = (0..60).map(|index| PeriodMetrics {
            cpu_ns_per_response: get_cpu_ns(index),
            median_latency_seconds: get_latency_seconds(index),
        });
        detect_steady_state(&periods.collect_vec())
    }

    #[test]
    fn detects_plateaus_and_trends_but_ignores_outliers() {
        let detect_in_cpu_series = |get_cpu_ns| detect_in_series(get_cpu_ns, |_| 1.0);
        let create_estimate = |period_count, is_conclusive| {
            Some(WarmUpEstimate {
                period_count,
                is_conclusive,
            })
        };

        let outliers = detect_in_cpu_series(|index| if index % 7 == 0 { 30.0 } else { 10.0 });
        assert_eq!(outliers, create_estimate(0, false));
        let plateau = detect_in_cpu_series(|index| if index < 15 { 30.0 } else { 10.0 });
        assert_eq!(plateau, create_estimate(15, true));
        let two_bursts = detect_in_cpu_series(|index| match index {
            0..12 | 15..19 => 30.0,
            _ => 10.0,
        });
        assert_eq!(two_bursts, create_estimate(19, true));
        let small_step = detect_in_cpu_series(|index| if index < 15 { 8.0 } else { 10.0 });
        assert_eq!(small_step, create_estimate(14, false));
        let trend = detect_in_cpu_series(|index| 100.0 - index as f64);
        assert_eq!(trend, None);
        let slow_responses = detect_in_series(|_| 1.0, |index| if index < 9 { 9.0 } else { 1.0 });
        assert_eq!(slow_responses, create_estimate(8, true));
    }
}
