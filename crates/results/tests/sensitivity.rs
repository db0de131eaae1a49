//! Sensitivity checks in format 3, whose trials share their rounds with the original case.

mod support;

use runoff_results::SensitivityFactor::{Allocator, Tuning};
use runoff_results::{
    PlannedCase, Run, SensitivityCheck, SensitivityFactor, Summary, Trial, TrialOutcome,
    UnsupportedReason, Verdict,
};
use support::{make_case, make_plan, make_trial};

const CHECK_NAME: &str = "check";
const CHECK_ROUNDS: usize = 10;

/// A run of `round_count` rounds with a check of `factor` in at most [`CHECK_ROUNDS`] of them. The times
/// are those of `a` and `b`. A subject whose changed time is `None` has no trials in the check, and tuning
/// kept its defaults.
fn make_run(
    factor: SensitivityFactor,
    round_count: usize,
    times_ns: [f64; 2],
    changed_times_ns: [Option<f64>; 2],
) -> Run {
    let mut run = Run {
        plan: make_plan(),
        ..Run::default()
    };
    run.plan.cases[0].sensitivity_factors = vec![factor];
    let mut case = PlannedCase {
        name: CHECK_NAME.into(),
        max_rounds: CHECK_ROUNDS,
        ..make_case()
    };
    for (index, name) in ["a", "b"].into_iter().enumerate() {
        if factor == Tuning {
            let settings = changed_times_ns[index].map_or("", |_| "pin=no");
            case.tuned_settings.insert(name.into(), settings.into());
        }
        for round in 0..round_count {
            run.trials.push(make_trial(name, round, times_ns[index]));
            if let Some(time_ns) = changed_times_ns[index]
                && round < CHECK_ROUNDS
            {
                run.trials.push(Trial {
                    case: CHECK_NAME.into(),
                    ..make_trial(name, round, time_ns)
                });
            }
        }
    }
    run.plan.sensitivity_checks.push(SensitivityCheck {
        original_case: make_case().name,
        factor,
        is_confirmation: false,
        case,
        subjects: make_plan().subjects,
    });
    run
}

/// Doubles the time of every trial in the rounds of the check.
fn slow_down_check_rounds(mut run: Run) -> Run {
    for trial in run
        .trials
        .iter_mut()
        .filter(|trial| trial.round < CHECK_ROUNDS)
    {
        if let TrialOutcome::Ok { metrics, .. } = &mut trial.outcome {
            metrics.values_mut().for_each(|value| *value *= 2.0);
        }
    }
    run
}

/// The factors on which the verdict of `b` against `a` depends. `None` if it is untested.
fn list_dependencies(run: &Run) -> Option<Vec<SensitivityFactor>> {
    let results = &Summary::from_run(run).cases[0];
    let (subject, baseline) = (&results.cells[1], &results.cells[0]);
    let metric = results.get_primary_metric();
    let dependencies = results.find_dependencies(subject, baseline, metric);
    let has_no_effect = !results
        .list_factors_without_effect(subject, baseline, metric)
        .is_empty();
    assert_eq!(
        has_no_effect,
        dependencies.as_ref().is_some_and(Vec::is_empty)
    );
    Some(
        dependencies?
            .iter()
            .map(|dependency| dependency.sensitivity_result.factor)
            .collect(),
    )
}

#[test]
fn holds_if_factor_changes_both_subjects_equally() {
    let run = make_run(Allocator, 32, [10.0, 20.0], [Some(8.0), Some(16.0)]);
    assert_eq!(list_dependencies(&run), Some(vec![]));
    assert_eq!(
        list_dependencies(&slow_down_check_rounds(run)),
        Some(vec![])
    );
}

#[test]
fn depends_on_allocator_that_removes_or_creates_difference() {
    // A ratio of 1.2 is too small to be confirmed without the controls.
    for (time_ns, changed_time_ns) in [(20.0, 10.0), (12.0, 10.0), (10.0, 12.0)] {
        let run = make_run(
            Allocator,
            32,
            [10.0, time_ns],
            [Some(10.0), Some(changed_time_ns)],
        );
        assert_eq!(list_dependencies(&run), Some(vec![Allocator]));
    }
}

#[test]
fn holds_if_controls_show_same_ratio_as_check() {
    let mut run = make_run(Allocator, 96, [10.0, 12.0], [Some(10.0), Some(10.6)]);
    for trial in &mut run.trials {
        if trial.case != CHECK_NAME && trial.subject == "b" && trial.round < CHECK_ROUNDS {
            *trial = make_trial("b", trial.round, 10.6);
        }
    }
    assert_eq!(list_dependencies(&run), Some(vec![]));
}

#[test]
fn depends_on_tuning_only_the_worse_subject() {
    let run = make_run(Tuning, 32, [10.0, 20.0], [Some(5.0), Some(10.0)]);
    let results = &Summary::from_run(&run).cases[0];
    let dependencies = results.find_dependencies(
        &results.cells[1],
        &results.cells[0],
        results.get_primary_metric(),
    );
    let [dependency] = dependencies.unwrap()[..] else {
        panic!("expected one dependency")
    };
    assert_eq!(dependency.comparison.verdict, Some(Verdict::Tie));
    assert_eq!(
        dependency.both_tuned_comparison.unwrap().verdict,
        Some(Verdict::Worse)
    );
    assert_eq!(
        dependency.baseline.subject,
        SensitivityCheck::format_control_name("a")
    );
    assert_eq!(dependency.baseline.count_rounds(), CHECK_ROUNDS);
}

#[test]
fn depends_on_tuning_only_the_worse_subject_under_machine_drift() {
    let run = make_run(Tuning, 32, [10.0, 20.0], [Some(5.0), Some(10.0)]);
    assert_eq!(
        list_dependencies(&slow_down_check_rounds(run)),
        Some(vec![Tuning])
    );
}

#[test]
fn uses_original_trials_of_subject_whose_tuning_kept_defaults() {
    for (changed_times_ns, expected) in [
        ([None, None], vec![]),
        ([None, Some(19.0)], vec![]),
        ([None, Some(10.0)], vec![Tuning]),
        ([Some(5.0), None], vec![Tuning]),
    ] {
        let run = make_run(Tuning, 32, [10.0, 20.0], changed_times_ns);
        assert_eq!(
            list_dependencies(&run),
            Some(expected),
            "{changed_times_ns:?}"
        );
    }
}

#[test]
fn is_untested_before_tuning_has_selected_settings() {
    let mut run = make_run(Tuning, 32, [10.0, 20.0], [None, None]);
    run.plan.sensitivity_checks[0].case.tuned_settings.clear();
    assert_eq!(list_dependencies(&run), None);
}

#[test]
fn is_untested_if_changed_subject_is_unsupported() {
    let mut run = make_run(Allocator, 32, [10.0, 20.0], [Some(10.0), None]);
    assert_eq!(list_dependencies(&run), None);
    let mut planned_run = run.clone();
    let reasons = &mut planned_run.plan.sensitivity_checks[0]
        .case
        .unsupported_reasons;
    reasons.insert(
        "b".into(),
        UnsupportedReason::from(String::from("no allocator")),
    );
    assert_eq!(list_dependencies(&planned_run), None);
    run.trials.push(Trial {
        case: CHECK_NAME.into(),
        outcome: TrialOutcome::Unsupported("no allocator".into()),
        ..make_trial("b", 0, 0.0)
    });
    assert_eq!(list_dependencies(&run), None);
}

#[test]
fn evaluates_large_effect_after_four_rounds() {
    // Four rounds give no interval for a ratio below 5.
    for (changed_time_ns, expected) in [
        (40.0, Some(vec![])),
        (6.0, Some(vec![Allocator])),
        (1.0, None),
    ] {
        let run = make_run(
            Allocator,
            4,
            [1.0, 40.0],
            [Some(1.0), Some(changed_time_ns)],
        );
        assert_eq!(list_dependencies(&run), expected, "{changed_time_ns}");
    }
}

#[test]
fn depends_on_allocator_that_halves_large_effect_after_four_rounds() {
    let run = make_run(Allocator, 4, [1.0, 20.0], [Some(1.0), Some(8.0)]);
    assert_eq!(list_dependencies(&run), Some(vec![Allocator]));
}
