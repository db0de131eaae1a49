//! The processes of external servers. A server that starts quickly gets a new process for each trial, like any
//! subject. A slow one is paused after its trial, and reused for the next few rounds.

use std::collections::HashMap;
use std::env;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use log::debug;
use runoff_protocol::command::create_self_command;
use runoff_protocol::{
    Counter, LaunchRequest, PORT_PLACEHOLDER, REAPER_ARGUMENT, UPSTREAM_PLACEHOLDER,
    WORKERS_PLACEHOLDER,
};

use runoff_results::statistics::get_process_index;
use runoff_results::{PlannedCase, RunOptions, Subject};
use runoff_workload::{Method, Traffic};

use super::code_tracker::{CodeSnapshot, CodeStatus, StartContext};
use super::command::ServerDefinition;
use super::warm_up::{run_warm_up, wait_for_first_response};
use crate::scheduler::Participant;
use crate::trial::error::is_subject_error;
use crate::trial::launcher::LaunchMode;
use crate::trial::load_process::LoadProcess;
use crate::trial::server_trial::run_with_server_errors;
use crate::trial::{PendingProcess, TrialProcess};
use crate::{InfrastructureError, JobInstance, Resources};

/// A server is reused if its start and its warm-up together take longer than this.
const REUSE_THRESHOLD: Duration = Duration::from_millis(500);
/// The time that a resumed server gets to run its overdue timers.
const RESUME_DELAY: Duration = Duration::from_millis(20);
/// After this time, a timestamp that a command writes into its code has changed.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_secs(1);

/// The inputs of one trial of an external server.
#[derive(Clone, Copy)]
pub struct TrialContext<'a> {
    pub instance: &'a Rc<JobInstance>,
    pub case: &'a PlannedCase,
    pub subject: &'a Subject,
    pub budget_deadline: Option<Duration>,
}

#[derive(PartialEq, Eq, Hash)]
struct PoolKey {
    case_name: String,
    subject_name: String,
}

impl PoolKey {
    fn new(case: &PlannedCase, subject: &Subject) -> Self {
        Self {
            case_name: case.name.clone(),
            subject_name: subject.name.clone(),
        }
    }
}

struct PausedServer {
    process: TrialProcess,
    /// The index of the process cluster, the consecutive rounds that may share this process.
    cluster_index: usize,
    peak_memory_bytes: f64,
}

/// A server that has sent its first response.
struct StartedServer {
    process: TrialProcess,
    /// The time from the start of the command to the first response.
    startup_time: Duration,
    /// The code that the server was running at its first response.
    snapshot: CodeSnapshot,
}

/// Starts external servers, and keeps slow ones paused between their trials.
pub struct ServerPool<'a> {
    resources: &'a Resources<'a>,
    options: RunOptions,
    paused_servers: HashMap<PoolKey, PausedServer>,
    /// Set once a server has failed to start while another was paused.
    is_reuse_disabled: bool,
}

impl<'a> ServerPool<'a> {
    pub fn new(resources: &'a Resources<'a>, options: &RunOptions) -> Self {
        Self {
            resources,
            options: options.clone(),
            paused_servers: HashMap::new(),
            is_reuse_disabled: false,
        }
    }

    /// Whether a paused process of `subject` may serve `round` of `case`.
    pub fn has_reusable_process(
        &self,
        case: &PlannedCase,
        subject: &Subject,
        round: usize,
    ) -> bool {
        (self.paused_servers.get(&PoolKey::new(case, subject)))
            .is_some_and(|paused| paused.cluster_index == get_process_index(round))
    }

    /// Returns a process that is ready for a trial in `round`. A new one has had `warm_up_seconds` of load,
    /// unless `mode` is to observe it from its start.
    pub fn acquire_process(
        &mut self,
        context: TrialContext<'_>,
        mode: LaunchMode,
        warm_up_seconds: f64,
        round: usize,
    ) -> Result<TrialProcess> {
        let traffic = create_traffic(context.instance)?;
        let key = PoolKey::new(context.case, context.subject);
        if mode == LaunchMode::Timed
            && let Some(PausedServer {
                mut process,
                cluster_index,
                ..
            }) = self.paused_servers.remove(&key)
            && cluster_index == get_process_index(round)
        {
            process.resume_server(context.budget_deadline)?;
            process.is_reused = true;
            thread::sleep(RESUME_DELAY);
            run_with_server_errors(&mut process, |process| {
                wait_for_first_response(process, &traffic)
            })?;
            return Ok(process);
        }
        let StartedServer {
            mut process,
            startup_time,
            ..
        } = self.start_verified(context, mode == LaunchMode::CountingSyscallsAndAllocations)?;
        let warm_up = Duration::from_secs_f64(if mode == LaunchMode::Observed {
            0.0
        } else {
            warm_up_seconds
        });
        run_with_server_errors(&mut process, |process| {
            run_warm_up(process, &traffic, warm_up)
        })?;
        debug!("server: ready after {startup_time:.1?}, and warmed up for {warm_up:.1?}");
        process.is_slow_to_start = startup_time + warm_up > REUSE_THRESHOLD;
        Ok(process)
    }

    /// Takes and pauses `process` after its trial in `round`, if it is worth keeping for the next round
    /// and the paused servers would not use half of the free memory.
    pub fn keep_if_slow(
        &mut self,
        Participant { case, subject, .. }: Participant<'_>,
        process: &mut Option<TrialProcess>,
        peak_memory_bytes: f64,
        round: usize,
    ) -> Result<()> {
        let cluster_index = get_process_index(round);
        let paused_bytes: f64 = self
            .paused_servers
            .values()
            .map(|paused| paused.peak_memory_bytes)
            .sum();
        let is_reusable = !self.is_reuse_disabled
            && !case.is_sweep_placeholder
            && get_process_index(round + 1) == cluster_index
            && paused_bytes + peak_memory_bytes
                < self.resources.host.free_memory_bytes as f64 / 2.0;
        if let Some(mut process) =
            process.take_if(|process| process.is_slow_to_start && is_reusable)
        {
            process.pause_server()?;
            debug!(
                "server: {} is paused for reuse in round {}",
                subject.name,
                round + 2
            );
            let paused = PausedServer {
                process,
                cluster_index,
                peak_memory_bytes,
            };
            self.paused_servers
                .insert(PoolKey::new(case, subject), paused);
        }
        Ok(())
    }

    /// Starts a server, and fails unless it runs the same code as in its first start.
    fn start_verified(
        &mut self,
        context: TrialContext<'_>,
        is_counting: bool,
    ) -> Result<StartedServer> {
        let server = self.resources.find_server(&context.subject.runtime)?;
        let mut started = self.start_and_inspect(context, is_counting)?;
        let mut status = server.code.borrow_mut().compare_snapshot(&started.snapshot);
        if status == CodeStatus::Regenerated {
            // A rebuild produces the same content in the next start, and an embedded timestamp does not.
            debug!(
                "server: restarting it, because the code that its command generates has changed"
            );
            let first_snapshot = started.snapshot;
            drop(started.process);
            thread::sleep(TIMESTAMP_RESOLUTION);
            started = self.start_and_inspect(context, is_counting)?;
            let mut code = server.code.borrow_mut();
            code.ignore_volatile_roles(&first_snapshot, &started.snapshot);
            status = code.compare_snapshot(&started.snapshot);
        }
        ensure!(
            status == CodeStatus::Unchanged,
            create_change_error(context.subject)
        );
        Ok(started)
    }

    /// Starts a server, waits for its first response, and takes a snapshot of its code.
    fn start_and_inspect(
        &mut self,
        context: TrialContext<'_>,
        is_counting: bool,
    ) -> Result<StartedServer> {
        let traffic = create_traffic(context.instance)?;
        let start_time = Instant::now();
        let (mut process, start_context) = self.launch_with_retry(context, is_counting)?;
        let startup_cpu_ns = process.read_server_usage()?.get_counter(Counter::CpuNs);
        process.startup_cpu_time = Duration::from_nanos(startup_cpu_ns.unwrap_or(0.0) as u64);
        // A wrapper may listen before it has started the server itself.
        run_with_server_errors(&mut process, |process| {
            wait_for_first_response(process, &traffic)
        })?;
        let startup_time = start_time.elapsed();
        let files = process.list_code()?;
        let server = self.resources.find_server(&context.subject.runtime)?;
        let snapshot = server.code.borrow_mut().take_snapshot(
            &files,
            &start_context,
            &self.resources.fingerprinter,
        );
        let message = "cannot fingerprint the code of a server";
        let snapshot = snapshot.context(InfrastructureError::Machine(message.into()))?;
        Ok(StartedServer {
            process,
            startup_time,
            snapshot,
        })
    }

    /// Launches a server. If that fails while other servers are paused, terminates them and retries, because
    /// two versions of a server may need the same lock or secondary port.
    fn launch_with_retry(
        &mut self,
        context: TrialContext<'_>,
        is_counting: bool,
    ) -> Result<(TrialProcess, StartContext)> {
        match self.launch_server(context, is_counting) {
            Err(error) if is_subject_error(&error) && !self.paused_servers.is_empty() => {
                debug!(
                    "server: failed to start; retrying without the {} paused servers",
                    self.paused_servers.len()
                );
                self.paused_servers.clear();
                self.launch_server(context, is_counting)
                    .inspect(|_| self.is_reuse_disabled = true)
            }
            result => result,
        }
    }

    fn launch_server(
        &self,
        context: TrialContext<'_>,
        is_counting: bool,
    ) -> Result<(TrialProcess, StartContext)> {
        let TrialContext {
            instance,
            case,
            subject,
            budget_deadline,
        } = context;
        let server = self.resources.find_server(&subject.runtime)?;
        let changed_files = server.code.borrow_mut().find_changed_files();
        ensure!(changed_files.is_empty(), create_change_error(subject));
        let load_host = self.resources.load_host.as_ref();
        let load_process = LoadProcess::spawn_generator(
            instance,
            &case.cpus,
            load_host,
            budget_deadline,
            self.options.get_budget(),
        )?;
        let listen_address = TcpListener::bind((load_process.endpoints.harness_address, 0))
            .and_then(|listener| listener.local_addr())
            .context(InfrastructureError::Machine("no port is free".into()))?;
        let upstream = load_process
            .endpoints
            .backend_address
            .map(|address| address.to_string())
            .unwrap_or_default();
        let start_context = StartContext {
            time: SystemTime::now(),
            substitutions: vec![
                (UPSTREAM_PLACEHOLDER, upstream),
                (PORT_PLACEHOLDER, listen_address.port().to_string()),
            ],
        };
        let substitute_placeholders = |text: &str| {
            let substitutions = start_context.substitutions.iter();
            let text = text.replace(WORKERS_PLACEHOLDER, &case.worker_count.to_string());
            substitutions.fold(text, |text, (placeholder, value)| {
                text.replace(placeholder, value)
            })
        };
        let request = LaunchRequest {
            command: substitute_placeholders(&server.command),
            environment: server
                .environment
                .iter()
                .map(|(name, value)| (name.clone(), substitute_placeholders(value)))
                .collect(),
            cpus: case.cpus.workers.clone(),
            listen_address,
            is_generator_local: load_host.is_none(),
            is_counting,
            startup_timeout: instance.plan.start_up.limit,
        };
        let mut command = create_self_command(REAPER_ARGUMENT)?;
        command.arg0("subreaper");
        command
            .envs(env::vars_os())
            .current_dir(&server.working_directory);
        let process = PendingProcess::spawn_supervisor(
            instance.clone(),
            command,
            &request,
            load_process,
            budget_deadline,
        )
        .and_then(PendingProcess::wait_until_ready);
        if !server.has_started.replace(true) {
            self.ignore_outputs(&server);
        }
        Ok((process?, start_context))
    }

    /// Stops tracking the named files that the first start of `server` rewrote, because they are outputs of
    /// its command. Another server's command may name them too.
    fn ignore_outputs(&self, server: &ServerDefinition) {
        let output_paths = server.code.borrow_mut().find_changed_files();
        for server in self.resources.servers.borrow().values() {
            server.code.borrow_mut().ignore_files(&output_paths);
        }
    }
}

fn create_change_error(subject: &Subject) -> InfrastructureError {
    InfrastructureError::Machine(format!(
        "the code of {} changed during the run; restore it, or start a new run",
        subject.name
    ))
}

/// Returns the traffic of `instance`, marked as going to an external server.
fn create_traffic(instance: &JobInstance) -> Result<Traffic> {
    let Method::Served(mut traffic) = instance.plan.method.clone() else {
        bail!("the job has no request")
    };
    traffic.protocol.mark_external();
    Ok(traffic)
}
