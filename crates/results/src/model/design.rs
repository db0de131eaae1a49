//! How the trials of one case are run. The pilot chooses it from measurements, so it is a record of the
//! run file and not part of the stored plan.

use serde::{Deserialize, Serialize};

/// The lengths of a case's trials, and whether they are interleaved. All subjects share one design.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TrialDesign {
    /// How long a subject is timed before the next one's turn. 0 if the job determines that.
    pub slice_seconds: f64,
    /// The number of timed slices in a trial. A subject whose batch exceeds a slice runs fewer.
    pub slice_count: usize,
    /// How long a new process works before its first timed slice. For servers, only the additional time that
    /// an external server needs.
    pub warm_up_seconds: f64,
    /// Why the trials of a round run one after another. `None` if they are interleaved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequential_reason: Option<SequentialReason>,
    /// How long the pilot watched each server for stalls. `None` if it did not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observation: Option<StallObservation>,
    /// The recurring stall that the trials were lengthened to include.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stall: Option<RecurringStall>,
}

impl TrialDesign {
    /// The timed duration of one trial.
    pub fn compute_trial_seconds(&self) -> f64 {
        self.slice_seconds * self.slice_count as f64
    }
}

/// Why the subjects of a case do not take turns in slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SequentialReason {
    /// A trial is one sample, or a search, which cannot be divided.
    SingleSample,
    /// The requested duration or slice time is long enough to be meant as one continuous window.
    Requested,
    /// A server's queue or its latency is too long for a slice to reach a steady state.
    Backlog,
    /// A server stalls periodically, and only a continuous window weights a stall correctly.
    RecurringStall,
    /// The subjects do not fit in memory together.
    Memory,
    /// The disk has no space for a copy of the written files for each subject.
    DiskSpace,
    /// A subject, or its mock backend, uses CPU time while it waits for its turn.
    BusyWhileWaiting,
    /// A subject cannot start while another is running.
    StartConflict,
}

/// The part of a server's life that the pilot watched. A stall with a longer period may be missed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StallObservation {
    /// The time from the first to the last request of each server.
    pub age_seconds: f64,
    /// The part of `age_seconds` in which a server was under load. It is shorter if servers took turns.
    pub load_seconds: f64,
}

/// A stall that the pilot saw repeatedly in one process of a subject.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecurringStall {
    /// The subject's name.
    pub subject: String,
    /// The time from one stall to the next.
    pub period_seconds: f64,
    /// The longest latency that one stall caused.
    pub duration_seconds: f64,
}
