//! Tuning and sensitivity checks.

use std::cell::Cell;

use anyhow::anyhow;
use itertools::Itertools;
use runoff_results::{SensitivityFactor, Summary, Verdict};

use crate::fake_runner::{
    FakeResult, FakeRunner, TrialInput, count_cell_rounds, find_last_verdict, parse_run,
    simulate_slow_subject,
};
use crate::support::plan_run;

const CHECKED_ARGS: &str = "task/spawn --workers 1 --runtime one,two --challenge";

fn get_tuned_settings<'a>(trial: &'a TrialInput) -> &'a str {
    trial
        .case
        .tuned_settings
        .get(trial.subject_name)
        .map_or("", String::as_str)
}

fn has_allocator(trial: &TrialInput) -> bool {
    trial.subject.settings.contains_key("allocator")
}

/// Runs `args` with the values of `get_value`, plus up to 1% of noise.
fn run_with_noise(args: &str, get_value: impl Fn(&TrialInput) -> f64) -> Summary {
    let script = |trial: &TrialInput| {
        FakeResult::Value(get_value(trial) * (1.0 + 0.01 * trial.compute_noise(1)))
    };
    FakeRunner::new(script).summarize_plan(&plan_run(args))
}

/// Runs `args` with the value 100 for `one`, and the values of `get_subject_value` for `two`.
fn run_comparison(args: &str, get_subject_value: impl Fn(&TrialInput) -> f64) -> Summary {
    run_with_noise(args, |trial| match trial.subject.runtime.as_str() {
        "two" => get_subject_value(trial),
        _ => 100.0,
    })
}

/// Returns the factors on which the verdict on `two` depends, or `None` if its checks are incomplete.
fn format_dependencies(summary: &Summary) -> Option<String> {
    let results = &summary.cases[0];
    let dependencies = results.find_dependencies(
        &results.cells[1],
        &results.cells[0],
        results.get_primary_metric(),
    )?;
    Some(
        dependencies
            .iter()
            .map(|dependency| dependency.sensitivity_result.factor)
            .join(" "),
    )
}

#[test]
fn reports_only_factors_that_change_verdict() {
    type GetValue = fn(&TrialInput) -> f64;
    let scenarios: [(GetValue, &str); _] = [
        (|_| 60.0, ""),
        (|trial| if has_allocator(trial) { 70.0 } else { 60.0 }, ""),
        (
            |trial| if has_allocator(trial) { 85.0 } else { 60.0 },
            "allocator",
        ),
        (
            |trial| if has_allocator(trial) { 103.0 } else { 60.0 },
            "allocator",
        ),
        (
            |trial| match get_tuned_settings(trial) {
                "level=3" => 50.0,
                _ => 130.0,
            },
            "tuning",
        ),
        (
            |trial| match has_allocator(trial) || trial.subject.duration_multiplier == Some(10) {
                true => 115.0,
                false => 100.0,
            },
            "allocator length",
        ),
        // A wide confidence interval is no evidence of a dependency.
        (
            |trial| match has_allocator(trial) {
                true => 110.0 + 70.0 * trial.compute_noise(2),
                false => 60.0,
            },
            "",
        ),
    ];
    for (index, (get_value, expected)) in scenarios.into_iter().enumerate() {
        let summary = run_comparison(CHECKED_ARGS, get_value);
        assert_eq!(
            format_dependencies(&summary).as_deref(),
            Some(expected),
            "scenario {index}"
        );
    }
    let unchecked = run_comparison(&CHECKED_ARGS.replace("--challenge", ""), |_| 60.0);
    assert_eq!(format_dependencies(&unchecked), None);
}

/// The number of rounds of each subject in the check of `factor`.
fn count_check_rounds(summary: &Summary, factor: SensitivityFactor) -> Vec<usize> {
    let mut checks = summary.cases[0].sensitivity_results.iter();
    let check = checks.find(|check| check.factor == factor && !check.is_confirmation);
    (check.unwrap().results.cells.iter())
        .map(|cell| cell.count_rounds())
        .collect()
}

#[test]
fn stops_only_variants_whose_factor_is_ruled_out() {
    let args = "task/spawn --workers 1 --runtime one,two,two:level=1 --challenge";
    let summary = run_with_noise(args, |trial| match trial.subject_name {
        "one" => 100.0,
        "two" if has_allocator(trial) => 95.0,
        _ => 60.0,
    });
    assert_eq!(
        count_check_rounds(&summary, SensitivityFactor::Allocator),
        [10, 10, 3]
    );
    assert_eq!(
        count_check_rounds(&summary, SensitivityFactor::Length),
        [3, 3, 3]
    );
    assert_eq!(format_dependencies(&summary).as_deref(), Some("allocator"));
}

/// Each trial has up to 5% of noise, and one in ten is 40% slower.
#[test]
fn finds_dependency_in_noise_despite_early_stop() {
    let count_dependencies = |changed_value: f64| {
        let has_dependency = |&seed: &u64| {
            let summary = run_with_noise(CHECKED_ARGS, |trial| {
                let value = match (trial.subject_name, has_allocator(trial)) {
                    ("two", true) => changed_value,
                    ("two", false) => 60.0,
                    _ => 100.0,
                };
                let is_disturbed = trial.compute_noise(seed + 1000) > 0.8;
                value
                    * (1.0 + 0.05 * trial.compute_noise(seed))
                    * if is_disturbed { 1.4 } else { 1.0 }
            });
            let has_stopped_early =
                count_check_rounds(&summary, SensitivityFactor::Allocator)[1] < 10;
            assert!(changed_value == 60.0 || !has_stopped_early, "seed {seed}");
            format_dependencies(&summary).is_some_and(|factors| factors.contains("allocator"))
        };
        (2..42).filter(has_dependency).count()
    };
    assert!(count_dependencies(100.0) >= 36);
    assert_eq!(count_dependencies(60.0), 0);
}

#[test]
fn stops_tuning_once_choice_is_certain() {
    let last_round = Cell::new(0);
    let summary = run_comparison("task/spawn --workers 1 --runtime one,two:tuned", |trial| {
        if trial.case.name.ends_with(", tuning") {
            last_round.set(trial.round);
        }
        if get_tuned_settings(trial) == "level=2" {
            70.0
        } else {
            100.0
        }
    });
    assert_eq!(summary.cases[0].case.tuned_settings["two:tuned"], "level=2");
    assert_eq!(last_round.get(), 1);
}

#[test]
fn reports_tuning_when_tuned_subject_matches_untuned_baseline() {
    let run_with_tuning_factor = |factor: f64| {
        run_with_noise(CHECKED_ARGS, |trial| {
            let untuned_value = if trial.subject.runtime == "two" {
                150.0
            } else {
                100.0
            };
            match get_tuned_settings(trial) {
                "level=3" => untuned_value * factor,
                _ => untuned_value,
            }
        })
    };
    assert_eq!(
        format_dependencies(&run_with_tuning_factor(0.9)).as_deref(),
        Some("")
    );
    let summary = run_with_tuning_factor(0.7);
    let results = &summary.cases[0];
    let dependency = results
        .find_dependencies(
            &results.cells[1],
            &results.cells[0],
            results.get_primary_metric(),
        )
        .unwrap()[0];
    let subject_tuned_ratio = dependency.comparison.ratio.value;
    let both_tuned_ratio = dependency.both_tuned_comparison.unwrap().ratio.value;
    assert!(
        (subject_tuned_ratio - 1.05).abs() < 0.02,
        "{subject_tuned_ratio}"
    );
    assert!((both_tuned_ratio - 1.5).abs() < 0.03, "{both_tuned_ratio}");
}

#[test]
fn detects_dependency_despite_one_outlier_round() {
    let summary = run_comparison(CHECKED_ARGS, |trial| match has_allocator(trial) {
        true => 80.0,
        false if trial.round == 3 => 90.0,
        false => 60.0,
    });
    assert_eq!(format_dependencies(&summary).as_deref(), Some("allocator"));
}

#[test]
fn repeats_disturbed_last_round_of_check_with_its_variants() {
    let mut runner = FakeRunner::new(|trial: &TrialInput| {
        let value = match (trial.subject_name, get_tuned_settings(trial)) {
            ("two", _) => 60.0,
            (_, "level=3") => 95.0,
            _ => 100.0,
        };
        match trial.round {
            9 => FakeResult::Throttled(value),
            _ => FakeResult::Value(value),
        }
    });
    let summary = runner.summarize_plan(&plan_run("task/chain --runtime one,two --challenge"));
    assert_eq!(format_dependencies(&summary).as_deref(), Some(""));
}

#[test]
fn ignores_change_that_also_affects_controls() {
    let summary = run_comparison(&format!("{CHECKED_ARGS} --fail-on worse"), |trial| {
        // The checks and their controls run in the first 10 rounds, and the verdict needs later ones.
        match trial.round {
            0..10 => 100.0 + 12.0 * [-1.0, 1.0][trial.round % 2],
            _ => 85.0,
        }
    });
    let confirmations = summary.cases[0]
        .sensitivity_results
        .iter()
        .filter(|result| result.is_confirmation);
    assert_eq!(confirmations.count(), 3);
    assert_eq!(format_dependencies(&summary).as_deref(), Some(""));
}

#[test]
fn drops_checks_before_verdicts_when_budget_is_exhausted() {
    let mut runner = FakeRunner::new(simulate_slow_subject);
    let summary = runner.summarize_plan(&plan_run(&format!("{CHECKED_ARGS} --budget 1500ms")));
    assert!(!summary.cases[0].sensitivity_results.is_empty() && summary.elapsed_seconds < 1.5);
    assert_eq!(count_cell_rounds(&summary), [[10, 10]]);
    assert_eq!(find_last_verdict(&summary), Some(Verdict::Worse));
    assert_eq!(format_dependencies(&summary), None);
    assert!(runner.notices[0].contains("the sensitivity checks stop"));
}

#[test]
fn keeps_verdict_and_other_checks_if_variant_fails() {
    let script = |trial: &TrialInput| match has_allocator(trial) && trial.round == 2 {
        true => FakeResult::Error(anyhow!("crashed")),
        false => simulate_slow_subject(trial),
    };
    let summary = FakeRunner::new(script).summarize_plan(&plan_run(CHECKED_ARGS));
    assert_eq!(count_cell_rounds(&summary), [[10, 10]]);
    assert_eq!(format_dependencies(&summary), None);
    let results = &summary.cases[0];
    assert_eq!(
        results.list_factors_without_effect(
            &results.cells[1],
            &results.cells[0],
            results.get_primary_metric()
        ),
        [SensitivityFactor::Tuning, SensitivityFactor::Length]
    );
}

#[test]
fn measures_tuned_settings_in_new_rounds() {
    let args = "task/spawn --workers 1 --runtime one:tuned,two:tuned,two:level=1:tuned";
    let summary = run_comparison(args, |trial| match get_tuned_settings(trial) {
        // Values from the tuning rounds must not enter the result.
        "level=2" if trial.case.name.ends_with(", tuning") => 40.0,
        "level=2" => 70.0,
        _ => 100.0,
    });
    let results = &summary.cases[0];
    assert_eq!(
        results.case.tuned_settings.values().collect_vec(),
        ["", "level=2", ""]
    );
    let comparison = results
        .compare_cells(
            &results.cells[1],
            &results.cells[0],
            results.get_primary_metric(),
        )
        .unwrap();
    assert_eq!(comparison.verdict, Some(Verdict::Better));
    assert!((comparison.ratio.value - 0.7).abs() < 0.02);
}

#[test]
fn chooses_best_settings_despite_one_disturbed_round() {
    let args = "task/spawn --workers 1 --runtime one,two:tuned";
    let summary = run_comparison(args, |trial| match get_tuned_settings(trial) {
        "level=2" if trial.round == 0 => 300.0,
        "level=2" => 70.0,
        _ => 100.0,
    });
    assert_eq!(summary.cases[0].case.tuned_settings["two:tuned"], "level=2");
}

#[test]
fn resumes_interrupted_checks_with_same_dependencies() {
    let script = |trial: &TrialInput| {
        FakeResult::Value(
            match (trial.subject.runtime.as_str(), get_tuned_settings(trial)) {
                ("two", "level=3") => 90.0,
                ("two", _) => 110.0,
                _ => 100.0,
            },
        )
    };
    let complete_text = FakeRunner::new(script).record_run(&plan_run(CHECKED_ARGS));
    let lines = complete_text.split_inclusive('\n').collect_vec();
    for line_count in (1..lines.len()).step_by(3) {
        let (text, has_timed_out) =
            FakeRunner::new(script).resume_run(&lines[..line_count].concat());
        assert!(!has_timed_out.unwrap());
        let run = parse_run(&text);
        assert_eq!(
            run.plan.sensitivity_checks.len(),
            3,
            "truncated to {line_count} lines"
        );
        assert_eq!(
            format_dependencies(&Summary::from_run(&run)).as_deref(),
            Some("tuning"),
            "truncated to {line_count} lines"
        );
    }
}
