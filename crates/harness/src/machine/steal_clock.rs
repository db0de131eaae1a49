//! Measures the time for which a hypervisor keeps each CPU from running.
//!
//! `/proc/stat` reports it in steps of 10 ms, which misses the stalls that decide a slice. On a kernel with
//! `PARAVIRT_TIME_ACCOUNTING`, the scheduler's clock of a CPU stops during such a stall, so its lag behind the
//! monotonic clock is the same time to within microseconds. Only a thread on that CPU can read it.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use itertools::Itertools;
use runoff_workload::sys::pin_current_thread;

use super::os;

/// Reads the steal time of any CPU.
pub struct StealClock {
    /// By CPU id. `None` if the scheduler's clock does not show the steal time.
    readers: Option<BTreeMap<usize, LagReader>>,
}

/// The cumulative steal time of some CPUs, each from an arbitrary origin.
pub struct StealTimes {
    seconds_by_cpu: Vec<f64>,
}

/// A thread on one CPU, which responds to each request with the lag of the scheduler's clock in seconds. It
/// exits if it cannot read that clock.
struct LagReader {
    requests: Sender<()>,
    responses: Receiver<f64>,
}

impl StealClock {
    pub fn new() -> Self {
        Self {
            readers: os::can_read_precise_steal_time().then(BTreeMap::new),
        }
    }

    /// Whether the clock resolves much less than a slice.
    pub fn is_precise(&self) -> bool {
        self.readers.is_some()
    }

    /// Reads the steal time of each of `cpus`. It is NaN for a CPU that cannot be read.
    pub fn read_times(&mut self, cpus: &[usize]) -> StealTimes {
        let Some(readers) = &mut self.readers else {
            let times = os::list_steal_times(cpus).into_iter();
            return StealTimes {
                seconds_by_cpu: times.map(|time| time.as_secs_f64()).collect(),
            };
        };
        for &cpu in cpus {
            let reader = readers
                .entry(cpu)
                .or_insert_with(|| LagReader::spawn_on_cpu(cpu));
            reader.requests.send(()).ok();
        }
        let receive_lag = |cpu| readers[cpu].responses.recv().unwrap_or(f64::NAN);
        StealTimes {
            seconds_by_cpu: cpus.iter().map(receive_lag).collect_vec(),
        }
    }
}

impl StealTimes {
    /// The most time that any one CPU has lost since `earlier`, which must be of the same CPUs.
    pub fn compute_max_increase(&self, earlier: &Self) -> Duration {
        let pairs = self.seconds_by_cpu.iter().zip(&earlier.seconds_by_cpu);
        Duration::from_secs_f64(pairs.map(|(now, before)| now - before).fold(0.0, f64::max))
    }
}

impl LagReader {
    fn spawn_on_cpu(cpu: usize) -> Self {
        let (requests, request_receiver) = channel();
        let (response_sender, responses) = channel();
        let serve_requests = move || {
            pin_current_thread(&[cpu]).ok()?;
            let clock = os::SchedulerClock::open_for_current_thread()?;
            let origin = Instant::now();
            while request_receiver.recv().is_ok() {
                let elapsed_seconds = origin.elapsed().as_secs_f64();
                response_sender
                    .send(elapsed_seconds - clock.read_seconds()?)
                    .ok()?;
            }
            Some(())
        };
        thread::Builder::new().spawn(serve_requests).ok();
        Self {
            requests,
            responses,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_increase(before: [f64; 3], after: [f64; 3]) -> Duration {
        let [before, after] = [before, after].map(|times| StealTimes {
            seconds_by_cpu: times.into(),
        });
        after.compute_max_increase(&before)
    }

    #[test]
    fn returns_largest_increase_and_ignores_unreadable_cpus() {
        let increase = compute_increase([-5.0, 1.0, f64::NAN], [-4.5, 1.25, f64::NAN]);
        assert_eq!(increase, Duration::from_millis(500));
        assert_eq!(compute_increase([1.0; 3], [0.999; 3]), Duration::ZERO);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn does_not_count_sleep_as_steal_time() {
        let cpus = [runoff_protocol::os::get_affinity(0)[0]];
        let mut clock = StealClock::new();
        let sleep_time = Duration::from_millis(20);
        let measure_sleep = |_| {
            let before = clock.read_times(&cpus);
            assert!(before.seconds_by_cpu[0].is_finite());
            thread::sleep(sleep_time);
            clock.read_times(&cpus).compute_max_increase(&before)
        };
        assert!(
            (0..200)
                .map(measure_sleep)
                .any(|steal_time| steal_time < sleep_time / 2)
        );
    }
}
