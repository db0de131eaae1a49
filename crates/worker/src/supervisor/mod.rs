//! The supervisor of an external server. It starts the server, responds to the harness like a trial
//! process, and terminates the server when stdin closes, which also happens if the harness is killed.

mod code;
mod memory;
mod port;
mod process_tree;
mod reaper;
mod usage;

use std::io;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use itertools::Itertools;
use memory::{MemorySampler, ServerPhase};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;
use port::{ListeningSockets, PortOwner};
use process_tree::{ProcessTree, Termination};
pub use reaper::run_supervisor;
use runoff_protocol::pipe::{read_request, send_response};
use runoff_protocol::{
    LaunchRequest, OutputTail, PORT_PLACEHOLDER, ReadyResponse, Sample, ServerRequest,
    create_sensitive_error, interrupt, os,
};
use runoff_workload::sys;
use usage::ServerUsage;

use crate::counting;

/// How many bytes of a failed server's output are shown.
const OUTPUT_TAIL_LENGTH: usize = 2000;
/// How long a server may appear not to own its socket, as it does while passing it to a new process.
const HANDOVER_TIMEOUT: Duration = Duration::from_millis(200);
/// The time that the server's threads get to go to sleep, which is when the kernel updates their CPU time.
const SETTLE_TIME: Duration = Duration::from_micros(200);
const MIN_PORT_POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_PORT_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Starts the server, and handles the harness's requests until it closes stdin.
pub fn serve_requests() -> Result<()> {
    // A signal that is sent to every process must not terminate the supervisor before the server.
    interrupt::install_handlers()?;
    let Some(launch) = read_request::<LaunchRequest>()? else {
        return Ok(());
    };
    // The supervisor's threads that run during a trial avoid the server's CPUs.
    let mut spare_cpus = os::get_affinity(0);
    spare_cpus.retain(|cpu| !launch.cpus.contains(cpu));
    sys::pin_process(&launch.cpus)?;
    let (output, output_writer) = OutputTail::start_reader(OUTPUT_TAIL_LENGTH, spare_cpus.clone())?;
    let memory = MemorySampler::start_thread(spare_cpus)?;
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", &launch.command])
        .envs(launch.environment.iter().cloned())
        .stdin(Stdio::null())
        .stdout(output_writer.try_clone()?)
        .stderr(output_writer);
    let mut tree = if launch.is_counting {
        counting::start_listener();
        // The server inherits the seccomp filter of the thread that spawns it.
        let spawner = thread::spawn(|| {
            counting::install_filter().and_then(|()| ProcessTree::spawn_root(shell))
        });
        spawner.join().expect("the panic hook exits the process")
    } else {
        ProcessTree::spawn_root(shell)
    }?;
    supervise_server(&mut tree, &launch, &memory).map_err(|error| match output.read_text() {
        text if text.is_empty() => anyhow!("{error:#}. It printed nothing"),
        text => create_sensitive_error(
            format!("{error:#}"),
            format!("its output ends with `{text}`"),
        ),
    })
}

fn supervise_server(
    tree: &mut ProcessTree,
    launch: &LaunchRequest,
    memory: &MemorySampler,
) -> Result<()> {
    let mut sockets = wait_for_port(tree, launch, launch.startup_timeout)?;
    memory.set_phase(ServerPhase::Serving);
    send_response(ReadyResponse {
        addresses: vec![sockets.find_reachable_address(launch)?],
        certificate: None,
    })?;
    let mut previous_usage = ServerUsage::default();
    let mut open_files = Vec::new();
    let mut processes = Vec::new();
    while let Some(request) = read_request()? {
        open_files.clear();
        match request {
            ServerRequest::Pause => {
                tree.pause_processes()?;
                memory.set_phase(ServerPhase::Paused);
                send_response(Sample::default())?;
            }
            ServerRequest::Resume => {
                memory.set_phase(ServerPhase::Serving);
                tree.resume_processes()?;
                sockets = wait_for_port(tree, launch, HANDOVER_TIMEOUT)?;
                send_response(Sample::default())?;
            }
            ServerRequest::Mark => {
                thread::sleep(SETTLE_TIME);
                if !sockets.is_still_owned() {
                    sockets = wait_for_port(tree, launch, HANDOVER_TIMEOUT)?;
                }
                processes = tree.list_processes()?;
                let usage = ServerUsage::read_current(&processes, &launch.cpus, memory)?;
                send_response(usage.compute_delta(&previous_usage))?;
                previous_usage = usage;
            }
            ServerRequest::ReadCpuTime => {
                let cpu_times = (processes.iter())
                    .filter_map(|process| os::read_cpu_time(Pid::from_raw(process.pid)));
                send_response(cpu_times.sum::<Duration>())?;
            }
            ServerRequest::ListCode => {
                // This request follows a `Mark`, which has checked that `sockets` is current.
                let processes = tree.list_processes()?;
                let listener_pid = sockets.find_owner_pid(&processes);
                let entries;
                (entries, open_files) = code::open_code_files(&processes, listener_pid);
                send_response(entries)?;
            }
        }
    }
    Ok(())
}

/// Waits up to `timeout` until the server, and no other process, listens on the port of `launch`.
fn wait_for_port(
    tree: &mut ProcessTree,
    launch: &LaunchRequest,
    timeout: Duration,
) -> Result<ListeningSockets> {
    let port = launch.listen_address.port();
    let start_time = Instant::now();
    let mut first_conflict_time = None;
    loop {
        let processes = tree.list_processes()?;
        if let Some(termination) = tree.poll_termination()
            && (processes.is_empty() || termination != Termination::Exited(0))
        {
            bail!("the server ended ({termination})");
        }
        match port::find_port_owner(port, &processes)? {
            PortOwner::Server(sockets) => return Ok(sockets),
            PortOwner::OtherProcess => ensure!(
                first_conflict_time
                    .get_or_insert_with(Instant::now)
                    .elapsed()
                    < HANDOVER_TIMEOUT,
                "its port is held by a process that runoff did not start, or may not inspect, and so gets no load; start the server itself, not a client of a service such as Docker"
            ),
            PortOwner::Unbound { .. } if start_time.elapsed() < timeout => {}
            PortOwner::Unbound { .. } if timeout == HANDOVER_TIMEOUT => {
                bail!("the server no longer listens")
            }
            PortOwner::Unbound { server_ports } if server_ports.is_empty() => bail!(
                "the server did not listen within {timeout:?}; have it listen on {PORT_PLACEHOLDER}, or set a longer `startup`"
            ),
            PortOwner::Unbound { server_ports } => bail!(
                "the server listens on port {} and not on {port}; have it listen on {PORT_PLACEHOLDER}",
                server_ports.iter().join(" and ")
            ),
        }
        let interval =
            (start_time.elapsed() / 20).clamp(MIN_PORT_POLL_INTERVAL, MAX_PORT_POLL_INTERVAL);
        let stdin = io::stdin();
        let hangup = PollFd::new(stdin.as_fd(), PollFlags::empty());
        ensure!(
            poll(&mut [hangup], PollTimeout::try_from(interval)?) != Ok(1),
            "the run has ended"
        );
    }
}
