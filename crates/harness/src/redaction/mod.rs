//! Keeps secrets and host identifiers out of run directories and logs.

pub(crate) mod arguments;
pub(crate) mod fingerprinter;
pub(crate) mod host;
mod input_files;
pub(crate) mod private_values;
