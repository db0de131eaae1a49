//! CPU work combined with waiting. These jobs measure how one delays the other, which neither shows
//! in isolation.

pub mod starvation;
pub mod service;
pub mod log_server;
