//! Failed requests and response sizes: how they are pooled, and which verdicts they suppress.

mod support;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use runoff_results::metric::{MISSED, RESPONSE_SIZE, TIME_PER_OP};
use runoff_results::{
    CaseResults, Gate, GateOutcome, InvalidState, Metric, MetricDirection, MetricUnit, PlannedCase,
    Run, Summary, TrialOutcome, UnequalWork, ValidRange, ValidityCheck, Verdict,
};

/// One trial of a server.
#[derive(Clone, Copy)]
struct ServerTrial {
    time_ns: f64,
    request_count: u64,
    failed_count: u64,
    response_bytes: f64,
}

const HEALTHY: ServerTrial = ServerTrial {
    time_ns: 100.0,
    request_count: 1000,
    failed_count: 0,
    response_bytes: 11.0,
};

/// Twice as fast as [`HEALTHY`], with `failed_count` failed requests.
fn make_fast_trial(failed_count: u64) -> ServerTrial {
    ServerTrial {
        time_ns: 50.0,
        failed_count,
        ..HEALTHY
    }
}

/// Summarizes `round_count` rounds. `get_trials` maps a round to its `[baseline, subject]` trials.
fn summarize_rounds(
    round_count: usize,
    mut get_trials: impl FnMut(usize) -> [ServerTrial; 2],
) -> Summary {
    let mut plan = support::make_plan();
    plan.metrics.extend([
        Metric::new(
            MISSED,
            MetricUnit::Fraction,
            MetricDirection::Lower,
            "failed",
        ),
        Metric::new(
            RESPONSE_SIZE,
            MetricUnit::Bytes,
            MetricDirection::Averaged,
            "size",
        ),
    ]);
    plan.cases = vec![PlannedCase {
        memory_item: Some("connection".into()),
        validity_checks: vec![ValidityCheck::new(
            MISSED,
            ValidRange::from_max(0.01),
            InvalidState::Overloaded,
            "{} failed",
        )],
        ..support::make_case()
    }];
    let mut trials = Vec::new();
    for round in 0..round_count {
        for (name, server) in ["a", "b"].into_iter().zip(get_trials(round)) {
            let mut trial = support::make_trial(name, round, server.time_ns);
            if let TrialOutcome::Ok {
                operation_count,
                metrics,
                ..
            } = &mut trial.outcome
            {
                *operation_count = server.request_count - server.failed_count;
                let failed_fraction = server.failed_count as f64 / server.request_count as f64;
                metrics.insert(MISSED, failed_fraction);
                metrics.insert(RESPONSE_SIZE, server.response_bytes);
            }
            trials.push(trial);
        }
    }
    Summary::from_run(&Run {
        plan,
        trials,
        ..Run::default()
    })
}

/// The subject's verdict against the baseline, and the baseline's against the subject.
fn get_verdicts(summary: &Summary) -> [Option<Verdict>; 2] {
    let results = &summary.cases[0];
    let metric = results.find_metric(TIME_PER_OP).unwrap();
    [(1, 0), (0, 1)].map(|(subject, baseline)| {
        let comparison =
            results.compare_cells(&results.cells[subject], &results.cells[baseline], metric);
        comparison.unwrap().verdict
    })
}

fn get_failure_verdict(results: &CaseResults) -> Option<Verdict> {
    let unequal_work = results.find_unequal_work(
        &results.cells[1],
        &results.cells[0],
        results.case.primary_metric,
    );
    unequal_work.and_then(UnequalWork::get_failure_verdict)
}

fn run_gate(original: &Summary, confirmation: &Summary) -> GateOutcome {
    let mut gate = Gate::from_summary(original);
    if gate.plan_confirmation(original).is_some() {
        gate.apply_confirmation(&Gate::from_summary(confirmation));
    }
    gate.get_outcome()
}

#[test]
fn pools_failed_fraction_over_all_requests() {
    let summary = summarize_rounds(12, |round| match round % 4 {
        0 => [
            HEALTHY,
            ServerTrial {
                request_count: 2000,
                ..make_fast_trial(1500)
            },
        ],
        _ => [HEALTHY, make_fast_trial(0)],
    });
    let results = &summary.cases[0];
    let subject = &results.cells[1];
    assert_eq!(subject.get_value(MISSED), Some(4500.0 / 15_000.0));
    assert_eq!(
        results.get_status(subject).get_reason(),
        Some("overloaded: 30.0% failed")
    );
    assert_eq!(run_gate(&summary, &summary), GateOutcome::Regressed);
}

#[test]
fn suppresses_better_verdict_and_fails_gate_on_excess_failures() {
    let summary = summarize_rounds(12, |_| [HEALTHY, make_fast_trial(8)]);
    assert_eq!(get_verdicts(&summary), [None, None]);
    assert_eq!(get_failure_verdict(&summary.cases[0]), Some(Verdict::Worse));
    assert_eq!(run_gate(&summary, &summary), GateOutcome::Regressed);
}

#[test]
fn permits_worse_verdict_but_no_tie_on_excess_failures() {
    let get_verdicts_at = |time_ns| {
        get_verdicts(&summarize_rounds(12, |_| {
            [
                HEALTHY,
                ServerTrial {
                    time_ns,
                    ..make_fast_trial(8)
                },
            ]
        }))
    };
    assert_eq!(
        get_verdicts_at(200.0),
        [Some(Verdict::Worse), Some(Verdict::Better)]
    );
    assert_eq!(get_verdicts_at(100.0), [None, None]);
}

#[test]
fn fails_gate_if_cell_stops_early_for_failures() {
    let summary = summarize_rounds(4, |_| [HEALTHY, make_fast_trial(30)]);
    assert_eq!(run_gate(&summary, &summary), GateOutcome::Regressed);
}

#[test]
fn reports_no_regression_if_subject_fixes_failures() {
    let run_with_time = |time_ns| {
        let summary = summarize_rounds(12, |_| {
            [make_fast_trial(8), ServerTrial { time_ns, ..HEALTHY }]
        });
        assert_eq!(
            get_failure_verdict(&summary.cases[0]),
            Some(Verdict::Better)
        );
        run_gate(&summary, &summary)
    };
    assert_eq!(run_with_time(50.0), GateOutcome::Passed);
    assert_eq!(run_with_time(100.0), GateOutcome::Undecided);
}

#[test]
fn ignores_insignificant_failure_differences() {
    let rare = summarize_rounds(12, |round| [HEALTHY, make_fast_trial((round < 3).into())]);
    let equal = summarize_rounds(12, |_| {
        [
            ServerTrial {
                failed_count: 7,
                ..HEALTHY
            },
            make_fast_trial(8),
        ]
    });
    for summary in [rare, equal] {
        assert_eq!(
            get_verdicts(&summary),
            [Some(Verdict::Better), Some(Verdict::Worse)]
        );
        assert_eq!(run_gate(&summary, &summary), GateOutcome::Passed);
    }
}

#[test]
fn suppresses_verdict_after_failure_burst_and_passes_on_confirmation() {
    let burst = summarize_rounds(12, |round| {
        [HEALTHY, make_fast_trial(if round == 5 { 64 } else { 0 })]
    });
    assert_eq!(get_verdicts(&burst), [None, None]);
    assert_eq!(
        get_failure_verdict(&burst.cases[0]),
        Some(Verdict::Inconclusive)
    );
    let healthy = summarize_rounds(12, |_| [HEALTHY; 2]);
    assert_eq!(run_gate(&burst, &healthy), GateOutcome::Passed);
    assert_eq!(run_gate(&burst, &burst), GateOutcome::Undecided);
}

#[test]
fn limits_false_positives_for_identical_servers_with_failure_bursts() {
    const RUN_COUNT: usize = 1000;
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for burst_probability in [0.1, 0.5, 1.0] {
        let mut simulate_run = || {
            summarize_rounds(12, |_| {
                [(); 2].map(|()| ServerTrial {
                    failed_count: random.random_range(1..200)
                        * u64::from(random.random_bool(burst_probability)),
                    request_count: 100_000,
                    ..HEALTHY
                })
            })
        };
        let mut verdict_count = 0;
        let mut regression_count = 0;
        for _ in 0..RUN_COUNT {
            let original = simulate_run();
            let confirmation = simulate_run();
            let verdict = get_failure_verdict(&original.cases[0]);
            verdict_count += usize::from(matches!(verdict, Some(Verdict::Better | Verdict::Worse)));
            regression_count +=
                usize::from(run_gate(&original, &confirmation) == GateOutcome::Regressed);
        }
        assert!(
            verdict_count.max(regression_count) <= RUN_COUNT / 100,
            "{verdict_count} verdicts and {regression_count} gate regressions at burst probability {burst_probability}"
        );
    }
}

#[test]
fn suppresses_verdict_between_empty_and_non_empty_bodies() {
    let summarize_sizes = |baseline_bytes, subject_bytes| {
        summarize_rounds(12, |_| {
            [
                ServerTrial {
                    response_bytes: baseline_bytes,
                    ..HEALTHY
                },
                ServerTrial {
                    response_bytes: subject_bytes,
                    ..make_fast_trial(0)
                },
            ]
        })
    };
    for summary in [summarize_sizes(11.0, 0.0), summarize_sizes(0.0, 11.0)] {
        assert_eq!(get_verdicts(&summary), [None, None]);
        assert_eq!(run_gate(&summary, &summary), GateOutcome::NotCompared);
    }
    for summary in [summarize_sizes(0.0, 0.0), summarize_sizes(400.0, 11.0)] {
        assert_eq!(get_verdicts(&summary)[0], Some(Verdict::Better));
    }
}

#[test]
fn leaves_failure_gate_undecided_for_unmeasured_servers() {
    for (round_count, expected) in [(0, GateOutcome::Undecided), (12, GateOutcome::Passed)] {
        let mut summary = summarize_rounds(round_count, |_| [HEALTHY; 2]);
        summary.plan.options.metric = vec![MISSED.to_string()];
        assert_eq!(run_gate(&summary, &summary), expected);
    }
}
