//! The output of a finished command, and the files that it wrote for `--out out`.

use std::collections::HashMap;
use std::process::Output;

use runoff_results::Run;

use super::{Sandbox, has_io_uring};

/// A row of a CSV file, by column name.
pub type CsvRow = HashMap<String, String>;

#[derive(Debug)]
pub struct CommandOutput {
    /// `None` if a signal ended the process.
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub sandbox: Sandbox,
}

impl CommandOutput {
    pub fn new(output: Output, sandbox: Sandbox) -> Self {
        Self {
            exit_code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
            sandbox,
        }
    }

    #[track_caller]
    pub fn expect_exit_code(self, expected: i32) -> Self {
        assert_eq!(
            self.exit_code,
            Some(expected),
            "{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// The command line with `args`, both output streams and the exit code.
    pub fn format_transcript(&self, args: &str) -> String {
        let exit_code = self.exit_code.unwrap();
        format!(
            "$ runoff {args}\n{}{}[exit code {exit_code}]\n\n",
            self.stdout, self.stderr
        )
    }

    #[track_caller]
    pub fn read_output_file(&self, name: &str) -> String {
        self.sandbox.read_file(&format!("out/{name}"))
    }

    /// The concatenated text of every file of the run.
    pub fn read_all_output_files(&self) -> String {
        ["run.jsonl", "summary.csv", "index.html"]
            .map(|name| self.read_output_file(name))
            .concat()
    }

    #[track_caller]
    pub fn read_run(&self) -> Run {
        Run::from_directory(&self.sandbox.resolve_path("out")).expect(&self.stderr)
    }

    /// Every row of `summary.csv`.
    #[track_caller]
    pub fn read_summary(&self) -> Vec<CsvRow> {
        let path = self.sandbox.resolve_path("out/summary.csv");
        let mut reader = csv::Reader::from_path(path).expect(&self.stderr);
        reader.deserialize().map(Result::unwrap).collect()
    }

    /// The row of each cell's primary metric.
    #[track_caller]
    pub fn read_cells(&self) -> Vec<CsvRow> {
        let mut rows = self.read_summary();
        rows.retain(|row| row["primary"] == "true");
        rows
    }

    /// The value of `column` for each cell.
    #[track_caller]
    pub fn read_column(&self, column: &str) -> Vec<String> {
        self.read_cells()
            .iter()
            .map(|cell| cell[column].clone())
            .collect()
    }

    /// The value of `metric` in the first cell of `subject`.
    #[track_caller]
    pub fn read_metric(&self, subject: &str, metric: &str) -> f64 {
        let rows = self.read_summary();
        let row = rows
            .iter()
            .find(|row| row["runtime"] == subject && row["metric"] == metric);
        let Some(Ok(value)) = row.map(|row| row["value"].parse()) else {
            panic!("{subject} has no {metric}:\n{}", self.stdout);
        };
        value
    }
}

/// Whether `cell` is unsupported only because this machine has no io_uring.
pub fn is_blocked_by_io_uring(cell: &CsvRow) -> bool {
    cell["status"] == "unsupported" && cell["reason"].contains("io_uring") && !has_io_uring()
}

/// Asserts that each of `cells` that this machine can run has a value, which requires that its trials
/// returned the expected proof. The status may be `invalid`, since a busy machine fails validity checks.
#[track_caller]
pub fn assert_verified(cells: &[CsvRow]) {
    assert!(!cells.is_empty());
    for cell in cells.iter().filter(|cell| !is_blocked_by_io_uring(cell)) {
        let has_run = matches!(&*cell["status"], "ok" | "invalid");
        assert!(has_run && !cell["value"].is_empty(), "{cell:?}");
    }
}
