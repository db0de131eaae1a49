//! `fs/read-seq`: large sequential reads, as in a table scan. This file only describes the job; its
//! body is in `reader.rs`.

use super::layout::{
    AccessOrder, CACHE, COLD_OPERATIONS, FILE_SIZE, FileJobSpec, declare_depth, declare_size,
};
use super::reader::FileReader;
use crate::{About, Workers};

pub type ReadSeq = FileReader<ReadSeqSpec>;

pub struct ReadSeqSpec;

impl FileJobSpec for ReadSeqSpec {
    const ORDER: AccessOrder = AccessOrder::Sequential;
    const ABOUT: About = About {
        name: "fs/read-seq",
        measures: "Reading a file sequentially, one block at a time. With a depth above 1, each \
                   reader has its own region of the file.",
        leaves_out: "Read-ahead in the runtime's own stream types; only the kernel's applies.",
        operation: "read",
        workers: Workers::Any,
        params: &[
            declare_size("64KiB"),
            declare_depth("1"),
            FILE_SIZE,
            CACHE,
            COLD_OPERATIONS,
        ],
    };
}
