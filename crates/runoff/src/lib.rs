//! Compares async runtimes on the same jobs, in paired rounds, and writes an HTML report.
//!
//! An executable that ends its `main` with [`Runoff::main`] has the full `runoff` command line, plus
//! your own jobs. Start it with `run`. Each example here is a complete program.
//!
//! # A function
//!
//! ```no_run
#![doc = include_str!("../examples/function.rs")]
//! ```
//!
//! Pass a function that uses tokio's sockets, timers or `spawn` to [`Runoff::tokio_function`].
//!
//! To rank several implementations of one operation against each other, see [`Comparison`].
//!
//! # A job
//!
//! A job can use each runtime's own tasks, timers, sockets and files. Implement [`Job`], write its
//! body inside [`job!`] against [`send::Runtime`], and pass it to [`Runoff::job`]. Its [`Plan`] defines
//! how it is measured. This job is a server, driven by runoff's load generator:
//!
//! ```no_run
#![doc = include_str!("../examples/server_job.rs")]
//! ```
//!
//! This job reads a data file that runoff creates:
//!
//! ```no_run
#![doc = include_str!("../examples/file_job.rs")]
//! ```
//!
//! This job's primary metric is the memory that it retains:
//!
//! ```no_run
#![doc = include_str!("../examples/memory_job.rs")]
//! ```

mod registry;

pub use registry::{AnyRuntime, Comparison, Runoff};
pub use runoff_workload::jobs::server;
pub use runoff_workload::{
    About, BackEnd, Case, Category, Distribution, Error, Feature, Job, Kind, Latch, Method, Needs,
    Objective, Pace, Param, Params, Plan, PoolCpus, Primary, Private, Proof, Protocol, Result,
    Role, Root, StartUp, Stopwatch, Traffic, Value, WORKERS, Workers, call, data_file, job, local,
    payload, pool, send, trace,
};

/// The items needed to write an adapter, in addition to [`send`] or [`local`].
pub mod adapter {
    pub use runoff_workload::data_file::{Access, Block};
    pub use runoff_workload::{
        Adapter, Facts, PIN, POOL_SIZES, Setup, TASKRUN, Unsupported, borrowing_sockets,
    };
}
