//! Starts and ends the processes of trials, and remembers what earlier trials showed about each subject.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, bail};
use itertools::Itertools;
use runoff_protocol::{StartRequest, interrupt};
use runoff_results::metric::PEAK_MEMORY;
use runoff_results::{PlannedCase, RunOptions, SequentialReason, TrialDesign};
use runoff_workload::body::IMPLEMENTATION;
use runoff_workload::data_file::Use;
use runoff_workload::{Method, Setup, Unsupported, Value};

use super::batch_trial::BatchHistory;
use super::classification::classify_error;
use super::command::{create_trial_command, resolve_settings};
use super::data_files::DataFileCache;
use super::error::is_subject_error;
use super::interference::{InterferenceMonitor, InterferenceProbe};
use super::load_process::LoadProcess;
use super::server_trial::run_with_server_errors;
use super::trial_metrics::TrialMetrics;
use super::{PendingProcess, TrialProcess};
use crate::external_server::pool::{ServerPool, TrialContext};

use crate::planner::requirements::estimate_memory_bytes;
use crate::process::child::ShutdownMode;
use crate::scheduler::Participant;
use crate::{JobInstance, Resources};

/// The subjects of a round may use this fraction of the free memory and of the free disk space together.
const MAX_RESOURCE_FRACTION: f64 = 0.5;

/// What a process is started for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LaunchMode {
    Timed,
    /// The pilot of a server, which observes the process from its start.
    Observed,
    CountingSyscallsAndAllocations,
    /// This mode barely slows the subject.
    CountingAllocations,
}

/// A process's position among those that are alive together.
#[derive(Clone, Copy)]
pub struct GroupSlot {
    index: usize,
    group_size: usize,
}

impl GroupSlot {
    pub const ALONE: Self = Self {
        index: 0,
        group_size: 1,
    };
}

pub struct Launcher<'a> {
    pub resources: &'a Resources<'a>,
    pub options: RunOptions,
    /// The time at which the run's budget is spent.
    pub budget_deadline: Option<Duration>,
    pub(super) interference_monitor: Rc<InterferenceMonitor>,
    data_files: DataFileCache,
    server_pool: ServerPool<'a>,
    /// By case name.
    instances: HashMap<String, Rc<JobInstance>>,
    /// By case name and the subject's configuration.
    batch_histories: HashMap<(String, String), Rc<BatchHistory>>,
    /// The highest peak memory of any trial, by the case's workload and the subject's runtime.
    peak_bytes: HashMap<(String, String), f64>,
}

impl<'a> Launcher<'a> {
    pub fn new(resources: &'a Resources<'a>, options: &RunOptions) -> Self {
        Self {
            resources,
            options: options.clone(),
            budget_deadline: None,
            interference_monitor: Rc::new(InterferenceMonitor::new()),
            data_files: DataFileCache::new(&resources.host.scratch_directory),
            server_pool: ServerPool::new(resources, options),
            instances: HashMap::new(),
            batch_histories: HashMap::new(),
            peak_bytes: HashMap::new(),
        }
    }

    pub fn get_job_instance(&mut self, case: &PlannedCase) -> Result<Rc<JobInstance>> {
        if let Some(instance) = self.instances.get(&case.name) {
            return Ok(instance.clone());
        }
        let instance = Rc::new(JobInstance::from_case(
            case,
            self.resources,
            self.options.get_seed(),
        )?);
        self.instances.insert(case.name.clone(), instance.clone());
        Ok(instance)
    }

    /// What the earlier trials of `participant` showed. Counting slows a batch, so a counting trial estimates
    /// its duration anew, unless one batch fills its `slice_seconds` anyway.
    pub(super) fn get_batch_history(
        &mut self,
        Participant { case, subject, .. }: Participant<'_>,
        mode: LaunchMode,
        slice_seconds: f64,
    ) -> Rc<BatchHistory> {
        let tuned_settings = case
            .tuned_settings
            .get(&subject.name)
            .map_or("", String::as_str);
        let key = (
            case.name.clone(),
            format!("{} {tuned_settings}", subject.format_spec()),
        );
        let history = self.batch_histories.entry(key).or_default();
        let seconds_per_batch = history.seconds_per_batch.get();
        match mode {
            LaunchMode::Timed => history.clone(),
            _ => Rc::new(BatchHistory {
                seconds_per_batch: seconds_per_batch
                    .filter(|&seconds| seconds > slice_seconds)
                    .into(),
                max_thread_count: history.max_thread_count.clone(),
            }),
        }
    }

    /// Creates the probe for the `process` of `participant`, which runs beside `group`.
    pub(super) fn create_interference_probe(
        &self,
        process: &TrialProcess,
        participant: Participant<'_>,
        group: &[Participant<'_>],
    ) -> InterferenceProbe {
        let is_server = matches!(process.instance.plan.method, Method::Served(_));
        let has_external_server = group.iter().any(|other| other.subject.is_server());
        InterferenceProbe {
            monitor: self.interference_monitor.clone(),
            cpus: participant
                .case
                .cpus
                .iter_cpus()
                .copied()
                .unique()
                .collect(),
            pid: (is_server && !has_external_server).then(|| process.get_pid()),
        }
    }

    /// Returns why the processes of `participants` do not fit on the machine together.
    pub fn find_resource_shortage(
        &mut self,
        participants: &[Participant<'_>],
    ) -> Result<Option<SequentialReason>> {
        let instance = self.get_job_instance(participants[0].case)?;
        let needs = &instance.plan.needs;
        let host = &self.resources.host;
        let estimate_bytes = |participant: &Participant<'_>| {
            let measured_bytes = self.peak_bytes.get(&create_memory_key(*participant));
            measured_bytes
                .map_or(0.0, |&bytes| bytes)
                .max(estimate_memory_bytes(needs) as f64)
        };
        let memory_bytes: f64 = participants.iter().map(estimate_bytes).sum();
        let written_file = needs.file.filter(|file| file.used != Use::Read);
        let disk_bytes = written_file.map_or(0.0, |file| {
            file.space() as f64 * participants.len() as f64
                + self.data_files.sum_other_copy_bytes(file) as f64
        });
        Ok(
            if memory_bytes > MAX_RESOURCE_FRACTION * host.free_memory_bytes as f64 {
                Some(SequentialReason::Memory)
            } else if disk_bytes > MAX_RESOURCE_FRACTION * host.free_disk_bytes as f64 {
                Some(SequentialReason::DiskSpace)
            } else {
                None
            },
        )
    }

    /// Starts a process for each of `group`, in that order, and connects its load generator.
    /// Returns each process or the subject's error, with its part of the time that this took.
    pub fn start_group(
        &mut self,
        group: &[Participant<'_>],

        design: &TrialDesign,
        mode: LaunchMode,
        round: usize,
    ) -> Result<Vec<(Result<TrialProcess>, Duration)>> {
        let instance = self.get_job_instance(group[0].case)?;
        if let Method::Served(_) = instance.plan.method {
            self.interference_monitor.list_processes_once();
        }
        // Some runtimes sleep while they start, so the starts overlap. A mock backend polls until its
        // generator connects, and a data file is prepared by each process, so those do not.
        let can_overlap = instance.plan.back_end.is_none() && instance.plan.needs.file.is_none();
        let mut results = Vec::new();
        let indices = (0..group.len()).collect_vec();
        for indices in indices.chunks(if can_overlap { group.len() } else { 1 }) {
            let start_time = Instant::now();
            let mut pending = Vec::new();
            for &index in indices {
                let slot = GroupSlot {
                    index,
                    group_size: group.len(),
                };
                let process = (!group[index].subject.is_server())
                    .then(|| self.spawn_process(group[index], slot, mode, None));
                pending.push((index, process));
            }
            let mut processes = Vec::new();
            for (index, process) in pending {
                let process = match process {
                    Some(process) => process
                        .and_then(PendingProcess::wait_until_ready)
                        .and_then(connect_generator),
                    None => {
                        let context = self.create_server_context(&instance, group[index]);
                        self.server_pool.acquire_process(
                            context,
                            mode,
                            design.warm_up_seconds,
                            round,
                        )
                    }
                };
                match process {
                    Err(error) if !is_subject_error(&error) => return Err(error),
                    process => processes.push(process),
                }
            }
            let duration = start_time.elapsed() / indices.len() as u32;
            results.extend(processes.into_iter().map(|process| (process, duration)));
        }
        Ok(results)
    }

    /// Whether [`start_group`](Self::start_group) would resume a paused server for `participant`.
    pub fn has_reusable_server(
        &self,
        Participant { case, subject, .. }: Participant<'_>,
        mode: LaunchMode,
        round: usize,
    ) -> bool {
        mode == LaunchMode::Timed && self.server_pool.has_reusable_process(case, subject, round)
    }

    fn create_server_context<'c>(
        &self,
        instance: &'c Rc<JobInstance>,
        Participant { case, subject, .. }: Participant<'c>,
    ) -> TrialContext<'c> {
        TrialContext {
            instance,
            case,
            subject,
            budget_deadline: self.budget_deadline,
        }
    }

    /// Spawns a trial process. With a `listen_address`, a server serves external clients there, and all of
    /// its root tasks share the port.
    pub fn spawn_process(
        &mut self,
        Participant { case, subject, .. }: Participant<'_>,
        slot: GroupSlot,
        mode: LaunchMode,
        listen_address: Option<SocketAddr>,
    ) -> Result<PendingProcess> {
        if let Some(unsupported) = case.unsupported_reasons.get(&subject.name) {
            bail!(Unsupported(unsupported.reason.clone()));
        }
        let instance = self.get_job_instance(case)?;
        let settings = resolve_settings(case, subject, self.resources)?;
        let cpus = case.cpus.workers.clone();
        let mut request = StartRequest {
            job: case.job.clone(),
            runtime: subject.runtime.clone(),
            case: instance.case.clone(),
            setup: Setup { cpus, settings },
            pool_cpus: (case.cpus.pool.clone()).map(|spare_cpus| match spare_cpus.is_empty() {
                true => case.cpus.workers.clone(),
                false => spare_cpus,
            }),
            listen_address: listen_address.unwrap_or((Ipv4Addr::LOCALHOST, 0).into()),
            shares_port: listen_address.is_some(),
            is_counting: mode == LaunchMode::CountingSyscallsAndAllocations,
        };
        if let Some(name) = &subject.implementation {
            (request.case.params.0).insert(IMPLEMENTATION.into(), Value::Word(name.clone()));
        }
        if let Some(spec) = instance.plan.needs.file {
            // Processes that are alive together may read the same files, but not write them.
            let copy_index = if spec.used == Use::Read {
                0
            } else {
                slot.index
            };
            request.case.further_files = self.data_files.get_or_create_paths(spec, copy_index)?;
            request.case.file = request.case.further_files.remove(0);
        }
        let needs_load_process = instance.needs_generator()
            && (listen_address.is_none() || instance.plan.back_end.is_some());
        let load_process = needs_load_process.then(|| {
            // The others' starts, warm-ups and turns have no bound but the budget.
            let max_idle_time = match slot.group_size {
                1 => Duration::ZERO,
                _ => self.options.get_budget(),
            };
            let load_host = self.resources.load_host.as_ref();
            LoadProcess::spawn_generator(
                &instance,
                &case.cpus,
                load_host,
                self.budget_deadline,
                max_idle_time,
            )
        });
        let counts_allocations = matches!(
            mode,
            LaunchMode::CountingSyscallsAndAllocations | LaunchMode::CountingAllocations
        );
        let command = create_trial_command(subject, counts_allocations, self.resources)?;
        let mut process = PendingProcess::spawn_trial(
            instance,
            command,
            request,
            load_process.transpose()?,
            self.budget_deadline,
        )?;
        // Overlapping starts share their CPUs.
        process.timeout *= slot.group_size as u32;
        // A process that uses io_uring must release its ring buffers before it exits.
        if self
            .resources
            .find_facts(subject)
            .is_some_and(|facts| facts.io_uring)
        {
            process.child.shutdown_mode = ShutdownMode::Graceful;
        }
        Ok(process)
    }

    /// Records that `participant` needs `bytes` of memory.
    pub fn record_peak_memory(&mut self, participant: Participant<'_>, bytes: f64) {
        let peak_bytes = self
            .peak_bytes
            .entry(create_memory_key(participant))
            .or_default();
        *peak_bytes = peak_bytes.max(bytes);
    }

    /// Keeps the `process` of a finished trial for reuse, or else tells it to exit and returns it. Dropping
    /// it then waits for the exit.
    pub fn release_process(
        &mut self,
        participant: Participant<'_>,
        process: TrialProcess,
        metrics: &TrialMetrics,
        mode: LaunchMode,
        round: usize,
    ) -> Result<Option<TrialProcess>> {
        let peak_bytes = metrics.get_metric(PEAK_MEMORY).unwrap_or(0.0);
        self.record_peak_memory(participant, peak_bytes);
        let mut process = Some(process);
        if participant.subject.is_server() && mode == LaunchMode::Timed {
            self.server_pool
                .keep_if_slow(participant, &mut process, peak_bytes, round)?;
        }
        process.iter_mut().for_each(TrialProcess::request_exit);
        Ok(process)
    }

    /// Returns `result` if it is a success or the subject's own error. Fails after an interrupt, and if the
    /// machine caused the error.
    pub fn classify_result<T>(
        &mut self,
        result: Result<T>,
        participant: Participant<'_>,
    ) -> Result<Result<T>> {
        match result.map_err(|error| self.classify_error(error, participant)) {
            Err(error) if !is_subject_error(&error) => Err(error),
            result => Ok(result),
        }
    }

    pub fn classify_error(&mut self, error: Error, participant: Participant<'_>) -> Error {
        // A system shutdown signals every process, and the trial process may receive its signal first.
        if let Err(interrupted) = interrupt::check_signals() {
            return interrupted.into();
        }
        match self.get_job_instance(participant.case) {
            Ok(instance) => {
                classify_error(error, participant.subject, &instance, &self.resources.host)
            }
            Err(error) => error,
        }
    }
}

fn create_memory_key(Participant { case, subject, .. }: Participant<'_>) -> (String, String) {
    (case.format_full_name(), subject.runtime.clone())
}

fn connect_generator(mut process: TrialProcess) -> Result<TrialProcess> {
    if let Method::Served(traffic) = &process.instance.clone().plan.method {
        run_with_server_errors(&mut process, |process| process.connect_generator(traffic))?;
    }
    Ok(process)
}
