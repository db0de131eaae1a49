//! The total resource usage of an external server's processes, read from `/proc`.

use std::time::Duration;

use anyhow::Result;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;
use procfs::process::{Process, Stat};
use runoff_protocol::{Counter, Sample, os};
use runoff_workload::sys;

use super::memory::MemorySampler;
use crate::counting::CountSnapshot;

/// A snapshot of an external server's cumulative resource usage.
#[derive(Default)]
pub struct ServerUsage {
    counts: Option<CountSnapshot>,
    fault_count: u64,
    cpu_time: Duration,
    user_ticks: u64,
    kernel_ticks: u64,
    switch_count: u64,
    thread_count: u64,
    process_count: usize,
    peak_memory_bytes: u64,
}

impl ServerUsage {
    /// Reads the usage of `processes`. A thread whose affinity mask has a CPU outside `cpus` is confined
    /// to `cpus` again.
    pub fn read_current(
        processes: &[Stat],
        cpus: &[usize],
        memory: &MemorySampler,
    ) -> Result<Self> {
        let mut usage = Self {
            counts: CountSnapshot::read_current(),
            peak_memory_bytes: memory.read_peak(processes),
            process_count: processes.len(),
            ..Self::default()
        };
        for process in processes
            .iter()
            .filter_map(|stat| Process::new(stat.pid).ok())
        {
            for thread in process.tasks().into_iter().flatten().flatten() {
                let Ok(status) = thread.status() else {
                    continue;
                };
                usage.switch_count += status.voluntary_ctxt_switches.unwrap_or(0);
                usage.switch_count += status.nonvoluntary_ctxt_switches.unwrap_or(0);
                usage.thread_count += 1;
                if os::get_affinity(thread.tid)
                    .iter()
                    .any(|cpu| !cpus.contains(cpu))
                {
                    sys::pin_thread(thread.tid, cpus).ok();
                }
            }
        }
        // The usage of an exited process is added to the process that reaped it.
        let reaped = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        usage.cpu_time = Duration::from_micros(
            (reaped.user_time() + reaped.system_time()).num_microseconds() as u64,
        );
        let tick = Duration::from_secs(1) / procfs::ticks_per_second() as u32;
        for process in processes {
            let cpu_time = os::read_cpu_time(Pid::from_raw(process.pid)).unwrap_or_default();
            usage.cpu_time += cpu_time + tick * (process.cutime + process.cstime) as u32;
            usage.fault_count +=
                process.minflt + process.majflt + process.cminflt + process.cmajflt;
            usage.user_ticks += process.utime;
            usage.kernel_ticks += process.stime;
        }
        Ok(usage)
    }

    /// Returns a sample that holds only the counters for the interval since `before`.
    pub fn compute_delta(&self, before: &Self) -> Sample {
        let kernel_ticks = self.kernel_ticks.saturating_sub(before.kernel_ticks) as f64;
        let total_ticks = self.user_ticks.saturating_sub(before.user_ticks) as f64 + kernel_ticks;
        let cpu_ns = self.cpu_time.saturating_sub(before.cpu_time).as_nanos() as u64;
        let counts = self.counts.as_ref().zip(before.counts.as_ref());
        counts
            .map_or_else(Sample::default, |(now, before)| now.compute_delta(before))
            .with_counter(
                Counter::PageFaults,
                self.fault_count.checked_sub(before.fault_count),
            )
            .with_counter(Counter::CpuNs, Some(cpu_ns))
            .with_counter(
                Counter::KernelFraction,
                (total_ticks > 0.0).then(|| kernel_ticks / total_ticks),
            )
            .with_counter(
                Counter::ContextSwitches,
                self.switch_count.checked_sub(before.switch_count),
            )
            .with_counter(Counter::PeakMemory, Some(self.peak_memory_bytes))
            .with_counter(Counter::ThreadCount, Some(self.thread_count))
            .with_counter(Counter::ProcessCount, Some(self.process_count))
    }
}
