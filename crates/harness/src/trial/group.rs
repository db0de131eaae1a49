//! Runs trials whose processes are alive together. They take turns, in an order that is shuffled for each
//! rotation.

use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};
use itertools::{Itertools, izip};
use log::debug;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use runoff_results::metric::{REPORTED_TIME, REUSED};
use runoff_results::{SubjectSource, TrialDesign};
use runoff_workload::{Method, Pace, Unsupported};

use super::TrialProcess;
use super::error::is_subject_error;
use super::launcher::Launcher;
use super::round::Round;
use super::trial_metrics::TrialMetrics;
use super::turns::{Phase, TurnTaker, create_turn_taker, find_turn};
use super::waiting_usage::WaitingUsage;
use crate::scheduler::Participant;

/// One participant's result.
pub struct MeasuredTrial {
    pub metrics: Result<TrialMetrics>,
    /// The time in which the round waited for this participant.
    pub duration: Duration,
    /// The part of `duration` that its turns took, without the start and the exit of its process.
    pub turn_duration: Duration,
    /// The number of threads that its process started after the set-up.
    pub added_thread_count: u64,
}

/// The results of the participants that ran together.
pub struct GroupResult {
    pub trials: Vec<MeasuredTrial>,
    /// The indices of the participants whose failure the others may have caused.
    pub suspect_indices: Vec<usize>,
    pub has_busy_subject: bool,
}

/// A trial that has not failed so far.
struct ActiveTrial {
    /// It is dropped before `process`.
    turns: Box<dyn TurnTaker>,
    process: TrialProcess,
}

/// One trial's state while its group runs.
struct Member {
    /// The index of its participant.
    index: usize,
    /// The index of the participant for which its process was started.
    owner_index: usize,
    trial: Result<ActiveTrial>,
    start_duration: Duration,
    turn_duration: Duration,
    /// `None` if its CPU time between turns is not watched.
    waiting_usage: Option<WaitingUsage>,
}

/// Some or all of the participants of a round.
pub struct Group<'a, 'r> {
    pub round: &'a Round<'a>,
    pub launcher: &'a mut Launcher<'r>,
    pub participants: &'a [Participant<'a>],
    pub design: &'a TrialDesign,
}

impl Group<'_, '_> {
    /// Runs a trial for each participant.
    pub fn run_trials(mut self) -> Result<GroupResult> {
        let instance = self.launcher.get_job_instance(self.participants[0].case)?;
        let pace = match &instance.plan.method {
            Method::Served(traffic) => Some(traffic.pace),
            _ => None,
        };
        let mut random = self.round.create_random_generator(self.launcher);
        let mut suspect_indices = Vec::new();
        let mut members = self.start_members(&mut random, &mut suspect_indices)?;
        run_phase(&mut members, Phase::WarmUp, &mut random)?;
        // A trial of one long batch has no time between two turns, so the whole phase is observed.
        let mark_boundary = |members: &mut [Member]| match pace {
            Some(_) => Ok(()),
            None => members.iter_mut().try_for_each(Member::record_empty_turn),
        };
        mark_boundary(&mut members)?;
        run_phase(&mut members, Phase::Timed, &mut random)?;
        mark_boundary(&mut members)?;
        run_phase(&mut members, Phase::Latency, &mut random)?;
        let has_fixed_rate = matches!(pace, Some(Pace::Rate(_)));
        let has_busy_subject = (members.iter()).any(|member| {
            member.is_busy_while_waiting(self.participants[member.index], has_fixed_rate)
        });

        let mut trials = Vec::new();
        let mut successors = self.finish_members(members, &mut trials)?;
        run_phase(&mut successors, Phase::Timed, &mut random)?;
        run_phase(&mut successors, Phase::Latency, &mut random)?;
        self.finish_members(successors, &mut trials)?;

        trials.sort_by_key(|(index, _)| *index);
        let trials = trials.into_iter().map(|(_, trial)| trial).collect_vec();
        let is_unsupported =
            |trial: &MeasuredTrial| trial.metrics.as_ref().is_err_and(Error::is::<Unsupported>);
        suspect_indices.extend(trials.iter().positions(is_unsupported));
        let suspect_indices = (suspect_indices.into_iter())
            .flat_map(|index| [Some(index), self.find_successor(index)])
            .flatten()
            .sorted()
            .dedup()
            .collect();
        Ok(GroupResult {
            trials,
            suspect_indices,
            has_busy_subject,
        })
    }

    /// The index of the participant that checks the sample length for the one at `index`. It differs only in
    /// its slice, so it takes over that participant's process, which saves a start and a warm-up.
    fn find_successor(&self, index: usize) -> Option<usize> {
        let Participant {
            subject,
            is_variant,
            ..
        } = self.participants[index];
        (self.participants.iter()).position(|other| {
            !is_variant
                && other.subject.name == subject.name
                && other.subject.duration_multiplier.is_some()
        })
    }

    /// Starts a process for each participant that is not a successor. Adds those whose process did not start
    /// to `failed_indices`.
    fn start_members(
        &mut self,
        random: &mut Xoshiro256PlusPlus,
        failed_indices: &mut Vec<usize>,
    ) -> Result<Vec<Member>> {
        let Round {
            mode,
            index: round_index,
            ..
        } = *self.round;
        let mut indices = (0..self.participants.len()).collect_vec();
        let successor_indices = (indices.iter())
            .filter_map(|&index| self.find_successor(index))
            .collect_vec();
        indices.retain(|index| !successor_indices.contains(index));
        indices.shuffle(random);
        let owners = indices
            .iter()
            .map(|&index| self.participants[index])
            .collect_vec();
        // A reused server has already started, so its failure is no start conflict.
        let reuses = (owners.iter())
            .map(|&owner| self.launcher.has_reusable_server(owner, mode, round_index))
            .collect_vec();
        let processes = self
            .launcher
            .start_group(&owners, self.design, mode, round_index)?;
        let mut members = Vec::new();
        for (index, is_reused, (process, duration)) in izip!(indices, reuses, processes) {
            failed_indices.extend((process.is_err() && !is_reused).then_some(index));
            let mut member = self.create_member(index, index, process);
            member.start_duration += duration;
            member.waiting_usage = (owners.len() > 1).then(WaitingUsage::default);
            members.push(member);
        }
        Ok(members)
    }

    fn create_member(
        &mut self,
        index: usize,
        owner_index: usize,
        process: Result<TrialProcess>,
    ) -> Member {
        let start_time = Instant::now();
        let participant = self.participants[index];
        let trial = process.and_then(|mut process| {
            let turns = create_turn_taker(
                self.round,
                self.launcher,
                &mut process,
                participant,
                self.design,
            )?;
            Ok(ActiveTrial { turns, process })
        });
        Member {
            index,
            owner_index,
            trial,
            start_duration: start_time.elapsed(),
            turn_duration: Duration::ZERO,
            waiting_usage: None,
        }
    }

    /// Adds the index and the result of each of `members` to `trials`, and returns their successors. Every
    /// other process has exited by then, or is paused for reuse.
    fn finish_members(
        &mut self,
        members: Vec<Member>,
        trials: &mut Vec<(usize, MeasuredTrial)>,
    ) -> Result<Vec<Member>> {
        let mut successors = Vec::new();
        let mut exiting_processes = Vec::new();
        for member in members {
            let participant = self.participants[member.index];
            let successor_index = self.find_successor(member.index);
            let start_time = Instant::now();
            let mut added_thread_count = 0;
            let mut passed_process = Err(anyhow!("the trial whose process it shares failed"));
            let metrics = member.trial.and_then(|ActiveTrial { turns, mut process }| {
                let mut metrics = turns.into_metrics(&mut process)?;
                match participant.subject.source {
                    SubjectSource::Program(_) => {
                        metrics.set_metric(REPORTED_TIME, process.reported_fraction)
                    }
                    SubjectSource::Server(_) => {
                        metrics.set_metric(REUSED, f64::from(process.is_reused))
                    }
                    SubjectSource::OwnBuild | SubjectSource::OtherBuild(_) => {}
                }
                added_thread_count = process.count_added_threads();
                if successor_index.is_some() {
                    passed_process = Ok(process);
                } else {
                    let owner = self.participants[member.owner_index];
                    let process = self.launcher.release_process(
                        owner,
                        process,
                        &metrics,
                        self.round.mode,
                        self.round.index,
                    )?;
                    exiting_processes.extend(process.map(|process| (trials.len(), process)));
                }
                Ok(metrics)
            });
            let trial = MeasuredTrial {
                metrics: self.launcher.classify_result(metrics, participant)?,
                duration: member.start_duration + member.turn_duration + start_time.elapsed(),
                turn_duration: member.turn_duration,
                added_thread_count,
            };
            trials.push((member.index, trial));
            successors.extend(
                successor_index
                    .map(|index| self.create_member(index, member.index, passed_process)),
            );
        }
        for (position, process) in exiting_processes {
            let start_time = Instant::now();
            drop(process);
            trials[position].1.duration += start_time.elapsed();
        }
        Ok(successors)
    }
}

/// Gives each of `members` all its turns of `phase`.
fn run_phase(members: &mut [Member], phase: Phase, random: &mut Xoshiro256PlusPlus) -> Result<()> {
    let count_turns =
        |member: &Member| (member.trial.as_ref()).map_or(0, |trial| trial.turns.count_turns(phase));
    let mut turn_counts = members.iter().map(count_turns).enumerate().collect_vec();
    let rotation_count = members.iter().map(count_turns).max().unwrap_or(0);
    for rotation in 0..rotation_count {
        turn_counts.shuffle(random);
        for &(position, turn_count) in &turn_counts {
            if let Some(turn) = find_turn(rotation, rotation_count, turn_count) {
                members[position].run_turn(phase, turn)?;
            }
        }
    }
    Ok(())
}

impl Member {
    /// Runs one turn, unless the trial has failed. The subject's own error ends only its trial.
    fn run_turn(&mut self, phase: Phase, index: usize) -> Result<()> {
        let Ok(ActiveTrial { turns, process }) = &mut self.trial else {
            return Ok(());
        };
        let start_time = Instant::now();
        let mut run_turn = |process: &mut TrialProcess| turns.run_turn(process, phase, index);
        let result = match &mut self.waiting_usage {
            Some(usage) if phase == Phase::Timed => usage.observe_turn(process, run_turn),
            _ => run_turn(process),
        };
        self.turn_duration += start_time.elapsed();
        match result {
            Err(error) if is_subject_error(&error) => {
                self.trial = Err(error);
                Ok(())
            }
            result => result,
        }
    }

    fn record_empty_turn(&mut self) -> Result<()> {
        match (&mut self.trial, &mut self.waiting_usage) {
            (Ok(trial), Some(usage)) => usage.observe_turn(&mut trial.process, |_| Ok(())),
            _ => Ok(()),
        }
    }

    fn is_busy_while_waiting(
        &self,
        Participant { case, subject, .. }: Participant<'_>,
        has_fixed_rate: bool,
    ) -> bool {
        (self.waiting_usage.as_ref())
            .filter(|usage| usage.is_excessive(has_fixed_rate))
            .inspect(|usage| debug!("{} on {}: used {usage}", case.name, subject.name))
            .is_some()
    }
}
