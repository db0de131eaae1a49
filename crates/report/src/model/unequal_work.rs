//! Describes failed requests and response sizes. They accompany each value and verdict, because a
//! server that does less work appears faster.

use runoff_results::{
    CaseResults, Cell, CellStatus, FailureCount, MetricName, MetricUnit, UnequalWork,
    find_size_difference,
};

use super::formatting::{self, format_trimmed};

/// `0.800% failed`, if `cell` failed any request.
pub(crate) fn format_failures(results: &CaseResults, cell: &Cell) -> Option<String> {
    let fraction = results.get_failures(cell)?.to_fraction();
    Some(format!(
        "{} failed",
        formatting::format_value(fraction, MetricUnit::Fraction)
    ))
}

/// A sentence for each valid cell with failed requests. An invalid cell reports them in its reason.
pub(crate) fn describe_failures(results: &CaseResults) -> Option<String> {
    let valid_cells =
        (results.cells.iter()).filter(|cell| results.get_status(cell) == CellStatus::Ok);
    let sentences = valid_cells.filter_map(|cell| {
        let FailureCount { failed, attempted } = results.get_failures(cell)?;
        let occurrence = cell.summarize_failure_causes().map(|(cause, trial_count)| {
            format!(
                ", in {trial_count} of {} trials ({cause})",
                cell.count_rounds()
            )
        });
        Some(format!(
            "Of {}'s {attempted:.0} requests, {failed:.0} failed{}.",
            cell.subject,
            occurrence.unwrap_or_default()
        ))
    });
    sentences.reduce(|text, sentence| format!("{text} {sentence}"))
}

/// `responses of 11.0 B against 440 B`, if the response sizes differ greatly.
pub(crate) fn format_size_difference(cell: &Cell, baseline: &Cell) -> Option<String> {
    let sizes = find_size_difference(cell, baseline)?;
    let [size, baseline_size] = sizes.map(|bytes| format_trimmed(bytes, MetricUnit::Bytes));
    Some(format!("responses of {size} against {baseline_size}"))
}

/// How the work of `cell` differs from that of `baseline`, if it does.
pub(crate) fn describe_difference(
    results: &CaseResults,
    cell: &Cell,
    baseline: &Cell,
    metric: MetricName,
) -> Option<String> {
    let baseline_name = &baseline.subject;
    let failures = match results.find_unequal_work(cell, baseline, metric) {
        Some(UnequalWork::SubjectFailsMore(_)) => {
            Some(format!("fails more requests than {baseline_name}"))
        }
        Some(UnequalWork::BaselineFailsMore(_)) => {
            Some(format!("{baseline_name} fails more requests"))
        }
        Some(UnequalWork::EmptyResponses) => {
            Some("an empty body is not ranked against a non-empty one".into())
        }
        None => None,
    };
    let clauses = failures
        .into_iter()
        .chain(format_size_difference(cell, baseline));
    clauses.reduce(|text, clause| format!("{text}; {clause}"))
}
