//! The scheduler's interface to a machine: a clock, and the execution of rounds. Tests implement it
//! with a simulated clock, so that a whole run takes milliseconds.

use anyhow::{Error, Result};
use runoff_results::{EventCounts, PlannedCase, Subject, Timeline, TrialDesign, TrialOutcome};

use crate::CpuReservation;

/// A subject that takes part in a round.
#[derive(Clone, Copy)]
pub struct Participant<'a> {
    /// The case under which its trials are stored: the planned case, or a copy of it for a sensitivity
    /// check or for tuning. All participants of a round run the same workload.
    pub case: &'a PlannedCase,
    /// The subject.
    pub subject: &'a Subject,
    /// Whether it is a variant for a sensitivity check or for tuning, which needs less precision.
    pub is_variant: bool,
}

impl<'a> Participant<'a> {
    /// Creates a participant that is not a variant.
    pub fn new(case: &'a PlannedCase, subject: &'a Subject) -> Self {
        Self {
            case,
            subject,
            is_variant: false,
        }
    }
}

/// What a pilot found.
pub struct PilotResult {
    /// The design for the participants that did not fail.
    pub design: TrialDesign,
    /// The index and the error of each participant that failed.
    pub failures: Vec<(usize, Error)>,
}

/// One participant's result in a round.
pub struct TrialResult {
    /// The trial's values, or the subject's error.
    pub outcome: Result<TrialOutcome>,
    /// The participant's part of the round's duration.
    pub duration_seconds: f64,
}

/// Provides a clock and runs trials.
///
/// A method that takes several participants fails only with an infrastructure error or an interrupt. In
/// the other methods, any other error is attributed to the subject.
pub trait Runner {
    /// The seconds since an arbitrary origin, excluding pauses.
    fn get_time_seconds(&self) -> f64;

    /// The number of times that the process has been paused.
    fn count_pauses(&self) -> u64;

    /// Blocks for `seconds`.
    fn sleep(&mut self, seconds: f64) -> Result<()>;

    /// Blocks until no other run uses the CPUs of `case`. While blocked, calls `on_wait` with a
    /// message that identifies the other run.
    fn reserve_cpus(
        &mut self,
        case: &PlannedCase,
        on_wait: &mut dyn FnMut(&str),
    ) -> Result<CpuReservation>;

    /// Makes any trial fail with an out-of-time error once the clock reaches `deadline_seconds`.
    fn set_deadline(&mut self, deadline_seconds: f64);

    /// Chooses the warm-up and the sample length for one or more `participants`.
    fn run_pilot(&mut self, participants: &[Participant<'_>]) -> Result<PilotResult>;

    /// Runs one trial for each of one or more `participants`, and returns their results in the same
    /// order. Changes `design` if the participants turn out to be unable to run together.
    fn run_round(
        &mut self,
        participants: &[Participant<'_>],
        design: &mut TrialDesign,
        round: usize,
    ) -> Result<Vec<TrialResult>>;

    /// Runs an extra trial that counts system calls and allocations. Returns `None` if they cannot
    /// be counted. After a failure the cell has no counts, but remains valid.
    fn run_counting_trial(
        &mut self,
        participant: Participant<'_>,
        design: &TrialDesign,
    ) -> Result<Option<EventCounts>>;

    /// Runs an extra trial that records a timeline. Returns `None` unless both the job and the subject
    /// support tracing.
    fn run_traced_trial(&mut self, participant: Participant<'_>) -> Result<Option<Timeline>>;
}
