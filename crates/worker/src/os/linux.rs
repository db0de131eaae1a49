//! The Linux-specific calls of a trial process. `portable.rs` defines the same names for other systems.

use std::fs;

use anyhow::Result;
use nix::libc;
use nix::sys::prctl;
use nix::sys::resource::{Usage, UsageWho, getrusage};
use procfs::process::{FDTarget, MMPermissions, MMapPath, Process};

use rustix::thread::{MembarrierCommand, membarrier};

use crate::affinity::ThreadStats;

/// With more threads than this, reading the statistics of each would disturb the trial.
const MAX_LISTED_THREADS: i64 = 256;

/// Lists all threads but the main one. Returns `None` if there are more than [`MAX_LISTED_THREADS`].
pub fn list_other_threads() -> Option<Vec<ThreadStats>> {
    let process = Process::myself().ok()?;
    let other_threads = process
        .tasks()
        .ok()?
        .flatten()
        .filter(|thread| thread.tid != thread.pid);
    let stats = other_threads.filter_map(|thread| {
        let times = thread.schedstat().ok()?;
        Some(ThreadStats {
            thread_id: thread.tid,
            run_time_ns: times.sum_exec_runtime,
            wait_time_ns: times.run_delay,
        })
    });
    (process.stat().ok()?.num_threads <= MAX_LISTED_THREADS).then(|| stats.collect())
}

/// Faults in every page of the executable and its libraries. The number of later page faults would depend
/// on the linker's layout and on the page cache, and the runtime controls neither.
#[allow(
    unsafe_code,
    reason = "no library calls madvise on memory that it did not map"
)]
pub fn prefault_executable() -> Result<()> {
    for map in Process::myself()?.maps()? {
        let (start, end) = map.address;
        let advice = match map
            .perms
            .contains(MMPermissions::WRITE | MMPermissions::PRIVATE)
        {
            true => libc::MADV_POPULATE_WRITE,
            false => libc::MADV_POPULATE_READ,
        };
        if matches!(map.pathname, MMapPath::Path(_)) {
            // SAFETY: `advice` changes no contents. The call fails harmlessly on guard pages and before Linux 5.14.
            unsafe { libc::madvise(start as *mut _, (end - start) as usize, advice) };
        }
    }
    Ok(())
}

/// Unregisters the buffers of this process's io_uring instances. The kernel would otherwise free them
/// about 50 ms after the process exits, on the CPUs of the next trial and during its measurement.
#[allow(
    unsafe_code,
    reason = "no library operates on a ring that it did not create"
)]
pub fn release_ring_buffers() {
    const UNREGISTER_BUFFERS: libc::c_uint = 1;
    let open_files = Process::myself().and_then(|process| process.fd());
    for file in open_files.into_iter().flatten().flatten() {
        if matches!(&file.target, FDTarget::AnonInode(kind) if kind.contains("io_uring")) {
            // SAFETY: the call receives no pointer. It fails harmlessly on a ring without buffers.
            unsafe {
                libc::syscall(
                    libc::SYS_io_uring_register,
                    file.fd,
                    UNREGISTER_BUFFERS,
                    0_usize,
                    0_u32,
                )
            };
        }
    }
}

/// Registers this process for `membarrier`. That is immediate while it has one thread. A runtime that registers
/// later would wait about 15 ms for the kernel, in every trial.
pub fn register_memory_barriers() {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).ok();
}

/// Disables transparent huge pages, so that memory grows by one page at a time and not by 2 MiB.
pub fn disable_huge_pages() -> Result<()> {
    Ok(prctl::set_thp_disable(true)?)
}

/// Returns the resource usage of the calling thread.
pub fn read_thread_usage() -> Option<Usage> {
    getrusage(UsageWho::RUSAGE_THREAD).ok()
}

/// Returns this process's anonymous memory in bytes, counted page by page.
pub fn read_anonymous_memory() -> Option<u64> {
    let rollup = Process::myself()
        .and_then(|process| process.smaps_rollup())
        .ok()?;
    let totals = rollup.memory_map_rollup.0.first()?;
    totals.extension.map.get("Anonymous").copied()
}

/// Returns this process's peak resident memory in bytes, and its thread count. The peak of `getrusage`
/// would include the parent's memory.
pub fn read_peak_memory_and_thread_count() -> Option<(u64, u64)> {
    // It is read after every sample, and procfs takes a sixth of a millisecond to parse all of its fields.
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let read_field = |name: &str| {
        let text = status.lines().find_map(|line| line.strip_prefix(name))?;
        text.split_whitespace().next()?.parse::<u64>().ok()
    };
    Some((read_field("VmHWM:")? * 1024, read_field("Threads:")?))
}

/// Whether this process's `malloc` is in a memfd, which is how the harness passes a preloaded library.
pub fn is_malloc_replaced() -> bool {
    let malloc_address = libc::malloc as *const () as u64;
    let maps = Process::myself().and_then(|process| process.maps());
    maps.into_iter()
        .flatten()
        .filter(|map| (map.address.0..map.address.1).contains(&malloc_address))
        .any(|map| matches!(map.pathname, MMapPath::Path(path) if path.to_string_lossy().starts_with("/memfd:")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefaults_every_code_page() {
        prefault_executable().unwrap();
        let executable = MMapPath::Path(std::env::current_exe().unwrap());
        let maps = Process::myself().unwrap().smaps().unwrap();
        let code = maps
            .into_iter()
            .find(|map| map.pathname == executable && map.perms.contains(MMPermissions::EXECUTE));
        let sizes = code.unwrap().extension.map;
        assert_eq!(sizes["Rss"], sizes["Size"]);
    }
}
