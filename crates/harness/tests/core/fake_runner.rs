//! A runner whose clock advances only during trials and sleeps, and whose trial results come from a
//! test's script.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use runoff_harness::scheduler::{self, Participant, PilotResult, Progress, Runner, TrialResult};
use runoff_harness::{
    CpuReservation, Fingerprinter, InfrastructureError, Registry, is_subject_error,
};
use runoff_results::{
    EventCounts, FILE_NAME, MetricName, PlannedCase, Run, RunExtension, RunPlan, RunRecord,
    RunWriter, SequentialReason, Subject, Summary, Timeline, TrialDesign, TrialOutcome, Verdict,
};
use runoff_workload::mix;

use crate::support::{call_with_resources, create_default_host, create_registry};

/// The arguments for one case with the baseline `one` and the subject `two`.
pub const PAIR_ARGS: &str = "task/chain --runtime one,two";

/// A power of two, so that sums of trial durations are exact.
const TRIAL_SECONDS: f64 = 0.03125;
/// In a real run, as a multiple of a trial: a variant's trial, and a subject's pilot or its counting and tracing.
const VARIANT_COST: f64 = 0.7;
const DIAGNOSTIC_COST: f64 = 1.8;
const STALL_WATCH_SECONDS: f64 = 2.8;

/// Identifies the trial for which a script returns a result.
pub struct TrialInput<'a> {
    pub case: &'a PlannedCase,
    pub subject_name: &'a str,
    pub subject: &'a Subject,
    pub round: usize,
    /// The number of trials that this runner has run before.
    pub index: usize,
}

impl TrialInput<'_> {
    /// Returns a value from -1 to 1 that depends only on `seed`, the case, the subject and the round.
    pub fn compute_noise(&self, seed: u64) -> f64 {
        let name_bytes = self.case.name.bytes().chain(self.subject_name.bytes());
        let hash = name_bytes.fold(mix(seed) ^ self.round as u64, |hash, byte| {
            mix(hash) ^ u64::from(byte)
        });
        mix(hash) as i64 as f64 / i64::MAX as f64
    }
}

/// The scripted result of a trial.
pub enum FakeResult {
    /// The value of the primary metric.
    Value(f64),
    /// Metrics by name. The primary metric is 100 unless it is listed.
    Metrics(Vec<(MetricName, f64)>),
    /// The value of the primary metric, in a trial that the CPU quota throttled.
    Throttled(f64),
    /// The value of the primary metric, in a trial that takes longer than `TRIAL_SECONDS`.
    Delayed {
        value: f64,
        extra_seconds: f64,
    },
    /// The result of a trial during which the process was paused.
    Paused(Result<f64>),
    Error(anyhow::Error),
}

/// A script in which `two` takes twice as long as the other subjects.
pub fn simulate_slow_subject(trial: &TrialInput) -> FakeResult {
    FakeResult::Value(if trial.subject_name == "two" {
        200.0
    } else {
        100.0
    })
}

/// Returns a value whose comparison with 100 is never decided.
pub fn get_alternating_value(trial: &TrialInput) -> f64 {
    [80.0, 125.0][trial.round % 2]
}

pub struct FakeRunner<'a> {
    script: Box<dyn FnMut(&TrialInput) -> FakeResult + 'a>,
    /// The duration of each CPU reservation.
    pub wait_seconds: f64,
    pub trial_count: usize,
    pub pilot_count: usize,
    /// The round in which the participants turn out to be unable to run together.
    pub conflict_round: Option<usize>,
    /// The notices that the latest run reported.
    pub notices: Vec<String>,
    pub registry: Registry,
    /// The duration of a trial of a case on a runtime.
    pub estimate_trial_seconds: fn(&PlannedCase, &str) -> f64,
    /// Whether variants, pilots, counting and tracing take the time that they do in a real run.
    pub has_overheads: bool,
    now_seconds: f64,
    pause_count: u64,
    deadline_seconds: f64,
}

impl<'a> FakeRunner<'a> {
    pub fn new(script: impl FnMut(&TrialInput) -> FakeResult + 'a) -> Self {
        Self {
            script: Box::new(script),
            wait_seconds: 0.0,
            trial_count: 0,
            pilot_count: 0,
            conflict_round: None,
            notices: Vec::new(),
            registry: create_registry(),
            estimate_trial_seconds: |_, _| TRIAL_SECONDS,
            has_overheads: false,
            // A real clock is not 0 at the start of a run either.
            now_seconds: 1000.0,
            pause_count: 0,
            deadline_seconds: f64::INFINITY,
        }
    }

    /// Runs `plan` in a temporary directory, and returns the text of the run file.
    pub fn record_run(&mut self, plan: &RunPlan) -> String {
        let (text, result) = self.resume_run(&serde_json::to_string(plan).unwrap());
        result.unwrap();
        text
    }

    pub fn execute_plan(&mut self, plan: &RunPlan) -> Run {
        parse_run(&self.record_run(plan))
    }

    pub fn summarize_plan(&mut self, plan: &RunPlan) -> Summary {
        Summary::from_run(&self.execute_plan(plan))
    }

    /// Resumes a run file that contains `text`. Returns the file's new text and the scheduler's result.
    pub fn resume_run(&mut self, text: &str) -> (String, Result<bool>) {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(FILE_NAME);
        fs::write(&path, text).unwrap();
        let result = self.run_scheduler(directory.path());
        (fs::read_to_string(path).unwrap(), result)
    }

    /// Appends `extension` to the finished run file that contains `text`, runs it, and returns the new text.
    pub fn extend_run(&mut self, text: &str, extension: RunExtension) -> String {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(FILE_NAME);
        fs::write(&path, text).unwrap();
        RunWriter::reopen_file(directory.path(), &parse_run(text))
            .and_then(|mut writer| writer.append_record(&RunRecord::Extension(extension.into())))
            .unwrap();
        assert!(!self.run_scheduler(directory.path()).unwrap());
        fs::read_to_string(path).unwrap()
    }

    fn run_scheduler(&mut self, output_directory: &Path) -> Result<bool> {
        let run = Run::from_directory(output_directory)?;
        let writer = RunWriter::reopen_file(output_directory, &run)?;
        let mut notices = Vec::new();
        let registry = std::mem::take(&mut self.registry);
        let fingerprinter = Fingerprinter::with_temporary_key()?;
        let result = call_with_resources(
            &registry,
            fingerprinter,
            create_default_host(),
            "",
            |_, resources| {
                let mut on_progress = |progress: Progress<'_>| {
                    notices.extend(progress.is_notice.then(|| progress.message.to_owned()))
                };
                scheduler::run_plan(run, writer, resources, self, &mut on_progress)
            },
        );
        self.notices = notices;
        self.registry = registry;
        result
    }

    /// Advances the clock by `seconds`. Fails if that reaches the deadline.
    fn advance_clock(&mut self, seconds: f64) -> Result<()> {
        self.now_seconds =
            (self.now_seconds + seconds).min(self.deadline_seconds.max(self.now_seconds));
        ensure!(
            self.now_seconds < self.deadline_seconds,
            InfrastructureError::BudgetExhausted
        );
        Ok(())
    }
}

impl FakeRunner<'_> {
    /// Advances the clock by `trial_count` trials of `participant`.
    fn advance_by_trials(&mut self, participant: Participant<'_>, trial_count: f64) -> Result<()> {
        self.advance_clock(
            trial_count
                * (self.estimate_trial_seconds)(participant.case, &participant.subject.runtime),
        )
    }
    fn run_trial(&mut self, participant: Participant<'_>, round: usize) -> Result<TrialOutcome> {
        let Participant {
            case,
            subject,
            is_variant,
        } = participant;
        let input = TrialInput {
            case,
            subject_name: &subject.name,
            subject,
            round,
            index: self.trial_count,
        };
        self.trial_count += 1;
        let is_short = self.has_overheads && is_variant && subject.duration_multiplier.is_none();
        self.advance_by_trials(participant, if is_short { VARIANT_COST } else { 1.0 })?;
        let mut extra_metrics = Vec::new();
        let mut disturbance = None;
        let primary_value = match (self.script)(&input) {
            FakeResult::Value(value) => value,
            FakeResult::Metrics(metrics) => {
                extra_metrics = metrics;
                100.0
            }
            FakeResult::Throttled(value) => {
                disturbance = Some("throttled".into());
                value
            }
            FakeResult::Delayed {
                value,
                extra_seconds,
            } => {
                self.advance_clock(extra_seconds)?;
                value
            }
            FakeResult::Paused(result) => {
                self.pause_count += 1;
                result?
            }
            FakeResult::Error(error) => return Err(error),
        };
        let metrics = [(case.primary_metric, primary_value)]
            .into_iter()
            .chain(extra_metrics);
        Ok(TrialOutcome::Ok {
            request_latencies: Default::default(),
            repetition_count: 1,
            operation_count: 1,
            metrics: metrics.collect(),
            latencies: None,
            disturbance,
            failure_cause: None,
        })
    }
}

impl Runner for FakeRunner<'_> {
    fn get_time_seconds(&self) -> f64 {
        self.now_seconds
    }

    fn count_pauses(&self) -> u64 {
        self.pause_count
    }

    fn sleep(&mut self, seconds: f64) -> Result<()> {
        self.now_seconds += seconds;
        Ok(())
    }

    fn reserve_cpus(&mut self, _: &PlannedCase, _: &mut dyn FnMut(&str)) -> Result<CpuReservation> {
        self.now_seconds += self.wait_seconds;
        Ok(CpuReservation::default())
    }

    fn set_deadline(&mut self, deadline_seconds: f64) {
        self.deadline_seconds = deadline_seconds;
    }

    fn run_pilot(&mut self, participants: &[Participant<'_>]) -> Result<PilotResult> {
        self.pilot_count += 1;
        self.advance_clock(TRIAL_SECONDS)?;
        let case = participants[0].case;
        if self.has_overheads && case.is_server_case() && !case.is_sweep_placeholder {
            self.advance_clock(STALL_WATCH_SECONDS)?;
        } else if self.has_overheads && case.uses_trial_time {
            for &participant in participants {
                self.advance_by_trials(participant, DIAGNOSTIC_COST)?;
            }
        }
        Ok(PilotResult {
            design: TrialDesign {
                slice_seconds: 0.001,
                slice_count: 10,
                ..TrialDesign::default()
            },
            failures: Vec::new(),
        })
    }

    fn run_round(
        &mut self,
        participants: &[Participant<'_>],
        design: &mut TrialDesign,
        round: usize,
    ) -> Result<Vec<TrialResult>> {
        if self.conflict_round == Some(round) {
            design.sequential_reason = Some(SequentialReason::StartConflict);
        }
        let mut results = Vec::new();
        for participant in participants {
            let start_seconds = self.now_seconds;
            let outcome = match self.run_trial(*participant, round) {
                Err(error) if !is_subject_error(&error) => return Err(error),
                outcome => outcome,
            };
            results.push(TrialResult {
                outcome,
                duration_seconds: self.now_seconds - start_seconds,
            });
        }
        Ok(results)
    }

    fn run_counting_trial(
        &mut self,
        participant: Participant<'_>,
        _: &TrialDesign,
    ) -> Result<Option<EventCounts>> {
        if self.has_overheads {
            self.advance_by_trials(participant, DIAGNOSTIC_COST)?;
        }
        Ok(None)
    }

    fn run_traced_trial(
        &mut self,
        Participant { case, subject, .. }: Participant<'_>,
    ) -> Result<Option<Timeline>> {
        Ok(case.scenario.is_some().then(|| Timeline {
            case: case.name.clone(),
            subject: subject.name.clone(),
            tracks: Vec::new(),
            truncated: false,
        }))
    }
}

pub fn parse_run(text: &str) -> Run {
    Run::from_bytes(text.as_bytes()).unwrap()
}

/// Returns the round count of each cell, grouped by case.
pub fn count_cell_rounds(summary: &Summary) -> Vec<Vec<usize>> {
    (summary.cases.iter())
        .map(|results| {
            results
                .cells
                .iter()
                .map(|cell| cell.count_rounds())
                .collect()
        })
        .collect()
}

/// Returns the verdict on the last subject of the first case, against its baseline.
pub fn find_last_verdict(summary: &Summary) -> Option<Verdict> {
    let results = &summary.cases[0];
    let last_cell = results.cells.last()?;
    results
        .compare_cells(last_cell, &results.cells[0], results.get_primary_metric())?
        .verdict
}
