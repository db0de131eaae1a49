//! Verified CPU-bound computation, split into tasks. These jobs measure a runtime's overhead, and
//! how it balances work across cores.

mod kernel;

pub mod matmul;
pub mod compress;
pub mod search;
pub mod convert;
pub mod render;
pub mod fork_join;

pub use kernel::Kernel;
