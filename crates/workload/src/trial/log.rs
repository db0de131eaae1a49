//! An append-only record file, as in a storage server or an audit trail. Requests enqueue their
//! records and wait, and one task writes them: see `write_logs`. Acknowledged records are read back
//! and verified off the clock.

use std::collections::VecDeque;
use std::fs::File;
use std::future::poll_fn;
use std::mem;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use anyhow::{Context, ensure};

use crate::data_file::{ALIGNMENT, Access, Cache, DataFile, Use};
use crate::{Case, Method, Pace, Plan, PoolCpus, Result, sys};

/// Upper bounds on a server's append rate, used to estimate the disk space of its logs.
const MAX_BYTES_PER_SECOND: f64 = 2e9;
const MAX_RECORDS_PER_SECOND_PER_WORKER: f64 = 1e6;

/// The size of the buffer with which records are read back.
const VERIFY_BUFFER_BYTES: usize = 1 << 16;

/// When a record is acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// After one write of all queued records, without a sync.
    NoSync,
    /// After one write and one sync of all queued records.
    GroupCommit,
    /// After a separate write and sync of each record.
    SyncPerRecord,
}

/// One file of fixed-length records.
pub struct Log {
    pub(crate) access: Access,
    pub(crate) durability: Durability,
    /// The handle with which records are read back.
    file: File,
    state: Mutex<LogState>,
}

#[derive(Default)]
struct LogState {
    /// Records that the writer task has not taken yet.
    queued: Vec<u8>,
    writer: Option<Waker>,
    /// The waker of each unacknowledged record, oldest first.
    waiting: VecDeque<Option<Waker>>,
    /// The number of acknowledged records.
    acknowledged_count: u64,
    /// The number of acknowledged records that have been read back.
    verified_count: u64,
    /// The checksum of the records that are acknowledged but not yet verified.
    checksum: u64,
}

/// Adds to `plan` the resources for `logs_per_worker` logs with records of `record_size` bytes.
pub fn add_logs_to_plan(
    mut plan: Plan,
    case: &Case,
    logs_per_worker: usize,
    record_size: usize,
) -> Plan {
    let count = logs_per_worker * case.workers;
    if let Method::Served(traffic) = &plan.method {
        let rate = match traffic.pace {
            Pace::Rate(rate) => rate,
            Pace::FlatOut => MAX_RECORDS_PER_SECOND_PER_WORKER * case.workers as f64,
        };
        let bytes =
            (rate * record_size as f64).min(MAX_BYTES_PER_SECOND) * traffic.duration.as_secs_f64();
        plan.needs.file = Some(DataFile {
            size: bytes as u64 / count as u64,
            cache: Cache::Warm,
            used: Use::Append,
            count,
        });
    }
    plan.needs.descriptors += 2 * count as u64;
    plan.pool(PoolCpus::SpareIfAny)
}

/// Verifies the records that `logs` have acknowledged since the last call, and returns their count.
pub fn verify_logs(logs: &[Log]) -> Result<u64> {
    logs.iter().map(Log::verify_records).sum()
}

/// Sums the CRC of each record, so that the result is independent of how records were batched.
fn compute_checksum(records: &[u8], record_size: usize) -> u64 {
    let hashes = records.chunks(record_size).map(crc32fast::hash);
    hashes.map(u64::from).fold(0, u64::wrapping_add)
}

impl Log {
    /// Creates an empty log in each data file of `case`.
    pub fn create_logs(
        case: &Case,
        record_size: usize,
        durability: Durability,
    ) -> Result<Vec<Self>> {
        let paths = [&case.file].into_iter().chain(&case.further_files);
        let open_log = |path: &std::path::PathBuf| {
            let access = Access {
                path: path.clone(),
                direct: false,
                block: record_size,
            };
            let file = access.open()?;
            file.set_len(0)?;
            Ok(Self {
                access,
                durability,
                file,
                state: Mutex::default(),
            })
        };
        paths.map(open_log).collect()
    }

    /// Enqueues `record` immediately. The future completes when the record may be acknowledged.
    pub fn append(&'static self, record: &[u8]) -> impl Future<Output = ()> + use<> {
        debug_assert_eq!(record.len(), self.access.block);
        let mut state = self.lock_state();
        let sequence_number = state.acknowledged_count + state.waiting.len() as u64;
        state.queued.extend_from_slice(record);
        state.waiting.push_back(None);
        let writer = state.writer.take();
        drop(state);
        writer.into_iter().for_each(Waker::wake);
        poll_fn(move |cx| {
            let mut state = self.lock_state();
            let Some(queue_index) = sequence_number.checked_sub(state.acknowledged_count) else {
                return Poll::Ready(());
            };
            state.waiting[queue_index as usize] = Some(cx.waker().clone());
            Poll::Pending
        })
    }

    /// Waits until records are queued, and takes them all. `spare_buffer` becomes the new queue.
    pub(crate) async fn take_queued(&self, mut spare_buffer: Vec<u8>) -> Vec<u8> {
        spare_buffer.clear();
        poll_fn(|cx| {
            let mut state = self.lock_state();
            if state.queued.is_empty() {
                state.writer = Some(cx.waker().clone());
                return Poll::Pending;
            }
            Poll::Ready(mem::replace(
                &mut state.queued,
                mem::take(&mut spare_buffer),
            ))
        })
        .await
    }

    /// Returns the count and checksum of `records`, for
    /// [`acknowledge_records`](Self::acknowledge_records).
    pub(crate) fn summarize_records(&self, records: &[u8]) -> (usize, u64) {
        let record_size = self.access.block;
        (
            records.len() / record_size,
            compute_checksum(records, record_size),
        )
    }

    /// Acknowledges the oldest `count` records. Wakers are moved to `waker_buffer` and called after
    /// the lock is released, since a woken task might otherwise block on it.
    pub(crate) fn acknowledge_records(
        &self,
        (count, checksum): (usize, u64),
        waker_buffer: &mut Vec<Waker>,
    ) {
        let mut state = self.lock_state();
        state.acknowledged_count += count as u64;
        state.checksum = state.checksum.wrapping_add(checksum);
        waker_buffer.extend(state.waiting.drain(..count).flatten());
        drop(state);
        waker_buffer.drain(..).for_each(Waker::wake);
    }

    fn verify_records(&self) -> Result<u64> {
        let mut state = self.lock_state();
        let end_index = state.acknowledged_count;
        let expected_checksum = mem::take(&mut state.checksum);
        let start_index = mem::replace(&mut state.verified_count, end_index);
        drop(state);
        if start_index == end_index {
            return Ok(0);
        }
        let record_size = self.access.block;
        let missing_record_message = "an acknowledged record is not in its file";
        let records_per_read = (VERIFY_BUFFER_BYTES / record_size).max(1);
        let mut buffer = vec![0; records_per_read * record_size];
        let mut actual_checksum = 0_u64;
        for record_index in (start_index..end_index).step_by(records_per_read) {
            let records = &mut buffer
                [..records_per_read.min((end_index - record_index) as usize) * record_size];
            self.file
                .read_exact_at(records, record_index * record_size as u64)
                .context(missing_record_message)?;
            actual_checksum = actual_checksum.wrapping_add(compute_checksum(records, record_size));
        }
        ensure!(actual_checksum == expected_checksum, missing_record_message);
        // Deallocate the verified records. Otherwise a long load would fill the disk, and the
        // kernel would write the data back during another subject's trial.
        let blocks = end_index * record_size as u64 / ALIGNMENT as u64;
        sys::deallocate_prefix(&self.file, blocks * ALIGNMENT as u64);
        self.file.sync_all()?;
        Ok(end_index - start_index)
    }

    fn lock_state(&self) -> MutexGuard<'_, LogState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
