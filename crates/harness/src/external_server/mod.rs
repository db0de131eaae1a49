//! HTTP servers that the user passes with `--server`.

mod code_tracker;
pub(crate) mod command;
pub(crate) mod pool;

mod warm_up;
