//! The results of instrumented trials: system call counts and task timelines. Instrumentation slows
//! the subject, so these trials are separate from the timed trials and get no statistics.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::MetricName;

/// The events per operation in one subject's counting trial of one case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventCounts {
    /// The case's name.
    pub case: String,
    /// The subject's name.
    #[serde(rename = "contestant")]
    pub subject: String,
    /// The counts, by metric name.
    pub metrics: BTreeMap<MetricName, f64>,
    /// The system calls per operation, by name.
    #[serde(rename = "calls")]
    pub syscalls: BTreeMap<String, f64>,
}

/// The tasks of one traced trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timeline {
    /// The case's name.
    pub case: String,
    /// The subject's name.
    #[serde(rename = "contestant")]
    pub subject: String,
    /// One track for each task, in creation order.
    pub tracks: Vec<TimelineTrack>,
    /// Whether tasks or spans were omitted to limit the size.
    pub truncated: bool,
}

/// The state history of one task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimelineTrack {
    /// The name that the job assigned to the task.
    pub name: String,
    /// The task's states in chronological order.
    pub spans: Vec<TimelineSpan>,
}

/// A period in which a task is in one state.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredSpan", into = "StoredSpan")]
pub struct TimelineSpan {
    /// The task's state.
    pub state: TimelineState,
    /// The start of the period, since the clock started.
    pub start_ns: u64,
    /// The end of the period, since the clock started.
    pub end_ns: u64,
}

/// A [`TimelineSpan`] in the run file: an array of its fields.
#[derive(Serialize, Deserialize)]
struct StoredSpan(TimelineState, u64, u64);

impl From<StoredSpan> for TimelineSpan {
    fn from(StoredSpan(state, start_ns, end_ns): StoredSpan) -> Self {
        Self {
            state,
            start_ns,
            end_ns,
        }
    }
}

impl From<TimelineSpan> for StoredSpan {
    fn from(span: TimelineSpan) -> Self {
        Self(span.state, span.start_ns, span.end_ns)
    }
}

/// The scheduling state of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimelineState {
    /// Being polled, on the thread with this index.
    Running(usize),
    /// Woken, or past its timer's deadline, but not yet polled.
    Ready,
    /// Suspended until it is woken.
    Waiting,
}
