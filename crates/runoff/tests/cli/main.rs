//! Tests of the `runoff` command line.
//!
//! Tests of planning, messages and exit codes use the fake runner, and the others start real trial
//! processes. Under another name this executable is one of the [`fixtures`].

#[cfg(target_os = "linux")]
mod allocators;
mod artifacts;
mod asyncio;
mod bench;
mod builds;
mod calibration;
#[cfg(target_os = "linux")]
mod code_changes;
#[cfg(target_os = "linux")]
mod counts;
mod extend;
#[cfg(target_os = "linux")]
mod external_servers;
#[cfg(target_os = "linux")]
mod fingerprints;
mod fixtures;
mod gate;
#[cfg(target_os = "linux")]
mod http_semantics;
#[cfg(target_os = "linux")]
mod interleaving;
mod job_parameters;
mod jobs;
mod library;
#[cfg(target_os = "linux")]
mod load;
mod manual;
mod output_files;
#[cfg(target_os = "linux")]
mod processes;
#[cfg(target_os = "linux")]
mod programs;
#[cfg(target_os = "linux")]
mod request_mixes;
#[cfg(target_os = "linux")]
mod resource_limits;
#[cfg(target_os = "linux")]
mod resume;
mod serve;
#[cfg(target_os = "linux")]
mod serve_errors;
#[cfg(target_os = "linux")]
mod several_workers;
#[cfg(target_os = "linux")]
mod signals;
#[cfg(target_os = "linux")]
mod stalls;
mod suites;
#[cfg(target_os = "linux")]
mod supervision;
#[path = "../support/mod.rs"]
mod support;
mod timelines;
mod usage;
#[cfg(target_os = "linux")]
mod versions;
#[cfg(target_os = "linux")]
mod web;

use std::process::ExitCode;

fn main() -> ExitCode {
    if let Some(exit_code) = fixtures::run_selected_fixture() {
        return exit_code;
    }
    // The modules with the longest waits start first, so that other tests fill those waits.
    let mut modules = Vec::new();
    #[cfg(target_os = "linux")]
    modules.extend([
        signals::list_tests(),
        several_workers::list_tests(),
        request_mixes::list_tests(),
        programs::list_tests(),
        interleaving::list_tests(),
        load::list_tests(),
        stalls::list_tests(),
        external_servers::list_tests(),
        supervision::list_tests(),
        code_changes::list_tests(),
        http_semantics::list_tests(),
        web::list_tests(),
        serve_errors::list_tests(),
        counts::list_tests(),
        allocators::list_tests(),
        versions::list_tests(),
        resource_limits::list_tests(),
        resume::list_tests(),
        fingerprints::list_tests(),
    ]);
    modules.extend([
        library::list_tests(),
        jobs::list_tests(),
        bench::list_tests(),
        manual::list_tests(),
        calibration::list_tests(),
        timelines::list_tests(),
        job_parameters::list_tests(),
        asyncio::list_tests(),
        serve::list_tests(),
        builds::list_tests(),
        gate::list_tests(),
        extend::list_tests(),
        suites::list_tests(),
        output_files::list_tests(),
        usage::list_tests(),
    ]);
    support::run_tests(modules.into_iter().flatten().collect())
}
