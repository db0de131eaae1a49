//! The traits for runtimes that move tasks between threads. They are the `api` module, compiled
//! with `Send` bounds.

pub use std::marker::{Send as MaybeSend, Sync as MaybeSync};

#[allow(
    clippy::duplicate_mod,
    reason = "compiled once as `send` and once as `local`"
)]
#[path = "api/mod.rs"]
mod api;
pub use api::*;
