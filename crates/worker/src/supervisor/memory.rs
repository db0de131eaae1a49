//! The peak of a server's memory that is not file-backed.
//!
//! The kernel's own peak, `VmHWM`, includes the pages of mapped files, so it cannot tell freed anonymous
//! memory from an unmapped file. A thread therefore samples `/proc/PID/statm`, which counts the two
//! apart and takes no lock of the address space.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use procfs::process::{MMPermissions, MMapPath, MemoryMap, Process, Stat};
use runoff_workload::sys;

use super::process_tree::list_descendants;

/// The sampling interval until the server listens. Nothing is timed then.
const STARTUP_INTERVAL: Duration = Duration::from_millis(1);
/// During start-up, the number of samples between two scans for new processes.
const SAMPLES_PER_SCAN: usize = 4;
/// The sampling interval under load, for each `PROCESSES_PER_INTERVAL` processes.
const SERVING_INTERVAL: Duration = Duration::from_millis(5);
const PROCESSES_PER_INTERVAL: usize = 8;
/// Fewer freed bytes than this are within the error of the kernel's per-CPU page counters.
const MIN_FREED_BYTES: u64 = 256 << 10;

/// The server's lifecycle phase, which determines the sampling interval.
#[derive(Clone, Copy, Default)]
pub enum ServerPhase {
    #[default]
    Starting,
    Serving,
    Paused,
}

#[derive(Default)]
struct SamplerState {
    phase: ServerPhase,
    /// Keyed by process id.
    processes: HashMap<i32, TrackedProcess>,
}

struct TrackedProcess {
    statm: File,
    maximum: MemorySizes,
}

/// Sizes in bytes from one read of `statm`, or the maximum of each over several.
#[derive(Clone, Copy, Default)]
struct MemorySizes {
    anonymous: u64,
    /// Resident pages of files and of shared memory.
    file_backed: u64,
    /// The size of the executable's code.
    text: u64,
}

/// Samples the memory of every descendant of this process.
pub struct MemorySampler {
    state: Arc<Mutex<SamplerState>>,
    thread: Thread,
}

impl MemorySampler {
    /// Starts the sampling thread on `spare_cpus`. If that is empty, sampling stops once the server listens.
    pub fn start_thread(spare_cpus: Vec<usize>) -> io::Result<Self> {
        let state = Arc::<Mutex<SamplerState>>::default();
        let shared_state = state.clone();
        let handle = thread::Builder::new()
            .name("memory".into())
            .spawn(move || {
                let has_spare_cpu =
                    !spare_cpus.is_empty() && sys::pin_current_thread(&spare_cpus).is_ok();
                run_sampling_loop(&shared_state, has_spare_cpu);
            })?;
        let thread = handle.thread().clone();
        Ok(Self { state, thread })
    }

    pub fn set_phase(&self, phase: ServerPhase) {
        lock_state(&self.state).phase = phase;
        self.thread.unpark();
    }

    /// Returns the sum of the peaks of `processes`, in bytes, and adds them to the sampled set.
    pub fn read_peak(&self, processes: &[Stat]) -> u64 {
        let mut state = lock_state(&self.state);
        state.track_processes(processes);
        state.sample_processes();
        let read_peak = |process: &Stat| {
            let maximum = state
                .processes
                .get(&process.pid)
                .map(|tracked| tracked.maximum);
            read_process_peak(process.pid, maximum.unwrap_or_default())
        };
        processes.iter().filter_map(read_peak).sum()
    }
}

fn lock_state(state: &Mutex<SamplerState>) -> MutexGuard<'_, SamplerState> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

fn run_sampling_loop(state: &Mutex<SamplerState>, has_spare_cpu: bool) {
    for sample_index in (0..SAMPLES_PER_SCAN).cycle() {
        let mut state = lock_state(state);
        let interval = match state.phase {
            ServerPhase::Starting => {
                if sample_index == 0 {
                    state.track_processes(&list_descendants());
                }
                Some(STARTUP_INTERVAL)
            }
            ServerPhase::Serving if has_spare_cpu => {
                let factor = state.processes.len().div_ceil(PROCESSES_PER_INTERVAL);
                Some(SERVING_INTERVAL * factor.max(1) as u32)
            }
            ServerPhase::Serving | ServerPhase::Paused => None,
        };
        state.sample_processes();
        drop(state);
        interval.map_or_else(thread::park, thread::sleep);
    }
}

impl SamplerState {
    fn track_processes(&mut self, processes: &[Stat]) {
        for process in processes {
            if let Entry::Vacant(entry) = self.processes.entry(process.pid)
                && let Ok(statm) = File::open(format!("/proc/{}/statm", process.pid))
            {
                entry.insert(TrackedProcess {
                    statm,
                    maximum: MemorySizes::default(),
                });
            }
        }
    }

    /// Updates the maximum of each process, and removes the processes that have exited.
    fn sample_processes(&mut self) {
        self.processes
            .retain(|_, TrackedProcess { statm, maximum }| {
                let Some(sample) = MemorySizes::read_statm(statm) else {
                    return false;
                };
                // `exec` has replaced the address space.
                if sample.text != maximum.text {
                    *maximum = sample;
                }
                maximum.anonymous = maximum.anonymous.max(sample.anonymous);
                maximum.file_backed = maximum.file_backed.max(sample.file_backed);
                true
            });
    }
}

impl MemorySizes {
    fn read_statm(statm: &File) -> Option<Self> {
        let mut buffer = [0; 160];
        let length = statm.read_at(&mut buffer, 0).ok()?;
        let mut fields = str::from_utf8(&buffer[..length]).ok()?.split(' ').skip(1);
        let mut next_size = || Some(fields.next()?.parse::<u64>().ok()? * procfs::page_size());
        let resident = next_size()?;
        let file_backed = next_size()?;
        Some(Self {
            anonymous: resident.saturating_sub(file_backed),
            file_backed,
            text: next_size()?,
        })
    }
}

/// The process's proportional share of anonymous and shared memory, plus the anonymous memory that it
/// has freed since the sampled `maximum`.
fn read_process_peak(pid: i32, maximum: MemorySizes) -> Option<u64> {
    let process = Process::new(pid).ok()?;
    let rollup = process.smaps_rollup().ok()?;
    let sizes = &rollup.memory_map_rollup.0.first()?.extension.map;
    let anonymous = *sizes.get("Anonymous")?;
    let current = MemorySizes {
        anonymous,
        file_backed: sizes.get("Rss")?.saturating_sub(anonymous),
        text: maximum.text,
    };
    let peak_resident = process.status().ok()?.vmhwm? * 1024;
    // `Pss_Shmem` also counts ordinary files on a tmpfs, such as `/tmp`.
    let shared = match sizes.get("Pss_Shmem")? {
        0 => 0,
        &limit => limit.min(read_shared_memory(&process)?),
    };
    Some(sizes.get("Pss_Anon")? + shared + estimate_freed(maximum, current, peak_resident))
}

/// The process's proportional share of anonymous shared mappings and of shared memory objects.
fn read_shared_memory(process: &Process) -> Option<u64> {
    let is_shared_memory = |map: &&MemoryMap| match &map.pathname {
        _ if !map.perms.contains(MMPermissions::SHARED) => false,
        MMapPath::Path(path) => {
            let path = path.to_string_lossy();
            path.starts_with("/dev/shm/") || path.ends_with(" (deleted)")
        }
        _ => true,
    };
    let maps = process.smaps().ok()?;
    let shared_maps = maps.iter().filter(is_shared_memory);
    Some(
        shared_maps
            .filter_map(|map| map.extension.map.get("Pss"))
            .sum(),
    )
}

/// Estimates the anonymous bytes that a process has freed, from its sampled `maximum`, its `current` sizes and
/// its `VmHWM` in bytes.
///
/// A sample rarely coincides with a peak, so the sampled value varies between identical processes.
/// `peak_resident` is exact, and is used if the samples show that most of its excess was anonymous.
fn estimate_freed(maximum: MemorySizes, current: MemorySizes, peak_resident: u64) -> u64 {
    let sampled = (maximum.anonymous.min(peak_resident)).saturating_sub(current.anonymous);
    let unmapped = maximum.file_backed.saturating_sub(current.file_backed);
    let excess = peak_resident.saturating_sub(current.anonymous + current.file_backed + unmapped);
    if sampled < MIN_FREED_BYTES {
        0
    } else if excess <= 2 * sampled && unmapped < MIN_FREED_BYTES {
        sampled.max(excess)
    } else {
        sampled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uses_kernel_peak_only_for_sampled_anonymous_memory() {
        let create_sample = |[anonymous, file_backed]: [u64; 2]| MemorySizes {
            anonymous: anonymous << 20,
            file_backed: file_backed << 20,
            text: 0,
        };
        // In MiB: the sampled maximum, the current sizes, VmHWM and the expected result.
        for (scenario, maximum, current, peak_resident, expected) in [
            ("unmapped file, not sampled", [1, 2], [1, 2], 67, 0),
            ("unmapped file, sampled", [1, 66], [1, 2], 67, 0),
            (
                "freed memory, sampled below its top",
                [50, 2],
                [1, 2],
                67,
                64,
            ),
            (
                "freed memory, then a mapped file",
                [65, 66],
                [1, 66],
                67,
                64,
            ),
            (
                "freed memory and a file, not sampled",
                [9, 2],
                [1, 2],
                67,
                8,
            ),
            (
                "freed memory and a file, partly sampled",
                [33, 20],
                [1, 2],
                67,
                32,
            ),
        ] {
            let freed = estimate_freed(
                create_sample(maximum),
                create_sample(current),
                peak_resident << 20,
            );
            assert_eq!(freed, expected << 20, "{scenario}");
        }
    }
}
