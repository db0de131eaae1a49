//! The Linux implementation. `portable.rs` defines the same names for other systems.

use std::fs::{self, File};
use std::io::PipeReader;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::SECCOMP_MODE_FILTER;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::time::ClockId;
use nix::unistd::Pid;
use procfs::process::{Process, Status};

use super::{Cpu, parse_cpu_ranges};

const DEVICES_DIRECTORY: &str = "/sys/devices";
const ISOLATED_PATH: &str = "system/cpu/isolated";
/// The file of a CPU that tells the kinds of core apart.
const SPEED_PATH: &str = match cfg!(target_arch = "x86_64") {
    true => "cpufreq/cpuinfo_max_freq",
    false => "cpu_capacity",
};

fn read_own_status() -> Option<Status> {
    Process::myself().and_then(|process| process.status()).ok()
}

/// Lists the CPUs in the calling thread's affinity mask.
pub fn list_cpus() -> Result<Vec<Cpu>> {
    let ids = get_affinity(0);
    ensure!(!ids.is_empty(), "cannot read the CPU affinity");
    Ok(read_cpus(Path::new(DEVICES_DIRECTORY), ids))
}

/// Lists the CPUs that the kernel's load balancer ignores. They are in no process's mask by default.
pub fn list_isolated_cpus() -> Vec<Cpu> {
    let directory = Path::new(DEVICES_DIRECTORY);
    read_cpus(directory, read_cpu_list(&directory.join(ISOLATED_PATH)))
}

/// Returns the ids in the file at `path`, or none if it is missing or empty.
fn read_cpu_list(path: &Path) -> Vec<usize> {
    let ranges = parse_cpu_ranges(&fs::read_to_string(path).unwrap_or_default());
    ranges.into_iter().flatten().flatten().collect()
}

fn read_cpus(devices_directory: &Path, ids: Vec<usize>) -> Vec<Cpu> {
    let atom_ids = read_cpu_list(&devices_directory.join("cpu_atom/cpus"));
    let isolated_ids = read_cpu_list(&devices_directory.join(ISOLATED_PATH));
    let read_cpu = |id: usize| {
        let directory = devices_directory.join(format!("system/cpu/cpu{id}"));
        let sibling_ids = read_cpu_list(&directory.join("topology/thread_siblings_list"));
        let mut entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        let node = entries.find_map(|entry| {
            entry
                .file_name()
                .to_str()?
                .strip_prefix("node")?
                .parse()
                .ok()
        });
        // Intel lists its efficiency cores. AMD's compact cores differ only in their frequency.
        let speed = match atom_ids.is_empty() {
            true => fs::read_to_string(directory.join(SPEED_PATH))
                .ok()
                .and_then(|text| text.trim().parse().ok()),
            false => Some(u64::from(!atom_ids.contains(&id))),
        };
        Cpu {
            id,
            core: sibling_ids.first().copied().unwrap_or(id),
            node: node.unwrap_or(0),
            speed: speed.unwrap_or(0),
            is_isolated: isolated_ids.contains(&id),
        }
    };
    ids.into_iter().map(read_cpu).collect()
}

/// Returns the CPUs that thread `thread_id` may use, in ascending order. 0 is the calling thread.
pub fn get_affinity(thread_id: i32) -> Vec<usize> {
    let mask = sched_getaffinity(Pid::from_raw(thread_id)).unwrap_or_default();
    let is_allowed = |&id: &usize| mask.is_set(id) == Ok(true);
    (0..CpuSet::count()).filter(is_allowed).collect()
}

/// Returns the CPU time that process `pid` has used.
pub fn read_cpu_time(pid: Pid) -> Option<Duration> {
    Some(ClockId::pid_cpu_clock_id(pid).ok()?.now().ok()?.into())
}

/// Returns the reason why io_uring is unavailable, with the fix, or `None` if it is available.
pub fn diagnose_io_uring() -> Option<String> {
    let errno = Errno::from_raw(io_uring::IoUring::new(8).err()?.raw_os_error().unwrap_or(0));
    let sysctl = fs::read_to_string("/proc/sys/kernel/io_uring_disabled").unwrap_or_default();
    let is_disabled = matches!(sysctl.trim(), "1" | "2");
    let is_filtered =
        read_own_status().is_some_and(|status| status.seccomp == Some(SECCOMP_MODE_FILTER));
    let cause = match errno {
        Errno::EPERM if is_disabled => {
            "io_uring is switched off; allow it with `sysctl kernel.io_uring_disabled=0`"
        }
        Errno::EPERM | Errno::ENOSYS if is_filtered => {
            "a seccomp filter denies io_uring, as containers do by default; allow the io_uring \
             calls, for example with Docker's `--security-opt seccomp=unconfined`"
        }
        Errno::ENOSYS => "this kernel has no io_uring; use Linux 5.8 or later with CONFIG_IO_URING",
        Errno::ENOMEM => "io_uring cannot lock memory; raise the limit with `ulimit -l`",
        _ => "the system denies io_uring; check its security policy",
    };
    Some(format!("{cause} (io_uring_setup returned {errno:?})"))
}

/// Returns a path at which other processes can open `file`, even if it is unlinked.
pub fn get_descriptor_path(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).into()
}

/// Whether this process was started with `signal` ignored.
pub(crate) fn is_signal_ignored(signal: i32) -> bool {
    read_own_status().is_some_and(|status| status.sigign >> (signal - 1) & 1 == 1)
}

/// Makes the kernel kill this process when its parent exits, for any reason.
pub(crate) fn set_parent_death_signal() -> Result<()> {
    Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
}

/// Resizes `pipe`, and returns its new capacity in bytes. `None` if the system rejects `capacity`.
pub(crate) fn set_pipe_capacity(pipe: &PipeReader, capacity: usize) -> Option<usize> {
    let new_capacity = fcntl(pipe, FcntlArg::F_SETPIPE_SZ(capacity.try_into().ok()?));
    new_capacity.ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_fake_cpus(files: &[(&str, &str)]) -> Vec<Cpu> {
        let directory = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = directory.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        read_cpus(directory.path(), vec![0, 1, 2])
    }

    #[test]
    fn reads_siblings_efficiency_cores_and_isolation() {
        let cpus = read_fake_cpus(&[
            ("cpu_atom/cpus", "2-9"),
            (ISOLATED_PATH, "1,4-5"),
            ("system/cpu/cpu1/topology/thread_siblings_list", "0-1"),
        ]);
        let properties = cpus
            .iter()
            .map(|cpu| (cpu.core, cpu.speed, cpu.is_isolated));
        assert!(properties.eq([(0, 1, false), (0, 1, true), (2, 0, false)]));
    }

    #[test]
    fn reads_speed_without_list_of_efficiency_cores() {
        let cpus = read_fake_cpus(&[
            (ISOLATED_PATH, ""),
            (&format!("system/cpu/cpu2/{SPEED_PATH}"), "1024"),
        ]);
        assert!(cpus.iter().map(|cpu| cpu.speed).eq([0, 0, 1024]));
    }
}
