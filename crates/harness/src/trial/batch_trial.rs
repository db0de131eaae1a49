//! A trial of a job that repeats its batch. Each turn is one sample of as many batches as fill a slice.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;
use log::debug;
use runoff_protocol::{Counter, Sample};
use runoff_results::TrialDesign;
use runoff_results::metric::{DRIFT, REPEATED_SLICES};
use runoff_workload::Latencies;

use super::interference::RepeatPolicy;
use super::process::is_pool_growth;
use super::trial_metrics::TrialMetrics;
use super::turns::{Phase, TurnTaker};
use super::{TrialProcess, metric_table};

/// The duration of a sample that is long enough to estimate the duration of a batch, whatever the slice.
const MAX_CALIBRATION_SECONDS: f64 = 0.01;
/// The maximum factor by which the batch count grows from one calibration sample to the next.
const MAX_CALIBRATION_GROWTH: u64 = 64;

/// A trial has at least two slices, which show its drift, unless a batch takes as long as this many trials.
const LONG_BATCH_TRIALS: f64 = 5.0;

/// A process's second batch often still grows the heap, so a warm-up has two turns unless a batch is long.
const WARM_UP_TURNS: usize = 2;

/// Workers count as distributed over their CPUs once `cpus_denied` is at most this fraction.
const MAX_DENIED_FRACTION: f64 = 0.1;
/// The maximum time to wait for the workers to be distributed.
const DISTRIBUTION_TIMEOUT: Duration = Duration::from_millis(20);
/// A pool has stopped growing once its size has been stable for this time per thread, within the two
/// limits below. A large pool grows in bursts that are about 100 ms apart.
const STABLE_TIME_PER_THREAD: Duration = Duration::from_millis(2);
const MIN_STABLE_TIME: Duration = Duration::from_millis(30);
const MAX_STABLE_TIME: Duration = Duration::from_millis(150);
/// A warm-up starts no further sample after this time.
const MAX_WARM_UP_DURATION: Duration = Duration::from_millis(1500);

/// What the earlier trials of a subject showed. Subjects that differ only in name share it, so that their slices
/// are equal.
#[derive(Default)]
pub struct BatchHistory {
    /// The latest estimate of a batch's duration.
    pub seconds_per_batch: Cell<Option<f64>>,
    /// The highest thread count at the end of a trial.
    pub max_thread_count: Cell<Option<u64>>,
}

/// How much of a trial's work is repeated with each operation timed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LatencySampling {
    None,
    /// Half of it, for a case that only reports latency.
    Half,
    /// All of it, in two slices, for a case that judges latency.
    Full,
}

pub struct BatchTrial {
    design: TrialDesign,
    history: Rc<BatchHistory>,
    seconds_per_batch: f64,
    /// A fraction of additional batches that are timed, but excluded from the operation count.
    extra_work: f64,
    latency_sampling: LatencySampling,
    repeat_policy: Option<RepeatPolicy>,
    repeat_count: u32,
    /// The part of the warm-up that the calibration has not already provided.
    warm_up_seconds: f64,
    /// The timed samples, each with its batch count.
    samples: Vec<(Sample, u64)>,
    latencies: Vec<Latencies>,
}

impl BatchTrial {
    /// Creates the trial. If `history` has no duration of a batch yet, measures it in `process`.
    pub fn new(
        process: &mut TrialProcess,
        design: TrialDesign,
        history: Rc<BatchHistory>,
        extra_work: f64,
        latency_sampling: LatencySampling,
        repeat_policy: Option<RepeatPolicy>,
    ) -> Result<Self> {
        let mut warm_up_seconds = design.warm_up_seconds;
        let seconds_per_batch = match history.seconds_per_batch.get() {
            Some(seconds) => seconds,
            None => {
                let seconds = calibrate_batch(process, design.slice_seconds.min(warm_up_seconds))?;
                if seconds > warm_up_seconds {
                    warm_up_seconds = 0.0;
                }
                seconds
            }
        };
        history.seconds_per_batch.set(Some(seconds_per_batch));
        process.batch_duration = Duration::from_secs_f64(seconds_per_batch);
        Ok(Self {
            design,
            history,
            seconds_per_batch,
            extra_work,
            latency_sampling,
            repeat_policy,
            repeat_count: 0,
            warm_up_seconds,
            samples: Vec::new(),
            latencies: Vec::new(),
        })
    }

    /// Runs a slice of `batch_count` batches, and again for as long as the machine interferes.
    fn run_slice(
        &mut self,
        process: &mut TrialProcess,
        batch_count: u64,
        records_latency: bool,
    ) -> Result<Sample> {
        let mut run_batches = || process.run_batches(batch_count, records_latency);
        let Some(policy) = &mut self.repeat_policy else {
            return run_batches();
        };
        loop {
            let (sample, interference) = policy.probe.observe_slice(&mut run_batches)?;
            if sample.failed_ops > 0
                || !policy.should_repeat(interference, Duration::from_nanos(sample.elapsed_ns))
            {
                return Ok(sample);
            }
            self.repeat_count += 1;
        }
    }

    fn count_batches_in(&self, seconds: f64) -> u64 {
        count_batches_in(seconds, self.seconds_per_batch)
    }

    fn count_slice_batches(&self) -> u64 {
        self.count_batches_in(self.design.slice_seconds)
    }

    /// The number of slices that fill `seconds`, which is lower than planned if a batch exceeds a slice.
    fn count_slices_in(&self, seconds: f64) -> f64 {
        seconds
            / (self.count_slice_batches() as f64 * self.seconds_per_batch)
                .max(self.design.slice_seconds)
    }

    fn count_trial_batches(&self) -> u64 {
        self.count_slice_batches() * self.count_turns(Phase::Timed) as u64
    }
}

impl TurnTaker for BatchTrial {
    fn count_turns(&self, phase: Phase) -> usize {
        let slice_count = self.design.slice_count;
        match (phase, self.latency_sampling) {
            (Phase::WarmUp, _) if self.warm_up_seconds == 0.0 => 0,
            (Phase::WarmUp, _)
                if self.seconds_per_batch > self.design.compute_trial_seconds() / 2.0 =>
            {
                1
            }
            (Phase::WarmUp, _) => WARM_UP_TURNS,
            (Phase::Timed, _)
                if self.seconds_per_batch
                    > LONG_BATCH_TRIALS * self.design.compute_trial_seconds() =>
            {
                1
            }
            (Phase::Timed, _) => (self
                .count_slices_in(self.design.compute_trial_seconds())
                .round() as usize)
                .clamp(slice_count.min(2), slice_count),
            (Phase::Latency, LatencySampling::None) => 0,
            (Phase::Latency, LatencySampling::Half) => 1,
            (Phase::Latency, LatencySampling::Full) => slice_count.min(2),
        }
    }

    fn run_turn(&mut self, process: &mut TrialProcess, phase: Phase, index: usize) -> Result<()> {
        match phase {
            Phase::WarmUp => {
                let batch_count =
                    self.count_batches_in(self.warm_up_seconds / self.count_turns(phase) as f64);
                run_until_settled(
                    process,
                    batch_count,
                    index == 0,
                    self.history.max_thread_count.get(),
                )?;
            }
            Phase::Timed => {
                let count_executed = |turn_count: usize| {
                    count_executed_batches(
                        self.count_slice_batches() * turn_count as u64,
                        self.extra_work,
                    )
                };
                let batch_count = count_executed(index + 1) - count_executed(index);
                let sample = self.run_slice(process, batch_count, false)?;
                self.samples.push((sample, batch_count));
            }
            Phase::Latency => {
                let divisor = match self.latency_sampling {
                    LatencySampling::Full => self.count_turns(phase) as u64,
                    LatencySampling::None | LatencySampling::Half => 2,
                };
                let batch_count = self.count_trial_batches().div_ceil(divisor);
                let sample = self.run_slice(process, batch_count, true)?;
                self.latencies.push(sample.latencies);
            }
        }
        Ok(())
    }

    fn into_metrics(self: Box<Self>, process: &mut TrialProcess) -> Result<TrialMetrics> {
        let counted_batches = self.count_trial_batches();
        let executed_batches = count_executed_batches(counted_batches, self.extra_work);
        let batch_durations = (self.samples.iter())
            .map(|(sample, batch_count)| compute_sizing_seconds(sample) / *batch_count as f64)
            .sorted_by(f64::total_cmp);
        let max_thread_count = &self.history.max_thread_count;
        max_thread_count.set(max_thread_count.get().max(process.count_threads()));
        self.history.seconds_per_batch.set(
            batch_durations
                .into_iter()
                .nth((self.samples.len() - 1) / 2),
        );
        let samples = self
            .samples
            .into_iter()
            .map(|(sample, _)| sample)
            .collect_vec();
        let (first_half, second_half) = samples.split_at(samples.len() / 2);
        let drift = (!first_half.is_empty())
            .then(|| compute_ns_per_op(second_half) / compute_ns_per_op(first_half));
        let mut total = metric_table::merge_samples(&samples);
        total.ops = total.ops / executed_batches * counted_batches;
        let mut metrics = TrialMetrics::from_sample(&total, &process.instance);
        metrics.repetition_count = counted_batches;
        metrics.set_optional_metric(DRIFT, drift);
        metrics.set_optional_metric(
            REPEATED_SLICES,
            self.repeat_policy.map(|_| self.repeat_count.into()),
        );
        if !self.latencies.is_empty() {
            metrics.set_latencies(&self.latencies.into_iter().sum());
        }
        Ok(metrics)
    }
}

/// Runs an untimed sample of `batch_count` batches, and repeats it until the runtime's pool has stopped growing. If it
/// `is_first`, also until the kernel has distributed the workers over the CPUs. A pool that has about
/// reached the `max_thread_count` of earlier trials is not expected to grow again.
pub fn run_until_settled(
    process: &mut TrialProcess,
    batch_count: u64,
    is_first: bool,
    max_thread_count: Option<u64>,
) -> Result<()> {
    let worker_count = process.instance.case.workers;
    let start_time = Instant::now();
    let mut min_duration = Duration::ZERO;
    loop {
        let sample = process.run_batches(batch_count, false)?;
        let elapsed = start_time.elapsed();
        if let Some(thread_count) = process.detect_pool_growth() {
            let stable_time = match max_thread_count {
                Some(max_count) if !is_pool_growth(thread_count, max_count) => MIN_STABLE_TIME,
                _ => STABLE_TIME_PER_THREAD * thread_count as u32,
            };
            min_duration = elapsed + stable_time.clamp(MIN_STABLE_TIME, MAX_STABLE_TIME);
            debug!(
                "warm-up: extended to {min_duration:.1?}, because the thread count grew to {thread_count}"
            );
        }
        let is_undistributed = is_first
            && elapsed < DISTRIBUTION_TIMEOUT
            && metric_table::compute_cpus_denied(&sample, worker_count) > Some(MAX_DENIED_FRACTION);
        if elapsed >= min_duration.min(MAX_WARM_UP_DURATION) && !is_undistributed {
            return Ok(());
        }
    }
}

fn compute_ns_per_op(samples: &[Sample]) -> f64 {
    let elapsed_ns: u64 = samples.iter().map(|sample| sample.elapsed_ns).sum();
    elapsed_ns as f64 / samples.iter().map(|sample| sample.ops).sum::<u64>() as f64
}

/// The duration of `sample` from which batch counts are derived. It bounds the time, and so the memory, that the
/// inputs of a slice take.
fn compute_sizing_seconds(sample: &Sample) -> f64 {
    const MAX_PREPARATION_PER_SLICE: f64 = 20.0;
    let preparation_ns = sample.get_counter(Counter::PreparationNs).unwrap_or(0.0);
    (sample.elapsed_ns.max(1) as f64).max(preparation_ns / MAX_PREPARATION_PER_SLICE) / 1e9
}

fn count_batches_in(seconds: f64, seconds_per_batch: f64) -> u64 {
    (seconds / seconds_per_batch).round().max(1.0) as u64
}

/// Returns `batch_count` increased by the fraction `extra_work`, rounded to the nearest integer.
fn count_executed_batches(batch_count: u64, extra_work: f64) -> u64 {
    (batch_count as f64 * (1.0 + extra_work)).round() as u64
}

/// Returns the duration of a batch in seconds, from a sample of at least half of `sample_seconds`.
fn calibrate_batch(process: &mut TrialProcess, sample_seconds: f64) -> Result<f64> {
    let target_seconds = sample_seconds.min(MAX_CALIBRATION_SECONDS);
    // The first batch may initialise something lazily, so its duration says nothing about the others.
    process.time_batches(1)?;
    let mut batch_count = 1;
    loop {
        let seconds = compute_sizing_seconds(&process.run_batches(batch_count, false)?);
        let seconds_per_batch = seconds / batch_count as f64;
        if seconds >= target_seconds / 2.0 {
            debug!("calibration: {batch_count} batches took {seconds_per_batch:.3e} s each");
            return Ok(seconds_per_batch);
        }
        batch_count = count_batches_in(target_seconds, seconds_per_batch)
            .clamp(batch_count + 1, MAX_CALIBRATION_GROWTH * batch_count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adds_fractional_extra_work_to_batch_count() {
        assert_eq!(count_executed_batches(100, 0.0), 100);
        assert_eq!(count_executed_batches(100, 0.07), 107);
        assert_eq!(count_executed_batches(100, 0.5), 150);
    }
}
