//! The integration of each runtime with hyper, rustls and the native servers.

#[cfg(all(feature = "compio", target_os = "linux"))]
mod on_compio;
#[cfg(any(
    feature = "async-std",
    feature = "smol",
    all(feature = "glommio", target_os = "linux")
))]
mod on_futures_io;
#[cfg(all(feature = "monoio", target_os = "linux"))]
mod on_monoio;
#[cfg(feature = "tokio")]
mod on_tokio;

use runoff_workload::body::Body;

/// Returns the bodies of the runtimes that are enabled in this build.
#[rustfmt::skip]
pub fn list_bodies() -> Vec<Body> {
    let bodies_by_runtime: &[Vec<Body>] = &[
        #[cfg(feature = "tokio")] on_tokio::create_bodies(),
        #[cfg(feature = "async-std")] on_futures_io::on_async_std::create_bodies(),
        #[cfg(feature = "smol")] on_futures_io::on_smol::create_bodies(),
        #[cfg(all(feature = "glommio", target_os = "linux"))] on_futures_io::on_glommio::create_bodies(),
        #[cfg(all(feature = "monoio", target_os = "linux"))] on_monoio::create_bodies(),
        #[cfg(all(feature = "compio", target_os = "linux"))] on_compio::create_bodies(),
    ];
    bodies_by_runtime.concat()
}
