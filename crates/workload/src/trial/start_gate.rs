//! Holds the roots of a sample until all of them are running.
//!
//! A work-stealing runtime wakes its workers one after another, and a thread-per-core runtime in parallel. If the
//! clock started with the first root, a short sample on many workers would time that chain of wake-ups.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use nix::time::ClockId;

/// The time that each root may add to the wait. A runtime may be unable to run all roots at once.
const TIMEOUT_PER_ROOT: Duration = Duration::from_millis(1);

/// A barrier that the driver thread opens. A root occupies its worker while it waits, so that the runtime has to
/// wake another worker for the next root.
#[derive(Default)]
pub struct StartGate {
    is_closed: AtomicBool,
    arrival_count: AtomicUsize,
    waiting_cpu_ns: AtomicU64,
}

impl StartGate {
    /// Makes the roots of the next sample wait.
    pub fn close(&self) {
        self.arrival_count.store(0, Ordering::Relaxed);
        self.is_closed.store(true, Ordering::Release);
    }

    /// Blocks until `root_count` roots are waiting, or until their timeout.
    pub fn wait_for_arrivals(&self, root_count: usize) {
        let deadline = Instant::now() + TIMEOUT_PER_ROOT * root_count as u32;
        while self.arrival_count.load(Ordering::Acquire) < root_count && Instant::now() < deadline {
            thread::yield_now();
        }
    }

    /// Releases the roots.
    pub fn open(&self) {
        self.is_closed.store(false, Ordering::Release);
    }

    /// Returns the CPU time that roots have spent waiting since the previous call.
    pub fn take_waiting_cpu_time(&self) -> Duration {
        Duration::from_nanos(self.waiting_cpu_ns.swap(0, Ordering::Relaxed))
    }

    /// Blocks a root while the gate is closed. It yields, because the driver thread shares the workers' CPUs.
    pub(crate) fn wait_until_open(&self) {
        if !self.is_closed.load(Ordering::Acquire) {
            return;
        }
        let read_cpu_time = || {
            ClockId::CLOCK_THREAD_CPUTIME_ID
                .now()
                .map_or(Duration::ZERO, Duration::from)
        };
        let start_cpu_time = read_cpu_time();
        self.arrival_count.fetch_add(1, Ordering::Release);
        while self.is_closed.load(Ordering::Acquire) {
            thread::yield_now();
        }
        let cpu_time = read_cpu_time().saturating_sub(start_cpu_time);
        self.waiting_cpu_ns
            .fetch_add(cpu_time.as_nanos() as u64, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_every_root_until_it_opens() {
        let gate = StartGate::default();
        let started_count = AtomicUsize::new(0);
        gate.close();
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    gate.wait_until_open();
                    started_count.fetch_add(1, Ordering::Relaxed);
                });
            }
            while gate.arrival_count.load(Ordering::Acquire) < 4 {
                gate.wait_for_arrivals(4);
            }
            let early_count = started_count.load(Ordering::Relaxed);
            gate.open();
            assert_eq!(early_count, 0);
        });
        assert_eq!(started_count.into_inner(), 4);
        assert!(gate.take_waiting_cpu_time() > Duration::ZERO);
        assert_eq!(gate.take_waiting_cpu_time(), Duration::ZERO);
    }
}
