//! Channels and locks. These jobs show how quickly a runtime wakes one task from another.

pub mod ping_pong;
pub mod fan_in;
pub mod pipeline;
pub mod contended_lock;
