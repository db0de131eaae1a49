//! `fs/read-random`: small reads at random offsets, as in a database. This file only describes the
//! job; its body is in `reader.rs`.

use super::layout::{
    AccessOrder, CACHE, COLD_OPERATIONS, FILE_SIZE, FileJobSpec, declare_depth, declare_size,
};
use super::reader::FileReader;
use crate::{About, Workers};

pub type ReadRandom = FileReader<ReadRandomSpec>;

pub struct ReadRandomSpec;

impl FileJobSpec for ReadRandomSpec {
    const ORDER: AccessOrder = AccessOrder::Random;
    const ABOUT: About = About {
        name: "fs/read-random",
        measures: "Positional reads at random offsets, through io_uring or the blocking pool, \
                   whichever the runtime uses.",
        leaves_out: "Opening files and processing the data. A virtual disk's own cache may serve \
                     direct reads.",
        operation: "read",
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
