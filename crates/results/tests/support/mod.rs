//! Fixtures: a plan with one case and the subjects `a` and `b`, and trials of that case.

use runoff_results::{
    BuildInfo, FORMAT, Metric, MetricDirection, MetricUnit, PlannedCase, RunPlan, Subject, Trial,
    TrialOutcome, metric,
};

pub fn make_case() -> PlannedCase {
    PlannedCase {
        name: "job workers=1".into(),
        worker_count: 1,
        subjects: vec!["a".into(), "b".into()],
        max_rounds: 96,
        primary_metric: metric::TIME_PER_OP,
        ..PlannedCase::default()
    }
}

pub fn make_plan() -> RunPlan {
    let make_subject = |name: String| Subject {
        name,
        ..Subject::default()
    };
    RunPlan {
        format: FORMAT,
        metrics: vec![Metric::new(
            metric::TIME_PER_OP,
            MetricUnit::Nanoseconds,
            MetricDirection::Lower,
            "time",
        )],
        build: BuildInfo {
            optimised: true,
            ..BuildInfo::default()
        },
        subjects: make_case().subjects.into_iter().map(make_subject).collect(),
        cases: vec![make_case()],
        ..RunPlan::default()
    }
}

/// An `ok` trial. Rounds are 6 s apart, so 12 rounds span enough time to be citable.
pub fn make_trial(subject_name: &str, round: usize, time_per_op_ns: f64) -> Trial {
    Trial {
        case: make_case().name,
        subject: subject_name.into(),
        round,
        attempt: 0,
        retry: 0,
        elapsed_seconds: round as f64 * 6.0,
        duration_seconds: 0.1,
        outcome: TrialOutcome::Ok {
            request_latencies: Default::default(),
            repetition_count: 1,
            operation_count: 1,
            metrics: [(metric::TIME_PER_OP, time_per_op_ns)].into(),
            latencies: None,
            disturbance: None,
            failure_cause: None,
        },
    }
}
