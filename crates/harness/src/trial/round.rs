//! Runs the trials of one round: together if they can coexist, so that every subject meets the same states of
//! the machine, and otherwise one after another. The design then records why.

use anyhow::Result;
use itertools::Itertools;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use runoff_results::{SequentialReason, TrialDesign};
use runoff_workload::mix;

use super::design::make_sequential;
use super::group::{Group, GroupResult, MeasuredTrial};
use super::launcher::{LaunchMode, Launcher};
use crate::scheduler::Participant;

/// One execution of a round.
pub struct Round<'a> {
    pub participants: &'a [Participant<'a>],
    pub index: usize,
    pub mode: LaunchMode,
}

impl GroupResult {
    /// Returns `later_trials`, which repeat these trials. A subject that failed here keeps its error, unless
    /// the others may have caused it, so that a repeat cannot hide an intermittent failure.
    fn apply_failures(self, mut later_trials: Vec<MeasuredTrial>) -> Vec<MeasuredTrial> {
        for (index, trial) in self.trials.into_iter().enumerate() {
            if trial.metrics.is_err() && !self.suspect_indices.contains(&index) {
                later_trials[index] = trial;
            }
        }
        later_trials
    }
}

impl Round<'_> {
    /// Returns each participant's result. Fails only with an infrastructure error or an interrupt.
    pub fn run_trials(
        &self,
        launcher: &mut Launcher,
        design: &mut TrialDesign,
    ) -> Result<Vec<MeasuredTrial>> {
        let instance = launcher.get_job_instance(self.participants[0].case)?;
        if design.sequential_reason.is_some() || self.participants.len() == 1 {
            return self.run_sequentially(launcher, design, Vec::new());
        }
        if let Some(reason) = launcher.find_resource_shortage(self.participants)? {
            make_sequential(design, &instance.plan, reason);
            return self.run_sequentially(launcher, design, Vec::new());
        }
        let mut result = self.run_group(launcher, self.participants, design)?;
        // One busy period may be the kernel's work, so the round is repeated before the design changes.
        if result.has_busy_subject {
            let mut repeat = self.run_group(launcher, self.participants, design)?;
            repeat.trials = result.apply_failures(repeat.trials);
            result = repeat;
        }
        if result.has_busy_subject {
            make_sequential(design, &instance.plan, SequentialReason::BusyWhileWaiting);
            let trials = self.run_sequentially(launcher, design, Vec::new())?;
            return Ok(result.apply_failures(trials));
        }
        let mut sequential_design = design.clone();
        make_sequential(
            &mut sequential_design,
            &instance.plan,
            SequentialReason::StartConflict,
        );
        let suspect_trials =
            self.run_each_alone(launcher, &sequential_design, &result.suspect_indices)?;
        if suspect_trials
            .iter()
            .all(|(_, trial)| trial.metrics.is_err())
        {
            for (index, trial) in suspect_trials {
                result.trials[index] = trial;
            }
            return Ok(result.trials);
        }
        let trials = self.run_sequentially(launcher, &sequential_design, suspect_trials)?;
        *design = sequential_design;
        Ok(result.apply_failures(trials))
    }

    /// Runs the participants that have no entry in `finished_trials` one after another, in shuffled order.
    /// Returns the trials of all participants.
    fn run_sequentially(
        &self,
        launcher: &mut Launcher,
        design: &TrialDesign,
        mut finished_trials: Vec<(usize, MeasuredTrial)>,
    ) -> Result<Vec<MeasuredTrial>> {
        let mut order = (0..self.participants.len()).collect_vec();
        order.shuffle(&mut self.create_random_generator(launcher));
        order.retain(|index| finished_trials.iter().all(|(other, _)| other != index));
        finished_trials.extend(self.run_each_alone(launcher, design, &order)?);
        finished_trials.sort_by_key(|(index, _)| *index);
        Ok(finished_trials
            .into_iter()
            .map(|(_, trial)| trial)
            .collect())
    }

    /// Runs the participants at `indices` one after another, and returns each index with its trial.
    fn run_each_alone(
        &self,
        launcher: &mut Launcher,
        design: &TrialDesign,
        indices: &[usize],
    ) -> Result<Vec<(usize, MeasuredTrial)>> {
        let mut trials = Vec::new();
        for &index in indices {
            let result = self.run_group(launcher, &self.participants[index..=index], design)?;
            trials.extend(result.trials.into_iter().map(|trial| (index, trial)));
        }
        Ok(trials)
    }

    fn run_group(
        &self,
        launcher: &mut Launcher,
        participants: &[Participant<'_>],
        design: &TrialDesign,
    ) -> Result<GroupResult> {
        Group {
            round: self,
            launcher,
            participants,
            design,
        }
        .run_trials()
    }

    /// The generator of this round's order, which the run's seed determines.
    pub fn create_random_generator(&self, launcher: &Launcher) -> Xoshiro256PlusPlus {
        let name_bytes = self.participants[0].case.name.bytes();
        let seed = name_bytes.fold(launcher.options.get_seed(), |seed, byte| {
            mix(seed) ^ u64::from(byte)
        });
        Xoshiro256PlusPlus::seed_from_u64(mix(seed) ^ self.index as u64)
    }
}
