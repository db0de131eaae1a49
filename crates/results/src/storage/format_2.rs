//! Migrates the fields of a case that formats 1 and 2 stored as text or as a flag, and that format 3
//! stores as enums. Several record types contain cases, so the migration is part of deserialization.
//! A run in these formats also keeps the interim analyses that it was made with.

use serde::Deserialize;

use crate::metric::MISSED;
use crate::statistics::{InterimAnalysis, plan_interim_analyses};
use crate::{
    CheckScope, InvalidState, JobCategory, MetricName, PlannedCase, Precondition, UnsupportedKind,
    UnsupportedReason, ValidityCheck,
};

/// A [`ValidityCheck`] in any format.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct StoredValidityCheck {
    metric: MetricName,
    #[serde(rename = "at_least")]
    min_value: Option<f64>,
    #[serde(rename = "at_most")]
    max_value: Option<f64>,
    /// `None` in formats 1 and 2, where the state is a prefix of `reason`.
    state: Option<InvalidState>,
    reason: String,
    #[serde(rename = "only_if")]
    precondition: Option<Precondition>,
    #[serde(rename = "needs_certainty")]
    uses_interval: bool,
    scope: CheckScope,
}

const STATES_BY_PREFIX: [(&str, InvalidState); 3] = [
    ("overloaded: ", InvalidState::Overloaded),
    ("generator-limited: ", InvalidState::GeneratorLimited),
    ("not steady: ", InvalidState::NotSteady),
];

impl From<StoredValidityCheck> for ValidityCheck {
    fn from(stored: StoredValidityCheck) -> Self {
        let reason = stored.reason.as_str();
        let (state, reason) = match stored.state {
            Some(state) => (state, reason),
            None if stored.metric == MISSED => (InvalidState::Overloaded, reason),
            None => STATES_BY_PREFIX
                .into_iter()
                .find_map(|(prefix, state)| Some((state, reason.strip_prefix(prefix)?)))
                .unwrap_or((InvalidState::Other, reason)),
        };
        Self {
            state,
            reason: reason.into(),
            metric: stored.metric,
            min_value: stored.min_value,
            max_value: stored.max_value,
            precondition: stored.precondition,
            uses_interval: stored.uses_interval,
            scope: stored.scope,
        }
    }
}

/// An [`UnsupportedReason`] in any format.
#[derive(Deserialize)]
pub(crate) struct StoredUnsupportedReason {
    reason: String,
    kind: Option<UnsupportedKind>,
    /// Format 2 stores this flag instead of `kind`.
    #[serde(default)]
    inherent: bool,
}

impl From<StoredUnsupportedReason> for UnsupportedReason {
    fn from(stored: StoredUnsupportedReason) -> Self {
        let kind = stored.kind.unwrap_or(match stored.inherent {
            true => UnsupportedKind::Inherent,
            false => UnsupportedKind::Environment,
        });
        let reason = stored.reason;
        Self { reason, kind }
    }
}

/// The category that the name `job` implies, for formats 1 and 2, which store no category.
pub fn infer_category(job: &str) -> Option<JobCategory> {
    const CATEGORIES_BY_PREFIX: [(&str, JobCategory); 11] = [
        ("web/", JobCategory::HttpStack),
        ("net/http", JobCategory::HttpServer),
        ("mixed/service", JobCategory::HttpServer),
        ("mixed/starvation", JobCategory::TailLatency),
        ("cpu/", JobCategory::Cpu),
        ("mixed/log", JobCategory::StorageServer),
        ("fs/", JobCategory::Files),
        ("task/", JobCategory::Tasks),
        ("time/", JobCategory::Timers),
        ("sync/", JobCategory::Messaging),
        ("net/", JobCategory::Sockets),
    ];
    CATEGORIES_BY_PREFIX
        .into_iter()
        .find_map(|(prefix, category)| job.starts_with(prefix).then_some(category))
}

/// The round counts of the interim analyses in format 2.
const ROUND_COUNTS: [usize; 7] = [12, 18, 24, 32, 48, 64, 96];
/// The family-wise error rate over all pairs of subjects in one case.
const FAMILY_WISE_ALPHA: f64 = 0.05;
const MAX_PAIR_ALPHA: f64 = 0.01;

/// The error rate of one pair in formats 1 and 2, with the Bonferroni correction for all pairs of
/// `subject_count` subjects.
pub(crate) fn compute_pair_alpha(subject_count: usize) -> f64 {
    let pair_count = (subject_count * subject_count.saturating_sub(1) / 2).max(1);
    (FAMILY_WISE_ALPHA / pair_count as f64).min(MAX_PAIR_ALPHA)
}

/// The interim analyses of `case` in a format 2 run.
pub(crate) fn plan_analyses(case: &PlannedCase) -> Vec<InterimAnalysis> {
    let analysis_count = ROUND_COUNTS.partition_point(|&count| count <= case.max_rounds);
    let alpha = compute_pair_alpha(case.subjects.len());
    plan_interim_analyses(&ROUND_COUNTS[..analysis_count], alpha)
}

/// The round count of the first analysis that had an interval for `subject_count` subjects.
pub(crate) fn compute_min_round_count(subject_count: usize) -> usize {
    let analyses = plan_interim_analyses(&ROUND_COUNTS, compute_pair_alpha(subject_count));
    let first_with_interval = analyses
        .iter()
        .find(|analysis| analysis.trim_count.is_some());
    first_with_interval
        .unwrap_or(&analyses[analyses.len() - 1])
        .round_count
}
