//! Cells whose latencies are invalid while their other metrics are valid, as after a late load generator.

use runoff_results::metric::P50;
use runoff_results::{CaseResults, Cell, CellStatus, InvalidState};

use super::formatting::format_list;

/// The state and the reason of the invalid latencies of `cell`. `None` if they are valid, or if the
/// whole cell is not.
pub(crate) fn find_invalid_latency(
    results: &CaseResults,
    cell: &Cell,
) -> Option<(InvalidState, String)> {
    // A validity check applies to all latency metrics or to none, so one of them represents the others.
    match results.get_metric_status(cell, P50) {
        CellStatus::Invalid(state, reason) if results.get_status(cell) == CellStatus::Ok => {
            Some((state, reason))
        }
        _ => None,
    }
}

/// A sentence on the subjects for which [`find_invalid_latency`] has a result.
pub(crate) fn describe_invalid_latencies(results: &CaseResults) -> Option<String> {
    let mut names_by_state = Vec::<(InvalidState, Vec<String>)>::new();
    for cell in &results.cells {
        let Some((state, _)) = find_invalid_latency(results, cell) else {
            continue;
        };
        match names_by_state.iter_mut().find(|(other, _)| *other == state) {
            Some((_, names)) => names.push(cell.subject.clone()),
            None => names_by_state.push((state, vec![cell.subject.clone()])),
        }
    }
    let clauses = names_by_state
        .into_iter()
        .map(|(state, names)| match state {
            InvalidState::Other => format!("for {}", format_list(names)),
            _ => format!("for {} ({state})", format_list(names)),
        });
    let clauses = format_list(clauses);
    (!clauses.is_empty())
        .then(|| format!("Latencies are invalid {clauses}; the other metrics are valid."))
}
