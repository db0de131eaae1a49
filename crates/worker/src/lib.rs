//! The child processes that run during a measurement: the trial process, the load generator's process
//! and the supervisor of an external server.
//!
//! The speed of this code can affect a measured value, so it is always built with optimisation. It shares
//! only `runoff-protocol` with the harness. The harness starts its own executable again for each child,
//! so runoff needs no other installed file.

mod affinity;
#[cfg_attr(target_os = "linux", path = "counting.rs")]
#[cfg_attr(not(target_os = "linux"), path = "no_counting.rs")]
mod counting;
mod load;
#[cfg_attr(target_os = "linux", path = "os/linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "os/portable.rs")]
mod os;
#[cfg(target_os = "linux")]
mod supervisor;
mod trial;
mod usage;

use std::{env, process};

pub use os::release_ring_buffers;
use runoff_protocol::pipe::{exit_with_error, init_attached_child};
use runoff_protocol::{JobTable, LOAD_ARGUMENT, REAPER_ARGUMENT, SERVER_ARGUMENT, TRIAL_ARGUMENT};

/// If the first argument selects one of this crate's child processes, runs it and exits. Otherwise returns.
pub fn run_worker_if_requested(job_table: JobTable<'_>) {
    let result = match env::args_os().nth(1).unwrap_or_default().to_str() {
        Some(TRIAL_ARGUMENT) => {
            init_attached_child().and_then(|()| trial::serve_requests(job_table))
        }
        Some(LOAD_ARGUMENT) => init_attached_child().and_then(|()| load::serve_requests()),
        #[cfg(target_os = "linux")]
        Some(REAPER_ARGUMENT) => supervisor::run_supervisor(),
        #[cfg(target_os = "linux")]
        Some(SERVER_ARGUMENT) => {
            runoff_protocol::pipe::init_child().and_then(|()| supervisor::serve_requests())
        }
        #[cfg(not(target_os = "linux"))]
        Some(REAPER_ARGUMENT | SERVER_ARGUMENT) => init_attached_child().and(Err(
            runoff_workload::Unsupported("--server needs Linux".into()).into(),
        )),
        _ => return,
    };
    result.unwrap_or_else(|error| exit_with_error(&error));
    process::exit(0)
}
