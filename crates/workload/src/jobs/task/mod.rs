//! The overhead of tasks. The tasks do no work, so these jobs show the largest differences between
//! runtimes.

mod payload;

pub mod spawn;
pub mod chain;
pub mod yielding;
pub mod cancel;
pub mod wake;
pub mod blocking;
pub mod idle_tasks;
pub mod awaiting;
pub mod startup;
