//! `--fail-on worse`: a gate for CI, which confirms suspected regressions with fresh rounds. These are
//! a separate run in a fixed subdirectory, so that `--resume` completes them and never resamples them.

use std::path::Path;
use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use runoff_harness::Resources;
use runoff_harness::planner::check_resources;
use runoff_results::{FORMAT, Gate, GateOutcome, ReadError, Run, RunPlan, Summary};

use crate::measurement::ActiveRun;
use crate::output::print_stdout;
use crate::run_directory::{OutputDirectory, load_summary, read_run, rebuild_report};

const UNDECIDED_EXIT_CODE: u8 = 3;
/// The subdirectory of a run directory that holds the confirmation run.
const CONFIRMATION_DIRECTORY: &str = "confirm";

/// Evaluates the gate of the complete run in `directory`. `resume_command` is printed if the
/// confirmation run is interrupted.
pub fn evaluate_gate(
    summary: &Summary,
    directory: &Path,
    resources: &Resources,
    resume_command: &str,
) -> Result<ExitCode> {
    let mut gate = Gate::from_summary(summary);
    if let Some(plan) = gate.plan_confirmation(summary) {
        print_stdout("\nGate: repeating the comparisons that did not pass, with fresh rounds.\n")?;
        let confirmation_directory = directory.join(CONFIRMATION_DIRECTORY);
        let confirmation =
            run_confirmation(plan, &confirmation_directory, resources, resume_command)?;
        gate.apply_confirmation(&Gate::from_summary(&confirmation));
    }
    print_stdout(&format!("\n{}", runoff_report::format_gate(&gate)))?;
    Ok(match gate.get_outcome() {
        GateOutcome::Passed => ExitCode::SUCCESS,
        GateOutcome::Regressed | GateOutcome::CellFailed => ExitCode::FAILURE,
        GateOutcome::Undecided | GateOutcome::NotCompared | GateOutcome::NothingCompared => {
            UNDECIDED_EXIT_CODE.into()
        }
    })
}

/// The gate outcome of the run in `directory`, in Markdown. Empty if the run has no gate.
pub fn format_stored_gate(summary: &Summary, directory: &Path) -> String {
    if summary.plan.options.fail_on.is_none() {
        return String::new();
    }
    match load_gate(summary, directory) {
        Some(gate) => runoff_report::format_gate_as_markdown(&gate),
        None => "**Gate did not finish; complete the run with --resume.**\n\n".into(),
    }
}

/// Loads the gate of the run in `directory`. `None` if that run or its confirmation run is incomplete.
fn load_gate(summary: &Summary, directory: &Path) -> Option<Gate> {
    let mut gate = Gate::from_summary(summary);
    if let Some(plan) = gate.plan_confirmation(summary) {
        gate.apply_confirmation(
            &match load_summary(&directory.join(CONFIRMATION_DIRECTORY)) {
                Ok(confirmation)
                    if !confirmation.partial
                        && confirmation.plan.original_run_id == plan.original_run_id =>
                {
                    Gate::from_summary(&confirmation)
                }
                // The release that wrote this format did not confirm secondary metrics, and no other
                // release can resume its runs.
                Err(_) if summary.plan.format < FORMAT => Gate::default(),
                _ => return None,
            },
        );
    }
    (!summary.partial).then_some(gate)
}

/// Starts or resumes the confirmation run in `directory`, and returns its summary.
fn run_confirmation(
    mut plan: RunPlan,
    directory: &Path,
    resources: &Resources,
    resume_command: &str,
) -> Result<Summary> {
    let active_run = match Run::from_directory(directory) {
        Err(ReadError::Empty | ReadError::Io(_)) => {
            check_resources(&plan, resources)?;
            plan.start_time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
            ActiveRun::from_plan(&plan, &OutputDirectory::Exact(directory))?
        }
        _ => {
            let run = read_run(directory)?;
            ensure!(
                run.plan.original_run_id == plan.original_run_id,
                "{} holds the rounds of another run; move it away, then run `{resume_command}`",
                directory.display()
            );
            if !run.partial {
                return rebuild_report(directory);
            }
            ActiveRun::from_partial_run(run, directory, resources)?
        }
    };
    active_run.complete_run(resources, resume_command)
}
