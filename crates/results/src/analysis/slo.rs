//! Evaluates a case's latency objective. Each cell is evaluated independently of the other subjects.

use strum::Display;

use crate::statistics::find_latest_analysis;
use crate::{CaseResults, Cell, CellStatus, InvalidState};

/// Whether a cell meets the [`LatencySlo`](crate::LatencySlo) of its case.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
#[strum(serialize_all = "lowercase")]
pub enum SloStatus {
    /// The percentile's whole interval is at or below the limit.
    Met,
    /// The whole interval is above the limit, or the server was overloaded.
    #[strum(to_string = "not met")]
    NotMet,
    /// The interval contains the limit, or there is no valid interval.
    Undecided,
}

impl CaseResults {
    /// Whether `cell` meets the objective. `None` if the case has none, or `cell` has no rounds.
    pub fn evaluate_slo(&self, cell: &Cell) -> Option<SloStatus> {
        let slo = self.case.slo.as_ref().filter(|_| cell.count_rounds() > 0)?;
        let status = self.get_metric_status(cell, slo.metric);
        if status.get_invalid_state() == Some(InvalidState::Overloaded) {
            return Some(SloStatus::NotMet);
        }
        let analysis = find_latest_analysis(&self.interim_analyses, cell.count_rounds());
        let rounds = cell.list_rounds_with_latencies(slo.metric);
        let estimate = cell.estimate_pooled_percentile(
            slo.metric,
            rounds.get(..analysis.round_count)?,
            analysis.compute_nominal_alpha(),
        );
        let is_valid = status == CellStatus::Ok && !self.has_failed_aa_test;
        let interval = estimate.and_then(|estimate| estimate.interval);
        Some(match interval.filter(|_| is_valid) {
            Some(interval) if interval.high <= slo.max_latency_ns => SloStatus::Met,
            Some(interval) if interval.low > slo.max_latency_ns => SloStatus::NotMet,
            _ => SloStatus::Undecided,
        })
    }
}
