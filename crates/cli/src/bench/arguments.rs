//! The command line under `cargo bench`, which mixes runoff's options with criterion's.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use itertools::Itertools;
use regex::Regex;
use runoff_harness::config::RunRequest;
use runoff_results::PlannedCase;

use crate::commands::extend::ExtendArgs;

/// The environment variable that carries runoff's options across the `exec` in [`parse_run_request`].
const OPTIONS_VARIABLE: &str = "RUNOFF_BENCH_OPTIONS";

/// Criterion's options that take a value.
const CRITERION_VALUE_OPTIONS: [&str; 20] = [
    "-b",
    "-c",
    "-s",
    "--baseline",
    "--baseline-lenient",
    "--color",
    "--colour",
    "--confidence-level",
    "--format",
    "--load-baseline",
    "--measurement-time",
    "--noise-threshold",
    "--nresamples",
    "--output-format",
    "--plotting-backend",
    "--profile-time",
    "--sample-size",
    "--save-baseline",
    "--significance-level",
    "--warm-up-time",
];

/// With any of these options criterion measures nothing, so no rounds are run either.
const NON_MEASURING_OPTIONS: [&str; 5] = [
    "--list",
    "--test",
    "--ignored",
    "--load-baseline",
    "--profile-time",
];

#[derive(Parser)]
#[command(name = "cargo bench --", no_binary_name = true)]
struct RunoffBenchArgs {
    #[command(flatten)]
    request: RunRequest,
}

/// The subcommand that a bench target has in addition to its benchmarks.
#[derive(Parser)]
#[command(
    name = "cargo bench --",
    bin_name = "cargo bench --",
    no_binary_name = true
)]
pub enum BenchCommand {
    /// Add rounds to a finished run's undecided comparisons, or make a short run citable
    Extend(ExtendArgs),
}

/// Whether `arguments`, without cargo's `--bench`, are a [`BenchCommand`]. `extend` without a directory is
/// a benchmark filter.
pub fn is_bench_command(arguments: &[String]) -> bool {
    matches!(arguments, [name, next, ..] if name == "extend" && (!next.starts_with('-') || next == "--help"))
}

/// Parses runoff's options. Criterion reads the process's arguments itself and rejects unknown options,
/// so if runoff has any, the process is first executed again with them in [`OPTIONS_VARIABLE`].
pub fn parse_run_request() -> Result<RunRequest> {
    let (runoff_arguments, criterion_arguments) = partition_arguments(env::args().skip(1));
    if !runoff_arguments.is_empty() {
        let options = shlex::try_join(runoff_arguments.iter().map(String::as_str))?;
        let error = Command::new(env::current_exe()?)
            .args(criterion_arguments)
            .env(OPTIONS_VARIABLE, options)
            .exec();
        return Err(error).context("cannot restart the benchmark executable");
    }
    let arguments = shlex::split(&env::var(OPTIONS_VARIABLE).unwrap_or_default());
    Ok(RunoffBenchArgs::parse_from(arguments.unwrap_or_default()).request)
}

/// Returns the options of `runoff run`, and all other arguments. `--quick` and `--verbose` are among
/// the others, because criterion has them too.
fn partition_arguments(mut arguments: impl Iterator<Item = String>) -> (Vec<String>, Vec<String>) {
    let value_options = RunoffBenchArgs::command()
        .get_arguments()
        .filter(|option| option.get_action().takes_values())
        .filter_map(|option| Some(format!("--{}", option.get_long()?)))
        .collect_vec();
    let mut runoff_arguments = Vec::new();
    let mut other_arguments = Vec::new();
    while let Some(argument) = arguments.next() {
        let has_inline_value = argument
            .split_once('=')
            .is_some_and(|(name, _)| value_options.iter().any(|option| option == name));
        if value_options.contains(&argument) {
            runoff_arguments.push(argument);
            runoff_arguments.extend(arguments.next());
        } else if has_inline_value || argument == "--challenge" {
            runoff_arguments.push(argument);
        } else {
            other_arguments.push(argument);
        }
    }
    (runoff_arguments, other_arguments)
}

/// The parts of criterion's command line that affect the rounds. Criterion validates all of it.
#[derive(Debug, Default)]
pub struct CriterionArgs {
    option_names: Vec<String>,
    pub filter: Option<String>,
}

impl CriterionArgs {
    pub fn from_arguments(mut arguments: impl Iterator<Item = String>) -> Self {
        let mut parsed = Self::default();
        while let Some(argument) = arguments.next() {
            if !argument.starts_with('-') {
                parsed.filter = Some(argument);
                continue;
            }
            if CRITERION_VALUE_OPTIONS.contains(&argument.as_str()) {
                arguments.next();
            }
            parsed
                .option_names
                .extend(argument.split('=').next().map(String::from));
        }
        parsed
    }

    pub fn has_option(&self, option: &str) -> bool {
        self.option_names.iter().any(|name| name == option)
    }

    pub fn has_any_option(&self, options: &[&str]) -> bool {
        options.iter().any(|option| self.has_option(option))
    }

    pub fn is_verbose(&self) -> bool {
        self.has_any_option(&["-v", "--verbose"])
    }

    /// Whether new measurements are taken. Cargo passes `--bench` under `cargo bench`, but not under
    /// `cargo test`.
    pub fn is_measuring(&self) -> bool {
        self.has_option("--bench") && !self.has_any_option(&NON_MEASURING_OPTIONS)
    }

    pub fn compile_filter(&self) -> Result<BenchmarkFilter> {
        let pattern = match &self.filter {
            Some(filter) if self.has_option("--exact") => format!("^{}$", regex::escape(filter)),
            Some(filter) => filter.clone(),
            None => String::new(),
        };
        Ok(BenchmarkFilter {
            pattern: Regex::new(&pattern)?,
        })
    }
}

/// Selects benchmarks by their id.
pub struct BenchmarkFilter {
    pub pattern: Regex,
}

impl BenchmarkFilter {
    pub fn is_selected(&self, case: &PlannedCase, subject_name: &str) -> bool {
        self.pattern
            .is_match(&format_benchmark_id(case, subject_name))
    }

    /// Whether any subject of `case` is selected, whether or not criterion can time the case.
    pub fn is_case_selected(&self, case: &PlannedCase) -> bool {
        case.subjects
            .iter()
            .any(|name| self.is_selected(case, name))
    }

    pub fn is_every_subject_selected(&self, case: &PlannedCase) -> bool {
        case.subjects
            .iter()
            .all(|name| self.is_selected(case, name))
    }
}

pub fn format_benchmark_id(case: &PlannedCase, subject_name: &str) -> String {
    format!("{}/{subject_name}/{}", case.job, format_id_parameters(case))
}

/// The last segment of a benchmark id, such as `suspend=yes,workers=1`.
pub fn format_id_parameters(case: &PlannedCase) -> String {
    let worker_setting = format!("workers={}", case.worker_count);
    case.format_settings(None).chain([worker_setting]).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_line(line: &str) -> CriterionArgs {
        CriterionArgs::from_arguments(line.split(' ').map(String::from))
    }

    #[test]
    fn distinguishes_option_values_from_filter() {
        assert_eq!(parse_line("--save-baseline main --bench").filter, None);
        assert_eq!(
            parse_line("-b main task/ --bench").filter.as_deref(),
            Some("task/")
        );
        assert_eq!(
            parse_line("--baseline=main task/ --bench")
                .filter
                .as_deref(),
            Some("task/")
        );
    }

    #[test]
    fn runs_rounds_only_when_criterion_measures() {
        assert!(parse_line("task/ --bench").is_measuring());
        for line in [
            "task/",
            "--list --bench",
            "--load-baseline=x --bench",
            "--profile-time 5 --bench",
        ] {
            assert!(!parse_line(line).is_measuring(), "{line}");
        }
    }

    #[test]
    fn passes_slice_time_to_runoff() {
        let arguments = ["--slice-time", "2ms", "task/"].map(String::from);
        let (runoff_arguments, other_arguments) = partition_arguments(arguments.into_iter());
        assert_eq!(runoff_arguments, ["--slice-time", "2ms"]);
        assert_eq!(other_arguments, ["task/"]);
    }

    #[test]
    fn reads_verbose_flag_from_criterion_arguments() {
        for flag in ["-v", "--verbose"] {
            let arguments = [flag, "--runtime=smol", "--seed", "1"].map(String::from);
            let (runoff_arguments, other_arguments) = partition_arguments(arguments.into_iter());
            assert_eq!(runoff_arguments, ["--runtime=smol", "--seed", "1"]);
            assert!(CriterionArgs::from_arguments(other_arguments.into_iter()).is_verbose());
        }
    }
}
