//! Creates and reads run directories.
//!
//! An existing run is never overwritten, because it takes minutes and cannot be reproduced exactly.
//! All output is derived from the run file, even directly after measuring, which proves that the file
//! is sufficient.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use runoff_harness::planner::format_command_line;
use runoff_results::{FILE_NAME, ReadError, Run, Summary};

use crate::output::print_stdout;

pub const HTML_FILE_NAME: &str = "index.html";
const CSV_FILE_NAME: &str = "summary.csv";

/// Where a command writes its files.
pub enum OutputDirectory<'a> {
    /// This directory.
    Exact(&'a Path),
    /// A new subdirectory of this directory, named after the current time.
    Timestamped(&'a Path),
}

impl<'a> OutputDirectory<'a> {
    /// The directory that `--out` selects, or the default if the option is absent.
    pub fn from_out_option(out: Option<&'a Path>) -> Self {
        out.map_or(Self::Timestamped(Path::new("reports")), Self::Exact)
    }

    /// The output directory or its parent. Either is on the file system that will hold the output.
    pub fn get_base_path(&self) -> &'a Path {
        let (Self::Exact(path) | Self::Timestamped(path)) = *self;
        path
    }

    /// Creates the directory and returns its path. Fails if it is not writable or already holds a run.
    pub fn create_directory(&self) -> Result<PathBuf> {
        create_writable_directory(self.get_base_path(), "--out")?;
        match *self {
            Self::Exact(directory) => ensure_no_run_files(directory).map(|()| directory.into()),
            Self::Timestamped(parent) => create_timestamped_directory(parent),
        }
    }
}

/// Creates `directory` and checks that it is writable. `option` is the flag that selects it.
pub fn create_writable_directory(directory: &Path, option: &str) -> Result<()> {
    fs::create_dir_all(directory)
        .and_then(|()| tempfile::tempfile_in(directory))
        .map(drop)
        .with_context(|| format_write_error(directory, option))
}

pub fn format_write_error(directory: &Path, option: &str) -> String {
    format!(
        "cannot write to {}; pass a writable directory with {option}",
        directory.display()
    )
}

fn ensure_no_run_files(directory: &Path) -> Result<()> {
    // A run file without a plan holds no data, and may be replaced.
    let is_run_file_empty = matches!(Run::from_directory(directory), Err(ReadError::Empty));
    let run_file_name = (!is_run_file_empty).then_some(FILE_NAME);
    for name in run_file_name
        .into_iter()
        .chain([CSV_FILE_NAME, HTML_FILE_NAME])
    {
        let path = directory.join(name);
        ensure!(
            !path.exists(),
            "{} exists and is never overwritten; pass another --out",
            path.display()
        );
    }
    Ok(())
}

fn create_timestamped_directory(parent: &Path) -> Result<PathBuf> {
    let timestamp = humantime::format_rfc3339_seconds(SystemTime::now())
        .to_string()
        .replace(':', "");
    let mut path = parent.join(&timestamp);
    let mut suffix = 1;
    while let Err(error) = fs::create_dir(&path) {
        if error.kind() != ErrorKind::AlreadyExists {
            return Err(error).context(format_write_error(parent, "--out"));
        }
        suffix += 1;
        path = parent.join(format!("{timestamp}-{suffix}"));
    }
    Ok(path)
}

/// The run directory for `path`, which is either that directory or one of the run's files.
pub fn resolve_run_directory(path: &Path) -> PathBuf {
    let is_run_file = [FILE_NAME, HTML_FILE_NAME, CSV_FILE_NAME]
        .iter()
        .any(|name| path.ends_with(name));
    path.parent().filter(|_| is_run_file).unwrap_or(path).into()
}

pub fn read_run(path: &Path) -> Result<Run> {
    Run::from_directory(&resolve_run_directory(path)).with_context(|| path.display().to_string())
}

pub fn load_summary(path: &Path) -> Result<Summary> {
    Ok(Summary::from_run(&read_run(path)?))
}

/// The summary of the run at `path` as it was when it had the id `run_id`. With `None`, the current one.
pub fn load_summary_at_id(path: &Path, run_id: Option<&str>) -> Result<Summary> {
    let Some(run_id) = run_id.map(|id| id.trim().to_lowercase()) else {
        return load_summary(path);
    };
    let run = Run::from_earlier_id(&resolve_run_directory(path), &run_id)
        .with_context(|| path.display().to_string())?;
    ensure!(
        run.id == run_id,
        "the run in {} never had the id `{run_id}`. Choose from: {}",
        path.display(),
        run.earlier_ids.iter().chain([&run.id]).join(", ")
    );
    Ok(Summary::from_run(&run))
}

/// Regenerates the report files in `directory` from its run file, and prints the run's summary.
pub fn rebuild_report(directory: &Path) -> Result<Summary> {
    let summary = load_summary(directory)?;
    let write_result = runoff_report::write_report(&summary, directory);
    let directory_text = directory.display().to_string();
    let tables_command =
        format_command_line(["runoff", "report", &directory_text, "--tables"].map(String::from));
    print_stdout(&runoff_report::render_digest(&summary, &tables_command))?;
    write_result.with_context(|| {
        format!("cannot write the report; fix the cause, then run `runoff report {directory_text}`")
    })?;
    let html_path = directory.join(HTML_FILE_NAME);
    print_stdout(&format!("\nReport: {}", html_path.display()))?;
    Ok(summary)
}
