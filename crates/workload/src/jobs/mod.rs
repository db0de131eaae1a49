//! The built-in jobs, in one directory per family.
//!
//! A new job is one file and one `pub mod` line in its family's `mod.rs`. The file `fan_in.rs`
//! defines the job `FanIn`. `build.rs` generates the job list from those lines, and users see the
//! jobs in that order.

mod custom;
mod function;
mod roots;
pub mod server;
mod timing;
pub mod web;

mod cpu;
mod task;
mod sync;
mod time;
mod fs;
mod net;
mod mixed;
mod scenario;

pub use cpu::Kernel;
pub use cpu::compress::Compress;
pub use cpu::convert::Convert;
pub use cpu::fork_join::{Board, ForkJoin};
pub use cpu::matmul::Matmul;
pub use cpu::render::Render;
pub use cpu::search::Search;
pub use custom::Custom;
pub use function::{CONCURRENCY, Callable, Function, create_function_plan};
pub use net::echo::Echo;
pub use net::http::Http;
pub use net::idle_connections::IdleConnections;
pub use roots::{count_active_roots, run_inactive_root};
pub use task::spawn::Spawn;

use crate::{local, send};

/// A visitor over job types.
pub trait JobVisitor {
    /// Visits the job `J`.
    fn visit<J: send::Work + local::Work>(&mut self);
}

/// Calls `visitor` once for every built-in job.
pub fn visit_jobs(visitor: &mut impl JobVisitor) {
    include!(concat!(env!("OUT_DIR"), "/visit_jobs.rs"))
}
