//! A trial of a server. Each turn is one slice of load, and the server's counters are read before the
//! first timed slice and after the last. A capacity search is one turn of many periods.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use log::debug;
use runoff_load::capacity::{self, ProbeOutcome};
use runoff_load::{LoadPhase, SensitiveError};
use runoff_protocol::Counter;
use runoff_results::metric::{CAPACITY, CAPPED, MEMORY_PER_OP};
use runoff_results::{Subject, TrialDesign};
use runoff_workload::{Objective, Pace, Traffic, Unsupported, mix};

use super::TrialProcess;
use super::design::{compute_lead_in, compute_server_warm_up_seconds};
use super::interference::RepeatPolicy;
use super::period::{LoadPeriod, check_responses, offer_load};
use super::stall_injector::StallInjector;
use super::trial_metrics::TrialMetrics;
use super::turns::{Phase, TurnTaker};
use crate::InfrastructureError;

pub struct ServerTrial {
    traffic: Traffic,
    design: TrialDesign,
    /// All subjects of a round get the same arrival times, and each round gets different ones, so that no
    /// single arrival pattern decides a case.
    seed: u64,
    /// A number from 0 to 1 that differs between subjects and between rounds.
    dither: f64,

    /// `None` in a counting trial.
    repeat_policy: Option<RepeatPolicy>,
    /// The timed load so far.
    period: Option<LoadPeriod>,
    capacity: Option<capacity::CapacityEstimate>,
    _stall_injector: Option<StallInjector>,
}

impl ServerTrial {
    /// Creates the trial. The generator of `process` must be connected.
    pub(super) fn new(
        process: &mut TrialProcess,
        traffic: &Traffic,
        design: TrialDesign,
        subject: &Subject,
        round: usize,
        repeat_policy: Option<RepeatPolicy>,
    ) -> Result<Self> {
        let seed = mix(mix(process.instance.case.seed) ^ round as u64);
        let mut hasher = DefaultHasher::new();
        (seed, &subject.name).hash(&mut hasher);
        let dither = hasher.finish() as f64 / u64::MAX as f64;
        if process.connection_bytes.is_none() {
            process.connection_bytes = process
                .read_server_usage()?
                .get_counter(Counter::MemoryGrowth);
        }
        Ok(Self {
            traffic: traffic.clone(),
            design,
            seed,
            dither,

            repeat_policy,
            period: None,
            capacity: None,
            _stall_injector: (subject.has_injected_stalls)
                .then(|| StallInjector::start_thread(process.get_pid(), dither)),
        })
    }

    fn run_slice(&mut self, process: &mut TrialProcess, index: usize) -> Result<()> {
        let period = match &mut self.period {
            Some(period) => period,
            None => self
                .period
                .insert(LoadPeriod::start(process, self.traffic.pace)?),
        };
        let duration = Duration::from_secs_f64(self.design.slice_seconds);

        let seed = self.seed.wrapping_add(index as u64);

        period.add_slice(
            process,
            compute_lead_in(&self.design, &self.traffic),
            duration,
            seed,
            self.repeat_policy.as_mut(),
        )?;
        if index + 1 == self.design.slice_count {
            period.finish(process)?;
        }
        Ok(())
    }

    /// Keeps the period of the highest rate that passed, or else the closed-loop period. All metrics but
    /// the capacity come from it.
    fn search_capacity(&mut self, process: &mut TrialProcess, objective: Objective) -> Result<()> {
        let duration = Duration::from_secs_f64(self.design.slice_seconds);
        let mut seed = self.seed;
        let mut best_period =
            LoadPeriod::run_continuous(process, Pace::FlatOut, duration / 2, seed)?;
        check_responses(&best_period.report)?;
        let closed_loop_rate = best_period.report.compute_throughput();
        debug!("capacity search: the closed-loop rate is {closed_loop_rate:.0} requests/s");
        let result = capacity::search_capacity(closed_loop_rate, self.dither, |rate| {
            seed = mix(seed);
            let period = LoadPeriod::run_continuous(process, Pace::Rate(rate), duration, seed)?;
            let utilization = period.compute_server_utilization(&process.instance);
            let step = ProbeOutcome::from_report(&period.report, objective, utilization);
            debug!("capacity search: {rate:.0} requests/s: {step:?}");
            if step == ProbeOutcome::Met {
                best_period = period;
            }
            Ok(step)
        })?;
        ensure!(
            result.rate > 0.0 || !result.is_lower_bound,
            "even at the lowest rate the generator was too late for this objective; set a longer one"
        );
        self.period = Some(best_period);
        self.capacity = Some(result);
        Ok(())
    }
}

impl TurnTaker for ServerTrial {
    fn count_turns(&self, phase: Phase) -> usize {
        match phase {
            Phase::WarmUp => 1,
            Phase::Timed => self.design.slice_count,
            Phase::Latency => 0,
        }
    }

    fn run_turn(&mut self, process: &mut TrialProcess, phase: Phase, index: usize) -> Result<()> {
        run_with_server_errors(process, |process| match (phase, self.traffic.search()) {
            (Phase::Timed, Some(objective)) => self.search_capacity(process, objective),
            (Phase::Timed, None) => self.run_slice(process, index),
            (Phase::WarmUp | Phase::Latency, _) => {
                let duration = Duration::from_secs_f64(compute_server_warm_up_seconds(
                    &self.design,
                    process.is_slow_to_start,
                ));
                let report = offer_load(
                    process,
                    LoadPhase::WarmUp,
                    self.traffic.pace,
                    duration,
                    !self.seed,
                )?;
                process.warm_up_throughput = report.compute_throughput();
                Ok(())
            }
        })
    }

    fn into_metrics(self: Box<Self>, process: &mut TrialProcess) -> Result<TrialMetrics> {
        let period = self.period.context("the trial has not had its turn")?;
        let mut metrics =
            run_with_server_errors(process, |process| period.into_metrics(&process.instance))?;
        metrics.repetition_count = self.design.slice_count as u64;
        if let Some(capacity) = self.capacity {
            metrics.set_metric(CAPACITY, capacity.rate);
            metrics.set_metric(CAPPED, f64::from(capacity.is_lower_bound));
        } else {
            let connection_count = (self.traffic.idle + self.traffic.connections) as f64;
            metrics.set_optional_metric(
                MEMORY_PER_OP,
                process
                    .connection_bytes
                    .map(|bytes| bytes / connection_count),
            );
        }
        Ok(metrics)
    }
}

/// Calls `apply_load`. If it fails, adds the server's own connection errors to the error.
pub fn run_with_server_errors<T>(
    process: &mut TrialProcess,
    apply_load: impl FnOnce(&mut TrialProcess) -> Result<T>,
) -> Result<T> {
    apply_load(process).or_else(|mut error| {
        // A crashed server also makes the generator fail, and the server's error is the root cause.
        if !process.has_failed {
            process.read_server_usage()?;
        }
        let is_failure = !error.is::<InfrastructureError>() && !error.is::<Unsupported>();
        if let Some(errors) = process.server_errors.take().filter(|_| is_failure) {
            match error.downcast_mut::<SensitiveError>() {
                // `errors` is prepended, because the detail continues the end of the summary.
                Some(sensitive) => {
                    sensitive.summary = format!("at the server, {errors}; {}", sensitive.summary);
                }
                None => error = anyhow!("{error:#}; at the server, {errors}"),
            }
        }
        Err(error)
    })
}
