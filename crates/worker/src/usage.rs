//! The resource usage of a trial process, excluding the calling thread. A counter that is added here
//! becomes a metric through one row in the harness's `metric_table.rs`.

use std::time::Duration;

use anyhow::Result;
use nix::sys::resource::{Usage, UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;
use runoff_protocol::{Counter, Sample};

use crate::counting::CountSnapshot;
use crate::os;

/// The threads that are not the subject's: the one that handles requests, and the one that started the
/// runtime and waits for it.
const CONTROL_THREAD_COUNT: u64 = 2;

/// The unit in which the kernel counts a process's device I/O.
const SECTOR_BYTES: i64 = 512;

/// A snapshot of this process's cumulative resource usage.
#[derive(Clone)]
pub struct ResourceUsage {
    counts: Option<CountSnapshot>,
    cpu_time: Duration,
    process: Usage,
    calling_thread: Option<Usage>,
}

impl ResourceUsage {
    pub fn read_current() -> Result<Self> {
        let process = getrusage(UsageWho::RUSAGE_SELF)?;
        let cpu_time = Duration::from(ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?);
        Ok(Self {
            counts: CountSnapshot::read_current(),
            cpu_time: cpu_time.saturating_sub(ClockId::CLOCK_THREAD_CPUTIME_ID.now()?.into()),
            calling_thread: os::read_thread_usage(),
            process,
        })
    }

    /// Returns a sample that holds only the counters for the interval since `before`.
    pub fn compute_delta(&self, before: &Self) -> Sample {
        type FieldGetter = fn(Usage) -> i64;
        let compute_process_delta =
            |get_field: FieldGetter| get_field(self.process) - get_field(before.process);
        let compute_subject_delta = |get_field: FieldGetter| {
            let get_thread_field = |usage: &Self| usage.calling_thread.map_or(0, get_field);
            (compute_process_delta(get_field) - get_thread_field(self) + get_thread_field(before))
                .max(0)
        };
        let kernel_us =
            compute_process_delta(|usage| usage.system_time().num_microseconds()) as f64;
        let total_us =
            kernel_us + compute_process_delta(|usage| usage.user_time().num_microseconds()) as f64;
        let cpu_ns = self.cpu_time.saturating_sub(before.cpu_time).as_nanos() as u64;
        let switch_count = compute_subject_delta(|usage| {
            usage.voluntary_context_switches() + usage.involuntary_context_switches()
        });
        let sector_count =
            compute_process_delta(|usage| usage.block_reads() + usage.block_writes());
        let (peak_memory, thread_count) = os::read_peak_memory_and_thread_count().unzip();
        let fault_count =
            compute_subject_delta(|usage| usage.minor_page_faults() + usage.major_page_faults());
        let counts = self.counts.as_ref().zip(before.counts.as_ref());
        counts
            .map_or_else(Sample::default, |(now, before)| now.compute_delta(before))
            .with_counter(Counter::PageFaults, Some(fault_count))
            .with_counter(Counter::CpuNs, Some(cpu_ns))
            .with_counter(
                Counter::KernelFraction,
                (total_us > 0.0).then(|| kernel_us / total_us),
            )
            .with_counter(Counter::ContextSwitches, Some(switch_count))
            .with_counter(Counter::DeviceBytes, Some(sector_count * SECTOR_BYTES))
            .with_counter(Counter::PeakMemory, peak_memory)
            .with_counter(
                Counter::ThreadCount,
                thread_count.map(|count| count.saturating_sub(CONTROL_THREAD_COUNT)),
            )
    }
}
