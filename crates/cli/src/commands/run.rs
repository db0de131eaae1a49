//! `runoff run`: plans a run or loads the plan of a partial run, measures it, and evaluates its gate if
//! the plan has one.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use humantime::format_duration;
use itertools::Itertools;
use runoff_harness::Fingerprinter;
use runoff_harness::config::RunRequest;
use runoff_harness::planner::{self, Planner};
use runoff_results::{PlannedCase, ReadError, Run, RunPlan};

use crate::follow_up::{Launcher, format_resume_command, list_process_arguments};
use crate::gate::evaluate_gate;
use crate::measurement::{self, ActiveRun, CommandContext};
use crate::output::print_result;
use crate::progress::LoggingArgs;
use crate::run_directory::{OutputDirectory, read_run, rebuild_report};

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    request: RunRequest,

    /// The run's directory [default: a new one under reports/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Complete the partial run in --out
    #[arg(long, requires = "out", conflicts_with = "dry_run")]
    resume: bool,

    /// List the cases and their estimated time, without building or measuring
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    logging: LoggingArgs,
}

pub fn run_benchmarks(args: &RunArgs, context: CommandContext<'_>) -> Result<ExitCode> {
    args.logging.configure_logging();
    let request = &args.request;
    let output_directory = OutputDirectory::from_out_option(args.out.as_deref());
    let mut directory = output_directory.get_base_path().to_owned();
    let is_resumed = args.resume && !can_restart(request, &directory);
    let stored_run = is_resumed.then(|| read_run(&directory)).transpose()?;
    let fingerprinter = match &stored_run {
        Some(run) => Fingerprinter::from_stored_plan(Fingerprinter::locate_key_file(), &run.plan),
        None if args.dry_run => Fingerprinter::with_temporary_key()?,
        None => measurement::create_fingerprinter(&directory)?,
    };
    let resources = context.open_resources(&request.external_args, &directory, fingerprinter)?;
    let active_run = if let Some(run) = stored_run {
        ensure!(
            run.plan.original_run_id.is_none(),
            "--out holds a gate's confirmation rounds; resume the run in the parent directory, which evaluates them"
        );
        planner::check_request(&run.plan, request, &resources)?;
        let reopened_run = match run.partial {
            true => Some(ActiveRun::from_partial_run(run, &directory, &resources)?),
            false => None,
        };
        measurement::prepare_scratch_directory(&request.external_args)?;
        reopened_run
    } else {
        let planner = Planner::new(request, &resources)?;
        if args.dry_run {
            return print_result(&format_dry_run(&planner)?);
        }
        // Check both directories before the builds, which take minutes.
        measurement::prepare_scratch_directory(&request.external_args)?;
        if !planner.list_builds()?.is_empty() {
            check_output_directory(&output_directory)?;
        }
        let new_run = ActiveRun::from_plan(&planner.finalize_plan()?, &output_directory)?;
        directory.clone_from(&new_run.directory);
        Some(new_run)
    };
    let resume_command =
        format_resume_command(&list_process_arguments(), &directory, context.registry);
    let summary = match active_run {
        Some(active_run) => active_run.complete_run(&resources, &resume_command)?,
        None => rebuild_report(&directory)?,
    };
    Launcher::from_search_path().print_extend_command(
        &summary,
        &directory,
        request,
        context.registry,
    )?;
    match summary.plan.options.fail_on {
        Some(_) => evaluate_gate(&summary, &directory, &resources, &resume_command),
        None => Ok(measurement::compute_exit_code(&summary)),
    }
}

/// Whether the run in `directory` ended before it stored its plan, and `request` can recreate that plan.
fn can_restart(request: &RunRequest, directory: &Path) -> bool {
    !(request.selection.is_empty() && request.external_args.server.is_empty())
        && matches!(Run::from_directory(directory), Err(ReadError::Empty))
}

/// Fails if `--out` is not writable or already holds a run.
fn check_output_directory(output_directory: &OutputDirectory) -> Result<()> {
    match output_directory {
        OutputDirectory::Exact(_) => output_directory.create_directory().map(drop),
        OutputDirectory::Timestamped(_) => Ok(()),
    }
}

fn format_dry_run(planner: &Planner) -> Result<String> {
    let mut build_notes = String::new();
    for (name, version) in planner.list_builds()? {
        build_notes += &format!(
            "\nThe run first builds {name} {version} with cargo, which may take minutes more."
        );
    }
    Ok(format_plan(planner.preview()) + &build_notes)
}

/// The cases of `plan`, its subjects and its estimated duration.
fn format_plan(plan: &RunPlan) -> String {
    let min_seconds = plan.estimate_min_duration().as_secs().max(1);
    let (case_count, duration_prefix) = match plan.cases.len() {
        1 => ("1 case".to_owned(), "It takes"),
        count => (format!("{count} cases"), "They take"),
    };
    format!(
        "{}\n\n{case_count} on {}.\n{duration_prefix} from {} to {}, depending on how soon the verdicts are decided.",
        plan.cases.iter().map(format_planned_case).join("\n"),
        plan.subjects.iter().map(|subject| &subject.name).join(", "),
        format_duration(Duration::from_secs(min_seconds)),
        format_duration(plan.options.get_budget()),
    )
}

/// The name of `case`, then one line for each reason that it is unsupported and for each warning.
fn format_planned_case(case: &PlannedCase) -> String {
    let mut text = case.name.clone();
    if case.is_sweep_placeholder {
        text += ", at rates from a pilot";
    }
    let subjects_by_reason = case
        .unsupported_reasons
        .iter()
        .map(|(subject_name, unsupported)| (&unsupported.reason, subject_name))
        .into_group_map();
    for (reason, subject_names) in subjects_by_reason.into_iter().sorted() {
        text += &format!(
            "\n    unsupported on {}: {reason}",
            subject_names.iter().join(", ")
        );
    }
    for warning in &case.warnings {
        text += &format!("\n    {warning}");
    }
    text
}

#[cfg(test)]
mod tests {
    use runoff_results::{PlannedCase, RunPlan};

    use super::format_plan;

    #[test]
    fn matches_grammatical_number_to_case_count() {
        for (case_count, expected) in [
            (1, "1 case on .\nIt takes from"),
            (2, "2 cases on .\nThey take from"),
        ] {
            let plan = RunPlan {
                cases: vec![PlannedCase::default(); case_count],
                ..RunPlan::default()
            };
            let text = format_plan(&plan);
            assert!(text.contains(expected), "{text}");
        }
    }
}
