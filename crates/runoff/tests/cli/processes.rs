//! Inspects and signals the processes that a test has started.

use std::fs;
use std::path::PathBuf;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// The fields of a `stat` file that follow the command name. The first is the state.
pub fn split_stat_fields(stat: &str) -> Option<Vec<&str>> {
    Some(stat.rsplit_once(") ")?.1.split(' ').collect())
}

/// The state letter of process `pid`. `None` once it has exited.
pub fn read_process_state(pid: u32) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let state = split_stat_fields(&stat)?[0].chars().next();
    state.filter(|&state| state != 'Z')
}

pub fn is_running(pid: u32) -> bool {
    read_process_state(pid).is_some()
}

/// The entries of the directory `/proc/{pid}/{name}`. Empty if the process has exited.
pub fn list_proc_entries(pid: u32, name: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(format!("/proc/{pid}/{name}"))
        .into_iter()
        .flatten();
    entries.flatten().map(|entry| entry.path()).collect()
}

/// The children of `parent_pid` that have not exited.
pub fn list_children(parent_pid: u32) -> Vec<u32> {
    let mut children = Vec::new();
    for thread_directory in list_proc_entries(parent_pid, "task") {
        let pids = fs::read_to_string(thread_directory.join("children")).unwrap_or_default();
        children.extend(
            pids.split_whitespace()
                .map(|pid| pid.parse::<u32>().unwrap()),
        );
    }
    children.retain(|&pid| is_running(pid));
    children
}

/// The descendants of `root_pid` whose name or command line contains `pattern`.
pub fn find_descendants(root_pid: u32, pattern: &str) -> Vec<u32> {
    let mut descendants = Vec::new();
    for pid in list_children(root_pid) {
        let is_match = ["comm", "cmdline"].iter().any(|name| {
            fs::read_to_string(format!("/proc/{pid}/{name}"))
                .is_ok_and(|text| text.contains(pattern))
        });
        if is_match {
            descendants.push(pid);
        }
        descendants.extend(find_descendants(pid, pattern));
    }
    descendants
}

/// The target of each open file descriptor of `pid`, such as `socket:[123]`.
pub fn list_descriptor_targets(pid: u32) -> Vec<String> {
    let targets = list_proc_entries(pid, "fd")
        .into_iter()
        .flat_map(fs::read_link);
    targets.map(|target| target.display().to_string()).collect()
}

/// The number of descriptors that the epoll instances of `pid` watch.
pub fn count_epoll_registrations(pid: u32) -> usize {
    let descriptions = list_proc_entries(pid, "fdinfo")
        .into_iter()
        .flat_map(fs::read_to_string);
    descriptions.map(|text| text.matches("tfd:").count()).sum()
}

/// The number of distinct sockets that `pid` has open.
pub fn count_sockets(pid: u32) -> usize {
    let mut targets = list_descriptor_targets(pid);
    targets.retain(|target| target.starts_with("socket:"));
    targets.sort();
    targets.dedup();
    targets.len()
}

/// The CPUs on which the calling thread may run.
pub fn list_allowed_cpus() -> Vec<usize> {
    let affinity = sched_getaffinity(Pid::from_raw(0)).unwrap();
    (0..CpuSet::count())
        .filter(|&cpu| affinity.is_set(cpu).unwrap())
        .collect()
}

/// Sends `signal` to each of `pids` that still exists.
pub fn send_signal(pids: &[u32], signal: Signal) {
    for &pid in pids {
        kill(Pid::from_raw(pid as i32), signal).ok();
    }
}
