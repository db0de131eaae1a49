//! Starts a sample with each worker thread on its own CPU.
//!
//! Workers sleep between samples. The kernel often wakes two of them on one CPU, and migrates one only
//! milliseconds later. That is negligible in a long run, but a short sample would penalise every runtime
//! that does not pin its workers. Workers are pinned only while they wake; afterwards the kernel
//! schedules them freely.

use std::cmp::Reverse;

use itertools::Itertools;
use runoff_protocol::os::get_affinity;
use runoff_workload::sys;

/// The scheduler's statistics for one thread.
#[derive(Clone, Copy, Debug)]
pub struct ThreadStats {
    pub thread_id: i32,
    /// The time that the thread has run on a CPU.
    pub run_time_ns: u64,
    /// The time that the thread has been runnable without a CPU.
    pub wait_time_ns: u64,
}

/// Pins each worker thread to one CPU until the guard is dropped.
pub struct AffinityGuard<'a> {
    pinned_thread_ids: Vec<i32>,
    cpus: &'a [usize],
}

impl<'a> AffinityGuard<'a> {
    /// Pins the workers, which are assumed to be the `threads` with the most run time. A thread whose
    /// affinity mask is not exactly `cpus` is skipped.
    pub fn pin_workers(threads: &[ThreadStats], cpus: &'a [usize]) -> Self {
        let busiest = threads
            .iter()
            .sorted_by_key(|thread| Reverse(thread.run_time_ns));
        let is_unpinned = |id: &i32| get_affinity(*id).iter().eq(cpus.iter().sorted());
        let worker_ids = busiest
            .map(|thread| thread.thread_id)
            .take(cpus.len())
            .filter(is_unpinned);
        // Pinning fails for a thread that has exited since it was listed, which is harmless.
        let pinned = worker_ids
            .zip(cpus)
            .filter(|&(id, &cpu)| sys::pin_thread(id, &[cpu]).is_ok());
        let pinned_thread_ids = pinned.map(|(id, _)| id).collect();
        Self {
            pinned_thread_ids,
            cpus,
        }
    }
}

impl Drop for AffinityGuard<'_> {
    fn drop(&mut self) {
        for &id in &self.pinned_thread_ids {
            sys::pin_thread(id, self.cpus).ok();
        }
    }
}
