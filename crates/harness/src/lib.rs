//! Converts a run request into a plan, and a plan into trials.
//!
//! [`planner`] makes every decision and starts no trial. [`scheduler`] decides what runs next, through a
//! trait that tests implement with a fake and [`ProcessRunner`] implements with real processes. The
//! harness knows no runtime, job or parameter by name; it reads all of them from the [`Registry`].
//!
//! No code of this crate runs inside a measured interval. That code is in `runoff-worker`.

pub mod config;
mod description;
mod external_server;
pub mod introspection;
mod job_instance;
pub mod machine;
pub mod planner;
mod process;
mod redaction;
mod registry;
mod resources;
pub mod scheduler;
mod trial;

pub use job_instance::JobInstance;
pub use machine::cpu_lock::CpuReservation;
pub use process::child::hash_own_executable;
pub use redaction::arguments::redact_arguments;
pub use redaction::fingerprinter::Fingerprinter;
pub use registry::{CreateRunner, Registry, RerunTarget};
pub use resources::{ExternalArgs, Resources};
pub use runoff_protocol::{BodyVariant, EntryKey, JobInfo, JobScope, interrupt};
pub use trial::error::{InfrastructureError, convert_to_outcome, expose_detail, is_subject_error};
pub use trial::{ProcessRunner, STALL_DURATION, STALL_INTERVAL, TrialProcess};
