//! The verdict tables and summary for a terminal. They are printed after every run, so that the
//! result is visible without opening the HTML report.

use comfy_table::{ColumnConstraint, ContentArrangement, Table, Width, presets};
use itertools::Itertools;
use runoff_results::{CaseResults, CellStatus, Summary};

use crate::model::cell_view::CellView;
use crate::model::formatting::to_single_line;
use crate::model::migration::list_migrations;
use crate::model::{design, key_findings, latency_validity, notes, provenance, sensitivity};

const LINE_WIDTH: u16 = 100;

/// The digest omits tables with more lines, because their start would scroll off the screen.
const MAX_TABLE_LINES: usize = 60;

/// A case with more invalid cells lists them in one paragraph, without their reasons. A load sweep
/// overloads most subjects on purpose.
const MAX_DETAILED_INVALID_CELLS: usize = 2;

/// A table for each case, then the key findings and the run's provenance. Fits 100 columns.
pub fn render_tables(summary: &Summary) -> String {
    render_case_tables(summary) + &render_key_findings(summary) + &render_provenance(summary)
}

/// Like [`render_tables`], but replaces long tables with their failed and invalid cells and with
/// `tables_command`, which prints them in full.
pub fn render_digest(summary: &Summary, tables_command: &str) -> String {
    let mut output = render_case_tables(summary);
    if output.lines().count() > MAX_TABLE_LINES && summary.cases.len() > 1 {
        output = summary
            .cases
            .iter()
            .map(|results| render_failed_and_invalid_cells(results, summary.partial))
            .collect();
        output += &format!(
            "For every case's table: {}\n\n",
            to_single_line(tables_command)
        );
    }
    output + &render_key_findings(summary) + &render_provenance(summary)
}

fn render_failed_and_invalid_cells(results: &CaseResults, is_partial_run: bool) -> String {
    let case_name = &results.case.name;
    let mut views = CellView::list_cells(results);
    views.retain(|view| view.cell.count_rounds() > 0 || !is_partial_run);
    let render_cell = |view: &CellView| {
        wrap_paragraph(&format!(
            "{case_name} on {}: {}",
            view.get_name(),
            view.format_verdict_with_reason()
        ))
    };
    let failed_views = views
        .iter()
        .filter(|view| matches!(view.status, CellStatus::Failed(_)));
    let invalid_views = views
        .iter()
        .filter(|view| matches!(view.status, CellStatus::Invalid(..)));
    let mut output: String = failed_views.map(render_cell).collect();
    if invalid_views.clone().count() > MAX_DETAILED_INVALID_CELLS {
        let states = invalid_views
            .map(|view| format!("{} {}", view.get_name(), view.format_state()))
            .join(", ");
        output += &wrap_paragraph(&format!("{case_name}: {states}"));
    } else {
        output.extend(invalid_views.map(render_cell));
    }
    if let Some(note) = latency_validity::describe_invalid_latencies(results) {
        output += &wrap_paragraph(&format!("{case_name}: {note}"));
    }
    output
}

fn render_case_tables(summary: &Summary) -> String {
    let mut output = String::new();
    for results in &summary.cases {
        let views = CellView::list_cells(results);
        for metric_views in CellView::expand_judged_metrics(&views) {
            output += &render_metric_table(&metric_views);
        }
        let notes = [
            notes::list_notes_without_stalls(results),
            notes::list_verdict_notes(&views),
        ];
        output.extend(notes.iter().flatten().map(|note| wrap_paragraph(note)));
        output.push('\n');
    }
    output
}

/// The migration to each subject, and the key finding of each topic. Empty for a single case, whose
/// table has the same information.
fn render_key_findings(summary: &Summary) -> String {
    let rows = key_findings::build_rows(&summary.cases, None);
    let has_verdict = rows
        .iter()
        .flat_map(|row| &row.views)
        .any(|view| view.get_verdict().is_some());
    let Some(baseline) =
        key_findings::describe_baseline(&rows).filter(|_| has_verdict && summary.cases.len() > 1)
    else {
        return String::new();
    };
    let mut output = String::new();
    for migration in list_migrations(&rows) {
        output += &wrap_list_item(&migration.format_summary());
    }
    output.push('\n');
    output += &wrap_paragraph(&format!("Against {baseline}:"));
    for (topic, topic_rows) in key_findings::group_by_topic(&rows) {
        let key_row = topic_rows[0];
        let case_name = &key_row.get_first_view().results.case.name;
        output += &wrap_list_item(&format!(
            "{topic} ({case_name}): {}",
            key_row.format_summary_line()
        ));
    }
    output + "\n"
}

fn render_provenance(summary: &Summary) -> String {
    let plan = &summary.plan;
    let subjects_with_build = plan
        .subjects
        .iter()
        .filter(|subject| subject.build.is_some());
    let mut paragraphs = subjects_with_build
        .map(provenance::format_subject_version)
        .collect_vec();
    paragraphs.extend(design::merge_stall_notes(&summary.cases));
    paragraphs.extend(provenance::describe_noise_floor(summary));
    paragraphs.extend(provenance::list_caveats(&plan.subjects));
    paragraphs.push(sensitivity::get_legend(summary).into());
    if !summary
        .cases
        .iter()
        .all(|results| results.case.has_external_servers)
    {
        paragraphs.push(format!("Build: {}", provenance::describe_build(plan)));
    }
    paragraphs.push(format!("Machine: {}", provenance::describe_machines(plan)));
    paragraphs.extend(provenance::describe_extension(summary, |command| {
        format!("`{command}`")
    }));
    paragraphs.push(format!(
        "Run {}. {}",
        summary.id,
        provenance::describe_citability(summary)
    ));
    paragraphs.iter().map(|text| wrap_paragraph(text)).collect()
}

fn render_metric_table(views: &[CellView]) -> String {
    let first_view = &views[0];
    let case = &first_view.results.case;
    let mut output = wrap_paragraph(&format!("{}: {}", case.name, first_view.describe_metric()));
    if let Some(ideal) = &case.scenario {
        output += &wrap_paragraph(&format!("Checked: {}", ideal.outcome));
    }
    let titles = [
        case.get_subject_noun(),
        first_view.get_statistic_name(),
        "ratio [interval]",
        "rounds",
        "verdict",
    ];
    let min_widths = [14, 11, 22, 8, 14];
    output + &format_columns(titles, min_widths, views.iter().map(format_table_row))
}

fn format_table_row(view: &CellView) -> [String; 5] {
    let primary_metric = view.results.case.primary_metric;
    // The value column is too narrow for the cause of censoring, so the verdict column shows it.
    let verdict = match view.find_censoring().filter(|_| view.is_valid()) {
        Some(censoring) => [view.format_verdict(), censoring.cause.to_string()]
            .into_iter()
            .chain(view.describe_work_difference())
            .join(", "),
        // The table of the primary metric has the reason of a cell that is not valid in any metric.
        None if view.metric.name != primary_metric && !view.is_metric_valid(primary_metric) => {
            view.format_verdict()
        }
        None => view.format_verdict_with_reason(),
    };
    [
        view.get_name().into(),
        view.format_estimate(),
        view.format_ratio(),
        view.count_rounds().to_string(),
        verdict,
    ]
}

/// Lays out `rows` under `titles`. The `min_widths` align the columns of consecutive tables.
pub(super) fn format_columns<const N: usize>(
    titles: [&str; N],
    min_widths: [u16; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut layout = Table::new();
    layout
        .load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic)
        .set_width(LINE_WIDTH)
        .set_header(titles)
        .set_constraints(
            min_widths.map(|width| ColumnConstraint::LowerBoundary(Width::Fixed(width))),
        )
        .add_rows(
            rows.into_iter()
                .map(|row| row.map(|text| to_single_line(&text))),
        );
    layout.trim_fmt() + "\n"
}

/// Wraps `text` at [`LINE_WIDTH`].
pub(super) fn wrap_paragraph(text: &str) -> String {
    textwrap::fill(&to_single_line(text), usize::from(LINE_WIDTH)) + "\n"
}

/// Wraps `text` at [`LINE_WIDTH`] with a hanging indent, and never at a hyphen.
fn wrap_list_item(text: &str) -> String {
    let options = textwrap::Options::new(LINE_WIDTH.into())
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .subsequent_indent("    ");
    textwrap::fill(&to_single_line(text), options) + "\n"
}
