//! The commands that continue a run. Only the executable that started a run can continue it, so they
//! name this executable, or the cargo command that started it.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;
use runoff_harness::config::RunRequest;
use runoff_harness::planner::{check_extensible, format_command_line, list_unstored_arguments};
use runoff_harness::{Registry, redact_arguments};
use runoff_results::Summary;

use crate::output::print_stdout;

/// The words of a command line that precede the subcommand.
pub struct Launcher(pub Vec<String>);

impl Launcher {
    /// The path with which this process was started.
    pub fn from_executable_path() -> Self {
        let paths = env::args_os().take(1);
        Self(paths.map(|path| path.display().to_string()).collect())
    }

    /// The file name of this executable if `PATH` resolves that name to it, and otherwise its path.
    pub fn from_search_path() -> Self {
        let find_name = || {
            let path = PathBuf::from(env::args_os().next()?);
            let name = path.file_name()?;
            let resolved_path = env::split_paths(&env::var_os("PATH")?)
                .map(|directory| directory.join(name))
                .find(|candidate| candidate.is_file())?;
            (resolved_path == path).then(|| Self(vec![name.display().to_string()]))
        };
        find_name().unwrap_or_else(Self::from_executable_path)
    }

    /// The command line with `arguments`. It may be written to logs, so each private value is replaced by
    /// a placeholder, which a trailing shell comment explains.
    pub fn format_command(&self, arguments: &[String], registry: &Registry) -> String {
        let redacted = redact_arguments(arguments, registry);
        let comment = match redacted == arguments {
            true => "",
            false => " # replace each upper-case placeholder with its original value",
        };
        format_command_line(self.0.iter().chain(&redacted)) + comment
    }

    /// Prints the number of undecided comparisons in `summary` and the command that extends them, if there
    /// are any. `request` has the arguments that the run in `directory` does not store.
    pub fn print_extend_command(
        &self,
        summary: &Summary,
        directory: &Path,
        request: &RunRequest,
        registry: &Registry,
    ) -> Result<()> {
        if summary.partial || check_extensible(&summary.plan).is_err() {
            return Ok(());
        }
        let count_text = match runoff_report::count_open_comparisons(summary) {
            0 => return Ok(()),
            1 => "1 comparison is".into(),
            count => format!("{count} comparisons are"),
        };
        let mut directory_text = directory.display().to_string();
        if directory_text.is_empty() || directory_text.starts_with('-') {
            directory_text.insert_str(0, "./");
        }
        let mut arguments = vec!["extend".into(), directory_text];
        arguments.extend(list_unstored_arguments(&summary.plan, request));
        let command = self.format_command(&arguments, registry);
        print_stdout(&format!("{count_text} undecided. To add rounds: {command}"))
    }
}

/// The arguments of this process, without the executable.
pub fn list_process_arguments() -> Vec<String> {
    let arguments = env::args_os().skip(1);
    arguments.map(|text| text.display().to_string()).collect()
}

/// The command that resumes the run in `directory`: this executable with `arguments`, plus `--resume`
/// and `--out` if they are absent.
pub fn format_resume_command(
    arguments: &[String],
    directory: &Path,
    registry: &Registry,
) -> String {
    let has_option = |option| {
        arguments
            .iter()
            .any(|argument| argument.split('=').next() == Some(option))
    };
    let mut arguments = arguments.to_vec();
    if !has_option("--resume") {
        arguments.push("--resume".into());
    }
    if !has_option("--out") {
        arguments.extend(["--out".into(), directory.display().to_string()]);
    }
    Launcher::from_executable_path().format_command(&arguments, registry)
}
