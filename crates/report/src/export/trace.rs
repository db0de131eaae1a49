//! The timelines in Chrome's trace event format: a process for each timeline, and a thread for each
//! task. Perfetto can zoom into them, which the HTML report cannot.

use runoff_results::{Summary, TimelineSpan, TimelineState};
use serde_json::{Value, json};

use crate::model::provenance;

pub(super) fn render_trace(summary: &Summary) -> String {
    let mut events = Vec::new();
    // Perfetto requires thread ids to be unique across processes, and treats one that equals its
    // process id as the main thread. Both therefore come from one counter.
    let mut ids = 1_u32..;
    for timeline in &summary.timelines {
        let pid = ids.next().expect("the range is unbounded");
        let suffix = if timeline.truncated {
            " (truncated)"
        } else {
            ""
        };
        let name = format!("{} on {}{suffix}", timeline.case, timeline.subject);
        events.push(
            json!({ "ph": "M", "name": "process_name", "pid": pid, "args": { "name": name } }),
        );
        for (track, tid) in timeline.tracks.iter().zip(&mut ids) {
            let args = json!({ "name": track.name });
            events.push(
                json!({ "ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": args }),
            );
            events.extend(
                track
                    .spans
                    .iter()
                    .map(|span| build_span_event(span, pid, tid)),
            );
        }
    }
    let metadata = json!({
        "source": provenance::describe_run(summary),
        "standing": provenance::describe_citability(summary),
    });
    format!(
        "{}\n",
        json!({ "traceEvents": events, "displayTimeUnit": "ns", "otherData": metadata })
    )
}

fn build_span_event(
    &TimelineSpan {
        state,
        start_ns,
        end_ns,
    }: &TimelineSpan,
    pid: u32,
    tid: u32,
) -> Value {
    let (name, args) = match state {
        TimelineState::Running(thread) => ("running", json!({ "thread": thread })),
        TimelineState::Ready => ("ready", json!({})),
        TimelineState::Waiting => ("waiting", json!({})),
    };
    // Perfetto drops a span that overlaps the next, which rounding can cause, so each ends 1 ns early.
    let duration_ns = end_ns.saturating_sub(start_ns).saturating_sub(1);
    let start_us = start_ns as f64 / 1e3;
    let duration_us = duration_ns as f64 / 1e3;
    json!({
        "ph": "X", "name": name, "pid": pid, "tid": tid, "ts": start_us, "dur": duration_us, "args": args,
    })
}
