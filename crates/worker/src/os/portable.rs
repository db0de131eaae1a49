//! The fallback for `linux.rs` on other systems. A value that cannot be measured is omitted from the results.

use anyhow::Result;
use nix::sys::resource::Usage;

use crate::affinity::ThreadStats;

pub fn list_other_threads() -> Option<Vec<ThreadStats>> {
    None
}

pub fn prefault_executable() -> Result<()> {
    Ok(())
}

/// Does nothing, because the system has no io_uring.
pub fn release_ring_buffers() {}

pub fn disable_huge_pages() -> Result<()> {
    Ok(())
}

pub fn read_thread_usage() -> Option<Usage> {
    None
}

pub fn read_anonymous_memory() -> Option<u64> {
    None
}

pub fn read_peak_memory_and_thread_count() -> Option<(u64, u64)> {
    None
}

pub fn is_malloc_replaced() -> bool {
    false
}

pub fn register_memory_barriers() {}
