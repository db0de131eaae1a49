//! Summarizes many cases as a Markdown paragraph and table, short enough for a design document.

use itertools::Itertools;
use runoff_results::metric::{CPU_PER_OP, P99};

use super::markdown::{self, escape_text};
use crate::model::cell_view::CellView;
use crate::model::conditions;
use crate::model::key_findings::{self, MetricRow};
use crate::model::migration::{Migration, MigrationOutcome, list_migrations};
use crate::model::ratio_range::RatioRange;

/// A table row for the key finding of each topic, and a paragraph on the migration to each subject.
pub(super) fn render_overview(rows: &[MetricRow], has_own_medians: bool) -> String {
    let migrations = list_migrations(rows);
    let baseline = match (&migrations[..], key_findings::describe_baseline(rows)) {
        ([migration], _) => return render_migration(migration, has_own_medians),
        ([], _) | (_, None) => return "No two subjects were ranked in this run.\n\n".into(),
        (_, Some(baseline)) => baseline,
    };
    let rows_by_topic = key_findings::group_by_topic(rows);
    let findings = rows_by_topic
        .iter()
        .map(|(topic, rows)| format!("{topic}: {}", rows[0].format_summary_line()))
        .join(" ");
    let introduction = format!(
        "Against {baseline}, the largest differences in the table's cases are these. {findings}"
    );
    let mut output = format!("{}\n\n", escape_text(&introduction));

    let names = migrations
        .iter()
        .flat_map(|migration| [migration.baseline_name, migration.target_name])
        .unique()
        .collect_vec();
    output += &markdown::format_header(&[&["Topic", "Case"], &names[..]].concat());
    let key_rows = rows_by_topic.values().map(|rows| rows[0]).collect_vec();
    let mut included_rows = Vec::new();
    for row in rows_by_topic.values().flatten().copied() {
        // The p99 row of a key finding's case is included too.
        let is_p99 = row.get_first_view().metric.name == P99;
        let is_included = key_rows.iter().any(|key_row| {
            std::ptr::eq(*key_row, row) || is_p99 && key_row.case_index == row.case_index
        });
        if is_included {
            included_rows.push(row);
            let cells = names
                .iter()
                .map(|name| row.find_view(name).map_or("not run".into(), format_cell));
            output += &markdown::format_row(
                [row.get_topic().into(), format_row_title(row)]
                    .into_iter()
                    .chain(cells),
            );
        }
    }
    output.push('\n');
    output += &render_conditions(included_rows);
    output.extend(
        migrations
            .iter()
            .map(|migration| escape_text(&migration.format_summary()) + "\n\n"),
    );
    output
}

/// A paragraph with the load of each of `rows` that is a server's CPU time.
fn render_conditions<'r, 'a: 'r>(rows: impl IntoIterator<Item = &'r MetricRow<'a>>) -> String {
    let views = rows.into_iter().map(MetricRow::get_first_view);
    let sentences = (views.filter(|view| view.metric.name == CPU_PER_OP))
        .filter_map(|view| {
            Some(format!(
                "In {}, {}",
                view.results.case.name,
                conditions::describe_load(view)?
            ))
        })
        .join(" ");
    match sentences.is_empty() {
        true => sentences,
        false => escape_text(&sentences) + "\n\n",
    }
}

fn format_cell(view: &CellView) -> String {
    match view.is_valid() && !view.is_baseline() {
        true => [view.format_estimate(), view.format_verdict()]
            .into_iter()
            .chain(RatioRange::from_undecided_view(view).map(|range| range.format_limits()))
            .chain(view.describe_work_difference())
            .chain(view.format_sensitivity())
            .join(", "),
        false => view.format_estimate_or_state(),
    }
}

fn format_row_title(row: &MetricRow) -> String {
    let view = row.get_first_view();
    format!("{}: {}", view.results.case.name, view.format_metric_label())
}

/// The summary of `migration`, and a table of all its rows. `has_own_medians` is set for a run whose values
/// are each cell's own median, and so need not agree with its ratios.
pub(super) fn render_migration(migration: &Migration, has_own_medians: bool) -> String {
    let introduction = [migration.format_summary()]
        .into_iter()
        .chain(migration.describe_uncovered_topics())
        .join(" ");
    let mut output = format!("{}\n\n", escape_text(&introduction));
    output += &markdown::format_header(&[
        "Topic",
        "Case",
        migration.baseline_name,
        migration.target_name,
        "Change",
        "Ratio (interval)",
        "Sensitivity",
    ]);
    for (outcome, rows) in &migration.rows_by_outcome {
        for row in rows {
            let target_view = row.find_view(migration.target_name);
            let change = match outcome {
                MigrationOutcome::Tie
                | MigrationOutcome::Inconclusive
                | MigrationOutcome::Unranked => migration.describe_change(row),
                _ => format!(
                    "{}: {}",
                    outcome.get_heading().to_lowercase(),
                    migration.describe_change(row)
                ),
            };
            output += &markdown::format_row([
                row.get_topic().into(),
                format_row_title(row),
                row.get_first_view().format_baseline_estimate(),
                target_view
                    .map(CellView::format_estimate)
                    .unwrap_or_default(),
                change,
                target_view.map(markdown::format_ratio).unwrap_or_default(),
                target_view
                    .and_then(CellView::format_sensitivity)
                    .unwrap_or_default(),
            ]);
        }
    }
    if has_own_medians {
        output += "\nA ratio is taken round by round, so on a drifting machine it differs from the quotient of the two values.\n";
    }
    output + "\n" + &render_conditions(migration.iter_rows())
}
