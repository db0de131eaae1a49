//! Time and allocations of the worker's thread. Batches are measured in pairs, so that drift in
//! the machine's speed affects both sides equally.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fmt;
use std::time::Instant;

use runoff_results::statistics::{Estimate, Interval};
use runoff_workload::mix;

thread_local! {
    static ALLOCATION_COUNT: Cell<u64> = const { Cell::new(0) };
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[allow(unsafe_code, reason = "GlobalAlloc is an unsafe trait")]
// SAFETY: both calls are forwarded unchanged to the system allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATION_COUNT.set(ALLOCATION_COUNT.get() + 1);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The clock and the thread's allocation count at the start of a batch.
pub struct CounterSnapshot {
    time: Instant,
    allocation_count: u64,
}

impl CounterSnapshot {
    pub fn now() -> Self {
        Self {
            time: Instant::now(),
            allocation_count: ALLOCATION_COUNT.get(),
        }
    }
}

/// The mean cost of one operation in a batch.
struct OperationCost {
    time_ns: f64,
    allocations: f64,
}

/// The cost of each batch. Equal indices in the two lists form a pair.
#[derive(Default)]
pub struct PairedCosts {
    direct: Vec<OperationCost>,
    adapter: Vec<OperationCost>,
}

/// Whether batch `batch_index` uses the adapter. Each pair has one such batch, in a pseudorandom position.
pub fn is_adapter_batch(batch_index: usize) -> bool {
    mix(batch_index as u64 / 2) % 2 == batch_index as u64 % 2
}

impl PairedCosts {
    pub fn record_batch(&mut self, is_adapter: bool, start: CounterSnapshot, operation_count: u64) {
        let elapsed_ns = start.time.elapsed().as_nanos() as f64;
        let allocation_count = (ALLOCATION_COUNT.get() - start.allocation_count) as f64;
        let costs = if is_adapter {
            &mut self.adapter
        } else {
            &mut self.direct
        };
        costs.push(OperationCost {
            time_ns: elapsed_ns / operation_count as f64,
            allocations: allocation_count / operation_count as f64,
        });
    }

    /// The median of `statistic(direct, adapter)` over all pairs except the first, which is the warm-up.
    fn estimate_median(
        &self,
        statistic: fn(&OperationCost, &OperationCost) -> f64,
    ) -> Result<Estimate, fmt::Error> {
        let pairs = self.direct.iter().zip(&self.adapter).skip(1);
        let values = pairs.map(|(direct, adapter)| statistic(direct, adapter));
        Estimate::from_samples(values.collect()).ok_or(fmt::Error)
    }
}

impl fmt::Display for PairedCosts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direct_time = self.estimate_median(|direct, _| direct.time_ns)?;
        let ratio = self.estimate_median(|direct, adapter| adapter.time_ns / direct.time_ns)?;
        let added_allocations =
            self.estimate_median(|direct, adapter| adapter.allocations - direct.allocations)?;
        let Interval { low, high } = ratio.interval.ok_or(fmt::Error)?;
        write!(
            formatter,
            "{:.0} ns; {:.2} [{low:.2}, {high:.2}]; {}",
            direct_time.value,
            ratio.value,
            added_allocations.value.round() as i64
        )
    }
}
