//! Markdown building blocks that escape their input. Names and reasons come from users and their
//! programs, and must not be able to inject links or markup.

use itertools::Itertools;
use runoff_results::{CaseResults, Subject, Summary};

use crate::model::cell_view::CellView;
use crate::model::formatting::to_single_line;
use crate::model::{design, provenance, sensitivity};

/// `text` on one line, with every character escaped that could start markup or end a table cell.
pub(crate) fn escape_text(text: &str) -> String {
    let is_name_character =
        |character: &char| character.is_alphanumeric() || "@#._-:=/".contains(*character);
    let text = to_single_line(text);
    let tokens = text.chars().chunk_by(is_name_character);
    tokens
        .into_iter()
        .map(|(_, token)| escape_token(&token.collect::<String>()))
        .collect()
}

fn escape_token(token: &str) -> String {
    // In a pull request, `@name` and `#1` become mentions even when escaped, except in a code span.
    let is_mention = token
        .chars()
        .tuple_windows()
        .any(|(sigil, next): (_, char)| "@#".contains(sigil) && next.is_alphanumeric());
    if is_mention {
        let name = token.trim_end_matches(['.', ':']);
        format_code_span(name) + &token[name.len()..]
    } else {
        escape_with_backslashes(token)
    }
}

fn escape_with_backslashes(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (previous, character, next) in format!(" {text} ").chars().tuple_windows() {
        let is_inner_underscore =
            character == '_' && previous.is_alphanumeric() && next.is_alphanumeric();
        if "\\`*_[]<>|~&$".contains(character) && !is_inner_underscore {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

/// The ratio of `view` with its interval in parentheses, which need no escaping.
pub(crate) fn format_ratio(view: &CellView) -> String {
    view.format_ratio().replace('[', "(").replace(']', ")")
}

/// `text` as a code span, delimited by more backticks than its longest sequence of them.
pub(crate) fn format_code_span(text: &str) -> String {
    let backtick_count = text
        .split(|character| character != '`')
        .map(str::len)
        .max()
        .unwrap_or(0);
    let delimiter = "`".repeat(backtick_count + 1);
    let padding = if backtick_count > 0 { " " } else { "" };
    format!(
        "{delimiter}{padding}{}{padding}{delimiter}",
        to_single_line(text)
    )
}

/// A table row of the plain-text `cells`.
pub(crate) fn format_row<T: AsRef<str>>(cells: impl IntoIterator<Item = T>) -> String {
    format!(
        "| {} |\n",
        cells
            .into_iter()
            .map(|cell| escape_text(cell.as_ref()))
            .join(" | ")
    )
}

/// The header row and the delimiter row of a table.
pub(crate) fn format_header<T: AsRef<str>>(titles: &[T]) -> String {
    format!("{}|{}\n", format_row(titles), " --- |".repeat(titles.len()))
}

/// A block quote on why the run is not citable. Empty for a citable run.
pub(crate) fn format_warning(summary: &Summary) -> String {
    provenance::format_warning(summary)
        .map(|warning| format!("> **{warning}**\n\n"))
        .unwrap_or_default()
}

/// A list of the versions and caveats of `subjects`, the machine and the run.
pub(crate) fn format_provenance(summary: &Summary, subjects: &[&Subject]) -> String {
    let plan = &summary.plan;
    let versions = subjects
        .iter()
        .copied()
        .map(provenance::format_subject_version)
        .join(", ");
    let mut lines = vec![
        match subjects.iter().all(|subject| subject.is_server()) {
            true => format!("Servers: {versions}."),
            false => format!(
                "Versions: {versions}; {}.",
                provenance::describe_build(plan)
            ),
        },
        format!("Machine: {}.", provenance::describe_machines(plan)),
        format!("Source: {}.", provenance::describe_run(summary)),
        sensitivity::get_legend(summary).into(),
    ];
    let caveats = provenance::list_caveats(subjects.iter().copied());
    lines.extend(caveats.iter().map(|caveat| format!("Note: {caveat}")));
    // A run id is a hexadecimal hash, so this line needs no escaping.
    let extension = provenance::describe_extension(summary, format_code_span);
    lines
        .iter()
        .map(|line| escape_text(line))
        .chain(extension)
        .map(|line| format!("- {line}\n"))
        .collect()
}

/// The stall notes of `cases` as items of the list of [`format_provenance`].
pub(crate) fn format_stall_notes<'a>(cases: impl IntoIterator<Item = &'a CaseResults>) -> String {
    design::merge_stall_notes(cases)
        .iter()
        .map(|note| format!("- {}\n", escape_text(note)))
        .collect()
}
