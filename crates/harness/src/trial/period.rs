//! One measured period of load on a server, with the server's counters read before and after it. It is
//! continuous, or consists of slices between which other servers have their turns.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use log::debug;

use runoff_load::{
    FailureKind, GeneratorRequest, LoadPhase, LoadReport, RequestFailure, SensitiveError,
};
use runoff_protocol::{Counter, Sample};
use runoff_results::metric::{
    ACHIEVED, DRIFT, GENERATOR_BUSY, GOODPUT, MISSED, NO_GOODPUT, REPEATED_SLICES, RESPONSE_SIZE,
    SEND_DELAY, SERVER_BUSY, UNSERVED_CONNECTIONS,
};
use runoff_workload::{Pace, Primary, Traffic};

use super::TrialProcess;
use super::design::{Ramp, plan_ramp};
use super::interference::RepeatPolicy;
use super::metric_table::scale_totals;
use super::trial_metrics::TrialMetrics;
use crate::JobInstance;

/// The p99 send delay above which a trial counts as disturbed.
const MAX_SEND_DELAY: Duration = Duration::from_millis(1);

pub struct LoadPeriod {
    pace: Pace,
    /// The reports of the slices, until the period is finished.
    slices: Vec<LoadReport>,
    /// At a fixed rate, the reports of the slices that were repeated, without their latencies.
    replaced_slices: Vec<LoadReport>,
    repeat_count: u32,
    /// For each slice at a fixed rate, its planned duration as a fraction of the time that it took.
    pace_fractions: Vec<f64>,

    /// The number of responses in the ramps, and in the replaced slices of a closed loop.
    uncounted_response_count: u64,
    /// The server's CPU clock at the start, and by how much it advanced during the slices.
    start_cpu_time: Duration,
    slice_cpu_time: Duration,
    server_usage: Sample,
    /// The sum of all slices, once the period is finished.
    pub report: LoadReport,
}

/// Offers load for `duration`, and returns the generator's report.
pub fn offer_load(
    process: &mut TrialProcess,
    phase: LoadPhase,
    pace: Pace,
    duration: Duration,
    seed: u64,
) -> Result<LoadReport> {
    let request = GeneratorRequest::RunPeriod {
        phase,
        pace,
        duration,
        seed,
    };
    process
        .get_load_process()?
        .request_report(request, duration)
}

/// Fails if no response was correct, with an example of the most frequent failure as the detail.
pub fn check_responses(report: &LoadReport) -> Result<()> {
    if report.success_count > 0 {
        return Ok(());
    }
    // Without a failure, every connection was still waiting for a response from an earlier period.
    let failure = report.find_most_frequent_failure().cloned();
    let RequestFailure { kind, detail } = failure.unwrap_or(FailureKind::Timeout.into());
    let summary = format!("the server sent no correct response ({kind})");
    match detail {
        Some(detail) => Err(SensitiveError { summary, detail }.into()),
        None => bail!(summary),
    }
}

impl LoadPeriod {
    /// Starts a period. The server finishes earlier requests before its counters are read.
    pub fn start(process: &mut TrialProcess, pace: Pace) -> Result<Self> {
        (process.get_load_process()?).send_request::<()>(GeneratorRequest::Drain)?;
        process.read_server_usage()?;
        Ok(Self {
            pace,
            slices: Vec::new(),
            replaced_slices: Vec::new(),
            repeat_count: 0,
            pace_fractions: Vec::new(),

            uncounted_response_count: 0,
            start_cpu_time: process.read_cpu_time()?,
            slice_cpu_time: Duration::ZERO,
            server_usage: Sample::default(),
            report: LoadReport::default(),
        })
    }

    /// Runs a whole period that has one slice.
    pub fn run_continuous(
        process: &mut TrialProcess,
        pace: Pace,
        duration: Duration,
        seed: u64,
    ) -> Result<Self> {
        let mut period = Self::start(process, pace)?;
        period.add_slice(process, Duration::ZERO, duration, seed, None)?;
        period.finish(process)?;
        Ok(period)
    }

    /// Offers load for `lead_in` and `duration`, and again for as long as `repeat_policy` finds that the machine
    /// interfered. At a fixed rate the requests and the CPU time of every attempt count.
    pub(super) fn add_slice(
        &mut self,
        process: &mut TrialProcess,
        lead_in: Duration,
        duration: Duration,
        seed: u64,
        mut repeat_policy: Option<&mut RepeatPolicy>,
    ) -> Result<()> {
        let pace = self.pace;
        // A separate ramp would let the queue drain.
        let lead_in = match process
            .instance
            .get_traffic()
            .is_some_and(Traffic::measures_backlog)
        {
            true => lead_in,
            false => self.run_ramp(process, lead_in, !seed)?,
        };
        let duration = lead_in + duration;
        let mut run_slice = || {
            let cpu_before = process.read_cpu_time()?;
            let report = offer_load(
                process,
                LoadPhase::Measurement { lead_in },
                pace,
                duration,
                seed,
            )?;
            Ok((report, process.read_cpu_time()?.saturating_sub(cpu_before)))
        };
        let (report, cpu_time) = loop {
            let Some(policy) = repeat_policy.as_deref_mut() else {
                break run_slice()?;
            };
            let ((report, cpu_time), mut interference) =
                policy.probe.observe_slice(&mut run_slice)?;
            interference.send_delay = report.send_delays.compute_quantile(0.99);
            if report.failure_count > 0 || !policy.should_repeat(interference, report.elapsed) {
                break (report, cpu_time);
            }
            self.repeat_count += 1;
            if pace == Pace::FlatOut {
                self.uncounted_response_count += report.success_count;
            } else {
                self.slice_cpu_time += cpu_time;
                self.replaced_slices.push(report.without_latencies());
            }
        };
        self.slice_cpu_time += cpu_time;
        self.pace_fractions
            .push(report.compute_pace_fraction(duration));
        self.slices.push(report);
        Ok(())
    }

    /// Offers the ramp of a slice, and returns what remains of `lead_in`.
    fn run_ramp(
        &mut self,
        process: &mut TrialProcess,
        lead_in: Duration,
        seed: u64,
    ) -> Result<Duration> {
        let Some(Ramp {
            rate,
            duration,
            remaining_lead_in,
        }) = plan_ramp(self.pace, lead_in, process.warm_up_throughput)
        else {
            return Ok(lead_in);
        };
        debug!("slice: preceded by a ramp of {rate:.0} requests/s");
        let report = offer_load(process, LoadPhase::WarmUp, Pace::Rate(rate), duration, seed)?;
        self.uncounted_response_count += report.success_count;
        Ok(remaining_lead_in)
    }

    /// Reads the server's counters after the last slice, and keeps the part of them that belongs to the slices.
    pub fn finish(&mut self, process: &mut TrialProcess) -> Result<()> {
        let total_cpu_time = process.read_cpu_time()?.saturating_sub(self.start_cpu_time);
        let usage = process.read_server_usage()?;
        self.report =
            LoadReport::from_slices(std::mem::take(&mut self.slices), &self.replaced_slices);
        let response_count = self.report.success_count;
        if let Some(stored_count) = usage.get_counter(Counter::StoredRecords) {
            // A mix's histograms include failed requests and exclude lead-ins, so they give a lower bound.
            let acknowledged_count = match process.instance.get_mix() {
                [] => response_count,
                mix => (mix.iter().zip(&self.report.request_latencies))
                    .filter(|(request, _)| request.is_stored)
                    .map(|(_, latencies)| latencies.count())
                    .sum::<u64>()
                    .saturating_sub(self.report.failure_count),
            };
            ensure!(
                stored_count >= acknowledged_count as f64,
                "the server acknowledged {acknowledged_count} records, and its files hold {stored_count}"
            );
        }
        let response_fraction =
            response_count as f64 / (response_count + self.uncounted_response_count).max(1) as f64;
        // The clock misses processes that the server starts, so it only divides the counter.
        let cpu_fraction = match total_cpu_time.is_zero() {
            true => response_fraction,
            false => self.slice_cpu_time.div_duration_f64(total_cpu_time),
        };
        let cpu_ns = usage
            .get_counter(Counter::CpuNs)
            .map(|cpu_ns| cpu_ns * cpu_fraction);
        self.server_usage =
            scale_totals(usage, response_fraction).with_counter(Counter::CpuNs, cpu_ns);
        Ok(())
    }

    /// Returns the server's CPU time as a fraction of the time available to its workers.
    pub fn compute_server_utilization(&self, instance: &JobInstance) -> f64 {
        let available_time = self.report.elapsed * instance.case.workers as u32;
        self.server_usage.get_counter(Counter::CpuNs).unwrap_or(0.0)
            / available_time.as_nanos() as f64
    }

    pub fn into_metrics(mut self, instance: &JobInstance) -> Result<TrialMetrics> {
        let report = &self.report;
        check_responses(report)?;
        let is_paced = self.pace != Pace::FlatOut;
        self.server_usage.ops = report.success_count;
        self.server_usage.elapsed_ns = report.elapsed.as_nanos() as u64;
        // A server's memory grows with its connections, so it must not be divided by the request count.
        self.server_usage.remove_counter(Counter::MemoryGrowth);
        let mut metrics = TrialMetrics::from_sample(&self.server_usage, instance);
        metrics.set_latencies(&report.latencies);
        for (request, latencies) in instance.get_mix().iter().zip(&report.request_latencies) {
            metrics.set_request_latencies(&request.name, latencies);
        }
        if instance.plan.primary == Primary::Goodput {
            metrics.set_metric(
                GOODPUT,
                report.timely_count.max(1) as f64 / report.measured_time.as_secs_f64(),
            );
            metrics.set_metric(NO_GOODPUT, f64::from(report.timely_count == 0));
        }
        metrics.set_metric(MISSED, 1.0 - report.compute_success_fraction());
        metrics.failure_cause = report
            .find_most_frequent_failure_kind()
            .map(|kind| kind.to_string());
        metrics.set_metric(UNSERVED_CONNECTIONS, report.unserved_connections as f64);
        if instance.get_http_call().is_some() {
            let mean_size = report.response_bytes as f64 / report.success_count as f64;
            metrics.set_metric(RESPONSE_SIZE, mean_size);
        }
        metrics.set_metric(SERVER_BUSY, self.compute_server_utilization(instance));
        metrics.set_optional_metric(DRIFT, report.compute_drift(is_paced));
        metrics.set_metric(GENERATOR_BUSY, report.busy_fraction);
        metrics.set_metric(REPEATED_SLICES, self.repeat_count.into());
        if instance.plan.back_end.is_some() {
            metrics.set_backend_delay(&report.backend_delays);
        }
        if is_paced {
            let send_delay = report.send_delays.compute_quantile(0.99);
            metrics.set_metric(SEND_DELAY, send_delay.as_nanos() as f64);

            // Overload delays the end of every slice, and a stall of the machine only that of a few.
            let fractions = self
                .pace_fractions
                .into_iter()
                .sorted_by(f64::total_cmp)
                .collect_vec();
            metrics.set_metric(
                ACHIEVED,
                report.compute_success_fraction() * fractions[fractions.len() / 2],
            );
            if send_delay > MAX_SEND_DELAY {
                metrics.disturbance = Some("the generator was late".into());
            }
        }
        Ok(metrics)
    }
}
