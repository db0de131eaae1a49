//! The types that a run file stores. Their JSON field names are part of the file format, so
//! `serde(rename)` fixes each name that differs from its Rust identifier.

pub(crate) mod case;
pub(crate) mod censoring;
pub(crate) mod design;
pub(crate) mod diagnostics;
pub(crate) mod extension;
pub(crate) mod machine;
pub mod metric;
pub(crate) mod metric_name;
pub(crate) mod options;
pub(crate) mod plan;
pub(crate) mod subject;
pub(crate) mod trial;
pub(crate) mod validity_check;
