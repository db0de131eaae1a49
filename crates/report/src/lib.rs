//! Renders a run's results as an HTML report, terminal tables, citations and exports. It measures nothing.
//!
//! `model` decides what may be said of the results. `text`, `html` and `export` lay that out, and
//! `chart` draws the SVG charts of `html`.

mod chart;
mod export;
mod html;
mod model;
mod text;

use std::io::{self, Write};
use std::path::Path;

use runoff_results::Summary;

pub use export::{ExportFormat, export_comment, export_summary};
pub use html::render_side_by_side;
pub use model::formatting::format_value;
pub use model::key_findings::count_open_comparisons;
pub use text::citation::{CiteError, cite_cases, cite_summary};
pub use text::compare::compare_runs;
pub use text::gate::{format_gate, format_gate_as_markdown};
pub use text::terminal::{render_digest, render_tables};

/// Writes `summary.csv` and `index.html` to `output_directory`, replacing each file atomically.
pub fn write_report(summary: &Summary, output_directory: &Path) -> io::Result<()> {
    let csv = export::summary_csv::render_summary_csv(summary);
    write_atomically(output_directory, "summary.csv", &csv)?;
    write_atomically(
        output_directory,
        "index.html",
        &html::render_report(summary, csv),
    )
}

fn write_atomically(directory: &Path, file_name: &str, contents: &str) -> io::Result<()> {
    // By default only the owner can read a temporary file, but a report is meant to be shared.
    let create_file = |path: &Path| std::fs::File::create_new(path);
    let mut file = tempfile::Builder::new().make_in(directory, create_file)?;
    file.write_all(contents.as_bytes())?;
    file.persist(directory.join(file_name))?;
    Ok(())
}
