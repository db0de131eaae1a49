//! Servers that use a runtime's own ecosystem: the `web/` jobs on hyper and rustls, and the native
//! bodies of the `net/` jobs.
//!
//! Each handler is written once, in `generic`. Each file in `runtimes` integrates one runtime.
#![cfg_attr(
    not(all(feature = "tokio", feature = "compio", target_os = "linux")),
    allow(
        unused,
        reason = "some items are used only by runtimes that are disabled"
    )
)]

mod gateway;
mod hello;
mod http;
mod native;
mod runtimes;

/// The generic code for runtimes whose tasks are `Send`.
#[path = "."]
mod send {
    use runoff_workload::send as api;
    #[allow(clippy::duplicate_mod, reason = "compiled once for each flavour")]
    pub mod generic;
}

/// The generic code for runtimes whose tasks need not be `Send`.
#[path = "."]
mod local {
    use runoff_workload::local as api;
    pub mod generic;
}

pub use gateway::Gateway;
pub use hello::Hello;
pub use runtimes::list_bodies;
