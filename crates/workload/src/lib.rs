//! The runtime traits and the built-in jobs. This crate depends on no runtime and has no
//! statistics.
//!
//! A job is a static description, [`Job`], and one async body inside [`job!`]. An adapter is a
//! static description, [`Adapter`], and an implementation of [`send::Runtime`] or
//! [`local::Runtime`].

mod adapter;
mod borrowing_sockets;
mod job;
pub mod jobs;
pub mod local;
mod mix;
pub mod send;
mod server;
pub mod sys;
mod trial;
mod unsync;

pub use adapter::{Adapter, Facts, Feature, PIN, POOL_SIZES, Setup, TASKRUN, Unsupported};
pub use anyhow::{Error, Result};
/// Adapters convert a future's output with [`FutureExt::map`], which has less overhead than an
/// `async fn`.
pub use futures_util::FutureExt;
pub use job::definition::{About, Case, Category, Job, Proof, Workers};
pub use job::param::{Kind, MAX_MIX_SIZE, Param, Private, Role, WORKERS};
pub use job::params::{Params, UndeclaredParam, Value};
pub use job::plan::{Distribution, Method, Needs, Plan, PoolCpus, Primary, StartUp};
pub use job::shared_bytes::SharedBytes;
pub use job::{body, call, data_file};
pub use mix::mix;
pub use server::traffic::{
    BackEnd, Objective, Pace, Protocol, SiteGenerator, SiteResponse, Traffic, payload,
};
pub use server::{http, placeholder, socket};
pub use trial::latch::Latch;
pub use trial::latency::{Latencies, Stopwatch};
pub use trial::root::Root;
pub use trial::start_gate::StartGate;
pub use trial::state::{EntryPoint, SampleCompletion, TrialState};
pub use trial::{log, pool, trace};

/// Compiles the enclosed items against both [`send`] and [`local`], so that one body works on every
/// runtime. Stable Rust has no other way to make `Send` conditional.
///
/// Write it as `job!({ … });`. The inner braces are optional, but rustfmt needs them.
#[macro_export]
macro_rules! job {
    ({ $($item:item)* }) => {
        $crate::job!($($item)*);
    };
    ($($item:item)*) => {
        const _: () = {
            use $crate::send::*;
            $($item)*
        };
        const _: () = {
            use $crate::local::*;
            $($item)*
        };
    };
}
