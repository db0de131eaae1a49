//! `cargo bench`: criterion's groups, then the paired rounds for the same selection. Criterion times
//! benchmarks sequentially, so rankings come only from the rounds.

mod arguments;
mod criterion_groups;
mod launcher;

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use itertools::Itertools;
use runoff_harness::config::RunRequest;
use runoff_harness::planner::{self, Planner};
use runoff_harness::{Fingerprinter, ProcessRunner, Resources};
use runoff_results::HumanDuration;

use crate::cargo::Workspace;
use crate::commands::extend::extend_run;
use crate::follow_up::{Launcher, format_resume_command, list_process_arguments};
use crate::measurement::{self, ActiveRun, CommandContext};
use crate::output::{print_stderr, report_errors};
use crate::progress::enable_debug_logging;
use crate::run_directory::OutputDirectory;
use arguments::{BenchCommand, BenchmarkFilter, CriterionArgs};
use criterion_groups::{CriterionRunner, can_time_case};
use launcher::find_cargo_launcher;

/// Runs the process as a `cargo bench` target.
pub fn main(context: CommandContext<'_>) -> ExitCode {
    let mut arguments = list_process_arguments();
    let is_started_by_cargo = arguments.pop_if(|argument| argument == "--bench").is_some();
    report_errors(|| match arguments::is_bench_command(&arguments) {
        true => run_bench_command(&arguments, is_started_by_cargo, context),
        false => run_bench_target(context),
    })
}

fn run_bench_command(
    arguments: &[String],
    is_started_by_cargo: bool,
    context: CommandContext<'_>,
) -> Result<ExitCode> {
    let BenchCommand::Extend(args) = BenchCommand::parse_from(arguments);
    if is_started_by_cargo {
        env::set_current_dir(find_shell_directory(&find_workspace_root()))?;
    }
    let launcher = find_cargo_launcher(None).unwrap_or_else(Launcher::from_executable_path);
    extend_run(&args, arguments, &launcher, context)
}

fn run_bench_target(context: CommandContext<'_>) -> Result<ExitCode> {
    let mut request = arguments::parse_run_request()?;
    ensure!(
        request.options.fail_on.is_none() && request.external_args.server.is_empty(),
        "cargo bench supports neither --fail-on nor --server; use `runoff run`"
    );
    let args = CriterionArgs::from_arguments(env::args().skip(1));
    if args.is_verbose() {
        enable_debug_logging();
    }
    // Cargo starts a benchmark in its package's directory, but the user's paths are relative to their
    // shell, and reports belong in the workspace root.
    let workspace_root = find_workspace_root();
    let mut criterion_runner = CriterionRunner::new(&workspace_root);
    env::set_current_dir(find_shell_directory(&workspace_root))?;
    let reports_directory = workspace_root.join("reports");

    request.options.quick = args.has_option("--quick");
    request.selection.includes_all_jobs =
        args.filter.is_some() && request.selection.suite.is_none();
    let fingerprinter = match args.is_measuring() {
        true => measurement::create_fingerprinter(&reports_directory)?,
        false => Fingerprinter::with_temporary_key()?,
    };
    let resources =
        context.open_resources(&request.external_args, &workspace_root, fingerprinter)?;
    measurement::prepare_scratch_directory(&request.external_args)?;
    let filter = args.compile_filter()?;
    let planner = plan_candidate_cases(&mut request, &filter, &resources)?;
    let candidate_cases = &planner.preview().cases;
    ensure!(
        candidate_cases
            .iter()
            .any(|case| filter.is_case_selected(case))
            || !args.is_measuring(),
        "no benchmark matches `{}`. Choose from: {}",
        filter.pattern,
        candidate_cases
            .iter()
            .map(|case| &case.job)
            .unique()
            .join(", ")
    );
    let plan = planner.finalize_plan()?;
    let cases = plan
        .cases
        .iter()
        .filter(|case| filter.is_case_selected(case))
        .collect_vec();

    let is_subject_subset = cases
        .iter()
        .any(|case| !filter.is_every_subject_selected(case));
    let has_rounds =
        args.is_measuring() && !(is_subject_subset && cases.iter().any(|case| can_time_case(case)));
    if has_rounds {
        print_stderr(
            "Part 1 of 2: criterion. Its timings are for tracking one runtime while you edit.\n\
             They are taken one after another, so do not rank runtimes by them.\n",
        );
    }
    let trial_runner = ProcessRunner::new(&resources, &plan.options);
    let is_success = criterion_runner.run_benchmarks(&plan, &filter, trial_runner, &args)?;
    if !has_rounds {
        return Ok(if is_success {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        });
    }

    print_stderr("\nPart 2 of 2: paired rounds. Rankings come from these alone.\n");
    if args.filter.is_some() {
        request.selection.case_names = cases.iter().map(|case| case.name.clone()).collect();
    }
    if is_subject_subset {
        let selected_subjects = plan.subjects.iter().filter(|subject| {
            cases.iter().any(|case| {
                case.subjects.contains(&subject.name) && filter.is_selected(case, &subject.name)
            })
        });
        request.selection.runtime = selected_subjects
            .map(|subject| subject.format_spec())
            .collect();
    }
    let mut plan = planner::create_plan(&request, &resources)?;
    if let Some(filter_text) = &args.filter {
        plan.title = format!("cargo bench {filter_text}");
    }
    let active_run =
        ActiveRun::from_plan(&plan, &OutputDirectory::Timestamped(&reports_directory))?;
    let directory = active_run.directory.clone();
    let resume_command = format_resume_command(&["run".into()], &directory, context.registry);
    let summary = active_run.complete_run(&resources, &resume_command)?;
    let (launcher, directory) = match find_cargo_launcher(args.filter.as_deref()) {
        Some(launcher) => (
            launcher,
            directory
                .strip_prefix(env::current_dir()?)
                .unwrap_or(&directory),
        ),
        None => (Launcher::from_executable_path(), &*directory),
    };
    launcher.print_extend_command(&summary, directory, &request, context.registry)?;
    Ok(match is_success {
        true => measurement::compute_exit_code(&summary),
        false => ExitCode::FAILURE,
    })
}

/// Plans the cases from which `filter` selects. A `--set` value may be invalid for some jobs that have
/// its parameter, so `request` is first narrowed to the jobs that `filter` matches.
fn plan_candidate_cases<'a>(
    request: &mut RunRequest,
    filter: &BenchmarkFilter,
    resources: &'a Resources<'a>,
) -> Result<Planner<'a>> {
    let mut candidate_request = request.clone();
    // Only the selected cases must fit the budget.
    candidate_request.options.budget = Some(HumanDuration::UNLIMITED);
    if !request.selection.set.is_empty() && request.selection.includes_all_jobs {
        let mut request_without_set = candidate_request.clone();
        request_without_set.selection.set.clear();
        let planner = Planner::new(&request_without_set, resources)?;
        let cases = planner.preview().cases.iter();
        let selected_cases = cases.filter(|case| filter.is_case_selected(case));
        request.selection.filters = selected_cases
            .map(|case| case.job.clone())
            .unique()
            .collect();
        candidate_request.selection = request.selection.clone();
    }
    Planner::new(&candidate_request, resources)
}

/// The root of the package's workspace if cargo started this process, and otherwise `.`.
fn find_workspace_root() -> PathBuf {
    env::var_os("CARGO")
        .and_then(|_| Workspace::from_directory(Path::new(".")).ok())
        .map_or(".".into(), |workspace| {
            workspace.get_root_directory().into()
        })
}

/// The working directory of the shell that started cargo if it is inside `workspace_root`, and
/// otherwise `workspace_root`.
fn find_shell_directory(workspace_root: &Path) -> PathBuf {
    env::var_os("PWD")
        .and_then(|directory| Path::new(&directory).canonicalize().ok())
        .filter(|directory| directory.starts_with(workspace_root))
        .unwrap_or(workspace_root.into())
}
