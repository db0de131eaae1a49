//! Finds a recurring stall in the longest latencies of a server's consecutive load periods. The machine
//! also stalls, so a stall counts only if it recurs, and a short one only if it recurs regularly. The
//! thresholds are runoff's own heuristic.

use itertools::Itertools;

/// A stall that recurs within this time is found.
pub const OBSERVATION_SECONDS: f64 = 2.2;

/// A stall exceeds the longest latency of the median period by this time, and by this factor.
const MIN_STALL_SECONDS: f64 = 0.004;
const MIN_STALL_FACTOR: f64 = 3.0;
/// A stall that takes less than this fraction of its period cannot affect p99.
const MIN_TIME_FRACTION: f64 = 0.01;
/// A stall of at least this duration needs `MIN_STALL_COUNT` occurrences at any intervals. A shorter one
/// needs one more, at intervals that agree within `MAX_INTERVAL_RATIO`.
const LONG_STALL_SECONDS: f64 = 0.02;
const MIN_STALL_COUNT: usize = 3;
const MAX_INTERVAL_RATIO: f64 = 1.4;

/// The longest latency of one period of load.
#[derive(Clone, Copy, Debug)]
pub struct LatencyPeak {
    /// The server's age at the end of the period.
    pub age_seconds: f64,
    pub latency_seconds: f64,
}

/// What the periods so far show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StallEvidence {
    None,
    /// There was a stall, and its next occurrence would come before this age.
    Pending {
        until_age_seconds: f64,
    },
    Recurring {
        period_seconds: f64,
        duration_seconds: f64,
    },
}

/// The longest latency of the median period in `peaks`, or 0 if there are none.
pub fn compute_typical_peak(peaks: &[LatencyPeak]) -> f64 {
    let latencies = peaks.iter().map(|peak| peak.latency_seconds);
    latencies
        .sorted_by(f64::total_cmp)
        .nth(peaks.len() / 2)
        .unwrap_or(0.0)
}

/// Evaluates `peaks`, which are in chronological order. The longest stalls are tried first, so that one
/// stall of the machine does not hide a shorter one of the server.
pub fn detect_stall(peaks: &[LatencyPeak]) -> StallEvidence {
    let typical_seconds = compute_typical_peak(peaks);
    let threshold_seconds =
        (typical_seconds + MIN_STALL_SECONDS).max(typical_seconds * MIN_STALL_FACTOR);
    let stalls = merge_stalls(
        peaks
            .iter()
            .filter(|peak| peak.latency_seconds >= threshold_seconds),
    );
    let durations = stalls
        .iter()
        .map(|stall| stall.latency_seconds)
        .sorted_by(f64::total_cmp);
    let mut until_age_seconds: f64 = 0.0;
    for duration_seconds in durations.rev() {
        let similar_ages = (stalls.iter())
            .filter(|stall| (0.5..=1.0).contains(&(stall.latency_seconds / duration_seconds)))
            .map(|stall| stall.age_seconds)
            .collect_vec();
        let intervals = (similar_ages
            .array_windows()
            .map(|[earlier, later]| later - earlier))
        .sorted_by(f64::total_cmp)
        .collect_vec();
        let max_period_seconds =
            (duration_seconds / MIN_TIME_FRACTION).min(OBSERVATION_SECONDS + duration_seconds);
        let is_long = duration_seconds >= LONG_STALL_SECONDS;
        if similar_ages.len() >= MIN_STALL_COUNT + usize::from(!is_long) {
            let period_seconds = intervals[intervals.len() / 2];
            let regular_range =
                period_seconds / MAX_INTERVAL_RATIO..period_seconds * MAX_INTERVAL_RATIO;
            let regular_count = intervals
                .iter()
                .filter(|interval| regular_range.contains(interval))
                .count();
            let is_regular =
                regular_count >= MIN_STALL_COUNT && 4 * regular_count >= 3 * intervals.len();
            if period_seconds <= max_period_seconds && (is_long || is_regular) {
                return StallEvidence::Recurring {
                    period_seconds,
                    duration_seconds,
                };
            }
        } else if intervals
            .iter()
            .all(|&interval| interval <= max_period_seconds)
            && similar_ages[0] - peaks[0].age_seconds <= max_period_seconds
        {
            until_age_seconds =
                until_age_seconds.max(similar_ages[similar_ages.len() - 1] + max_period_seconds);
        }
    }
    match peaks.last() {
        Some(latest) if latest.age_seconds < until_age_seconds => {
            StallEvidence::Pending { until_age_seconds }
        }
        _ => StallEvidence::None,
    }
}

/// Merges each peak into the previous one if the latter's stall, or its backlog, could have caused it.
fn merge_stalls<'a>(peaks: impl Iterator<Item = &'a LatencyPeak>) -> Vec<LatencyPeak> {
    let mut stalls: Vec<LatencyPeak> = Vec::new();
    for &peak in peaks {
        match stalls.last_mut() {
            Some(previous)
                if peak.age_seconds - previous.age_seconds
                    < previous.latency_seconds.max(peak.latency_seconds) =>
            {
                previous.latency_seconds = previous.latency_seconds.max(peak.latency_seconds);
            }
            _ => stalls.push(peak),
        }
    }
    stalls
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD_SECONDS: f64 = 0.05;

    /// Periods up to `end_seconds`, with a stall in each period that ends at one of `stalls`' ages.
    fn create_peaks(end_seconds: f64, stalls: &[(f64, f64)]) -> Vec<LatencyPeak> {
        let ages = (1..=(end_seconds / PERIOD_SECONDS).round() as u32)
            .map(|index| f64::from(index) * PERIOD_SECONDS);
        let create_peak = |age_seconds: f64| {
            let stall = stalls
                .iter()
                .find(|(age, _)| (age - age_seconds).abs() < PERIOD_SECONDS / 2.0);
            LatencyPeak {
                age_seconds,
                latency_seconds: stall.map_or(0.0005, |&(_, duration)| duration),
            }
        };
        ages.map(create_peak).collect()
    }

    fn find_period(peaks: &[LatencyPeak]) -> Option<f64> {
        match detect_stall(peaks) {
            StallEvidence::Recurring { period_seconds, .. } => {
                Some((period_seconds * 100.0).round() / 100.0)
            }
            StallEvidence::None | StallEvidence::Pending { .. } => None,
        }
    }

    #[test]
    fn finds_period_of_long_stall_beside_longer_stall_of_machine() {
        let peaks = create_peaks(2.2, &[(0.7, 0.1), (1.0, 0.25), (1.4, 0.09), (2.1, 0.1)]);
        assert_eq!(find_period(&peaks), Some(0.7));
    }

    #[test]
    fn waits_for_recurrence_and_then_dismisses_single_stall() {
        let stalls = [(2.0, 0.1)];
        assert!(matches!(
            detect_stall(&create_peaks(2.2, &stalls)),
            StallEvidence::Pending { .. }
        ));
        assert_eq!(
            detect_stall(&create_peaks(4.4, &stalls)),
            StallEvidence::None
        );
        assert_eq!(
            find_period(&create_peaks(6.0, &[(2.0, 0.1), (4.0, 0.1), (6.0, 0.1)])),
            Some(2.0)
        );
    }

    #[test]
    fn requires_regular_intervals_of_short_stall() {
        let regular = [0.5, 1.0, 1.5, 2.0].map(|age| (age, 0.01));
        assert_eq!(find_period(&create_peaks(2.2, &regular)), Some(0.5));
        let irregular = [0.2, 0.3, 1.1, 1.4, 2.1].map(|age| (age, 0.01));
        assert_eq!(
            detect_stall(&create_peaks(2.2, &irregular)),
            StallEvidence::None
        );
    }

    #[test]
    fn ignores_stall_that_is_too_rare_to_affect_p99() {
        let stalls = [1.0, 2.0, 3.0, 4.0].map(|age| (age, 0.005));
        assert_eq!(
            detect_stall(&create_peaks(4.0, &stalls)),
            StallEvidence::None
        );
    }
}
