//! The fallback for `linux.rs` on other systems.

use std::io::PipeReader;
use std::time::Duration;

use anyhow::Result;
use nix::unistd::Pid;

use super::Cpu;

/// Lists the available CPUs, each as its own core.
pub fn list_cpus() -> Result<Vec<Cpu>> {
    let ids = 0..std::thread::available_parallelism()?.get();
    Ok(ids
        .map(|id| Cpu {
            id,
            core: id,
            ..Cpu::default()
        })
        .collect())
}

/// Returns no CPUs, because only Linux isolates them.
pub fn list_isolated_cpus() -> Vec<Cpu> {
    Vec::new()
}

/// Returns no CPUs, because the system has no affinity masks.
pub fn get_affinity(_thread_id: i32) -> Vec<usize> {
    Vec::new()
}

/// Returns `None`, because the CPU time of another process is unavailable.
pub fn read_cpu_time(_pid: Pid) -> Option<Duration> {
    None
}

/// Returns the reason why io_uring is unavailable.
pub fn diagnose_io_uring() -> Option<String> {
    Some("io_uring needs Linux".into())
}

pub(crate) fn is_signal_ignored(_signal: i32) -> bool {
    false
}

/// Does nothing. A child still exits when its stdin closes.
pub(crate) fn set_parent_death_signal() -> Result<()> {
    Ok(())
}

pub(crate) fn set_pipe_capacity(_pipe: &PipeReader, _capacity: usize) -> Option<usize> {
    None
}
