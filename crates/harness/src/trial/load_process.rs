//! The harness's handle to the process of the load generator and the mock backend. The requests are the
//! same whether that process runs on this machine or through ssh.

use std::time::Duration;

use anyhow::Result;
use runoff_load::{
    GeneratorInitRequest, GeneratorInitResponse, GeneratorLocation, GeneratorRequest, LoadReport,
};
use runoff_protocol::command::create_self_command;
use runoff_protocol::{LOAD_ARGUMENT, parse_report_response};
use runoff_results::{CpuPlacement, CpuSharing};
use serde::de::DeserializeOwned;

use crate::JobInstance;
use crate::process::child::{ChildProcess, MALLOC_TUNABLES};
use crate::process::remote::LoadHost;

/// Added to the generator's own timeout, so that a hung server is not reported as a hung generator.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(5);

/// A running load generator. Dropping it terminates the process.
pub struct LoadProcess {
    child: ChildProcess,
    timeout: Duration,
    /// The addresses of the harness and the mock backend, as the process reported them.
    pub endpoints: GeneratorInitResponse,
}

impl LoadProcess {
    /// Spawns the process, which starts the mock backend of `instance`. `max_idle_time` is the longest
    /// planned interval between two requests.
    pub fn spawn_generator(
        instance: &JobInstance,
        placement: &CpuPlacement,
        load_host: Option<&LoadHost>,
        budget_deadline: Option<Duration>,
        max_idle_time: Duration,
    ) -> Result<Self> {
        let timeout = instance.compute_timeout() + TIMEOUT_MARGIN;
        let (mut command, location) = match load_host {
            Some(host) => (
                host.create_command(LOAD_ARGUMENT),
                GeneratorLocation::Remote {
                    max_cores: 2 * instance.case.workers,
                    idle_timeout: timeout + max_idle_time,
                },
            ),
            None => (
                create_self_command(LOAD_ARGUMENT)?,
                GeneratorLocation::Local(placement.generator.clone()),
            ),
        };
        // Each period would otherwise fault in the pages of its histograms again.
        command.envs(MALLOC_TUNABLES);
        let mut child = ChildProcess::spawn_command("load generator", command)?;
        child.is_remote = load_host.is_some();
        child.budget_deadline = budget_deadline;
        let request = GeneratorInitRequest {
            location,
            backend: instance.plan.back_end,
            shares_cpus: placement.generator_sharing == Some(CpuSharing::Cpu),
        };
        let endpoints = child.send_request(&request, timeout)?;
        Ok(Self {
            child,
            timeout,
            endpoints,
        })
    }

    pub fn set_budget_deadline(&mut self, budget_deadline: Option<Duration>) {
        self.child.budget_deadline = budget_deadline;
    }

    pub fn send_request<T: DeserializeOwned>(&mut self, request: GeneratorRequest) -> Result<T> {
        self.child.send_request(&request, self.timeout)
    }

    /// Sends a `request` that offers load for `duration`, and returns the generator's report.
    pub fn request_report(
        &mut self,
        request: GeneratorRequest,
        duration: Duration,
    ) -> Result<LoadReport> {
        self.child.send_request_with_parser(
            &request,
            self.timeout + duration,
            parse_report_response,
        )
    }
}
