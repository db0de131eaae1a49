//! Child processes of the harness: their start, their pipes and their termination.

pub(crate) mod allocators;
pub(crate) mod child;
pub(crate) mod program;
pub(crate) mod remote;
