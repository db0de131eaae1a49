//! Converts a task's timeline from the protocol's type to the run file's.

use runoff_protocol::{TaskSpan, TaskState, TaskTrace};
use runoff_results::{TimelineSpan, TimelineState, TimelineTrack};

pub fn convert_trace(trace: TaskTrace) -> TimelineTrack {
    let convert_span = |TaskSpan(state, start_ns, end_ns)| {
        let state = match state {
            TaskState::Running(thread_index) => TimelineState::Running(thread_index),
            TaskState::Ready => TimelineState::Ready,
            TaskState::Waiting => TimelineState::Waiting,
        };
        TimelineSpan {
            state,
            start_ns,
            end_ns,
        }
    };
    TimelineTrack {
        name: trace.name,
        spans: trace.spans.into_iter().map(convert_span).collect(),
    }
}
