//! `summary.csv`, and how the report's files are written.

use insta::assert_snapshot;
use runoff_results::{TrialOutcome, metric};

use crate::support::{build_exact_run, render_files, round_numbers};

#[test]
fn writes_row_for_each_metric_and_each_missing_cell() {
    let mut run = build_exact_run(metric::TIME_PER_OP, &[200.0, 50.0, 1.0]);
    run.set_outcome(
        "async-std",
        TrialOutcome::Unsupported("no, \"never\"".into()),
    );
    let csv = render_files(&run.summarize()).csv;
    assert_snapshot!(round_numbers(&csv));
}

#[cfg(unix)]
#[test]
fn replaces_existing_files_with_default_permissions() {
    let directory = tempfile::tempdir().unwrap();
    let html_path = directory.path().join("index.html");
    std::fs::write(&html_path, "old").unwrap();
    let default_permissions = html_path.metadata().unwrap().permissions();
    let summary = build_exact_run(metric::TIME_PER_OP, &[1.0]).summarize();
    runoff_report::write_report(&summary, directory.path()).unwrap();
    assert_eq!(
        html_path.metadata().unwrap().permissions(),
        default_permissions
    );
    assert!(
        std::fs::read_to_string(html_path)
            .unwrap()
            .starts_with("<!DOCTYPE html>")
    );
    assert_eq!(directory.path().read_dir().unwrap().count(), 2);
}
