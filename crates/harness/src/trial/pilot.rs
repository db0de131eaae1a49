//! The pilot of a job that repeats its batch. It runs trials that are not stored, one after another, to
//! learn each subject's speed and memory, and whether the trials are long enough to reach a steady state.

use std::time::Duration;

use anyhow::{Error, Result, ensure};
use log::debug;
use runoff_results::metric::DRIFT;
use runoff_results::{SubjectSource, TrialDesign};

use super::design::{fit_large_pool, lengthen_trials};
use super::launcher::{GroupSlot, LaunchMode, Launcher};
use super::round::Round;
use super::{PendingProcess, TrialProcess};
use crate::scheduler::Participant;

/// A pool that grows by this many threads needs long slices.
const LARGE_POOL_THREADS: u64 = 32;

/// A subject is unsteady once the trials in which the same half is slower by more than `MAX_STEADY_DRIFT` outnumber
/// the others by this many. It is steady once they no longer outnumber them.
const UNSTEADY_LEAD: isize = 4;
const MAX_STEADY_DRIFT: f64 = 1.06;
/// A trial whose turns take longer than this is not repeated to confirm its drift. The start of its process
/// does not count, because a subject with a JIT compiler both starts slowly and drifts.
const MAX_REPEATED_PILOT_TIME: Duration = Duration::from_millis(250);

/// The minimum fraction of a sample's duration that a program must report.
const MIN_REPORTED_FRACTION: f64 = 0.75;
/// The minimum for a job that writes a file, which is read back and synced outside the program's clock.
const MIN_REPORTED_FRACTION_WITH_FILE: f64 = 0.01;
/// The minimum duration of a sample that passes the clock check.
const MIN_CLOCK_CHECK_DURATION: Duration = Duration::from_millis(20);
/// A sample of at least this duration that does not pass is a failed attempt.
const CONCLUSIVE_CLOCK_CHECK_DURATION: Duration = Duration::from_secs(1);
const MAX_CLOCK_CHECK_ATTEMPTS: usize = 2;
const MAX_CLOCK_CHECK_BATCHES: u64 = 1 << 36;

/// Lengthens `design` until every one of `participants` is steady, or its trials are long. A quick run
/// only checks the clocks of programs. Returns the
/// index and the error of each participant that failed.
pub fn run_batch_pilot(
    launcher: &mut Launcher,
    participants: &[Participant<'_>],
    design: &mut TrialDesign,
) -> Result<Vec<(usize, Error)>> {
    let mut failures = Vec::new();
    for (index, &participant) in participants.iter().enumerate() {
        let result = match participant.subject.source {
            SubjectSource::Program(_) => {
                (launcher.spawn_process(participant, GroupSlot::ALONE, LaunchMode::Timed, None))
                    .and_then(PendingProcess::wait_until_ready)
                    .and_then(|mut process| check_clock(&mut process))
            }
            _ => Ok(()),
        };
        let result = match launcher.classify_result(result, participant)? {
            Ok(()) if !launcher.options.quick => fit_design(launcher, participant, design)?,
            result => result,
        };
        failures.extend(result.err().map(|error| (index, error)));
    }
    Ok(failures)
}

/// Runs trials of `participant` until one is steady. The inner error is the subject's own.
fn fit_design(
    launcher: &mut Launcher,
    participant: Participant<'_>,
    design: &mut TrialDesign,
) -> Result<Result<()>> {
    let name = format!("{} on {}", participant.case.name, participant.subject.name);
    let is_adjustable = launcher.options.slice_time.is_none();
    let mut drifts = Vec::new();
    loop {
        // The index of a round without a latency sample.
        let round = Round {
            participants: &[participant],
            index: 1,
            mode: LaunchMode::Timed,
        };
        let trial = round.run_trials(launcher, design)?.remove(0);
        let drift = match trial.metrics {
            Ok(metrics) => metrics.get_metric(DRIFT).unwrap_or(1.0),
            Err(error) => return Ok(Err(error)),
        };
        debug!(
            "{name}: the pilot's drift is {drift:.3}, and {} threads were added",
            trial.added_thread_count
        );
        drifts.push(drift);
        if !is_adjustable {
            return Ok(Ok(()));
        }
        if trial.added_thread_count >= LARGE_POOL_THREADS && fit_large_pool(design) {
            debug!(
                "{name}: slices lengthened to {} s for a large pool",
                design.slice_seconds
            );
            drifts.clear();
        } else if compute_drift_lead(&drifts) <= 0 || trial.turn_duration > MAX_REPEATED_PILOT_TIME
        {
            return Ok(Ok(()));
        } else if compute_drift_lead(&drifts) == UNSTEADY_LEAD {
            if !lengthen_trials(design) {
                return Ok(Ok(()));
            }
            debug!(
                "{name}: slices lengthened to {} s, because of the drifts {drifts:.3?}",
                design.slice_seconds
            );
            drifts.clear();
        }
    }
}

/// The number of `drifts` that exceed the limit in the direction of the first, minus the number of the others.
fn compute_drift_lead(drifts: &[f64]) -> isize {
    let is_drifting = |drift: &f64| drift.powf(drifts[0].ln().signum()) > MAX_STEADY_DRIFT;
    drifts
        .iter()
        .map(|drift| if is_drifting(drift) { 1 } else { -1 })
        .sum()
}

/// Fails unless a program reports most of the duration of a long sample. The batch count doubles until a
/// sample passes, so that neither a stall nor a slow response fails a program whose clock is correct.
fn check_clock(process: &mut TrialProcess) -> Result<()> {
    let min_fraction = if process.instance.writes_data_file() {
        MIN_REPORTED_FRACTION_WITH_FILE
    } else {
        MIN_REPORTED_FRACTION
    };
    let mut batch_count = 1;
    let mut failure_count = 0;
    loop {
        let reported = process.time_batches(batch_count)?;
        let measured = process.clock_validator.round_trip_time;
        debug!(
            "clock check: {batch_count} batches took {measured:.1?}, and the program reported {reported:.1?}"
        );
        if measured >= MIN_CLOCK_CHECK_DURATION && reported >= measured.mul_f64(min_fraction) {
            return Ok(());
        }
        failure_count += usize::from(measured >= CONCLUSIVE_CLOCK_CHECK_DURATION);
        ensure!(
            failure_count < MAX_CLOCK_CHECK_ATTEMPTS && batch_count < MAX_CLOCK_CHECK_BATCHES,
            "it reported {reported:.1?} for {batch_count} batches that took {measured:.1?} by runoff's clock; elapsed_ns is in nanoseconds, and covers the whole sample"
        );
        if failure_count == 0 {
            batch_count *= 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::compute_drift_lead;

    #[test]
    fn counts_drifts_in_direction_of_first() {
        assert_eq!(compute_drift_lead(&[1.03]), -1);
        assert_eq!(compute_drift_lead(&[1.2, 0.8]), 0);
        assert_eq!(compute_drift_lead(&[0.85, 0.8, 0.97, 0.9]), 2);
    }
}
