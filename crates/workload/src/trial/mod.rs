//! The state and instrumentation that a job's body uses during a trial.

pub(crate) mod latch;
pub(crate) mod latency;
pub mod log;
pub mod pool;
pub(crate) mod root;
pub(crate) mod state;
pub mod trace;
pub(crate) mod start_gate;
