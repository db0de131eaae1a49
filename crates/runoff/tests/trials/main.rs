//! Tests that need their own jobs or adapters. With a subcommand, this executable is a `runoff` that
//! includes them. Otherwise it runs the tests, which start it again.

mod checked_sockets;
mod conformance;
mod faults;
mod faulty_adapter;
mod faulty_job;
mod functions;
#[cfg(target_os = "linux")]
mod registered_buffers;
mod stalls;
#[path = "../support/mod.rs"]
mod support;

use std::env;
use std::process::ExitCode;

use runoff::Runoff;
use support::{CommandOutput, Sandbox};

/// The options of a short run with one round.
const ONE_ROUND: &str = "--quick --rounds 1 --trial-time 1ms --oversubscribe --out out";

/// A user's `main` may install the global logger before it calls runoff, so every test runs with one.
struct DisabledLogger;

impl log::Log for DisabledLogger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        false
    }

    fn log(&self, _: &log::Record<'_>) {}

    fn flush(&self) {}
}

fn create_sandbox() -> Sandbox {
    Sandbox::new(env::current_exe().unwrap())
}

/// Runs one short round of `selection` in a new sandbox.
fn run_one_round(selection: &str) -> CommandOutput {
    create_sandbox().run_runoff(&format!("run {selection} {ONE_ROUND}"))
}

fn main() -> ExitCode {
    let subcommand = env::args().nth(1).unwrap_or_default();
    if subcommand == "run" || subcommand.starts_with("__") {
        log::set_logger(&DisabledLogger).unwrap();
        let runoff = Runoff::new()
            .job::<conformance::TaskChecks>()
            .job::<conformance::SocketChecks>()
            .job::<conformance::FileChecks>()
            .job::<faulty_job::FaultyJob>();
        return functions::register_jobs(runoff)
            .runtime::<faulty_adapter::FaultyAdapter, _>()
            .main();
    }
    let modules = [
        faults::list_tests(),
        conformance::list_tests(),
        functions::list_tests(),
        checked_sockets::list_tests(),
        stalls::list_tests(),
        #[cfg(target_os = "linux")]
        registered_buffers::list_tests(),
    ];
    support::run_tests(modules.into_iter().flatten().collect())
}
