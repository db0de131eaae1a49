//! A running trial process. Every sample is verified: its proof against the job's expected proof, and its
//! times against the harness's clock.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use nix::unistd::Pid;
use runoff_load::GeneratorRequest;
use runoff_protocol::os::read_cpu_time;
use runoff_protocol::{
    CodeFile, LaunchRequest, ReadyResponse, Sample, ServerRequest, StartRequest, TrialRequest,
    parse_sample_response,
};
use runoff_workload::{Distribution, Method, Primary, Proof, Traffic};

use super::clock_validator::ClockValidator;
use super::load_process::LoadProcess;
use crate::job_instance::TIMEOUT_FACTOR;
use crate::machine::os;
use crate::process::child::{ChildProcess, MALLOC_TUNABLES, ShutdownMode};
use crate::{JobInstance, expose_detail};

/// How often a server that serves external clients is checked for errors.
const ERROR_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The time that a request may take beyond the reported duration of its sample.
const DEFAULT_OVERHEAD: Duration = Duration::from_millis(2);
/// The overhead for [`Method::Check`], whose single trial has no median to absorb a slow response.
const SINGLE_TRIAL_OVERHEAD: Duration = Duration::from_millis(50);
/// The overhead for a job whose data file is verified after each sample.
const FILE_VERIFICATION_OVERHEAD: Duration = Duration::from_secs(1);

/// The process that runs one case on one subject, set up and ready for requests. Dropping it terminates
/// the process.
pub struct TrialProcess {
    pub(crate) instance: Rc<JobInstance>,
    /// The load generator and the mock backend. It is dropped before `child`, so that no port of the
    /// server is left in TIME_WAIT.
    load_process: Option<LoadProcess>,
    child: ChildProcess,
    pub(crate) clock_validator: ClockValidator,
    /// For a server, the address of each root task.
    addresses: Vec<SocketAddr>,
    certificate: Option<Vec<u8>>,
    is_connected: bool,
    /// The server's most recent summary of its connection errors.
    pub(crate) server_errors: Option<String>,
    /// Whether a request has failed. The process has then reported its error, and accepts no more requests.
    pub(crate) has_failed: bool,
    /// The time that the latest sample reported, as a fraction of the time that the harness measured.
    pub(crate) reported_fraction: f64,
    /// The thread count after the set-up.
    initial_thread_count: u64,
    /// The thread count at the latest growth of the runtime's pool.
    pool_size: u64,
    /// Whether an external server has served an earlier round.
    pub(crate) is_reused: bool,
    /// Whether an external server took so long to start and warm up that it is worth reusing.
    pub(crate) is_slow_to_start: bool,
    /// The CPU time that an external server used until it listened.
    pub(crate) startup_cpu_time: Duration,
    /// The growth of a server's memory while its connections were opened.
    pub(crate) connection_bytes: Option<f64>,
    /// A server's responses per second in its latest warm-up.
    pub(crate) warm_up_throughput: f64,
    next_batch_index: u64,
    /// The expected duration of one batch, which extends the timeout of a sample.
    pub(crate) batch_duration: Duration,
}

/// A process that has received its first request, and is setting up.
pub(crate) struct PendingProcess {
    instance: Rc<JobInstance>,
    /// It is dropped before `load_process` if the set-up fails.
    pub child: ChildProcess,
    load_process: Option<LoadProcess>,
    spawn_time: Instant,
    /// The timeout of the set-up.
    pub timeout: Duration,
}

/// Whether a change of the thread count from `earlier_count` to `later_count` is more than a few short-lived helpers.
pub(super) fn is_pool_growth(earlier_count: u64, later_count: u64) -> bool {
    later_count > earlier_count + 2 + earlier_count / 10
}

impl PendingProcess {
    /// Spawns `command`. A server listens where `load_process` can reach it.
    pub fn spawn_trial(
        instance: Rc<JobInstance>,
        mut command: Command,
        mut request: StartRequest,
        load_process: Option<LoadProcess>,
        budget_deadline: Option<Duration>,
    ) -> Result<Self> {
        let endpoints = load_process.as_ref().map(|process| &process.endpoints);
        request.case.back_end = endpoints.and_then(|endpoints| endpoints.backend_address);
        if !request.shares_port {
            let ip = endpoints.map_or(Ipv4Addr::LOCALHOST.into(), |endpoints| {
                endpoints.harness_address
            });
            request.listen_address = (ip, 0).into();
            request.shares_port = instance.plan.distribution == Distribution::Reuseport;
        }
        if instance.plan.primary != Primary::MemoryPerOp {
            command.envs(MALLOC_TUNABLES);
        }
        let timeout = instance.compute_timeout();
        let spawn_time = Instant::now();
        let mut child = ChildProcess::spawn_command("trial", command)?;
        child.budget_deadline = budget_deadline;
        child.write_request(&request, timeout)?;
        Ok(Self {
            instance,
            child,
            load_process,
            spawn_time,
            timeout,
        })
    }

    /// Spawns the supervisor `command`, which is ready once its external server listens.
    pub fn spawn_supervisor(
        instance: Rc<JobInstance>,
        command: Command,
        request: &LaunchRequest,
        load_process: LoadProcess,
        budget_deadline: Option<Duration>,
    ) -> Result<Self> {
        let timeout = instance.compute_timeout() + request.startup_timeout;
        let spawn_time = Instant::now();
        let mut child = ChildProcess::spawn_command("server's supervisor", command)?;
        child.shutdown_mode = ShutdownMode::Wait;
        child.budget_deadline = budget_deadline;
        child.write_request(request, timeout)?;
        Ok(Self {
            instance,
            child,
            load_process: Some(load_process),
            spawn_time,
            timeout,
        })
    }

    /// Waits for the end of the set-up.
    pub fn wait_until_ready(mut self) -> Result<TrialProcess> {
        let ReadyResponse {
            addresses,
            certificate,
        } = self.child.receive_response(self.timeout)?;
        ensure!(
            !addresses.is_empty() || !matches!(self.instance.plan.method, Method::Served(_)),
            "the server reported no address"
        );
        let thread_count = os::count_threads(self.child.get_pid()).unwrap_or(0);
        Ok(TrialProcess {
            clock_validator: ClockValidator::new(self.child.get_pid(), self.spawn_time),
            initial_thread_count: thread_count,
            pool_size: thread_count,
            instance: self.instance,
            load_process: self.load_process,
            child: self.child,
            addresses,
            certificate,
            is_connected: false,
            server_errors: None,
            has_failed: false,
            reported_fraction: 1.0,
            connection_bytes: None,
            warm_up_throughput: 0.0,
            next_batch_index: 0,
            batch_duration: Duration::ZERO,
            is_reused: false,
            is_slow_to_start: false,
            startup_cpu_time: Duration::ZERO,
        })
    }
}

impl TrialProcess {
    /// Returns the address on which a server listens.
    pub fn get_address(&self) -> SocketAddr {
        self.addresses[0]
    }

    /// Lets a server run until it fails or the user interrupts it, and passes its connection errors to
    /// `report_errors`. The returned error may be shown only on the terminal.
    pub fn serve_until_error(mut self, report_errors: impl Fn(String)) -> Error {
        loop {
            thread::sleep(ERROR_POLL_INTERVAL);
            match self.read_server_usage() {
                Ok(sample) => sample.server_errors.into_iter().for_each(&report_errors),
                Err(error) => return expose_detail(error),
            }
        }
    }

    pub(crate) fn get_pid(&self) -> Pid {
        self.child.get_pid()
    }

    pub(crate) fn count_threads(&self) -> Option<u64> {
        os::count_threads(self.get_pid())
    }

    /// Returns the thread count if it has grown since the previous growth.
    pub(crate) fn detect_pool_growth(&mut self) -> Option<u64> {
        self.pool_size =
            (self.count_threads()).filter(|&count| is_pool_growth(self.pool_size, count))?;
        Some(self.pool_size)
    }

    /// The growth that [`detect_pool_growth`](Self::detect_pool_growth) has seen since the set-up.
    pub(crate) fn count_added_threads(&self) -> u64 {
        self.pool_size - self.initial_thread_count
    }

    /// Returns the subject's CPU time so far, without waiting for its threads to go to sleep. It is 0 if the
    /// system does not report it.
    pub(crate) fn read_cpu_time(&mut self) -> Result<Duration> {
        match self.child.shutdown_mode {
            // Only a supervisor is waited for, and only it knows its server's processes.
            ShutdownMode::Wait => self
                .child
                .send_request(&ServerRequest::ReadCpuTime, self.instance.compute_timeout()),
            ShutdownMode::Kill | ShutdownMode::Graceful => {
                Ok(read_cpu_time(self.get_pid()).unwrap_or_default())
            }
        }
    }

    /// Tells the process to exit, without waiting for that.
    pub(crate) fn request_exit(&mut self) {
        self.load_process = None;
        self.child.request_exit();
    }

    /// Opens the load generator's connections, unless they are already open.
    pub(crate) fn connect_generator(&mut self, traffic: &Traffic) -> Result<()> {
        if std::mem::replace(&mut self.is_connected, true) {
            return Ok(());
        }
        let request = GeneratorRequest::Connect {
            traffic: traffic.clone(),
            servers: self
                .instance
                .plan
                .distribution
                .weigh_addresses(&self.addresses),
            certificate: self.certificate.clone(),
        };
        self.get_load_process()?.send_request(request)
    }

    /// Stops an external server's processes. Its connections stay open, because closing them runs code
    /// paths that a JIT compiler has not seen, and the server would need another warm-up.
    pub(crate) fn pause_server(&mut self) -> Result<()> {
        self.child
            .send_request::<Sample>(&ServerRequest::Pause, self.instance.compute_timeout())
            .map(drop)
    }

    pub(crate) fn resume_server(&mut self, budget_deadline: Option<Duration>) -> Result<()> {
        self.child.budget_deadline = budget_deadline;
        self.get_load_process()?
            .set_budget_deadline(budget_deadline);
        self.child
            .send_request::<Sample>(&ServerRequest::Resume, self.instance.compute_timeout())
            .map(drop)
    }

    /// Lists the code files that an external server's processes run.
    pub(crate) fn list_code(&mut self) -> Result<Vec<CodeFile>> {
        self.child
            .send_request(&ServerRequest::ListCode, self.instance.compute_timeout())
    }

    pub(crate) fn get_load_process(&mut self) -> Result<&mut LoadProcess> {
        self.load_process
            .as_mut()
            .context("this case has no load process")
    }

    /// Runs `batch_count` batches, and returns their total duration.
    pub fn time_batches(&mut self, batch_count: u64) -> Result<Duration> {
        Ok(Duration::from_nanos(
            self.run_batches(batch_count, false)?.elapsed_ns,
        ))
    }

    pub(crate) fn run_batches(
        &mut self,
        batch_count: u64,
        records_latency: bool,
    ) -> Result<Sample> {
        self.run_verified(
            &TrialRequest::Run {
                batch_count,
                records_latency,
            },
            batch_count,
        )
    }

    /// Returns a server's resource usage since the previous call.
    pub(crate) fn read_server_usage(&mut self) -> Result<Sample> {
        let sample = self.request_sample(&TrialRequest::Mark, Duration::ZERO)?;
        self.server_errors = sample.server_errors.clone().or(self.server_errors.take());
        Ok(sample)
    }

    fn request_sample(
        &mut self,
        request: &TrialRequest,
        expected_duration: Duration,
    ) -> Result<Sample> {
        let timeout = self.instance.compute_timeout() + TIMEOUT_FACTOR * expected_duration;
        let send_request = || {
            self.child
                .send_request_with_parser(request, timeout, parse_sample_response)
        };
        let sample = self
            .clock_validator
            .validate_request(request, send_request)
            .inspect_err(|_| self.has_failed = true)?;
        let overhead = match self.instance.plan.method {
            Method::Check { .. } => SINGLE_TRIAL_OVERHEAD,
            _ if self.instance.writes_data_file() => FILE_VERIFICATION_OVERHEAD,
            _ => DEFAULT_OVERHEAD,
        };
        self.reported_fraction = self
            .clock_validator
            .compute_reported_fraction(request, &sample, overhead);
        Ok(sample)
    }

    /// Sends `request`, which runs `batch_count` batches, and verifies the sample's operation count and checksum.
    pub(crate) fn run_verified(
        &mut self,
        request: &TrialRequest,
        batch_count: u64,
    ) -> Result<Sample> {
        let sample =
            self.request_sample(request, self.batch_duration.mul_f64(batch_count as f64))?;
        let batch_indices = self.next_batch_index..self.next_batch_index + batch_count;
        self.next_batch_index = batch_indices.end;
        self.batch_duration = Duration::from_nanos(sample.elapsed_ns / batch_count);
        let mut expected = self.instance.get_expected_proof().times(batch_count);
        expected += Proof::new(
            0,
            (self.instance.job.compute_varying_checksum)(&self.instance.case, batch_indices),
        );
        let Proof { ops, checksum } = expected;
        ensure!(
            sample.ops == ops,
            "wrong count: {} operations, not {ops}",
            sample.ops
        );
        ensure!(
            sample.checksum == checksum,
            "wrong checksum: {:#x}, not {checksum:#x}",
            sample.checksum
        );
        ensure!(sample.ops > 0, "the job did no operations");
        Ok(sample)
    }
}
