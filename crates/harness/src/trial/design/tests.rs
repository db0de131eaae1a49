use runoff_workload::{Primary, Protocol};

use super::*;

fn create_options(quick: bool) -> RunOptions {
    RunOptions {
        quick,
        ..RunOptions::default()
    }
}

fn create_batch_plan(shortest_ms: u64) -> Plan {
    Plan::repeated_for(Duration::from_millis(shortest_ms), false)
}

fn create_server_plan(duration_ms: u64, rate: f64) -> Plan {
    let traffic = Traffic {
        deadline: None,
        protocol: Protocol::Echo(16),
        pace: Pace::Rate(rate),
        connections: 1,
        hot: 0,
        idle: 0,
        duration: Duration::from_millis(duration_ms),
        objective: None,
    };
    Plan::new(Method::Served(traffic), Primary::P99)
}

fn create_rate_design(duration_ms: u64, rate: f64) -> TrialDesign {
    create_plan_design(
        &create_server_plan(duration_ms, rate),
        1,
        &create_options(false),
    )
}

fn create_stall(period_seconds: f64, duration_seconds: f64) -> RecurringStall {
    RecurringStall {
        subject: "a".into(),
        period_seconds,
        duration_seconds,
    }
}

#[track_caller]
fn assert_slices(
    design: &TrialDesign,
    slice_count: usize,
    slice_ms: f64,
    reason: Option<SequentialReason>,
) {
    assert_eq!(
        (design.slice_count, design.sequential_reason),
        (slice_count, reason),
        "{design:?}"
    );
    assert!(
        (design.slice_seconds * 1e3 - slice_ms).abs() < 1e-6,
        "{design:?}"
    );
}

#[test]
fn lengthens_batch_slices_for_job_minimum_workers_and_pool() {
    let options = create_options(false);
    let trial_ms = options.get_trial_time().as_secs_f64() * 1e3;
    let mut plan = create_batch_plan(0);
    assert_slices(
        &create_plan_design(&plan, 1, &options),
        10,
        trial_ms / 10.0,
        None,
    );
    assert_slices(&create_plan_design(&plan, 4, &options), 4, 10.0, None);
    assert_slices(
        &create_plan_design(&create_batch_plan(80), 1, &options),
        4,
        40.0,
        None,
    );
    plan.needs.pool = PoolCpus::Spare;
    assert_slices(&create_plan_design(&plan, 1, &options), 4, 20.0, None);
}

#[test]
fn scales_job_minimum_in_quick_run() {
    let design = create_plan_design(&create_batch_plan(80), 1, &create_options(true));
    assert_slices(&design, 4, 5.0, None);
}

#[test]
fn sizes_server_slices_by_duration_and_rate() {
    assert_slices(&create_rate_design(200, 10e3), 20, 10.0, None);
    assert_slices(&create_rate_design(20, 10e3), 4, 5.0, None);
    assert_slices(&create_rate_design(200, 200.0), 4, 50.0, None);
    assert_slices(
        &create_rate_design(1000, 10e3),
        1,
        1000.0,
        Some(SequentialReason::Requested),
    );
}

#[test]
fn adds_lead_in_to_slices_and_to_windows_with_deadline() {
    let compute_lead_in_ms = |duration_ms, deadline| {
        let Method::Served(traffic) = create_server_plan(duration_ms, 10e3).method else {
            unreachable!()
        };
        let traffic = Traffic {
            deadline,
            ..traffic
        };
        compute_lead_in(&create_server_design(&traffic, None), &traffic).as_millis()
    };
    assert_eq!(compute_lead_in_ms(200, None), 2);
    assert_eq!(compute_lead_in_ms(1000, None), 0);
    assert_eq!(
        compute_lead_in_ms(200, Some(Duration::from_millis(10))),
        200
    );
}

#[test]
fn lengthens_slices_for_latency_and_uses_one_window_for_backlog() {
    let mut design = create_rate_design(200, 10e3);
    let mut profile = LatencyProfile {
        median_seconds: 0.001,
        ..LatencyProfile::default()
    };
    assert!(!fit_latencies(&mut design, profile));
    profile.median_seconds = 0.005;
    assert!(fit_latencies(&mut design, profile));
    assert_slices(&design, 5, 40.0, None);
    profile.drain_seconds = 0.01;
    assert!(fit_latencies(&mut design, profile));
    assert_slices(&design, 1, 200.0, Some(SequentialReason::Backlog));
}

#[test]
fn includes_long_stall_in_one_window() {
    let mut design = create_rate_design(200, 10e3);
    fit_stall(&mut design, create_stall(0.6, 0.1));
    assert_slices(&design, 1, 730.0, Some(SequentialReason::RecurringStall));
    fit_stall(&mut design, create_stall(0.3, 0.01));
    assert_slices(&design, 1, 730.0, Some(SequentialReason::RecurringStall));
    assert_eq!(design.stall, Some(create_stall(0.6, 0.1)));
}

#[test]
fn keeps_interleaving_for_short_stall() {
    let mut design = create_rate_design(200, 10e3);
    assert_eq!(create_variant_design(&design).slice_count, 10);
    fit_stall(&mut design, create_stall(0.3, 0.005));
    assert_slices(&design, 16, 20.0, None);
    assert_eq!(create_variant_design(&design), design);
}

#[test]
fn joins_only_server_slices_in_sequential_design() {
    let reason = SequentialReason::Memory;
    let mut design = create_rate_design(200, 10e3);
    make_sequential(&mut design, &create_server_plan(200, 10e3), reason);
    assert_slices(&design, 1, 200.0, Some(reason));
    let mut design = divide_trial(0.02, 0.002);
    make_sequential(&mut design, &create_batch_plan(0), reason);
    assert_slices(&design, 10, 2.0, Some(reason));
}

#[test]
fn stops_lengthening_at_long_trial() {
    let mut design = divide_trial(0.02, 0.002);
    let steps = std::iter::from_fn(|| {
        lengthen_trials(&mut design).then(|| {
            [design.warm_up_seconds, design.slice_seconds].map(|seconds| (1e3 * seconds).round())
        })
    });
    let expected = [
        [20.0, 2.0],
        [40.0, 2.0],
        [40.0, 8.0],
        [160.0, 8.0],
        [160.0, 32.0],
    ];
    assert_eq!(steps.take(9).collect::<Vec<_>>(), expected);
    assert_slices(&design, 10, 32.0, None);
}
