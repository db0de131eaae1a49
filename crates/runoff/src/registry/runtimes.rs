//! The list of built-in adapters, and one trait bound that covers both runtime flavours: those that
//! move tasks between threads and those that do not. A new runtime is one crate and one entry here.

use runoff_workload::{Adapter, EntryPoint, Facts, local, send};

/// A [`send::Runtime`] or a [`local::Runtime`]. Write `_` for the flavour.
pub trait AnyRuntime<Flavour>: Adapter {
    #[doc(hidden)]
    fn get_entry_point<J: send::Work + local::Work>() -> EntryPoint;
}

/// Marks the implementation of [`AnyRuntime`] for a [`send::Runtime`].
pub struct SendFlavour;
/// Marks the implementation of [`AnyRuntime`] for a [`local::Runtime`].
pub struct LocalFlavour;

impl<R: send::Runtime> AnyRuntime<SendFlavour> for R {
    fn get_entry_point<J: send::Work + local::Work>() -> EntryPoint {
        send::entry::<J, R>
    }
}

impl<R: local::Runtime> AnyRuntime<LocalFlavour> for R {
    fn get_entry_point<J: send::Work + local::Work>() -> EntryPoint {
        local::entry::<J, R>
    }
}

/// The runtime `S`, which differs from `R` only in its start-up, and so reuses the job bodies that
/// are compiled for `R`.
#[cfg_attr(
    not(feature = "tokio"),
    allow(dead_code, reason = "only tokio has two start-up variants")
)]
pub struct StartupVariant<S, R>(S, R);

impl<S: Adapter, R: Adapter> Adapter for StartupVariant<S, R> {
    const FACTS: Facts = S::FACTS;
}

impl<S: send::Runtime, R: send::Runtime> AnyRuntime<(SendFlavour,)> for StartupVariant<S, R> {
    fn get_entry_point<J: send::Work + local::Work>() -> EntryPoint {
        send::entry_started_by::<J, R, S>
    }
}

/// A callback that is generic over the adapter type.
pub trait RuntimeVisitor {
    fn visit_runtime<R: AnyRuntime<Flavour>, Flavour>(&mut self);
}

/// Calls `visitor` with every adapter of this build. The first is the default baseline.
#[rustfmt::skip]
#[allow(unused_variables, reason = "a build may have no adapter")]
pub fn visit_runtimes(visitor: &mut impl RuntimeVisitor) {
    #[cfg(feature = "tokio")] visit_tokio_runtimes(visitor);
    #[cfg(feature = "async-std")] visitor.visit_runtime::<runoff_adapter_async_std::AsyncStd, _>();
    #[cfg(feature = "smol")] visitor.visit_runtime::<runoff_adapter_smol::Smol, _>();
    #[cfg(all(feature = "glommio", target_os = "linux"))] visitor.visit_runtime::<runoff_adapter_glommio::Glommio, _>();
    #[cfg(all(feature = "monoio", target_os = "linux"))] visitor.visit_runtime::<runoff_adapter_monoio::Monoio, _>();
    #[cfg(all(feature = "compio", target_os = "linux"))] visitor.visit_runtime::<runoff_adapter_compio::Compio, _>();
    #[cfg(feature = "threads")] visitor.visit_runtime::<runoff_adapter_threads::Threads, _>();
}

/// Calls `visitor` with the adapters that can run code which depends on tokio.
#[cfg(feature = "tokio")]
pub fn visit_tokio_runtimes(visitor: &mut impl RuntimeVisitor) {
    use runoff_adapter_tokio::{Tokio, TokioLocal};
    visitor.visit_runtime::<Tokio, _>();
    visitor.visit_runtime::<StartupVariant<TokioLocal, Tokio>, _>();
}
