//! Timers. A precise timer tends to cost more to arm, so one job measures precision and one cost.

pub mod lateness;
pub mod timeouts;
