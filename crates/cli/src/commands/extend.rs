//! `runoff extend`: adds rounds to the undecided comparisons of a finished run.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use runoff_harness::Fingerprinter;
use runoff_harness::config::ExtensionRequest;
use runoff_harness::planner::{self, ExtensionAction, format_command_line};
use runoff_results::Summary;

use crate::follow_up::Launcher;
use crate::measurement::{self, ActiveRun, CommandContext};
use crate::output::print_result;
use crate::progress::LoggingArgs;
use crate::run_directory::{read_run, resolve_run_directory};

const REJECTION_PREFIX: &str = "cannot extend, and nothing was changed";

#[derive(clap::Args)]
pub struct ExtendArgs {
    /// A finished run's directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,

    #[command(flatten)]
    request: ExtensionRequest,

    #[command(flatten)]
    logging: LoggingArgs,
}

/// `arguments` are those that `args` was parsed from, starting with the subcommand.
pub fn extend_run(
    args: &ExtendArgs,
    arguments: &[String],
    launcher: &Launcher,
    context: CommandContext<'_>,
) -> Result<ExitCode> {
    args.logging.configure_logging();
    let request = &args.request;
    let directory = resolve_run_directory(&args.directory);
    let run = read_run(&directory)?;
    planner::check_extensible(&run.plan).context(REJECTION_PREFIX)?;
    ensure!(
        !run.partial || run.plan.extension.is_some(),
        "{REJECTION_PREFIX}: the run is partial; complete it first with `run --resume --out {}`",
        format_command_line([directory.display().to_string()])
    );
    let fingerprinter =
        Fingerprinter::from_stored_plan(Fingerprinter::locate_key_file(), &run.plan);
    let resources = context.open_resources(&request.external_args, &directory, fingerprinter)?;
    let extension =
        match planner::plan_extension(&run, request, &resources).context(REJECTION_PREFIX)? {
            ExtensionAction::Start(extension) => Some(extension),
            ExtensionAction::Complete => None,
            ExtensionAction::Skip => {
                return print_result(&format_skip_message(&Summary::from_run(&run), request));
            }
        };
    measurement::prepare_scratch_directory(&request.external_args)?;
    let active_run = ActiveRun::from_extension(&run, extension, &directory)?;
    let same_command = launcher.format_command(arguments, context.registry);
    let summary = active_run.complete_run(&resources, &same_command)?;

    let mut run_request = request.to_run_request();
    run_request.selection.runtime.clone_from(&request.runtime);
    launcher.print_extend_command(&summary, &directory, &run_request, context.registry)?;
    Ok(measurement::compute_exit_code(&summary))
}

fn format_skip_message(summary: &Summary, request: &ExtensionRequest) -> String {
    let scope = match request.filters.is_empty() && request.runtime.is_empty() {
        true => "comparison",
        false => "selected comparison",
    };
    let mut message = format!(
        "Nothing to extend: more rounds would decide no {scope}. Run {} is unchanged.",
        summary.id
    );
    let warnings = summary.list_warnings();
    if !warnings.is_empty() {
        message += &format!("\nThis run is not citable. {}", warnings.iter().join(" "));
    }
    message
}
