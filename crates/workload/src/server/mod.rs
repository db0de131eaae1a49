//! The runtime-independent parts of server jobs: traffic, sockets, HTTP parsing and error counts.

pub(crate) mod errors;
pub mod http;
pub mod placeholder;
pub mod socket;
pub(crate) mod traffic;
