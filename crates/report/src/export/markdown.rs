//! A summary that fits a pull-request comment. A CI job can post it unchanged.

use itertools::Itertools;
use runoff_results::Summary;

use crate::model::cell_view::CellView;
use crate::model::formatting::format_count;
use crate::text::markdown::{self, escape_text};

/// GitHub rejects a comment of more than 65,536 characters. The remainder is reserved for the last line.
const MAX_COMMENT_BYTES: usize = 65_000;

/// The pull-request comment on `summary`. It begins with `preamble`, which is Markdown.
pub fn export_comment(summary: &Summary, preamble: &str) -> String {
    let subjects = summary.plan.subjects.iter().collect_vec();
    let subject_names = subjects
        .iter()
        .map(|subject| subject.name.as_str())
        .collect_vec();
    let mut output = format!(
        "{preamble}## runoff: {}\n\n",
        escape_text(&summary.plan.title)
    );
    output += &markdown::format_warning(summary);
    output += &markdown::format_provenance(summary, &subjects);
    output += &markdown::format_stall_notes(&summary.cases);
    output += "\nA cell shows the value, its ratio to the baseline (interval) and the verdict.\n";

    let mut current_worker_count = None;
    let cases = summary
        .cases
        .iter()
        .sorted_by_key(|results| results.case.worker_count);
    for (index, results) in cases.enumerate() {
        let mut case_text = String::new();
        if current_worker_count.replace(results.case.worker_count)
            != Some(results.case.worker_count)
        {
            case_text += &format!(
                "\n### {}\n\n",
                format_count(results.case.worker_count, "worker")
            );
            case_text += &markdown::format_header(&[&["Case"], &subject_names[..]].concat());
        }
        for views in CellView::expand_judged_metrics(&CellView::list_cells(results)) {
            case_text += &format_metric_row(&views, &subject_names);
        }
        if output.len() + case_text.len() > MAX_COMMENT_BYTES {
            let omitted_cases = format_count(summary.cases.len() - index, "more case");
            return format!(
                "{output}\nThe HTML report has {omitted_cases} than fit in a comment.\n"
            );
        }
        output += &case_text;
    }
    output
}

fn format_metric_row(views: &[CellView], subject_names: &[&str]) -> String {
    let format_cell = |name: &&str| match views.iter().find(|view| view.get_name() == *name) {
        None => "not run".into(),
        Some(view) if !view.is_valid() => view.format_verdict_with_reason(),
        Some(view) => {
            let fields = [
                view.format_estimate_with_cause(),
                markdown::format_ratio(view),
                view.format_verdict_with_reason(),
            ];
            fields.iter().filter(|field| !field.is_empty()).join(", ")
        }
    };
    let title = format!(
        "{} ({})",
        views[0].results.case.name,
        views[0].describe_metric()
    );
    markdown::format_row(
        [title]
            .into_iter()
            .chain(subject_names.iter().map(format_cell)),
    )
}
