//! The traits for runtimes that keep each task on one thread. They are the `api` module, compiled
//! without `Send` bounds.

/// A bound that every type satisfies. In [`crate::send`] it is an alias of `Send`.
pub trait MaybeSend {}
impl<T: ?Sized> MaybeSend for T {}
pub use MaybeSend as MaybeSync;

#[path = "api/mod.rs"]
mod api;
pub use api::*;

pub use crate::unsync::{LocalLock, LocalSync};
