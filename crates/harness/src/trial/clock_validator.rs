//! Validates the times that a child reports against the harness's clocks. A child times itself, to exclude
//! the pipes from its samples, so a wrong time unit would otherwise decide a comparison.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::unistd::Pid;
use runoff_protocol::os::{list_cpus, list_isolated_cpus, read_cpu_time};
use runoff_protocol::{Counter, Sample, TrialRequest};

/// The factor by which a reported time may exceed the harness's, because clocks and histograms are coarse.
const MAX_EXCESS_FACTOR: f64 = 1.01;
/// An additional tolerance for a reported CPU time.
const CPU_TIME_TOLERANCE: Duration = Duration::from_millis(20);

/// The maximum number of CPUs that a child can use.
static CPU_COUNT: LazyLock<u32> = LazyLock::new(|| {
    (list_cpus().map_or(1, |cpus| cpus.len()) + list_isolated_cpus().len()) as u32
});

/// The clocks at the moment when a request was sent.
#[derive(Clone, Copy)]
struct RequestStart {
    time: Instant,
    child_cpu_time: Option<Duration>,
}

/// The harness's own measurements of the requests to one child.
pub struct ClockValidator {
    child_pid: Pid,
    spawn_time: Instant,
    latest_request: RequestStart,
    /// A server's counters cover the interval from this request to `latest_request`.
    previous_request: RequestStart,
    /// The time from the latest request to its response.
    pub round_trip_time: Duration,
    /// The child's CPU time at its latest response.
    response_cpu_time: Option<Duration>,
}

impl ClockValidator {
    pub fn new(child_pid: Pid, spawn_time: Instant) -> Self {
        let start = RequestStart {
            time: spawn_time,
            child_cpu_time: None,
        };
        Self {
            child_pid,
            spawn_time,
            latest_request: start,
            previous_request: start,
            round_trip_time: Duration::ZERO,
            response_cpu_time: None,
        }
    }

    /// Calls `send_request`, which must send `request`. Fails if the sample reports more time than has elapsed.
    pub fn validate_request(
        &mut self,
        request: &TrialRequest,
        send_request: impl FnOnce() -> Result<Sample>,
    ) -> Result<Sample> {
        let child_cpu_time = read_cpu_time(self.child_pid);
        self.previous_request = self.latest_request;
        self.latest_request = RequestStart {
            time: Instant::now(),
            child_cpu_time,
        };
        let sample = send_request()?;
        self.round_trip_time = self.latest_request.time.elapsed();
        self.response_cpu_time = read_cpu_time(self.child_pid);
        let child_age = self.spawn_time.elapsed();
        let (max_elapsed, counter_interval) = match request {
            TrialRequest::Startup => (child_age, child_age),
            _ => (self.round_trip_time, self.previous_request.time.elapsed()),
        };
        let cpu_ns = sample.get_counter(Counter::CpuNs).unwrap_or(0.0);
        let max_latency_ns = sample.latencies.compute_quantile(1.0).as_nanos() as f64;
        check_reported_time("elapsed_ns", sample.elapsed_ns as f64, max_elapsed)?;
        check_reported_time(
            Counter::CpuNs.as_str(),
            cpu_ns,
            counter_interval * *CPU_COUNT + CPU_TIME_TOLERANCE,
        )?;
        check_reported_time("a latency", max_latency_ns, child_age)?;
        Ok(sample)
    }

    /// Returns the time that `sample` reports as a fraction of the harness's measurement: the smaller of the
    /// fractions for wall-clock time and CPU time. `overhead` is the allowance for reading `request` and responding.
    pub fn compute_reported_fraction(
        &self,
        request: &TrialRequest,
        sample: &Sample,
        overhead: Duration,
    ) -> f64 {
        let compute_fraction = |reported_ns: f64, measured: Duration| {
            (reported_ns / measured.saturating_sub(overhead).as_nanos() as f64).min(1.0)
        };
        let (elapsed_fraction, start) = match request {
            TrialRequest::Run { .. } => (
                compute_fraction(sample.elapsed_ns as f64, self.round_trip_time),
                self.latest_request,
            ),
            TrialRequest::Mark => (1.0, self.previous_request),
            // These requests take far longer than their timed part.
            TrialRequest::Hold | TrialRequest::Trace | TrialRequest::Startup => return 1.0,
        };
        let reported_cpu_ns = sample
            .get_counter(Counter::CpuNs)
            .filter(|&cpu_ns| cpu_ns > 0.0);
        match (
            reported_cpu_ns,
            start.child_cpu_time,
            self.response_cpu_time,
        ) {
            (Some(cpu_ns), Some(before), Some(after)) => {
                elapsed_fraction.min(compute_fraction(cpu_ns, after.saturating_sub(before)))
            }
            _ => elapsed_fraction,
        }
    }
}

fn check_reported_time(name: &str, reported_ns: f64, limit: Duration) -> Result<()> {
    ensure!(
        (0.0..=limit.as_nanos() as f64 * MAX_EXCESS_FACTOR).contains(&reported_ns),
        "it reported {reported_ns} for {name}, and by runoff's clock that can be {limit:.1?} at most; times are in nanoseconds"
    );
    Ok(())
}
