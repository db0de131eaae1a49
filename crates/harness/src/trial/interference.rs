//! Measures how the machine interferes with a subject, and decides which slices are repeated for that.
//!
//! The evidence does not involve the slice's own result, so a repeat cannot hide a stall of the subject itself.

use std::cell::{Cell, LazyCell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use log::debug;
use nix::unistd::Pid;
use runoff_protocol::os::read_cpu_time;
use strum::Display;

use crate::machine::os;
use crate::machine::steal_clock::{StealClock, StealTimes};

/// Lost CPU time counts from this fraction of a slice, and from [`MIN_LOST_TIME`].
const MIN_LOST_FRACTION: f64 = 0.02;
const MIN_LOST_TIME: Duration = Duration::from_micros(200);
/// The generator's p99 send delay counts from this time.
const MIN_SEND_DELAY: Duration = Duration::from_micros(500);
/// Each slice earns this fraction of its duration for repeats, which bounds their cost on a machine that
/// disturbs every slice. Disturbances come in bursts, so up to [`MAX_CREDIT_SECONDS`] are saved.
const CREDIT_FRACTION: f64 = 0.2;
const MAX_CREDIT_SECONDS: f64 = 1.0;
/// As the credit runs out, the limits rise by up to this factor, so that it goes to the worst disturbances.
const MAX_LIMIT_FACTOR: f64 = 32.0;
/// With more processes than this, reading their clocks would take a large part of each turn.
const MAX_PROCESS_COUNT: usize = 2000;

/// The state that all trials of a run share.
pub struct InterferenceMonitor {
    /// The processes that are not runoff's. It is evaluated before the first server starts.
    other_pids: LazyCell<Vec<Pid>>,
    steal_clock: RefCell<StealClock>,
    /// The time that repeats may take now.
    credit_seconds: Cell<f64>,
}

/// Measures the interference with one process.
pub struct InterferenceProbe {
    pub monitor: Rc<InterferenceMonitor>,
    pub cpus: Vec<usize>,
    /// The process whose preemption is measured. `None` if other processes may be working for it, as an
    /// external server's database does, or if its slices are too short to read the clocks of all processes.
    pub pid: Option<Pid>,
}

/// What the machine did during one slice.
#[derive(Clone, Copy, Default)]
pub struct Interference {
    /// The most time that a hypervisor took from any one CPU.
    pub steal_time: Duration,
    /// The time for which the subject waited for a CPU, up to the CPU time of other processes.
    pub preempted_time: Duration,
    /// The load generator's p99 send delay.
    pub send_delay: Duration,
}

#[derive(Clone, Copy, Debug, Display, PartialEq)]
enum Cause {
    #[strum(to_string = "the hypervisor took a CPU")]
    Steal,
    #[strum(to_string = "another process took the server's CPU")]
    Preemption,
    #[strum(to_string = "the generator was late")]
    LateGenerator,
}

/// The repeats of one trial.
pub struct RepeatPolicy {
    pub probe: InterferenceProbe,
    /// The number of slices that the trial may still repeat.
    pub remaining_count: usize,
}

impl InterferenceMonitor {
    pub fn new() -> Self {
        let list_pids = || {
            Some(os::list_other_processes())
                .filter(|pids| pids.len() <= MAX_PROCESS_COUNT)
                .unwrap_or_default()
        };
        Self {
            other_pids: LazyCell::new(list_pids),
            steal_clock: StealClock::new().into(),
            credit_seconds: Cell::new(MAX_CREDIT_SECONDS),
        }
    }

    /// Lists the other processes, unless that has been done. Call it while runoff has no child process.
    pub fn list_processes_once(&self) {
        LazyCell::force(&self.other_pids);
    }

    pub fn has_precise_steal_clock(&self) -> bool {
        self.steal_clock.borrow().is_precise()
    }

    pub fn read_steal_times(&self, cpus: &[usize]) -> StealTimes {
        self.steal_clock.borrow_mut().read_times(cpus)
    }

    /// Whether to repeat a slice of `duration` whose interference was `severity` times its limit. Updates the credit.
    fn grant_repeat(&self, severity: f64, duration: Duration) -> bool {
        let credit_seconds = self.credit_seconds.get();
        let min_severity = MAX_LIMIT_FACTOR.powf(1.0 - credit_seconds / MAX_CREDIT_SECONDS);
        let is_granted = severity >= min_severity && credit_seconds > 0.0;
        let change_seconds =
            duration.as_secs_f64() * if is_granted { -1.0 } else { CREDIT_FRACTION };
        self.credit_seconds
            .set((credit_seconds + change_seconds).min(MAX_CREDIT_SECONDS));
        is_granted
    }
}

impl InterferenceProbe {
    /// Calls `run_slice`, and returns its result with the CPU time that the subject lost meanwhile.
    pub fn observe_slice<T>(
        &self,
        run_slice: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Interference)> {
        let read_preemption_counters = || {
            let wait_time = os::sum_run_queue_time(self.pid?);
            let other_times =
                (self.monitor.other_pids.iter()).filter_map(|&pid| read_cpu_time(pid));
            Some([wait_time, other_times.sum()])
        };
        let counters_before = read_preemption_counters();
        let steal_times_before = self.monitor.read_steal_times(&self.cpus);
        let result = run_slice()?;
        let steal_times = self.monitor.read_steal_times(&self.cpus);
        let preempted_time = counters_before.and_then(|before| {
            let pairs = read_preemption_counters()?.into_iter().zip(before);
            pairs.map(|(now, before)| now.saturating_sub(before)).min()
        });
        let interference = Interference {
            steal_time: steal_times.compute_max_increase(&steal_times_before),
            preempted_time: preempted_time.unwrap_or_default(),
            send_delay: Duration::ZERO,
        };
        Ok((result, interference))
    }
}

impl Interference {
    /// The most severe cause in a slice of `duration`, with its size as a multiple of its limit.
    fn find_worst_cause(self, duration: Duration) -> (Cause, f64) {
        let lost_time_limit = MIN_LOST_TIME.max(duration.mul_f64(MIN_LOST_FRACTION));
        [
            (
                Cause::Steal,
                self.steal_time.div_duration_f64(lost_time_limit),
            ),
            (
                Cause::Preemption,
                self.preempted_time.div_duration_f64(lost_time_limit),
            ),
            (
                Cause::LateGenerator,
                self.send_delay.div_duration_f64(MIN_SEND_DELAY),
            ),
        ]
        .into_iter()
        .max_by(|(_, left), (_, right)| left.total_cmp(right))
        .expect("the array is not empty")
    }
}

impl RepeatPolicy {
    /// Whether to repeat the slice of `duration` that has just ended.
    pub fn should_repeat(&mut self, interference: Interference, duration: Duration) -> bool {
        let (cause, severity) = interference.find_worst_cause(duration);
        let severity = if self.remaining_count > 0 {
            severity
        } else {
            0.0
        };
        let should_repeat = self.probe.monitor.grant_repeat(severity, duration);
        if should_repeat {
            debug!("slice: repeated, because {cause} ({severity:.1} times the limit)");
            self.remaining_count -= 1;
        }
        should_repeat
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLICE: Duration = Duration::from_millis(10);

    /// The cause that reaches its limit in a slice of `duration`.
    fn find_cause(duration: Duration, microseconds: [u64; 3]) -> Option<Cause> {
        let [steal_time, preempted_time, send_delay] = microseconds.map(Duration::from_micros);
        let interference = Interference {
            steal_time,
            preempted_time,
            send_delay,
        };
        let (cause, severity) = interference.find_worst_cause(duration);
        (severity >= 1.0).then_some(cause)
    }

    #[test]
    fn needs_evidence_about_machine() {
        assert_eq!(find_cause(SLICE, [150, 150, 400]), None);
        assert_eq!(find_cause(SLICE, [300, 0, 20]), Some(Cause::Steal));
        assert_eq!(find_cause(SLICE, [300, 600, 20]), Some(Cause::Preemption));
        assert_eq!(find_cause(SLICE, [0, 0, 600]), Some(Cause::LateGenerator));
    }

    #[test]
    fn ignores_interference_that_is_short_for_slice() {
        assert_eq!(find_cause(100 * SLICE, [10_000, 5000, 20]), None);
    }

    #[test]
    fn bounds_time_of_repeats_after_saved_credit() {
        let monitor = InterferenceMonitor::new();
        let count_repeats = |slice_count| {
            (0..slice_count)
                .filter(|_| monitor.grant_repeat(100.0, SLICE))
                .count()
        };
        assert_eq!(count_repeats(99), 99);
        count_repeats(100);
        assert!((99..=101).contains(&count_repeats(600)));
    }

    #[test]
    fn keeps_credit_for_severe_disturbance_among_constant_mild_ones() {
        let monitor = InterferenceMonitor::new();
        for _ in 0..100 {
            for _ in 0..19 {
                monitor.grant_repeat(1.5, SLICE);
            }
            assert!(monitor.grant_repeat(10.0, SLICE));
        }
    }
}
