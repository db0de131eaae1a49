//! The fallback for `linux.rs` on other systems. A value that cannot be measured is omitted from the results.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use nix::time::ClockId;
use nix::unistd::Pid;
use runoff_results::PlatformInfo;

use super::{CpuTicks, PreloadLibraries};

/// On macOS this clock advances while the machine is suspended.
pub const UPTIME_CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;

pub(crate) const PRELOAD_LIBRARIES: Option<PreloadLibraries> = None;

pub fn find_file_system_type(_directory: &Path) -> Option<String> {
    None
}

pub fn list_control_groups() -> Vec<PathBuf> {
    Vec::new()
}

/// Returns `None`, because the tick counts are unavailable.
pub fn read_cpu_ticks() -> Option<BTreeMap<usize, CpuTicks>> {
    None
}

pub fn list_steal_times(cpus: &[usize]) -> Vec<Duration> {
    vec![Duration::ZERO; cpus.len()]
}

/// It has no values, because it cannot be opened.
pub enum SchedulerClock {}

impl SchedulerClock {
    pub fn open_for_current_thread() -> Option<Self> {
        None
    }

    pub fn read_seconds(&self) -> Option<f64> {
        match *self {}
    }
}

pub fn can_read_precise_steal_time() -> bool {
    false
}

pub fn has_irq_time_accounting() -> bool {
    false
}

pub fn read_governor(_id: usize) -> Option<String> {
    None
}

pub fn read_turbo_state() -> Option<bool> {
    None
}

pub fn count_threads(_pid: Pid) -> Option<u64> {
    None
}

pub fn list_other_processes() -> Vec<Pid> {
    Vec::new()
}

pub fn sum_run_queue_time(_pid: Pid) -> Duration {
    Duration::ZERO
}

pub fn describe_lock_holder(_path: String) -> Option<String> {
    None
}

/// Makes no copy, so a rebuild during the run would be measured.
pub fn snapshot_executable(path: &Path) -> Result<(PathBuf, Option<File>)> {
    Ok((path.canonicalize()?, None))
}

pub fn create_memory_file(_bytes: &[u8]) -> Result<(PathBuf, File)> {
    bail!("another allocator needs Linux")
}

/// The file is removed when its path is dropped.
pub fn create_scratch_file(directory: &Path) -> Result<(File, Box<dyn AsRef<Path>>)> {
    let (file, path) = tempfile::NamedTempFile::new_in(directory)?.into_parts();
    Ok((file, Box::new(path)))
}

/// Returns `None`, because no runtime on this system depends on the limit on locked memory.
pub fn read_memlock_limit() -> Option<u64> {
    None
}

pub fn read_platform() -> Option<PlatformInfo> {
    None
}

/// Returns `false`, because a custom global allocator cannot be detected on this system.
pub fn has_custom_allocator() -> bool {
    false
}
