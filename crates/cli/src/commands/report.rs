//! The commands that only read stored runs: `runoff report`, `runoff cite` and `runoff compare`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use itertools::Itertools;
use runoff_harness::planner::format_command_line;
use runoff_report::ExportFormat;
use runoff_results::Summary;

use crate::gate::format_stored_gate;
use crate::output::print_result;
use crate::run_directory::{
    HTML_FILE_NAME, OutputDirectory, format_write_error, load_summary, load_summary_at_id,
    rebuild_report, resolve_run_directory,
};

#[derive(clap::Args)]
pub struct ReportArgs {
    /// A run's directory. Several runs are shown side by side on one page
    #[arg(value_name = "DIR", required = true)]
    directories: Vec<PathBuf>,

    /// Print the run in another format
    #[arg(long, value_name = "FORMAT", alias = "format", conflicts_with = "out", value_parser = create_export_parser())]
    export: Option<ExportFormat>,

    /// Print the table of every case, regardless of the number of cases
    #[arg(long, conflicts_with_all = ["export", "out"])]
    tables: bool,

    /// Show the run as it was under this id, before later extensions. Its report files are not changed
    #[arg(long = "run", value_name = "ID")]
    run_id: Option<String>,

    /// The directory for the page of several runs [default: a new one under reports/], or for the report of --run
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn create_export_parser() -> impl TypedValueParser<Value = ExportFormat> {
    let names = ExportFormat::ALL.map(|export| &*export.to_string().leak());
    PossibleValuesParser::new(names).try_map(|name| name.parse())
}

/// Regenerates or exports the report of one run, or writes one page for several runs.
pub fn generate_report(args: &ReportArgs) -> Result<ExitCode> {
    let run_id = args.run_id.as_deref();
    ensure!(
        run_id.is_none() || args.directories.len() == 1,
        "an id belongs to one run; pass one directory with --run"
    );
    let load_summary = |directory| load_summary_at_id(directory, run_id);
    match (&args.directories[..], args.export) {
        ([directory], Some(ExportFormat::Markdown)) => {
            let summary = load_summary(directory)?;
            let gate = format_stored_gate(&summary, &resolve_run_directory(directory));
            print_result(&runoff_report::export_comment(&summary, &gate))
        }
        ([directory], Some(export)) => print_result(&runoff_report::export_summary(
            &load_summary(directory)?,
            export,
        )),
        (_, Some(_)) => bail!("runs are never pooled; pass one directory with --export"),
        ([directory], None) if args.tables => {
            print_result(&runoff_report::render_tables(&load_summary(directory)?))
        }
        (_, None) if args.tables => {
            bail!("runs are never pooled; pass one directory with --tables")
        }
        ([directory], None) if run_id.is_some() => {
            print_earlier_report(&load_summary(directory)?, directory, args.out.as_deref())
        }
        ([directory], None) if args.out.is_none() => {
            rebuild_report(&resolve_run_directory(directory)).map(|_| ExitCode::SUCCESS)
        }
        (directories, None) => write_multi_run_page(directories, args.out.as_deref()),
    }
}

/// Prints the digest of `summary`, which is a state of the run in `directory`. Writes its report files
/// only to `out`.
fn print_earlier_report(
    summary: &Summary,
    directory: &Path,
    out: Option<&Path>,
) -> Result<ExitCode> {
    let directory_text = directory.display().to_string();
    let command = format_command_line(["runoff", "report", &directory_text, "--run", &summary.id]);
    let digest = runoff_report::render_digest(summary, &format!("{command} --tables"));
    let footer = match out {
        Some(out) => {
            OutputDirectory::Exact(out).create_directory()?;
            runoff_report::write_report(summary, out)
                .with_context(|| format_write_error(out, "--out"))?;
            format!("Report: {}", out.join(HTML_FILE_NAME).display())
        }
        None => format!("To write its report: {command} --out DIR"),
    };
    print_result(&format!("{}\n\n{footer}", digest.trim_end()))
}

fn write_multi_run_page(directories: &[PathBuf], out: Option<&Path>) -> Result<ExitCode> {
    let summaries: Vec<_> = directories
        .iter()
        .map(|directory| load_summary(directory))
        .try_collect()?;
    let summaries = summaries
        .into_iter()
        .unique_by(|summary| summary.id.clone())
        .collect_vec();
    let html_path = OutputDirectory::from_out_option(out)
        .create_directory()?
        .join(HTML_FILE_NAME);
    fs::write(&html_path, runoff_report::render_side_by_side(&summaries))
        .with_context(|| format!("cannot write {}", html_path.display()))?;
    print_result(&format!("Report: {}", html_path.display()))
}

#[derive(clap::Args)]
pub struct CiteArgs {
    /// A run's directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,

    /// Cite each matching case in full: any part of a job's name, or a full case name [default: summarise the run]
    filter: Option<String>,

    /// The subject to compare with [default: the run's baseline]
    #[arg(long, value_name = "NAME")]
    baseline: Option<String>,

    /// Summarise the gains and losses of a migration from the baseline to this subject
    #[arg(long = "to", value_name = "NAME")]
    migration_target: Option<String>,

    /// Cite the run as it was under this id, before later extensions
    #[arg(long = "run", value_name = "ID")]
    run_id: Option<String>,
}

/// Prints a stored run, or part of one, as Markdown that identifies its source.
pub fn cite_run(args: &CiteArgs) -> Result<ExitCode> {
    let summary = load_summary_at_id(&args.directory, args.run_id.as_deref())?;
    let baseline = args.baseline.as_deref();
    print_result(
        &match (args.filter.as_deref(), args.migration_target.as_deref()) {
            (Some(filter), None) => runoff_report::cite_cases(&summary, filter, baseline)?,
            (filter, target) => {
                runoff_report::cite_summary(&summary, filter.unwrap_or_default(), baseline, target)?
            }
        },
    )
}

#[derive(clap::Args)]
pub struct CompareArgs {
    /// The earlier run's directory
    #[arg(value_name = "OLD")]
    old_directory: PathBuf,
    /// The later run's directory
    #[arg(value_name = "NEW")]
    new_directory: PathBuf,
}

/// Prints the ratios that changed between two stored runs.
pub fn compare_runs(args: &CompareArgs) -> Result<ExitCode> {
    let old_summary = load_summary(&args.old_directory)?;
    let new_summary = load_summary(&args.new_directory)?;
    print_result(&runoff_report::compare_runs(&old_summary, &new_summary))
}
