//! CPU affinity of blocking pools, in jobs that measure them. If a pool shared a worker's CPU, the
//! result would depend on the kernel's time slice, which a program with a spare core never waits
//! for.
//!
//! Runtimes start their pools differently, so each pool thread pins itself when it first runs work.

use std::cell::Cell;
use std::sync::OnceLock;

use crate::{Facts, Feature, Result, sys};

static POOL_CPUS: OnceLock<Vec<usize>> = OnceLock::new();

thread_local! {
    static IS_PINNED: Cell<bool> = const { Cell::new(false) };
}

/// Sets the CPUs of this process's blocking pools. Until then, pool threads keep their inherited
/// affinity.
pub fn give(cpus: Vec<usize>) {
    POOL_CPUS.get_or_init(|| cpus);
}

/// Returns whether blocking pools have dedicated CPUs in this job.
pub fn is_apart() -> bool {
    POOL_CPUS.get().is_some()
}

/// Pins the calling pool thread to the pool CPUs. Call it at the start of each closure passed to
/// the blocking pool of `runtime`.
#[inline]
pub fn enter(runtime: &Facts) {
    // A runtime without a pool runs the closure inline on a worker, which must not be moved.
    if !runtime
        .lacks
        .iter()
        .any(|(feature, _)| *feature == Feature::BlockingPool)
    {
        join();
    }
}

/// Pins the calling thread, which must not be a worker, to the pool CPUs.
#[inline]
pub fn join() {
    if !IS_PINNED.replace(true)
        && let Some(cpus) = POOL_CPUS.get()
    {
        sys::pin_current_thread(cpus).unwrap_or_else(|error| panic!("{error:#}"));
    }
}

/// Pins io_uring's kernel worker threads to the pool CPUs. They run the operations that would
/// block, so they act as the blocking pool. Call it on each worker.
pub fn include_io_uring(runtime: &Facts) -> Result<()> {
    let cpus = POOL_CPUS.get().filter(|_| runtime.io_uring);
    cpus.map_or(Ok(()), |cpus| sys::pin_io_uring_threads(cpus))
}
