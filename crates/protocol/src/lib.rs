//! The protocol between the harness and its child processes, and the code that both ends need.
//!
//! Each message is one JSON value on one line. Each request on a child's stdin gets one response on its
//! stdout. `docs/protocol.md` is the specification.

pub mod command;
pub mod interrupt;
mod job_table;
mod message;
pub mod os;
mod output_tail;
pub mod pipe;
mod sample;

pub use job_table::{BodyVariant, EntryKey, JobInfo, JobScope, JobTable};
pub use message::{
    CodeFile, LaunchRequest, ReadyResponse, Response, ResponseParser, ServerRequest, StartRequest,
    TrialRequest, create_sensitive_error, find_detail, is_script, parse_report_response,
    parse_sample_response,
};
pub use output_tail::OutputTail;
pub use sample::{Counter, SYSCALL_PREFIX, Sample, TaskSpan, TaskState, TaskTrace};

/// Incremented whenever two builds could misinterpret each other's messages.
pub const PROTOCOL_VERSION: u32 = 1;

/// The last argument of a process that must describe itself and exit.
pub const DESCRIBE_ARGUMENT: &str = "__describe";
/// The last argument of a build that must read a list of cases, report the terms of each and exit.
pub const TERMS_ARGUMENT: &str = "__terms";
/// The last argument of a trial process.
pub const TRIAL_ARGUMENT: &str = "__trial";
/// The last argument of the load generator's process.
pub const LOAD_ARGUMENT: &str = "__load";
/// The last argument of the supervisor of an external server.
pub const SERVER_ARGUMENT: &str = "__server";
/// The last argument of the supervisor's parent, which terminates the server if the supervisor is killed.
pub const REAPER_ARGUMENT: &str = "__reaper";

/// The placeholder for the port in an external server's command.
pub const PORT_PLACEHOLDER: &str = "{port}";
/// The placeholder for the mock backend's address in an external server's command.
pub const UPSTREAM_PLACEHOLDER: &str = "{upstream}";
/// The placeholder for the worker count in an external server's command.
pub const WORKERS_PLACEHOLDER: &str = "{workers}";

/// The environment variable that tells a trial process that `LD_PRELOAD` was set by runoff, and not by a
/// tool such as valgrind.
pub const PRELOADED_VARIABLE: &str = "RUNOFF_PRELOADED";
