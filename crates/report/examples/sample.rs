//! Writes reports of synthetic runs to a directory, for the browser tests and for work on the design.

#[path = "../tests/report/support/server_suite.rs"]
mod server_suite;
#[path = "../tests/report/support/suite.rs"]
mod suite;
#[path = "../tests/report/support/synthetic_run.rs"]
mod synthetic_run;

use std::error::Error;
use std::fs;
use std::path::PathBuf;

use runoff_report::{ExportFormat, cite_cases, export_summary, render_side_by_side, write_report};
use runoff_results::{HumanDuration, metric};

/// Enough additional cases for the page to compress its charts and tables.
const EXTRA_CASE_COUNT: usize = 60;

fn main() -> Result<(), Box<dyn Error>> {
    let output_directory = PathBuf::from(
        std::env::args_os()
            .nth(1)
            .ok_or("usage: sample OUTPUT_DIRECTORY")?,
    );
    fs::create_dir_all(&output_directory)?;
    let summary = suite::build_suite().summarize();
    write_report(&summary, &output_directory)?;
    fs::write(
        output_directory.join("citation.md"),
        cite_cases(&summary, "task/idle", Some("smol"))?,
    )?;
    for format in ExportFormat::ALL {
        fs::write(
            output_directory.join(format!("export.{format}")),
            export_summary(&summary, format),
        )?;
    }

    fs::create_dir_all(output_directory.join("servers"))?;
    write_report(
        &server_suite::build_server_suite().summarize(),
        &output_directory.join("servers"),
    )?;

    let mut large_run = suite::build_suite();
    for size in 0..EXTRA_CASE_COUNT {
        large_run.add_case(
            &format!("task/more size={size} workers=1"),
            metric::TIME_PER_OP,
            &[100.0, 50.0],
        );
    }
    fs::create_dir_all(output_directory.join("large"))?;
    write_report(&large_run.summarize(), &output_directory.join("large"))?;

    let mut second_summary = summary.clone();
    second_summary.plan.options.quick = true;
    // Runs with different trial times are not compared, and `quick` shortens the default.
    second_summary.plan.options.trial_time =
        Some(HumanDuration(summary.plan.options.get_trial_time()));
    second_summary.plan.machine.cpu = "Other <b>CPU</b>".into();
    second_summary.cases.truncate(4);
    fs::write(
        output_directory.join("several.html"),
        render_side_by_side(&[summary, second_summary]),
    )?;
    Ok(())
}
