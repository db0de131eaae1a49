//! The `runoff` command line and the driver of `cargo bench`. They see jobs and runtimes only through a
//! [`CommandContext`], so no measured code is compiled in this crate.

#[cfg(feature = "bench")]
pub mod bench;
mod cargo;
mod commands;
mod follow_up;
mod gate;
mod measurement;
mod output;
mod progress;
mod run_directory;
mod runtime_versions;

use std::process::ExitCode;

pub use measurement::CommandContext;
pub use runtime_versions::build_with_runtime_version;

/// Parses the process's arguments and runs the subcommand that they select.
pub fn main(context: CommandContext<'_>) -> ExitCode {
    output::report_errors(|| commands::dispatch_command(context))
}
