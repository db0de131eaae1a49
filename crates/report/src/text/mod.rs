//! Plain-text and Markdown outputs: the terminal summary, citations, `compare` and the gate's result.

pub(crate) mod citation;
pub(crate) mod compare;
pub(crate) mod gate;
pub(crate) mod markdown;
mod overview;
pub(crate) mod terminal;
