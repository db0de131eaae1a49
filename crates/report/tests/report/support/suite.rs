//! A synthetic suite with every kind of case and cell.

use runoff_results::{
    Censoring, InvalidState, ScenarioExpectation, Timeline, TimelineSpan, TimelineState,
    TimelineTrack, TrialOutcome, ValidRange, ValidityCheck, metric,
};

use super::synthetic_run::SyntheticRun;

pub const RUNTIMES: [&str; 8] = [
    "tokio",
    "tokio-local",
    "async-std",
    "smol",
    "glommio",
    "monoio",
    "compio",
    "threads",
];

/// The cost of each of [`RUNTIMES`] relative to the first, for cases with large differences.
const DISSIMILAR_COSTS: [f64; 8] = [1.0, 0.8, 1.12, 1.0, 0.35, 0.25, 0.4, 90.0];
/// The relative costs for cases with small differences.
const SIMILAR_COSTS: [f64; 8] = [1.0, 0.955, 1.2, 1.15, 0.9, 0.82, 1.01, 1.4];

const CHESS_COMPUTE_NS: u64 = 2_000_000;
const CHESS_WAIT_NS: u64 = 22_000_000;
const CHESS_MOVE_NS: u64 = CHESS_COMPUTE_NS + CHESS_WAIT_NS;

pub fn build_suite() -> SyntheticRun {
    let mut run = SyntheticRun::new(&RUNTIMES);
    let scale_costs = |costs: [f64; 8], scale: f64| costs.map(|cost| cost * scale);
    for (workers, speedup) in [(1, 1.0), (2, 1.9), (4, 3.3)] {
        run.add_case(
            &format!("cpu/matmul workers={workers}"),
            metric::TIME_PER_OP,
            &[9e4 / speedup; 8],
        );
        let spawn_times = scale_costs(DISSIMILAR_COSTS, 210.0).map(|time| {
            time / if time < 200.0 {
                speedup
            } else {
                speedup.sqrt()
            }
        });
        run.add_case_with_noise(
            &format!("task/spawn workers={workers}"),
            metric::TIME_PER_OP,
            &spawn_times,
            48,
            0.08,
        );
    }
    let unsupported_reason =
        "a task that wakes itself goes to the front of the queue, so it cannot yield";
    run.add_case(
        "task/spawn suspend=yes workers=1",
        metric::TIME_PER_OP,
        &scale_costs(SIMILAR_COSTS, 300.0),
    )
    .set_outcome(
        "monoio",
        TrialOutcome::Unsupported(unsupported_reason.into()),
    )
    .set_outcome("compio", TrialOutcome::Failed("wrong checksum".into()));
    run.add_case(
        "task/idle workers=1",
        metric::MEMORY_PER_OP,
        &[450.0, 440.0, 390.0, 260.0, 330.0, 280.0, 300.0, 9700.0],
    );
    run.add_case(
        "time/lateness workers=1",
        metric::P50,
        &[1e6, 1e6, 4e4, 3.8e4, 2e4, 1e6, 3e4],
    );
    run.add_case_with_noise(
        "net/echo workers=1",
        metric::THROUGHPUT,
        &SIMILAR_COSTS.map(|cost| 1.2e5 / cost),
        96,
        0.15,
    );
    for rate in [20_000, 50_000, 80_000, 110_000] {
        run.add_case(
            &format!("net/echo rate={rate} workers=1"),
            metric::CPU_PER_OP,
            &scale_costs(SIMILAR_COSTS, 8e3),
        );
    }
    let send_delay_check = ValidityCheck::new(
        metric::SEND_DELAY,
        ValidRange::from_max(1e5),
        InvalidState::Other,
        "the generator was late",
    );
    run.set_metric("monoio", metric::SEND_DELAY, 9e5)
        .get_last_case()
        .validity_checks
        .push(send_delay_check);
    run.add_case(
        "net/http objective=5ms workers=1",
        metric::CAPACITY,
        &[8e4, 8.1e4, 6e4, 7e4, 9e4, 1.2e5, 8e4, 0.0],
    )
    .set_metric("monoio", metric::CAPPED, 1.0);
    let starvation_latencies = [1e5, 4.17e7, 4.17e7, 5.27e5, 4.17e7, 4.17e7, 4.17e7, 5.27e5];
    run.add_case(
        "mixed/starvation neighbour=blocks workers=1",
        metric::P99,
        &starvation_latencies,
    )
    .get_last_case()
    .censoring_rules = Censoring::create_starvation_rules();
    for name in ["tokio-local", "async-std", "glommio", "monoio", "compio"] {
        run.set_metric(name, metric::MISSED, 0.5);
    }
    run.add_chess_scenario("sequential", 6, 2);
    run.add_chess_scenario("concurrent", 6, 2);
    run
}

impl SyntheticRun {
    /// Adds a scenario with a timeline for each subject.
    pub fn add_chess_scenario(&mut self, mode: &str, board_count: u64, move_count: u64) {
        let is_sequential = mode == "sequential";
        let board_offset_ns = if is_sequential {
            move_count * CHESS_MOVE_NS
        } else {
            CHESS_COMPUTE_NS
        };
        let build_track = |board_index: u64| {
            let first_move_ns = board_index * board_offset_ns;
            let mut spans = Vec::new();
            if !is_sequential {
                spans.push(TimelineSpan {
                    state: TimelineState::Ready,
                    start_ns: 0,
                    end_ns: first_move_ns,
                });
            }
            for move_index in 0..move_count {
                let start_ns = first_move_ns + move_index * CHESS_MOVE_NS;
                spans.push(TimelineSpan {
                    state: TimelineState::Running(0),
                    start_ns,
                    end_ns: start_ns + CHESS_COMPUTE_NS,
                });
                spans.push(TimelineSpan {
                    state: TimelineState::Waiting,
                    start_ns: start_ns + CHESS_COMPUTE_NS,
                    end_ns: start_ns + CHESS_MOVE_NS,
                });
            }
            TimelineTrack {
                name: format!("board {}", board_index + 1),
                spans,
            }
        };
        let ideal_ns = ((board_count - 1) * board_offset_ns + move_count * CHESS_MOVE_NS) as f64;
        let name = format!("scenario/chess mode={mode} workers=1");
        let true_values = vec![ideal_ns * 1.02; self.run.plan.subjects.len()];
        let case = self
            .add_case_with_noise(&name, metric::TIME_PER_OP, &true_values, 1, 0.01)
            .get_last_case();
        case.max_rounds = 1;
        case.operation = "exhibition".into();
        case.notes = vec![format!("The games are {mode}.")];
        case.scenario = Some(ScenarioExpectation {
            time_per_op_ns: ideal_ns,
            outcome: "Every game was played out.".into(),
        });
        for subject_name in case.subjects.clone() {
            let tracks = (0..board_count).map(build_track).collect();
            self.run.timelines.push(Timeline {
                case: name.clone(),
                subject: subject_name,
                tracks,
                truncated: false,
            });
        }
    }
}
