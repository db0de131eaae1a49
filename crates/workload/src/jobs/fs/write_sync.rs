//! `fs/write-sync`: durable appends, as in a write-ahead log. This file only describes the job; its
//! body is in `writer.rs`.

use super::layout::{
    AccessOrder, CACHE, COLD_OPERATIONS, FILE_SIZE, FileJobSpec, declare_depth, declare_size,
};
use super::writer::FileWriter;
use crate::{About, Workers};

pub type WriteSync = FileWriter<WriteSyncSpec>;

pub struct WriteSyncSpec;

impl FileJobSpec for WriteSyncSpec {
    const ORDER: AccessOrder = AccessOrder::Appending;
    const REVISION: u32 = 3;
    const ABOUT: About = About {
        name: "fs/write-sync",
        measures: "Appending a block to a log and waiting for fdatasync. The log starts with one \
                   block. It is truncated once it reaches file_size, but only off the clock, so \
                   it can grow larger in a long trial or on a fast disk.",
        leaves_out: "Whether the device really persists synced data. The device's latency usually \
                     dominates the runtime's.",
        operation: "commit",
        workers: Workers::Any,
        params: &[
            declare_size("4KiB"),
            declare_depth("1"),
            FILE_SIZE,
            CACHE,
            COLD_OPERATIONS,
        ],
    };
}
