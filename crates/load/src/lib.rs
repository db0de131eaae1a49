//! The load generator and the mock backend. They use none of the runtimes under comparison, and
//! they busy-poll, because a generator that sleeps adds its own wake-up latency to each
//! measurement.
//!
//! TLS, HTTP/2 and response decompression need the cargo feature `web`, which is a default feature.
#![cfg_attr(
    not(feature = "web"),
    allow(
        dead_code,
        unused_imports,
        reason = "some items are used only by the `web` module"
    )
)]

pub mod capacity;
mod closing;
mod codec;
mod connection;
mod driver;
mod error;
mod features;
mod generator;
mod mock_backend;
mod phases;
mod polling;
mod protocol;
mod report;
mod sequence;
mod service;
mod socket;
mod stream;
mod timing;
#[cfg_attr(not(feature = "web"), path = "web/disabled.rs")]
mod web;

pub use error::{FailureKind, RequestFailure, SensitiveError};
pub use features::{HAS_WEB_FEATURE, check_protocol_support};
pub use generator::LoadGenerator;
pub use mock_backend::MockBackend;
pub use protocol::{
    GeneratorInitRequest, GeneratorInitResponse, GeneratorLocation, GeneratorRequest,
    GeneratorResponse, LoadPhase,
};
pub use report::{LoadReport, SATURATION_THRESHOLD};
pub use service::GeneratorService;
#[cfg(feature = "web")]
pub use web::create_crypto_provider;
