//! `fs/write-random`: small overwrites in an existing file, as in a database. This file only
//! describes the job; its body is in `writer.rs`.

use super::layout::{
    AccessOrder, CACHE, COLD_OPERATIONS, FILE_SIZE, FileJobSpec, declare_depth, declare_size,
};
use super::writer::FileWriter;
use crate::{About, Workers};

pub type WriteRandom = FileWriter<WriteRandomSpec>;

pub struct WriteRandomSpec;

impl FileJobSpec for WriteRandomSpec {
    const ORDER: AccessOrder = AccessOrder::Random;
    const ABOUT: About = About {
        name: "fs/write-random",
        measures: "Positional writes at random offsets in an existing file. A write completes \
                   when the kernel has accepted it.",
        leaves_out: "Durability: cached writes reach the device after the clock has stopped.",
        operation: "write",
        workers: Workers::Any,
        params: &[
            declare_size("4KiB"),
            declare_depth("16"),
            FILE_SIZE,
            CACHE,
            COLD_OPERATIONS,
        ],
    };
}
