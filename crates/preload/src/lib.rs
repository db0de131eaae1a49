//! Shared libraries that are preloaded into a trial process, to interpose the C library's allocator. They
//! need no rebuild, and a trial without them runs exactly the code that it would without this crate.
#![cfg(target_os = "linux")]

/// mimalloc, which replaces `malloc`.
pub const MIMALLOC: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/mimalloc.so"));

/// mimalloc's version, in the format of its header: `30703` is 3.7.3.
pub const MIMALLOC_VERSION: &str = env!("RUNOFF_MIMALLOC");

/// A library that counts the allocations of every thread except the main thread.
pub const COUNTER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/count.so"));
