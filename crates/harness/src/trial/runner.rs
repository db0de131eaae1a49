//! The [`Runner`] that starts real processes.

use std::net::SocketAddr;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use itertools::Itertools;
use log::debug;
use runoff_protocol::{TrialRequest, interrupt};
use runoff_results::metric::is_latency;
use runoff_results::{
    EventCounts, PlannedCase, RunOptions, SequentialReason, Subject, SubjectSource, Timeline,
    TrialDesign, TrialOutcome,
};
use runoff_workload::Method;

use super::design::{create_counting_design, create_design, make_sequential};
use super::launcher::{GroupSlot, LaunchMode, Launcher};
use super::pilot::run_batch_pilot;
use super::round::Round;
use super::server_pilot::run_server_pilot;
use super::timeline::convert_trace;
use super::trial_metrics::TrialMetrics;
use super::{PendingProcess, TrialProcess};
use crate::machine::{ControlGroups, clock};
use crate::scheduler::{Participant, PilotResult, Runner, TrialResult};
use crate::{CpuReservation, JobInstance, Resources, expose_detail};

/// A round is disturbed if the steal time of one of its CPUs reaches both this fraction of its duration and
/// [`MIN_STEAL_TIME`].
const MAX_STEAL_FRACTION: f64 = 0.05;
/// Some kernels count steal time in steps of 10 ms, so one step is no evidence.
const MIN_STEAL_TIME: Duration = Duration::from_millis(20);
const INTERRUPT_POLL_SECONDS: f64 = 0.02;

/// Runs the rounds of one plan, with a new process for each trial.
pub struct ProcessRunner<'a> {
    launcher: Launcher<'a>,
    control_groups: ControlGroups,
}

impl<'a> ProcessRunner<'a> {
    /// Creates the runner for a plan with `options`.
    pub fn new(resources: &'a Resources<'a>, options: &RunOptions) -> Self {
        Self {
            launcher: Launcher::new(resources, options),
            control_groups: ControlGroups::from_current_process(),
        }
    }

    /// Returns the job instance of `case`.
    pub fn get_job_instance(&mut self, case: &PlannedCase) -> Result<Rc<JobInstance>> {
        self.launcher.get_job_instance(case)
    }

    /// Starts a trial process and waits for its set-up. With a `listen_address`, a server serves external
    /// clients there, and all of its root tasks share the port. An error may be shown only on the terminal.
    pub fn start_process(
        &mut self,
        case: &PlannedCase,
        subject: &Subject,
        listen_address: Option<SocketAddr>,
    ) -> Result<TrialProcess> {
        let participant = Participant::new(case, subject);
        (self.launcher.spawn_process(
            participant,
            GroupSlot::ALONE,
            LaunchMode::Timed,
            listen_address,
        ))
        .and_then(PendingProcess::wait_until_ready)
        .map_err(expose_detail)
    }

    /// Runs one continuous trial. Only an external server gets a pilot, for its warm-up.
    pub fn run_single_trial(&mut self, participant: Participant<'_>) -> Result<TrialOutcome> {
        let instance = self.get_job_instance(participant.case)?;
        let mut design = create_design(&instance, &self.launcher.options);
        if participant.subject.is_server() {
            let mut pilot = self.run_pilot(&[participant])?;
            design = pilot
                .failures
                .pop()
                .map_or(Ok(pilot.design), |(_, error)| Err(error))?;
        }
        make_sequential(&mut design, &instance.plan, SequentialReason::Requested);
        if let Method::Repeated { .. } = instance.plan.method {
            design.slice_seconds = design.compute_trial_seconds() / 2.0;
            design.slice_count = 2;
        }
        self.run_round(&[participant], &mut design, 0)?
            .remove(0)
            .outcome
    }

    fn count_events(
        &mut self,
        participant: Participant<'_>,
        design: &TrialDesign,
        mode: LaunchMode,
    ) -> Result<TrialMetrics> {
        let instance = self.get_job_instance(participant.case)?;
        let mut design = create_counting_design(design, &instance.plan);
        let round = Round {
            participants: &[participant],
            index: 0,
            mode,
        };
        round
            .run_trials(&mut self.launcher, &mut design)?
            .remove(0)
            .metrics
    }
}

impl Runner for ProcessRunner<'_> {
    fn get_time_seconds(&self) -> f64 {
        clock::read_clock().active_time.as_secs_f64()
    }

    fn count_pauses(&self) -> u64 {
        clock::read_clock().pause_count
    }

    fn sleep(&mut self, seconds: f64) -> Result<()> {
        let deadline_seconds = self.get_time_seconds() + seconds;
        while let remaining_seconds @ 1e-6.. = deadline_seconds - self.get_time_seconds() {
            interrupt::check_signals()?;
            thread::sleep(Duration::from_secs_f64(
                remaining_seconds.min(INTERRUPT_POLL_SECONDS),
            ));
        }
        Ok(())
    }

    fn reserve_cpus(
        &mut self,
        case: &PlannedCase,
        report_wait: &mut dyn FnMut(&str),
    ) -> Result<CpuReservation> {
        Ok(CpuReservation::lock_cpus(&case.cpus, report_wait)?)
    }

    fn set_deadline(&mut self, deadline_seconds: f64) {
        self.launcher.budget_deadline = Some(Duration::from_secs_f64(deadline_seconds.max(0.0)));
    }

    fn run_pilot(&mut self, participants: &[Participant<'_>]) -> Result<PilotResult> {
        let launcher = &mut self.launcher;
        let case = participants[0].case;
        debug!("{}: pilot", case.name);
        let instance = launcher.get_job_instance(case)?;
        let mut design = create_design(&instance, &launcher.options);
        let failures = match &instance.plan.method {
            Method::Repeated { .. } => run_batch_pilot(launcher, participants, &mut design)?,
            Method::Served(traffic) => {
                if participants.len() == 1 {
                    make_sequential(&mut design, &instance.plan, SequentialReason::SingleSample);
                }
                run_server_pilot(launcher, participants, traffic, &mut design)?
            }
            Method::Once | Method::Held | Method::Startup | Method::Check { .. } => Vec::new(),
        };
        Ok(PilotResult { design, failures })
    }

    fn run_round(
        &mut self,
        participants: &[Participant<'_>],
        design: &mut TrialDesign,
        round: usize,
    ) -> Result<Vec<TrialResult>> {
        let case = participants[0].case;
        debug!(
            "{}: round {} of {} subjects",
            case.name,
            round + 1,
            participants.len()
        );
        let throttles_before = self.control_groups.count_throttles();
        // A median is robust to a stall of the whole machine, but such stalls would dominate a pooled tail. A
        // trial with several slices repeats only the disturbed ones.
        let checks_steal = design.slice_count == 1 && case.iter_verdict_metrics().any(is_latency);
        let cpus = case
            .cpus
            .iter_cpus()
            .filter(|_| checks_steal)
            .copied()
            .collect_vec();
        let monitor = self.launcher.interference_monitor.clone();
        let steal_times_before = monitor.read_steal_times(&cpus);
        let start_time = Instant::now();
        let trials = Round {
            participants,
            index: round,
            mode: LaunchMode::Timed,
        }
        .run_trials(&mut self.launcher, design)?;
        let steal_time = monitor
            .read_steal_times(&cpus)
            .compute_max_increase(&steal_times_before);
        let steal_limit = start_time
            .elapsed()
            .mul_f64(MAX_STEAL_FRACTION)
            .max(MIN_STEAL_TIME);
        let disturbance = if self.control_groups.count_throttles() > throttles_before {
            Some("the CPU quota throttled it")
        } else {
            (steal_time >= steal_limit).then_some("the hypervisor took its CPUs")
        };
        let results = trials.into_iter().map(|trial| TrialResult {
            outcome: trial.metrics.map(|mut metrics| {
                metrics.disturbance = disturbance.map(String::from).or(metrics.disturbance);
                metrics.into_outcome()
            }),
            duration_seconds: trial.duration.as_secs_f64(),
        });
        Ok(results.collect())
    }

    /// A runtime may allocate whenever it goes to sleep, and sleeps less often while its system calls are
    /// counted. Its allocations are then counted again in a separate trial.
    fn run_counting_trial(
        &mut self,
        participant: Participant<'_>,
        design: &TrialDesign,
    ) -> Result<Option<EventCounts>> {
        let Participant { case, subject, .. } = participant;
        let instance = self.get_job_instance(case)?;
        let is_search =
            matches!(&instance.plan.method, Method::Served(traffic) if traffic.search().is_some());
        if self.launcher.options.quick
            || is_search
            || case.scenario.is_some()
            || matches!(subject.source, SubjectSource::Program(_))
        {
            return Ok(None);
        }
        debug!("{} on {}: counting trial", case.name, subject.name);
        let mut metrics = self.count_events(
            participant,
            design,
            LaunchMode::CountingSyscallsAndAllocations,
        )?;
        if metrics.has_distorted_allocations() {
            debug!(
                "counting trial: repeating it for allocations only, because counting system calls changes how often the subject waits"
            );
            metrics.replace_allocations(self.count_events(
                participant,
                design,
                LaunchMode::CountingAllocations,
            )?);
        }
        Ok(metrics.into_counts(case, subject))
    }

    fn run_traced_trial(&mut self, participant: Participant<'_>) -> Result<Option<Timeline>> {
        let Participant { case, subject, .. } = participant;
        if !self.get_job_instance(case)?.plan.traced
            || matches!(subject.source, SubjectSource::Program(_))
        {
            return Ok(None);
        }
        let sample =
            (self
                .launcher
                .spawn_process(participant, GroupSlot::ALONE, LaunchMode::Timed, None))
            .and_then(PendingProcess::wait_until_ready)
            .and_then(|mut process| process.run_verified(&TrialRequest::Trace, 1))
            .map_err(|error| self.launcher.classify_error(error, participant))?;
        Ok(Some(Timeline {
            case: case.name.clone(),
            subject: subject.name.clone(),
            tracks: sample.task_traces.into_iter().map(convert_trace).collect(),
            truncated: sample.is_trace_truncated,
        }))
    }
}
