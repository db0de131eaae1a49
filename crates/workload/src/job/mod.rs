//! The description of a job: its definition, parameters, measurement plan and input data.

pub mod body;
pub mod call;
pub mod data_file;
pub(crate) mod definition;
pub(crate) mod param;
pub(crate) mod params;
pub(crate) mod plan;
pub(crate) mod shared_bytes;
