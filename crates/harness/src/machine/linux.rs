//! The Linux-specific calls of the harness. `portable.rs` defines the same names for other systems.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use nix::libc;
use nix::sched::sched_getcpu;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use nix::time::ClockId;
use nix::unistd::Pid;
use procfs::process::{Process, StatFlags, all_processes};
use procfs::{CurrentSI, KernelStats, ProcessCGroup};
use runoff_protocol::os::get_descriptor_path;

pub use super::platform::{has_custom_allocator, read_platform};
use super::{CpuTicks, PreloadLibraries};

/// A clock that advances while the machine is suspended.
pub const UPTIME_CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;

/// The names of the kernel threads that write for ext4, XFS, Btrfs, F2FS, ZFS, RAID and encrypted disks.
const STORAGE_THREAD_PREFIXES: [&str; 8] = [
    "jbd2/", "xfs", "btrfs", "f2fs", "txg_", "z_", "md", "dmcrypt",
];

pub(crate) const PRELOAD_LIBRARIES: Option<PreloadLibraries> = Some(PreloadLibraries {
    mimalloc: runoff_preload::MIMALLOC,
    mimalloc_version: runoff_preload::MIMALLOC_VERSION,
    allocation_counter: runoff_preload::COUNTER,
});

/// Returns the type of the file system that contains `directory`.
pub fn find_file_system_type(directory: &Path) -> Option<String> {
    let directory = directory.canonicalize().ok()?;
    let mounts = procfs::mounts().ok()?.into_iter();
    // procfs decodes every escape in a mount point except that of a space.
    let enclosing_mounts =
        mounts.filter(|mount| directory.starts_with(mount.fs_file.replace("\\040", " ")));
    Some(
        enclosing_mounts
            .max_by_key(|mount| mount.fs_file.len())?
            .fs_vfstype,
    )
}

/// Lists this process's CPU and memory control groups, as paths relative to the cgroup mount point.
pub fn list_control_groups() -> Vec<PathBuf> {
    let is_cpu_or_memory = |controller: &String| controller == "cpu" || controller == "memory";
    let is_relevant = |group: &ProcessCGroup| {
        group.hierarchy == 0 || group.controllers.iter().any(is_cpu_or_memory)
    };
    let to_path = |group: ProcessCGroup| {
        Path::new(&group.controllers.join(",")).join(group.pathname.trim_start_matches('/'))
    };
    let groups = Process::myself().and_then(|process| process.cgroups());
    groups
        .into_iter()
        .flatten()
        .filter(is_relevant)
        .map(to_path)
        .collect()
}

/// Returns the cumulative ticks of each online CPU, by its id.
pub fn read_cpu_ticks() -> Option<BTreeMap<usize, CpuTicks>> {
    parse_cpu_ticks(&fs::read_to_string("/proc/stat").ok()?)
}

/// procfs discards the ids, which have gaps if a CPU is offline.
fn parse_cpu_ticks(text: &str) -> Option<BTreeMap<usize, CpuTicks>> {
    let parse_line = |line: &str| {
        let numbers = line.split(' ').map_while(|field| field.parse::<u64>().ok());
        let [id, user, nice, system, idle, iowait, irq, softirq, steal] =
            numbers.take(9).collect_array()?;
        let ticks = CpuTicks {
            busy: user + nice + system + irq + softirq,
            steal,
            idle: idle + iowait,
        };
        Some((id as usize, ticks))
    };
    // The first line is the total.
    let lines = text.lines().skip(1);
    (lines
        .map_while(|line| line.strip_prefix("cpu"))
        .map(parse_line))
    .collect()
}

/// Returns the total time for which a hypervisor has kept each of `cpus` from running, in steps of a tick.
pub fn list_steal_times(cpus: &[usize]) -> Vec<Duration> {
    let ticks_by_cpu = read_cpu_ticks().unwrap_or_default();
    let get_steal_time = |cpu| {
        let tick_count = ticks_by_cpu.get(cpu).map_or(0, |ticks| ticks.steal);
        Duration::from_millis(1000 * tick_count / procfs::ticks_per_second())
    };
    cpus.iter().map(get_steal_time).collect()
}

/// The scheduler's clock of the CPU on which one thread runs.
pub struct SchedulerClock(File);

impl SchedulerClock {
    pub fn open_for_current_thread() -> Option<Self> {
        File::open("/proc/thread-self/sched").ok().map(Self)
    }

    /// Returns the time since about the boot. Only the thread that opened the clock may call it.
    pub fn read_seconds(&self) -> Option<f64> {
        // Reading a thread's CPU time sets its `exec_start` to the current value of the clock.
        ClockId::CLOCK_THREAD_CPUTIME_ID.now().ok()?;
        let mut buffer = [0; 512];
        let length = self.0.read_at(&mut buffer, 0).ok()?;
        let text = String::from_utf8_lossy(&buffer[..length]);
        let (_, fields) = text.split_once("se.exec_start")?;
        let milliseconds: f64 = fields.split_whitespace().nth(1)?.parse().ok()?;
        Some(milliseconds / 1e3)
    }
}

/// Whether a [`SchedulerClock`] stops while its CPU is stolen, and only then. If it does, it lags behind the
/// monotonic clock by the CPU's steal time since the boot.
pub fn can_read_precise_steal_time() -> bool {
    let compare_lag = || {
        let cpu = sched_getcpu().ok()?;
        let clock_seconds = SchedulerClock::open_for_current_thread()?.read_seconds()?;
        let uptime = Duration::from(ClockId::CLOCK_MONOTONIC_RAW.now().ok()?);
        let steal_seconds = list_steal_times(&[cpu])[0].as_secs_f64();
        Some(steal_seconds > 0.0 && uptime.as_secs_f64() - clock_seconds >= steal_seconds / 2.0)
    };
    !has_irq_time_accounting() && compare_lag() == Some(true)
}

/// Whether the kernel excludes interrupt handling from each process's CPU time. Only such a kernel has a
/// pressure file for interrupts, or reports significant time for hardware interrupts.
pub fn has_irq_time_accounting() -> bool {
    let total = KernelStats::current().ok().map(|stats| stats.total);
    Path::new("/proc/pressure/irq").exists()
        || total.is_some_and(|total| total.irq > Some(total.system / 1000))
}

fn read_cpu_attribute(path: &str) -> Option<String> {
    Some(
        fs::read_to_string(Path::new("/sys/devices/system/cpu").join(path))
            .ok()?
            .trim()
            .into(),
    )
}

/// Returns the frequency governor of the CPU `id`. A virtual machine has none.
pub fn read_governor(id: usize) -> Option<String> {
    read_cpu_attribute(&format!("cpu{id}/cpufreq/scaling_governor"))
}

/// Returns whether cores may exceed their base frequency. Intel's driver has its own switch for that.
pub fn read_turbo_state() -> Option<bool> {
    (read_cpu_attribute("intel_pstate/no_turbo").map(|value| value == "0"))
        .or_else(|| read_cpu_attribute("cpufreq/boost").map(|value| value == "1"))
}

/// Returns the thread count of process `pid`.
pub fn count_threads(pid: Pid) -> Option<u64> {
    let stat = Process::new(pid.as_raw()).and_then(|process| process.stat());
    Some(stat.ok()?.num_threads as u64)
}

/// Lists the visible processes other than this one. Work queues, per-CPU kernel threads such as ksoftirqd,
/// and the threads of file systems are omitted, because they may be working for a subject.
pub fn list_other_processes() -> Vec<Pid> {
    let stats = all_processes()
        .into_iter()
        .flatten()
        .filter_map(|process| process.and_then(|process| process.stat()).ok());
    stats
        .filter(|stat| {
            stat.flags & (StatFlags::PF_WQ_WORKER | StatFlags::PF_NO_SETAFFINITY).bits() == 0
        })
        .filter(|stat| {
            !STORAGE_THREAD_PREFIXES
                .iter()
                .any(|prefix| stat.comm.starts_with(prefix))
        })
        .map(|stat| Pid::from_raw(stat.pid))
        .filter(|&pid| pid != Pid::this())
        .collect()
}

/// Returns the time for which the threads of process `pid` have been runnable without a CPU.
pub fn sum_run_queue_time(pid: Pid) -> Duration {
    let threads = Process::new(pid.as_raw()).and_then(|process| process.tasks());
    let times = threads
        .into_iter()
        .flatten()
        .filter_map(|thread| thread.and_then(|thread| thread.schedstat()).ok());
    Duration::from_nanos(times.map(|times| times.run_delay).sum())
}

/// Returns the id and the name of the process that has locked `path`, unless it is this process.
pub fn describe_lock_holder(path: String) -> Option<String> {
    let metadata = fs::metadata(path).ok()?;
    let lock = procfs::locks().ok()?.into_iter().find(|lock| {
        libc::makedev(lock.devmaj, lock.devmin) == metadata.dev() && lock.inode == metadata.ino()
    })?;
    let holder = Process::new(lock.pid?)
        .and_then(|process| process.stat())
        .ok()?;
    let is_other_process = holder.pid as u32 != std::process::id();
    is_other_process.then(|| format!("process {} ({})", holder.pid, holder.comm))
}

/// Copies the executable at `path` into memory. The returned path is valid while the returned file is open.
pub fn snapshot_executable(path: &Path) -> Result<(PathBuf, Option<File>)> {
    let (path, copy) = create_memory_file(&fs::read(path)?)?;
    Ok((path, Some(copy)))
}

/// Creates a memfd that contains `bytes`. The returned path is valid while the returned file is open.
pub fn create_memory_file(bytes: &[u8]) -> Result<(PathBuf, File)> {
    let mut file = File::from(memfd_create("runoff", MFdFlags::MFD_CLOEXEC)?);
    file.write_all(bytes)?;
    Ok((get_descriptor_path(&file), file))
}

/// Creates a file in `directory`, with a path for child processes. The file is unlinked, so it does not
/// remain even if runoff is killed.
pub fn create_scratch_file(directory: &Path) -> Result<(File, Box<dyn AsRef<Path>>)> {
    let file = tempfile::tempfile_in(directory)?;
    let path = get_descriptor_path(&file);
    Ok((file, Box::new(path)))
}

/// Returns the limit on locked memory, in bytes.
pub fn read_memlock_limit() -> Option<u64> {
    Some(getrlimit(Resource::RLIMIT_MEMLOCK).ok()?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn assigns_ticks_by_id_if_cpu_is_offline() {
        let text = "cpu  9 9 9 9 9 9 9 9 0 0\ncpu0 1 2 3 4 5 6 7 8 0 0\ncpu2 1 0 0 0 0 0 0 30 0 0\nintr 5\n";
        let ticks_by_cpu = parse_cpu_ticks(text).unwrap();
        let values =
            (ticks_by_cpu.iter()).map(|(&cpu, ticks)| (cpu, ticks.busy, ticks.idle, ticks.steal));
        assert_eq!(values.collect_vec(), [(0, 19, 9, 8), (2, 1, 0, 30)]);
        assert!(parse_cpu_ticks("cpu  1\ncpu0 1 2 3\n").is_none());
    }
}
