//! A server that the pilot observes, with the longest latency of each period of its load.

use std::time::{Duration, Instant};

use anyhow::Result;
use runoff_load::{FailureKind, LoadPhase, LoadReport};
use runoff_results::TrialDesign;
use runoff_workload::{Pace, Traffic};

use super::TrialProcess;
use super::design::{LatencyProfile, compute_lead_in, fit_latencies};
use super::interference::InterferenceProbe;
use super::period::offer_load;
use super::stall_detection::{LatencyPeak, compute_typical_peak};

/// The minimum duration and request count of a period, for a server that is watched alone.
const MIN_PERIOD_SECONDS: f64 = 0.05;
const MIN_REQUESTS_PER_PERIOD: f64 = 20.0;

/// In a period with this many requests, the slowest one is beyond p99.
const MIN_REQUESTS_FOR_OUTLIER: u64 = 100;
/// A latency profile is taken from at least this many slices.
const MIN_PROFILE_SLICE_COUNT: u64 = 3;
/// A profile that needs longer slices is confirmed for this long, which outlasts most slow periods of a host.
const PROFILE_CONFIRMATION_TIME: Duration = Duration::from_millis(300);

/// One server under observation.
pub struct WatchedServer {
    /// The index of its participant.
    pub index: usize,
    pub process: TrialProcess,
    probe: InterferenceProbe,
    start_time: Instant,
    pub load_seconds: f64,
    pub peaks: Vec<LatencyPeak>,
    /// Whether the latest period ended without a response, as it does in the middle of a stall.
    pub has_unanswered_request: bool,
}

/// Returns the duration of one period of a server that is watched or warmed up alone.
pub fn compute_period_duration(traffic: &Traffic) -> Duration {
    Duration::from_secs_f64(match traffic.pace {
        Pace::Rate(rate) => MIN_PERIOD_SECONDS.max(MIN_REQUESTS_PER_PERIOD / rate),
        Pace::FlatOut => MIN_PERIOD_SECONDS,
    })
}

/// Whether a request of `report` got no response.
fn has_timeout(report: &LoadReport) -> bool {
    (report.failures_by_kind.iter()).any(|(failure, _)| {
        matches!(
            failure.kind,
            FailureKind::Timeout | FailureKind::DatagramLost
        )
    })
}

/// The latency that shows a stall in `report`. A stall delays many requests, so a single slow one among many is
/// ignored. A large download that TCP paces is such a request.
fn find_peak_latency(report: &LoadReport, traffic: &Traffic) -> Duration {
    let request_count = report.latencies.count();
    let is_single_stream = traffic.pace == Pace::FlatOut && traffic.connections == 1;
    if request_count < MIN_REQUESTS_FOR_OUTLIER || is_single_stream {
        return report.longest_latency;
    }
    let second_longest = (report.latencies).compute_quantile(1.0 - 1.5 / request_count as f64);
    second_longest.min(report.longest_latency)
}

impl WatchedServer {
    pub fn new(index: usize, process: TrialProcess, probe: InterferenceProbe) -> Self {
        Self {
            index,
            process,
            probe,
            start_time: Instant::now(),
            load_seconds: 0.0,
            peaks: Vec::new(),
            has_unanswered_request: false,
        }
    }

    pub fn get_age_seconds(&self) -> f64 {
        self.start_time.elapsed().as_secs_f64()
    }

    /// The time since the end of the warm-up, from which stalls count.
    pub fn get_watched_seconds(&self) -> f64 {
        self.peaks
            .first()
            .map_or(0.0, |first| self.get_age_seconds() - first.age_seconds)
    }

    pub fn run_period(&mut self, traffic: &Traffic, duration: Duration) -> Result<LoadReport> {
        let seed = self.peaks.len() as u64;
        let (report, interference) = self.probe.observe_slice(|| {
            offer_load(
                &mut self.process,
                LoadPhase::WarmUp,
                traffic.pace,
                duration,
                seed,
            )
        })?;
        self.load_seconds += report.elapsed.as_secs_f64();
        self.has_unanswered_request = has_timeout(&report);
        // Neither the generator's own delay nor lost CPU time is a stall of the server.
        let machine_delay = (report.send_delays.compute_quantile(1.0))
            .max(interference.steal_time + interference.preempted_time);
        self.peaks.push(LatencyPeak {
            age_seconds: self.get_age_seconds(),
            latency_seconds: find_peak_latency(&report, traffic)
                .saturating_sub(machine_delay)
                .as_secs_f64(),
        });
        Ok(report)
    }

    /// Offers load for `duration`, in which stalls do not count.
    pub fn run_warm_up(&mut self, traffic: &Traffic, duration: Duration) -> Result<()> {
        while self.load_seconds < duration.as_secs_f64() {
            self.run_period(traffic, compute_period_duration(traffic))?;
        }
        self.peaks.clear();
        Ok(())
    }

    /// Measures the latencies in slices of `design`. Returns `None` if a request times out, because every
    /// slice would then wait for the whole grace period.
    pub fn measure_profile(
        &mut self,
        traffic: &Traffic,
        design: &TrialDesign,
    ) -> Result<Option<LatencyProfile>> {
        let lead_in = compute_lead_in(design, traffic);
        let duration = lead_in + Duration::from_secs_f64(design.slice_seconds);
        let mut profile = LatencyProfile {
            median_seconds: f64::MAX,
            longest_seconds: compute_typical_peak(&self.peaks),
            drain_seconds: if traffic.pace == Pace::FlatOut {
                0.0
            } else {
                f64::MAX
            },
        };
        let start_time = Instant::now();
        for slice_index in 0.. {
            // Further slices cannot lower the longest latency.
            let measured_profile = LatencyProfile {
                longest_seconds: 0.0,
                ..profile
            };
            if slice_index >= MIN_PROFILE_SLICE_COUNT
                && (start_time.elapsed() > PROFILE_CONFIRMATION_TIME
                    || !fit_latencies(&mut design.clone(), measured_profile))
            {
                break;
            }
            let phase = LoadPhase::Measurement { lead_in };
            let report = offer_load(
                &mut self.process,
                phase,
                traffic.pace,
                duration,
                slice_index,
            )?;
            if has_timeout(&report) {
                return Ok(None);
            }
            // The machine can only add to a latency, so the lowest value of the slices is the server's own.
            let median_seconds = report.compute_median_response_time().as_secs_f64();
            let drain_seconds =
                duration.as_secs_f64() * (1.0 / report.compute_pace_fraction(duration) - 1.0);
            profile.median_seconds = profile.median_seconds.min(median_seconds);
            profile.drain_seconds = profile.drain_seconds.min(drain_seconds);
        }
        Ok(Some(profile))
    }
}

#[cfg(test)]
mod tests {
    use runoff_workload::Protocol;

    use super::*;

    #[test]
    fn needs_two_slow_requests_among_many() {
        let traffic = Traffic {
            protocol: Protocol::Http,
            pace: Pace::Rate(1.0),
            connections: 1,
            hot: 0,
            idle: 0,
            duration: Duration::ZERO,
            objective: None,
            deadline: None,
        };
        let find_peak_ms = |fast_count, slow_count| {
            let report = LoadReport {
                latencies: vec![(1000, fast_count), (40_000_000, slow_count)].into(),
                longest_latency: Duration::from_millis(40),
                ..LoadReport::default()
            };
            find_peak_latency(&report, &traffic).as_millis()
        };
        assert_eq!(
            [
                find_peak_ms(200, 1),
                find_peak_ms(200, 2),
                find_peak_ms(20, 1)
            ],
            [0, 40, 40]
        );
    }
}
