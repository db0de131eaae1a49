//! Timelines and starvation metrics agree with what follows from the jobs' parameters.

use std::time::Duration;

use libtest_mimic::Trial;
use runoff_results::{Timeline, TimelineState};

use crate::fixtures::{run_one_round, run_runoff};
use crate::support::{
    CommandOutput, assert_contains, collect_tests, has_io_uring, list_available_runtimes,
    measure_with_retries,
};

/// The `unit` parameter of the kitchen scenario.
const UNIT_NS: u64 = 2_000_000;
/// The total duration of the three orders, which take 3, 8 and 16 units.
const ALL_ORDERS_NS: u64 = 27 * UNIT_NS;
/// The `duration` of the first attempt at a starvation case.
pub const STARVATION_DURATION: Duration = Duration::from_millis(250);

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        distinguishes_blocking_calls_from_sleeps,
        truncates_long_timeline,
        counts_starved_ticks_as_missed,
        glommio_latency_queue_prevents_starvation if has_io_uring,
        censors_value_of_starved_tasks,
        report_draws_neighbours_together,
    ]
}

/// The total nanoseconds that the tasks of `timeline` spent in states that match `predicate`.
fn sum_state_durations(timeline: &Timeline, predicate: fn(TimelineState) -> bool) -> u64 {
    let spans = timeline.tracks.iter().flat_map(|track| &track.spans);
    spans
        .filter(|span| predicate(span.state))
        .map(|span| span.end_ns - span.start_ns)
        .sum()
}

fn distinguishes_blocking_calls_from_sleeps() {
    let output =
        run_one_round("scenario/kitchen --set unit=2ms --set mode=sequential --set mode=blocking");
    let timelines = output.read_run().timelines;
    assert_eq!(timelines.len(), 2 * list_available_runtimes().len());
    for timeline in timelines {
        let names: Vec<_> = timeline.tracks.iter().map(|track| &track.name).collect();
        assert_eq!(names, ["order 1", "order 2", "order 3"]);
        for track in &timeline.tracks {
            for [span, next_span] in track.spans.array_windows() {
                assert_eq!(span.end_ns, next_span.start_ns, "{track:?}");
            }
        }
        let running_ns = sum_state_durations(&timeline, |state| {
            matches!(state, TimelineState::Running(_))
        });
        let waiting_ns = sum_state_durations(&timeline, |state| state == TimelineState::Waiting);
        let ready_ns = sum_state_durations(&timeline, |state| state == TimelineState::Ready);
        if timeline.case.contains("blocking") {
            assert!(running_ns >= ALL_ORDERS_NS, "{timeline:?}");
            assert_eq!(waiting_ns, 0);
            // At best the shortest order runs first. One order then waits 3 units, and the other 3 + 8.
            assert!(
                timeline.subject == "threads" || ready_ns >= 14 * UNIT_NS,
                "{timeline:?}"
            );
        } else {
            // A task is ready from its deadline, however late its timer fires.
            assert!((1..=ALL_ORDERS_NS).contains(&waiting_ns), "{timeline:?}");
        }
    }
}

fn truncates_long_timeline() {
    let output = run_one_round(
        "scenario/chess --set boards=40 --set moves=40 --set unit=1us --runtime smol",
    );
    let timeline = output.read_run().timelines.remove(0);
    let span_count: usize = timeline.tracks.iter().map(|track| track.spans.len()).sum();
    assert!(timeline.truncated && span_count <= 2000);
    assert_eq!(timeline.tracks.len(), 32);
}

/// Runs one round of `mixed/starvation` with `options`. The light tasks run until the neighbour starts,
/// which a busy machine can delay, so a bound on `missed` needs [`measure_with_retries`].
pub fn run_starvation(duration: Duration, options: &str) -> CommandOutput {
    run_one_round(&format!(
        "mixed/starvation --set duration={duration:?} --budget 1h {options}"
    ))
}

fn counts_starved_ticks_as_missed() {
    let options = "--set neighbour=blocks --set tasks=2 --runtime smol,threads";
    let (duration, output) = measure_with_retries(
        STARVATION_DURATION,
        |duration| (duration, run_starvation(duration, options)),
        |(_, output)| {
            output.read_metric("smol", "missed") > 0.9
                && output.read_metric("threads", "missed") < 0.9
        },
    );
    // The first missed tick waited for as long as all missed ticks together.
    let missed_ns = output.read_metric("smol", "missed") * duration.as_nanos() as f64;
    assert!(output.read_metric("smol", "max") >= missed_ns);
}

/// The latency target is long because with 100 µs, on a busy machine, glommio sometimes never wakes.
fn glommio_latency_queue_prevents_starvation() {
    let default_queue = "glommio:preempt_timer=10s";
    let latency_queue = "glommio:latency_queue=20ms:preempt_timer=10s";
    let options = format!("--set tasks=2 --runtime {default_queue},{latency_queue}");
    measure_with_retries(
        STARVATION_DURATION,
        |duration| run_starvation(duration, &options),
        |output| {
            output.read_metric(default_queue, "missed") > 0.9
                && output.read_metric(latency_queue, "missed") < 0.9
        },
    );
}

fn censors_value_of_starved_tasks() {
    let case = "mixed/starvation --set neighbour=blocks --set duration=20ms --runtime smol,tokio";
    let output = run_runoff(&format!("run {case} --quick --out out")).expect_exit_code(0);
    assert_eq!(output.read_column("bound"), ["at_least"; 2]);
    assert_eq!(output.read_column("verdict"), [""; 2]);
}

fn report_draws_neighbours_together() {
    let output = run_one_round(
        "mixed/starvation --set neighbour=blocks --set neighbour=spins --runtime smol",
    );
    let page = output.read_output_file("index.html");
    let (_, after_start) = page.split_once("class=\"stacked\"").unwrap();
    let section = after_start.split("</details>").next().unwrap();
    assert_contains(section, "neighbour blocks on smol");
    assert_contains(section, "neighbour spins on smol");
}
