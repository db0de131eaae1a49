//! A trial as a sequence of turns, so that a round can interleave the trials of all its subjects.

use anyhow::Result;
use runoff_results::TrialDesign;
use runoff_results::metric::is_latency;
use runoff_workload::Method;

use super::TrialProcess;
use super::batch_trial::{BatchTrial, LatencySampling};
use super::design::{create_long_slice_design, create_variant_design};
use super::interference::RepeatPolicy;
use super::launcher::{LaunchMode, Launcher};
use super::round::Round;
use super::server_trial::ServerTrial;
use super::single_sample::SingleSampleTrial;
use super::trial_metrics::TrialMetrics;
use crate::scheduler::Participant;

/// The number of rounds between two latency samples, in a case that judges no latency metric.
const LATENCY_ROUND_INTERVAL: usize = 3;

/// A part of a trial. Every trial of a round completes one phase before any starts the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    WarmUp,
    /// The slices from which the metrics are computed.
    Timed,
    /// Further slices that time each operation of a batch, which would slow the timed ones.
    Latency,
}

/// The state of one trial between its turns.
pub trait TurnTaker {
    /// The number of turns that the trial needs in `phase`, once the earlier phases are complete.
    fn count_turns(&self, phase: Phase) -> usize;

    /// Runs the turn at `index` of `phase`. The process is idle again when this returns.
    fn run_turn(&mut self, process: &mut TrialProcess, phase: Phase, index: usize) -> Result<()>;

    /// Computes the metrics after the last turn.
    fn into_metrics(self: Box<Self>, process: &mut TrialProcess) -> Result<TrialMetrics>;
}

/// Creates the trial of `participant` in `process`. A variant gets its own form of `design`.
pub fn create_turn_taker(
    round: &Round<'_>,
    launcher: &mut Launcher,
    process: &mut TrialProcess,
    participant: Participant<'_>,
    design: &TrialDesign,
) -> Result<Box<dyn TurnTaker>> {
    let Participant { case, subject, .. } = participant;
    let design = match subject.duration_multiplier {
        Some(multiplier) => create_long_slice_design(design, multiplier),
        None if participant.is_variant => create_variant_design(design),
        None => design.clone(),
    };
    let instance = process.instance.clone();
    let repeat_policy = (round.mode == LaunchMode::Timed).then(|| RepeatPolicy {
        probe: launcher.create_interference_probe(process, participant, round.participants),
        remaining_count: design.slice_count,
    });
    Ok(match &instance.plan.method {
        Method::Repeated {
            latency: has_latency,
            ..
        } => {
            let latency_sampling = if !has_latency || round.mode != LaunchMode::Timed {
                LatencySampling::None
            } else if case.iter_verdict_metrics().any(is_latency) {
                LatencySampling::Full
            } else if round.index.is_multiple_of(LATENCY_ROUND_INTERVAL) && !participant.is_variant
            {
                LatencySampling::Half
            } else {
                LatencySampling::None
            };
            let history = launcher.get_batch_history(participant, round.mode, design.slice_seconds);
            Box::new(BatchTrial::new(
                process,
                design,
                history,
                subject.extra_work,
                latency_sampling,
                // Steps of 10 ms say nothing about a slice of batches.
                repeat_policy.filter(|policy| policy.probe.monitor.has_precise_steal_clock()),
            )?)
        }
        Method::Served(traffic) => Box::new(ServerTrial::new(
            process,
            traffic,
            design,
            subject,
            round.index,
            repeat_policy,
        )?),
        Method::Once | Method::Held | Method::Startup | Method::Check { .. } => {
            Box::new(SingleSampleTrial::default())
        }
    })
}

/// The turn that a trial with `turn_count` turns takes in `rotation`, if any. Its turns are spread evenly
/// over all `rotation_count` rotations, so that it samples the same period as the other trials.
pub fn find_turn(rotation: usize, rotation_count: usize, turn_count: usize) -> Option<usize> {
    let count_taken =
        |rotation: usize| (rotation * turn_count + rotation_count / 2) / rotation_count;
    let index = count_taken(rotation);
    (count_taken(rotation + 1) > index).then_some(index)
}

#[cfg(test)]
mod tests {
    use super::find_turn;

    #[test]
    fn assigns_every_turn_once_and_in_order() {
        for rotation_count in 1..30 {
            for turn_count in 0..=rotation_count {
                let turns = (0..rotation_count)
                    .filter_map(|rotation| find_turn(rotation, rotation_count, turn_count));
                assert!(turns.eq(0..turn_count));
            }
        }
    }

    #[test]
    fn centers_few_turns_among_many_rotations() {
        let rotations = (0..12).filter(|&rotation| find_turn(rotation, 12, 2).is_some());
        assert!(rotations.eq([2, 8]));
    }
}
