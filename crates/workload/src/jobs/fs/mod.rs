//! Reading and writing real files. Runtime designs differ most here: some use io_uring, and others
//! a thread pool.

mod layout;
mod reader;
mod writer;

pub mod read_random;
pub mod read_seq;
pub mod write_random;
pub mod write_sync;
