//! The user's input: command-line options, suite files, job filters and subject names.

mod extension_request;
pub(crate) mod grid;
pub(crate) mod name_lookup;
mod request;
pub(crate) mod selection;
pub(crate) mod subjects;
pub(crate) mod suite;

pub use extension_request::ExtensionRequest;
pub use request::{RunRequest, Selection};
