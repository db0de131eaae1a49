//! Fits glommio's registered buffers to the limit on locked memory. Above that limit glommio only
//! logs a warning and uses slower file I/O, which must not be reported as its real performance.

use std::cell::OnceCell;
use std::io;

use runoff_workload::data_file::ALIGNMENT;
use runoff_workload::{Result, Unsupported};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

const DEFAULT_IO_MEMORY_BYTES: u64 = 10 << 20;
/// glommio does not start with a lower `RLIMIT_MEMLOCK`.
const MIN_MEMLOCK_BYTES: u64 = 512 << 10;
/// Each executor registers its buffers with three rings.
const RINGS_PER_EXECUTOR: u64 = 3;
/// The kernel frees the rings of an exited process asynchronously, so this many trials share the limit.
const OVERLAPPING_TRIAL_COUNT: u64 = 4;
const MEMLOCK_HINT: &str = "raise it with `ulimit -l`, or `--ulimit memlock=-1` in Docker";

thread_local! {
    /// Whether this thread's executor has registered its buffers, once that is known.
    static HAS_REGISTERED_BUFFERS: OnceCell<bool> = const { OnceCell::new() };
}

/// The number of bytes that each of `worker_count` executors may register.
pub fn compute_io_memory(worker_count: usize) -> Result<usize> {
    let limit_bytes = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX);
    if limit_bytes < MIN_MEMLOCK_BYTES {
        let limit_kib = limit_bytes >> 10;
        let reason = format!(
            "glommio needs 512 KiB of lockable memory and has {limit_kib} KiB; {MEMLOCK_HINT}"
        );
        return Err(Unsupported(reason).into());
    }
    let is_exempt = capabilities(None)?
        .effective
        .contains(CapabilitySet::IPC_LOCK);
    let bytes_per_ring =
        limit_bytes / (RINGS_PER_EXECUTOR * OVERLAPPING_TRIAL_COUNT * worker_count as u64);
    Ok(if is_exempt {
        DEFAULT_IO_MEMORY_BYTES
    } else {
        bytes_per_ring.min(DEFAULT_IO_MEMORY_BYTES)
    } as usize)
}

/// glommio has no API for this, and its warning goes to the user's logger. A buffer's `Debug` output
/// contains its index among the registered buffers. If another version changes that output, direct I/O
/// is reported as unsupported and the conformance tests fail.
fn has_registered_buffers() -> bool {
    format!("{:?}", glommio::allocate_dma_buffer(ALIGNMENT)).contains("uring_buffer_id: Some(")
}

/// Fails if this thread's executor could not register its buffers.
pub fn check_buffers_registered() -> io::Result<()> {
    // Checked only once, because operations in flight may later hold every registered buffer.
    if !HAS_REGISTERED_BUFFERS.with(|cell| *cell.get_or_init(has_registered_buffers)) {
        let reason =
            format!("the limit on locked memory is too low for glommio's buffers; {MEMLOCK_HINT}");
        return Err(io::Error::new(io::ErrorKind::Unsupported, reason));
    }
    Ok(())
}
