//! The state shared by all cases from the start or resume of a run until its process stops.
//!
//! It keeps the run time, which continues from the last stored record and excludes pauses and waits
//! for other runs. It also writes records, reports progress, and decides which errors are retried.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use runoff_protocol::find_detail;
use runoff_results::{PlannedCase, Run, RunRecord, RunWriter, Trial, TrialDesign};

use super::{Participant, Runner, TrialResult};
use crate::trial::error::{format_with_detail, is_subject_error};
use crate::{CpuReservation, InfrastructureError, Resources, convert_to_outcome};

/// A pause stops the run if one round has had more than this many infrastructure errors.
const MAX_PAUSE_RETRIES: usize = 20;
/// A machine fault stops the run if one round has had more than this many infrastructure errors.
const MAX_FAULT_RETRIES: usize = 2;
/// The delay after a machine fault, in which the kernel can free the last trial's resources.
const FAULT_BACKOFF_SECONDS: f64 = 0.5;

/// Trial durations vary, so the deadline is `budget * GRACE_FRACTION + GRACE_SECONDS` after the
/// end of the budget.
const GRACE_FRACTION: f64 = 0.05;
const GRACE_SECONDS: f64 = 0.5;

const WRITE_ERROR: &str = "cannot write the run file";

/// A progress event, emitted before each round and while the run waits.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    /// The zero-based index of the current round.
    pub round: usize,
    /// The name of the current case, what the run is waiting for, or the text of a notice.
    pub message: &'a str,
    /// Whether the run is blocked by another run.
    pub is_waiting: bool,
    /// Whether `message` is a finding to print immediately, instead of a status.
    pub is_notice: bool,
    /// The run time so far.
    pub elapsed: Duration,
    /// The remaining time if no further pair is decided. `None` during the first round.
    pub remaining: Option<Duration>,
}

/// The runner, the run file and the clock of a run in progress.
pub struct RunContext<'a> {
    pub runner: &'a mut dyn Runner,
    writer: RunWriter,
    pub resources: &'a Resources<'a>,
    /// The names of the servers whose code fingerprints are in the run file.
    stored_servers: HashSet<String>,
    /// The case and subject names of the timelines that the run file had when it was opened.
    stored_timelines: HashSet<(String, String)>,
    on_progress: &'a mut dyn FnMut(Progress<'_>),
    /// The run time minus the runner's time.
    clock_offset_seconds: f64,
    /// The run time at which a trial in progress is aborted.
    deadline_seconds: f64,
    pub round: usize,
    /// The latest run time at which the rounds are expected to end.
    pub expected_end_seconds: Option<f64>,
}

impl<'a> RunContext<'a> {
    pub fn new(
        run: &Run,
        writer: RunWriter,
        resources: &'a Resources<'a>,
        runner: &'a mut dyn Runner,
        on_progress: &'a mut dyn FnMut(Progress<'_>),
    ) -> Self {
        for (name, server) in resources.servers.borrow().iter() {
            if let Some(fingerprints) = run.server_code.get(name) {
                server.code.borrow_mut().reference = Some(fingerprints.clone());
            }
        }
        let end_seconds = run.plan.compute_end_seconds();
        let start_seconds =
            (run.plan.extension.as_ref()).map_or(0.0, |extension| extension.elapsed_seconds);
        Self {
            clock_offset_seconds: run.elapsed_seconds - runner.get_time_seconds(),
            deadline_seconds: end_seconds
                + (end_seconds - start_seconds) * GRACE_FRACTION
                + GRACE_SECONDS,
            round: 0,
            expected_end_seconds: None,
            stored_servers: run.server_code.keys().cloned().collect(),
            stored_timelines: (run.timelines.iter())
                .map(|timeline| (timeline.case.clone(), timeline.subject.clone()))
                .collect(),
            runner,
            writer,
            resources,
            on_progress,
        }
    }

    /// The run time, rounded to a millisecond.
    pub fn get_elapsed_seconds(&self) -> f64 {
        ((self.runner.get_time_seconds() + self.clock_offset_seconds) * 1e3).round() / 1e3
    }

    fn create_progress<'m>(&self, message: &'m str) -> Progress<'m> {
        let elapsed_seconds = self.get_elapsed_seconds();
        let remaining = (self.expected_end_seconds)
            .map(|end_seconds| Duration::from_secs_f64((end_seconds - elapsed_seconds).max(0.0)));
        Progress {
            round: self.round,
            message,
            is_waiting: false,
            is_notice: false,
            elapsed: Duration::from_secs_f64(elapsed_seconds.max(0.0)),
            remaining,
        }
    }

    /// Reports the current activity.
    pub fn report_status(&mut self, message: &str) {
        let progress = self.create_progress(message);
        (self.on_progress)(progress);
    }

    /// Reports a finding that the user should see before the run ends.
    pub fn report_notice(&mut self, message: &str) {
        let mut progress = self.create_progress(message);
        progress.is_notice = true;
        (self.on_progress)(progress);
    }

    /// Blocks until the CPUs of `case` are free. The wait does not count as run time.
    pub fn reserve_cpus(&mut self, case: &PlannedCase) -> Result<CpuReservation> {
        let wait_start_seconds = self.runner.get_time_seconds();
        let mut progress = self.create_progress("");
        progress.is_waiting = true;
        let mut on_wait = |message: &str| {
            (self.on_progress)(Progress {
                message,
                ..progress
            })
        };
        let reservation = self.runner.reserve_cpus(case, &mut on_wait)?;
        self.clock_offset_seconds -= self.runner.get_time_seconds() - wait_start_seconds;
        self.runner
            .set_deadline(self.deadline_seconds - self.clock_offset_seconds);
        Ok(reservation)
    }

    /// Reports `error` with its terminal-only detail, if it has any.
    fn report_error_detail(
        &mut self,
        Participant { case, subject, .. }: Participant<'_>,
        error: &Error,
    ) {
        if find_detail(error).is_some() {
            let text = format_with_detail(error);
            self.report_notice(&format!("{} on {}: {text}", case.name, subject.name));
        }
    }

    /// Calls `action`, and calls it again after a pause or a transient fault of the machine. Trials on
    /// opposite sides of a pause are not a fair pair, so a pause invalidates the result whatever it is.
    pub fn retry_after_error<T>(
        &mut self,
        case: &PlannedCase,
        mut action: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut error_count = 0;
        loop {
            let pause_count = self.runner.count_pauses();
            let result = action(self).and_then(|value| {
                ensure!(
                    self.runner.count_pauses() == pause_count,
                    InfrastructureError::Paused
                );
                Ok(value)
            });
            let Err(error) = result else { return result };
            error_count += 1;
            // The log omits the error's message, which may contain private values.
            let cause = match error.downcast_ref() {
                Some(InfrastructureError::Paused) if error_count <= MAX_PAUSE_RETRIES => "a pause",
                Some(InfrastructureError::Machine(_)) if error_count <= MAX_FAULT_RETRIES => {
                    self.runner.sleep(FAULT_BACKOFF_SECONDS)?;
                    "a machine fault"
                }
                _ => return Err(error),
            };
            log::debug!(
                "{}: round discarded after {cause} (consecutive infrastructure errors: {error_count})",
                case.name
            );
        }
    }

    fn create_trial(
        &mut self,
        participant: Participant<'_>,
        result: TrialResult,
        round: usize,
    ) -> Result<Trial> {
        if let Err(error) = &result.outcome {
            self.report_error_detail(participant, error);
        }
        Ok(Trial {
            case: participant.case.name.clone(),
            subject: participant.subject.name.clone(),
            round,
            attempt: 0,
            retry: 0,
            elapsed_seconds: self.get_elapsed_seconds(),
            duration_seconds: (result.duration_seconds * 1e4).round() / 1e4,
            outcome: result.outcome.or_else(convert_to_outcome)?,
        })
    }

    /// Runs the pilot of `participants`. Returns its design, and a trial for each participant that failed.
    pub fn run_pilot(
        &mut self,
        participants: &[Participant<'_>],
    ) -> Result<(TrialDesign, Vec<Trial>)> {
        let pilot = self.retry_after_error(participants[0].case, |context| {
            context.runner.run_pilot(participants)
        })?;
        let mut failed_trials = Vec::new();
        for (index, error) in pilot.failures {
            let result = TrialResult {
                outcome: Err(error),
                duration_seconds: 0.0,
            };
            failed_trials.push(self.create_trial(participants[index], result, 0)?);
        }
        Ok((pilot.design, failed_trials))
    }

    /// Runs one round, and returns the trial of each of `participants` without storing it.
    pub fn measure_round(
        &mut self,
        participants: &[Participant<'_>],
        design: &mut TrialDesign,
        round: usize,
    ) -> Result<Vec<Trial>> {
        let results = self.runner.run_round(participants, design, round)?;
        (participants.iter().zip(results))
            .map(|(&participant, result)| self.create_trial(participant, result, round))
            .collect()
    }

    /// Runs the traced trial and the counting trial of `participant`, and returns their records. If the
    /// kernel rejects the system call filter, or a server is too slow under it, the cell only loses that
    /// record.
    pub fn run_diagnostics(
        &mut self,
        participant: Participant<'_>,
        design: &TrialDesign,
    ) -> Result<Vec<RunRecord>> {
        // A truncated write can store a timeline without its trial.
        let key = (
            participant.case.name.clone(),
            participant.subject.name.clone(),
        );
        let timeline = match self.stored_timelines.contains(&key) {
            true => Ok(None),
            false => self.runner.run_traced_trial(participant),
        };
        let timeline = timeline
            .map(|timeline| timeline.map(RunRecord::Timeline))
            .context("the traced trial failed");
        let counts = (self.runner.run_counting_trial(participant, design))
            .map(|counts| counts.map(RunRecord::Counts))
            .context("the counting trial failed");
        let mut records = Vec::new();
        for result in [timeline, counts] {
            match result {
                Ok(record) => records.extend(record),
                Err(error) if is_subject_error(&error) => {
                    self.report_error_detail(participant, &error)
                }
                Err(error) => return Err(error),
            }
        }
        Ok(records)
    }

    /// Appends `records` to the run file, preceded by the code fingerprints of each server that
    /// started for the first time since the previous record.
    pub fn store_records(&mut self, records: &[RunRecord]) -> Result<()> {
        for (name, server) in self.resources.servers.borrow().iter() {
            if let Some(fingerprints) = &server.code.borrow().reference
                && self.stored_servers.insert(name.clone())
            {
                let code_record = RunRecord::ServerCode {
                    server: name.clone(),
                    fingerprints: fingerprints.clone(),
                };
                self.writer
                    .append_record(&code_record)
                    .context(WRITE_ERROR)?;
            }
        }
        self.writer.append_records(records).context(WRITE_ERROR)
    }

    /// Appends the end record, which marks the run as complete.
    pub fn finish_run_file(self) -> Result<()> {
        self.writer.finish_run().context(WRITE_ERROR)
    }
}
