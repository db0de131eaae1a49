//! The result of one timed request to a child process.

use std::collections::BTreeMap;

use runoff_workload::Latencies;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The key of a system call's count in [`Sample::counters`] is this prefix and the call's name.
pub const SYSCALL_PREFIX: &str = "call ";

/// A value that a child process measures during a [`Sample`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// CPU time, in nanoseconds.
    CpuNs,
    /// The fraction of the CPU time that was spent in the kernel.
    KernelFraction,
    /// The time that runnable threads waited for a CPU, in nanoseconds.
    RunQueueWaitNs,
    /// The time that the job took to prepare the sample, off the clock, in nanoseconds.
    PreparationNs,
    /// The number of CPUs in use while all tasks sleep.
    IdleCpu,
    /// Voluntary and involuntary context switches.
    ContextSwitches,
    /// Minor and major page faults.
    PageFaults,
    /// Bytes read from and written to block devices.
    DeviceBytes,
    /// Peak memory, in bytes.
    PeakMemory,
    /// The growth of anonymous memory, in bytes.
    MemoryGrowth,
    /// The number of the subject's threads.
    ThreadCount,
    /// The number of an external server's processes.
    ProcessCount,
    /// The median latency of the sample's second half, divided by that of its first half.
    Drift,
    /// The number of records that a server has stored in its files.
    StoredRecords,
    /// The total number of system calls.
    Syscalls,
    /// The number of heap allocations.
    Allocations,
    /// The total size of the heap allocations, in bytes.
    AllocatedBytes,
}

impl Counter {
    /// Returns the counter's key in the JSON of a [`Sample`].
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::CpuNs => "cpu_ns",
            Self::KernelFraction => "kernel_share",
            Self::RunQueueWaitNs => "waited_ns",
            Self::PreparationNs => "preparation_ns",
            Self::IdleCpu => "idle_cpu",
            Self::ContextSwitches => "switches",
            Self::PageFaults => "faults",
            Self::DeviceBytes => "device_bytes",
            Self::PeakMemory => "peak_memory",
            Self::MemoryGrowth => "memory_growth",
            Self::ThreadCount => "threads",
            Self::ProcessCount => "processes",
            Self::Drift => "drift",
            Self::StoredRecords => "stored",
            Self::Syscalls => "syscalls",
            Self::Allocations => "allocations",
            Self::AllocatedBytes => "allocated_bytes",
        }
    }
}

/// The work done and the resources used during one request. A counter that the system cannot measure is
/// omitted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    /// Wall-clock time, as the child measured it.
    pub elapsed_ns: u64,
    /// The number of completed operations.
    pub ops: u64,
    /// The checksum of the operations' results.
    pub checksum: u64,
    /// The latency of each operation, if it was recorded.
    pub latencies: Latencies,
    /// The number of operations that failed or timed out.
    #[serde(rename = "misses")]
    pub failed_ops: u64,
    /// The timeline of each task, if one was recorded.
    #[serde(rename = "tracks")]
    pub task_traces: Vec<TaskTrace>,
    /// Whether `task_traces` was cut off at its size limit.
    #[serde(rename = "truncated")]
    pub is_trace_truncated: bool,
    /// A summary of a server's connection errors since the previous sample.
    pub server_errors: Option<String>,
    /// All other JSON fields: each [`Counter`], and the count of each system call.
    #[serde(flatten)]
    pub counters: BTreeMap<String, Value>,
}

impl Sample {
    /// Returns the value of `counter`, or `None` if it was not measured.
    pub fn get_counter(&self, counter: Counter) -> Option<f64> {
        self.counters.get(counter.as_str())?.as_f64()
    }

    /// Sets `counter`, unless `value` is `None` because the system could not measure it.
    pub fn with_counter(mut self, counter: Counter, value: Option<impl Into<Value>>) -> Self {
        self.counters
            .extend(value.map(|value| (counter.as_str().into(), value.into())));
        self
    }

    /// Removes `counter`, if it is present.
    pub fn remove_counter(&mut self, counter: Counter) {
        self.counters.remove(counter.as_str());
    }

    /// Sets the count of the system call `name`.
    pub fn with_syscall_count(mut self, name: &str, count: u64) -> Self {
        let key = format!("{SYSCALL_PREFIX}{name}");
        self.counters.insert(key.as_str().into(), count.into());
        self
    }

    /// Iterates over the name and the count of each system call.
    pub fn iter_syscall_counts(&self) -> impl Iterator<Item = (&str, f64)> {
        self.counters
            .iter()
            .filter_map(|(key, count)| Some((key.strip_prefix(SYSCALL_PREFIX)?, count.as_f64()?)))
    }
}

/// The timeline of one task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskTrace {
    /// The name that the job assigned to the task.
    pub name: String,
    /// The task's states, in chronological order.
    pub spans: Vec<TaskSpan>,
}

/// A state, its start and its end, in nanoseconds since the start of the sample. Its JSON is an array.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TaskSpan(pub TaskState, pub u64, pub u64);

/// The scheduling state of a task.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    /// Being polled, on the thread with this index.
    Running(usize),
    /// Woken, or past its timer's deadline, but not yet polled.
    Ready,
    /// Waiting for an event.
    Waiting,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serializes_with_protocol_field_names() {
        let sample = Sample {
            failed_ops: 2,
            task_traces: vec![TaskTrace {
                name: "root".into(),
                spans: vec![TaskSpan(TaskState::Running(1), 3, 4)],
            }],
            ..Sample::default()
        }
        .with_counter(Counter::CpuNs, Some(5))
        .with_counter(Counter::PageFaults, None::<u64>)
        .with_syscall_count("read", 6);
        let json = serde_json::to_value(&sample).unwrap();
        assert_eq!(json["misses"], 2);
        assert_eq!(json["truncated"], false);
        assert_eq!(
            json["tracks"].to_string(),
            r#"[{"name":"root","spans":[[{"running":1},3,4]]}]"#
        );
        assert_eq!(json["cpu_ns"], 5);
        assert_eq!(json["call read"], 6);
        assert_eq!(json.get("faults"), None);
    }
}
