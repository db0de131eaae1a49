//! The scheduler's state for one case: its results so far, its sensitivity checks, and what its rounds
//! cost.

use std::collections::{HashMap, HashSet};

use runoff_results::{
    CaseResults, CellStatus, CheckedPair, PlannedCase, RunPlan, SensitivityCheck, Subject, Trial,
    TrialOutcome,
};

use super::Participant;
use super::stopping::has_stopped_as_invalid;

/// The state of one case during a run.
pub struct CaseState {
    /// The planned case, and the analysis of its trials so far.
    pub results: CaseResults,
    /// In the same order as `results.cells`.
    pub subjects: Vec<Subject>,
    /// The sensitivity checks whose subjects take part in the first rounds.
    pub checks: Vec<CheckState>,
    /// Whether this is the run's A/A test.
    pub is_aa_test: bool,
    /// The index of the next round.
    pub next_round: usize,
    /// The first attempt index of the next round. It is 0 unless that round is stored incompletely.
    pub next_attempt: usize,
    /// The round and attempt index of each stored attempt that repeated a round.
    pub repeated_attempts: HashSet<(usize, usize)>,
    /// When the latest round ended, in seconds of run time.
    pub last_round_end_seconds: f64,
    /// By the names of a participant's case and subject.
    costs: HashMap<(String, String), TrialCost>,
}

/// A sensitivity check, and the analysis of its trials so far.
pub struct CheckState {
    pub check: SensitivityCheck,
    results: CaseResults,
    /// The indices of the subjects whose comparison with the baseline needs no more rounds of this check.
    stopped_indices: HashSet<usize>,
}

/// The durations of one participant's successful trials.
#[derive(Default)]
struct TrialCost {
    total_seconds: f64,
    trial_count: u32,
}

impl CaseState {
    pub fn new(case: &PlannedCase, subjects: Vec<Subject>, plan: &RunPlan) -> Self {
        let checks = (plan.sensitivity_checks.iter())
            .filter(|check| check.original_case == case.name)
            .map(|check| CheckState {
                results: CaseResults::new(&check.case, plan),
                check: check.clone(),
                stopped_indices: HashSet::new(),
            });
        Self {
            results: CaseResults::new(case, plan),
            subjects,
            checks: checks.collect(),
            is_aa_test: false,
            next_round: 0,
            next_attempt: 0,
            repeated_attempts: HashSet::new(),
            last_round_end_seconds: 0.0,
            costs: HashMap::new(),
        }
    }

    /// The planned case.
    pub fn get_case(&self) -> &PlannedCase {
        &self.results.case
    }

    /// The indices of the subjects that support the case and have not failed.
    pub fn list_runnable_indices(&self) -> Vec<usize> {
        let indices = 0..self.subjects.len();
        (indices.filter(|&index| is_runnable(&self.results, index))).collect()
    }

    /// The subjects at `indices`, without their variants.
    pub fn list_subjects(&self, indices: &[usize]) -> Vec<Participant<'_>> {
        let create_participant =
            |&index: &usize| Participant::new(self.get_case(), &self.subjects[index]);
        indices.iter().map(create_participant).collect()
    }

    /// The variants of the subjects at `indices` that the sensitivity checks need in `round`. The first of
    /// `indices` stands for the baseline, whose variant is needed for as long as any other is.
    pub fn list_variants(&self, indices: &[usize], round: usize) -> Vec<Participant<'_>> {
        let mut variants = Vec::new();
        for state in &self.checks {
            let CheckState { check, results, .. } = state;
            let mut open_indices = indices.to_vec();
            open_indices
                .retain(|index| *index == indices[0] || !state.stopped_indices.contains(index));
            if round >= check.case.max_rounds || open_indices.len() < 2 {
                continue;
            }
            for index in open_indices {
                let subject = &check.subjects[index];
                // A variant that has missed a round cannot reach the check's only analysis.
                if check.changes_subject(&subject.name)
                    && is_runnable(results, index)
                    && results.cells[index].count_rounds() >= round
                {
                    variants.push(Participant {
                        case: &check.case,
                        subject,
                        is_variant: true,
                    });
                }
            }
        }
        variants
    }

    /// Stops each check of a subject whose rounds have ruled out a change in all its verdicts. Call it
    /// between rounds.
    pub fn stop_futile_checks(&mut self) {
        let mut indices = self.list_runnable_indices();
        indices.retain(|&index| !has_stopped_as_invalid(&self.results, index));
        let Some((&baseline_index, subject_indices)) = indices.split_first() else {
            return;
        };
        let controls = &self.results;
        for CheckState {
            check,
            results,
            stopped_indices,
        } in &mut self.checks
        {
            let get_variant =
                |index: usize| match check.changes_subject(&check.subjects[index].name) {
                    true => &results.cells[index],
                    false => &controls.cells[index],
                };
            let is_futile = |index: usize| {
                let pair = CheckedPair {
                    factor: check.factor,
                    controls: [index, baseline_index].map(|index| &controls.cells[index]),
                    variants: [index, baseline_index].map(get_variant),
                };
                !is_runnable(results, index)
                    || (controls.iter_verdict_metrics())
                        .all(|metric| controls.is_change_ruled_out(pair, metric))
            };
            for &index in subject_indices {
                if self.next_round < check.case.max_rounds
                    && !stopped_indices.contains(&index)
                    && is_futile(index)
                {
                    log::debug!(
                        "{} on {}: stopped after {} rounds",
                        check.case.name,
                        check.subjects[index].name,
                        self.next_round
                    );
                    stopped_indices.insert(index);
                }
            }
        }
    }

    /// The expected time that `participants` add to a round. It is 0 before their first round.
    pub fn estimate_seconds(&self, participants: &[Participant<'_>]) -> f64 {
        let keys = participants
            .iter()
            .map(|Participant { case, subject, .. }| (case.name.clone(), subject.name.clone()));
        keys.filter_map(|key| self.costs.get(&key))
            .map(|cost| cost.total_seconds / f64::from(cost.trial_count))
            .sum()
    }

    /// Records a trial of the case, or of one of its checks.
    pub fn add_trial(&mut self, trial: &Trial) {
        let check_results = self.checks.iter_mut().map(|state| &mut state.results);
        for results in check_results.chain([&mut self.results]) {
            if results.case.name == trial.case {
                results.add_trial(trial);
            }
        }
        if trial.attempt > 0 {
            self.repeated_attempts.insert((trial.round, trial.attempt));
        }
        if let TrialOutcome::Ok { .. } = trial.outcome {
            let key = (trial.case.clone(), trial.subject.clone());
            let cost = self.costs.entry(key).or_default();
            cost.total_seconds += trial.duration_seconds;
            cost.trial_count += 1;
            self.next_round = self.next_round.max(trial.round + 1);
            self.next_attempt = 0;
            self.last_round_end_seconds = trial.elapsed_seconds;
        }
    }
}

fn is_runnable(results: &CaseResults, index: usize) -> bool {
    let cell = &results.cells[index];
    // A cell that fails loses its rounds, so one that has rounds needs no further analysis.
    cell.count_rounds() > 0
        || !matches!(
            results.get_status(cell),
            CellStatus::Unsupported(_) | CellStatus::Failed(_)
        )
}
