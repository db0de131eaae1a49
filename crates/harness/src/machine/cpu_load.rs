//! Samples how busy each CPU is while this process sleeps, which is the load of other processes.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Sum;
use std::thread;
use std::time::Duration;

use itertools::Itertools;

use super::{cpu_lock, os};

/// Twenty kernel clock ticks, which resolve a CPU's load to 5%.
const CONTENTION_SAMPLE_DURATION: Duration = Duration::from_millis(200);
const MAX_BUSY_FRACTION: f64 = 0.25;

/// CPU time by state, in kernel clock ticks.
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuTicks {
    /// Time in user space, the kernel and interrupt handlers.
    pub busy: u64,
    /// Time in which a hypervisor kept a CPU from running.
    pub steal: u64,
    /// Idle time, including waits for I/O.
    pub idle: u64,
}

impl CpuTicks {
    /// `tick_count` as a fraction of the time in all states. `None` if no tick has elapsed.
    pub fn compute_fraction(self, tick_count: u64) -> Option<f64> {
        let total_count = self.busy + self.steal + self.idle;
        (total_count > 0).then(|| tick_count as f64 / total_count as f64)
    }
}

impl Sum for CpuTicks {
    fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
        items.fold(Self::default(), |total, ticks| Self {
            busy: total.busy + ticks.busy,
            steal: total.steal + ticks.steal,
            idle: total.idle + ticks.idle,
        })
    }
}

/// Sleeps for `duration`, and returns the ticks of each CPU in that time. `None` if the kernel does not
/// report them.
pub fn sample_cpu_ticks(duration: Duration) -> Option<BTreeMap<usize, CpuTicks>> {
    let start_ticks = os::read_cpu_ticks()?;
    thread::sleep(duration);
    let end_ticks = os::read_cpu_ticks()?;
    let subtract_start = |(cpu, end): (usize, CpuTicks)| {
        let start = start_ticks.get(&cpu)?;
        let ticks = CpuTicks {
            busy: end.busy.saturating_sub(start.busy),
            steal: end.steal.saturating_sub(start.steal),
            idle: end.idle.saturating_sub(start.idle),
        };
        Some((cpu, ticks))
    };
    Some(end_ticks.into_iter().filter_map(subtract_start).collect())
}

/// Returns a warning if other processes are using any of `cpus`. There is none while another run has
/// locked one of them, because the two runs take turns.
pub fn detect_cpu_contention(cpus: &BTreeSet<usize>) -> Option<String> {
    if cpu_lock::is_any_cpu_locked(cpus) {
        return None;
    }
    let ticks_by_cpu = sample_cpu_ticks(CONTENTION_SAMPLE_DURATION)?;
    format_contention_warning(cpus, &ticks_by_cpu).filter(|_| !cpu_lock::is_any_cpu_locked(cpus))
}

fn format_contention_warning(
    cpus: &BTreeSet<usize>,
    ticks_by_cpu: &BTreeMap<usize, CpuTicks>,
) -> Option<String> {
    let format_busy_cpu = |&cpu: &usize| {
        let ticks = ticks_by_cpu.get(&cpu)?;
        let fraction = ticks.compute_fraction(ticks.busy)?;
        (fraction > MAX_BUSY_FRACTION).then(|| format!("{:.0}% of CPU {cpu}", fraction * 100.0))
    };
    let shares = cpus.iter().filter_map(format_busy_cpu).join(", ");
    (!shares.is_empty()).then(|| {
        format!(
            "other processes are using {shares}, so fewer comparisons will be decided; stop them, or start a run on idle CPUs with --cpus"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_warning(cpus: &[usize], samples: &[[u64; 3]]) -> Option<String> {
        let ticks_by_cpu = (samples.iter())
            .map(|&[busy, steal, idle]| CpuTicks { busy, steal, idle })
            .enumerate()
            .collect();
        format_contention_warning(&cpus.iter().copied().collect(), &ticks_by_cpu)
    }

    #[test]
    fn names_only_busy_cpus_of_plan() {
        let samples = [[20, 0, 0], [6, 0, 14], [1, 0, 19], [20, 0, 0]];
        let warning = format_warning(&[1, 2, 3], &samples).unwrap();
        assert!(
            warning.contains("using 30% of CPU 1, 100% of CPU 3, so"),
            "{warning}"
        );
    }

    #[test]
    fn ignores_threshold_load_steal_time_and_missing_samples() {
        let samples = [[5, 0, 15], [0, 20, 0], [0, 0, 0]];
        assert_eq!(format_warning(&[0, 1, 2, 3], &samples), None);
    }
}
