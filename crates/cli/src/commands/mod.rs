//! The subcommands. None calls another: shared code is in the parent module. The doc comments on
//! clap types are the `--help` text.

mod calibrate;
mod doctor;
pub mod extend;
mod init;
mod list;
mod report;
mod run;
mod serve;
mod single_case;
mod trial;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use clap_complete::Shell;

use crate::follow_up::{Launcher, list_process_arguments};
use crate::measurement::CommandContext;
use crate::output::print_result;

/// Compares async runtimes on the same jobs, in paired rounds, and writes an HTML report.
#[derive(Parser)]
#[command(name = "runoff", version)]
#[command(
    after_help = "Exit codes: 0 success, 1 a cell failed, a gate tripped or nothing could run, 2 invalid input, 3 a gate could not decide, 130 interrupted."
)]
enum CliCommand {
    /// Measure, print the verdicts and write the report
    Run(Box<run::RunArgs>),
    /// Add rounds to a finished run's undecided comparisons, or make a short run citable
    Extend(Box<extend::ExtendArgs>),
    /// List the jobs with their parameters, and the runtimes with their settings
    List(list::ListArgs),
    /// Rebuild a run's report from its run.jsonl, export it, or show several runs side by side
    Report(report::ReportArgs),
    /// Print a sentence and a Markdown table to paste into a design review
    Cite(report::CiteArgs),
    /// Show which ratios to the baseline changed between two runs
    Compare(report::CompareArgs),
    /// Run one job's server for external clients, and print its address
    Serve(serve::ServeArgs),
    /// Write a commented suite file that models a service, or a CI workflow
    Init(init::InitArgs),
    /// Run a single long trial, for example under a profiler
    Trial(trial::TrialArgs),
    /// Check the machine settings that affect results, and suggest fixes
    Doctor,
    /// Measure the false verdict rate and the smallest detectable difference on this machine
    Calibrate(calibrate::CalibrateArgs),
    /// Print a shell's completion script
    Completions { shell: Shell },
}

pub fn dispatch_command(context: CommandContext<'_>) -> Result<ExitCode> {
    match CliCommand::parse() {
        CliCommand::Run(args) => run::run_benchmarks(&args, context),
        CliCommand::Extend(args) => extend::extend_run(
            &args,
            &list_process_arguments(),
            &Launcher::from_search_path(),
            context,
        ),
        CliCommand::List(args) => list::list_registry(&args, context.registry),
        CliCommand::Report(args) => report::generate_report(&args),
        CliCommand::Cite(args) => report::cite_run(&args),
        CliCommand::Compare(args) => report::compare_runs(&args),
        CliCommand::Serve(args) => serve::serve_job(&args, context),
        CliCommand::Init(args) => init::write_template(&args, context.registry),
        CliCommand::Trial(args) => trial::run_single_trial(&args, context),
        CliCommand::Doctor => doctor::print_diagnostics(context),
        CliCommand::Calibrate(args) => calibrate::run_calibration(&args, context),
        CliCommand::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut CliCommand::command(), "runoff", &mut script);
            print_result(&String::from_utf8(script)?)
        }
    }
}
