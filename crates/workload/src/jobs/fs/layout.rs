//! The parameters that file jobs share, and the mapping from operations to blocks.

use std::ops::Range;
use std::time::Duration;

use anyhow::ensure;

use crate::data_file::{ALIGNMENT, Access, Cache, DataFile, Use, word_at};
use crate::jobs::timing::estimate_copy_time;
use crate::{About, Case, Kind, Method, Param, Plan, PoolCpus, Primary, Proof, Result, mix, sys};

pub const FILE_SIZE: Param = Param::new(
    "file_size",
    Kind::Bytes("64KiB", "1024GiB"),
    "64MiB",
    "the file size",
);

pub const CACHE: Param = Param::new(
    "cache",
    Kind::Choice(&["warm", "cold", "direct"]),
    "warm",
    "whether the file is cached, evicted first, or accessed with direct I/O",
);

pub const fn declare_size(default: &'static str) -> Param {
    Param::new(
        "size",
        Kind::Bytes("4KiB", "16MiB"),
        default,
        "the size of each operation",
    )
}

pub const fn declare_depth(default: &'static str) -> Param {
    Param::new(
        "depth",
        Kind::Count("1", "4096"),
        default,
        "operations in flight per root",
    )
}

/// A file stays cold for only one batch, so a sample consists of one batch of this size.
pub const COLD_OPERATIONS: Param = Param::new(
    "cold_operations",
    Kind::Count("1", "100M"),
    "1024",
    "with cache=cold, the operations per trial, limited to the number of blocks in the file",
);

/// The minimum trial duration. Device and thread pool latency vary from one millisecond to the
/// next.
const MIN_TRIAL_DURATION: Duration = Duration::from_millis(40);

/// The order in which blocks are accessed.
#[derive(Clone, Copy, PartialEq)]
pub enum AccessOrder {
    /// Pseudo-random order. No block repeats until all have been accessed.
    Random,
    /// Each task accesses its own region of the file sequentially.
    Sequential,
    /// All tasks append to the file.
    Appending,
}

/// The properties that distinguish one read job or write job from the others.
pub trait FileJobSpec: Send + Sync + 'static {
    const ORDER: AccessOrder;
    const REVISION: u32 = 2;
    const ABOUT: About;
}

/// The division of a file into blocks, and their assignment to tasks. Each task has one operation
/// in flight.
pub struct BlockLayout {
    pub access: Access,
    pub cache: Cache,
    /// The number of tasks per root.
    pub depth: u64,
    /// The number of operations of each task in a batch.
    pub operations_per_task: u64,
    order: AccessOrder,
    task_count: u64,
    block_count: u64,
    first_block: u64,
    /// The distance between consecutive blocks, which is coprime with `block_count`.
    stride: u64,
}

impl BlockLayout {
    pub fn new(case: &Case, order: AccessOrder) -> Self {
        let params = &case.params;
        let cache = match params.word("cache") {
            "warm" => Cache::Warm,
            "cold" => Cache::Cold,
            _ => Cache::Direct,
        };
        let depth = params.number("depth");
        let task_count = depth * case.workers as u64;
        let block_count = params.number("file_size") / params.number("size");
        let is_coprime = |stride: &u64| compute_gcd(*stride, block_count) == 1;
        let (first_block, stride) = match order {
            AccessOrder::Random => (
                mix(case.seed),
                (block_count * 618 / 1000..).find(is_coprime),
            ),
            AccessOrder::Sequential | AccessOrder::Appending => (0, None),
        };
        Self {
            access: Access {
                path: case.file.clone(),
                direct: cache == Cache::Direct,
                block: params.size("size"),
            },
            cache,
            depth,
            operations_per_task: match cache {
                Cache::Cold => {
                    (block_count.min(params.number(COLD_OPERATIONS.name)) / task_count).max(1)
                }
                Cache::Warm | Cache::Direct => 1,
            },
            order,
            task_count,
            block_count,
            first_block: first_block % block_count.max(1),
            stride: stride.unwrap_or(1),
        }
    }

    pub fn create_plan(&self, case: &Case, used: Use) -> Result<Plan> {
        let block = self.access.block;
        ensure!(
            block.is_multiple_of(ALIGNMENT),
            "size must be a multiple of 4KiB"
        );
        ensure!(
            self.block_count >= self.task_count,
            "file_size must be at least size times depth times workers, {}KiB here",
            self.task_count * block as u64 / 1024
        );
        // Filling and draining the I/O queue must take a small fraction of a sample.
        let min_duration = MIN_TRIAL_DURATION.max(Duration::from_micros(600 * self.depth));
        let mut plan = match self.cache {
            Cache::Cold => Plan {
                warms_up: true,
                ..Plan::new(Method::Once, Primary::TimePerOp)
            },
            Cache::Warm | Cache::Direct => Plan::repeated_for(min_duration, true),
        };
        let size = case.params.number("file_size");
        let cache = self.cache;
        let cached_bytes = if cache == Cache::Warm { size } else { 0 };
        plan.needs.memory = cached_bytes + self.task_count * (block + ALIGNMENT) as u64;
        plan.needs.descriptors = self.task_count;
        plan.needs.file = Some(DataFile {
            size,
            cache,
            used,
            count: 1,
        });
        let io_latency = Duration::from_micros(20 * self.operations_per_task);
        let copy_time =
            estimate_copy_time(self.task_count * self.operations_per_task * block as u64);
        Ok(plan
            .pool(PoolCpus::SpareIfAny)
            .tasks(self.task_count)
            .lasting(io_latency.max(copy_time)))
    }

    /// Puts the page cache in the state that the case specifies.
    pub fn prepare_page_cache(self) -> Result<Self> {
        let file = self.access.open()?;
        match self.cache {
            Cache::Warm => sys::load_into_page_cache(&file)?,
            Cache::Cold | Cache::Direct => sys::evict_from_page_cache(&file)?,
        }
        Ok(self)
    }

    /// Evicts a cold file again before the next sample. Written data must already be synced.
    pub fn restore_cold_cache(&self) -> Result<()> {
        match self.cache {
            Cache::Cold => sys::evict_from_page_cache(&self.access.open()?),
            Cache::Warm | Cache::Direct => Ok(()),
        }
    }

    /// Returns the indices of the tasks that belong to `root`.
    pub fn list_task_indices(&self, root: usize) -> Range<u64> {
        root as u64 * self.depth..(root as u64 + 1) * self.depth
    }

    /// Returns the offset that a task accesses at one `step` of `batch`. Tasks never share a block.
    #[inline]
    pub fn compute_offset(&self, task_index: u64, batch: u64, step: u64) -> u64 {
        if self.order == AccessOrder::Appending {
            // The first block is the log's header.
            let block =
                1 + (batch * self.operations_per_task + step) * self.task_count + task_index;
            return block * self.access.block as u64;
        }
        let blocks_per_task = self.block_count / self.task_count;
        let position = task_index * blocks_per_task
            + (batch * self.operations_per_task + step) % blocks_per_task;
        (self.first_block + position * self.stride) % self.block_count * self.access.block as u64
    }

    /// Returns whether a block at `offset` lies within `file_size`.
    pub fn contains_offset(&self, offset: u64) -> bool {
        offset < self.block_count * self.access.block as u64
    }

    /// Returns the operation count of one batch, as a proof with a zero checksum.
    pub fn count_operations(&self) -> Proof {
        Proof::new(self.task_count * self.operations_per_task, 0)
    }

    /// Returns the offset of every operation in `batch`.
    pub fn list_offsets(&self, batch: u64) -> impl Iterator<Item = u64> {
        let task_offsets = move |task_index| {
            (0..self.operations_per_task)
                .map(move |step| self.compute_offset(task_index, batch, step))
        };
        (0..self.task_count).flat_map(task_offsets)
    }

    /// Returns the sum of [`compute_signature`] over the blocks that `batches` read from a freshly
    /// filled file.
    pub fn compute_read_checksum(&self, batches: Range<u64>) -> u64 {
        let last_word_offset = self.access.block as u64 - 8;
        let offsets = batches.flat_map(|batch| self.list_offsets(batch));
        Proof::of(offsets.map(|offset| word_at(offset) ^ word_at(offset + last_word_offset)))
            .checksum
    }
}

/// XORs the first and last eight bytes of `block`. A full checksum would cost as much as a cached
/// read.
#[inline]
pub fn compute_signature(block: &[u8]) -> u64 {
    let word = |bytes: Option<&[u8; 8]>| bytes.map_or(0, |bytes| u64::from_le_bytes(*bytes));
    word(block.first_chunk()) ^ word(block.last_chunk())
}

fn compute_gcd(dividend: u64, divisor: u64) -> u64 {
    if divisor == 0 {
        dividend
    } else {
        compute_gcd(divisor, dividend % divisor)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
    use nix::sys::resource::{UsageWho, getrusage};

    use super::*;
    use crate::Params;

    #[test]
    fn reloads_partly_evicted_warm_file_in_full() -> Result<()> {
        // Create the file beside the executable, since the temporary directory may be a tmpfs.
        let file = tempfile::NamedTempFile::new_in(std::env::current_exe()?.with_file_name(""))?;
        let case = Case {
            params: Params::defaults(&[
                declare_size("4KiB"),
                declare_depth("1"),
                FILE_SIZE,
                CACHE,
                COLD_OPERATIONS,
            ])?,
            workers: 1,
            seed: 1,
            file: file.path().into(),
            further_files: Vec::new(),
            job: String::new(),
            back_end: None,
        };
        let size = 8 << 20;
        DataFile {
            size,
            cache: Cache::Warm,
            used: Use::Read,
            count: 1,
        }
        .fill(file.as_file())?;
        posix_fadvise(&file, 0, 2 << 20, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;

        let count_block_reads =
            || getrusage(UsageWho::RUSAGE_THREAD).map(|usage| usage.block_reads());
        let reads_before = count_block_reads()?;
        BlockLayout::new(&case, AccessOrder::Random).prepare_page_cache()?;
        let reads_after = count_block_reads()?;
        // `block_reads` counts 512-byte sectors. It stays 0 on a file system without a block
        // device.
        let bytes_read = 512 * (reads_after - reads_before) as u64;
        assert!(
            bytes_read == 0 || bytes_read >= size,
            "only {bytes_read} bytes were read"
        );
        assert_eq!(std::fs::read(&file)?.len() as u64, size);
        assert_eq!(count_block_reads()?, reads_after);
        Ok(())
    }
}
