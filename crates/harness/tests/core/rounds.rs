//! The order, pacing, length and budget of rounds, on the simulated clock.

use itertools::Itertools;
use runoff_results::{CellStatus, RunWarning, SequentialReason, Summary, Verdict};

use crate::fake_runner::FakeResult::{Delayed, Value};
use crate::fake_runner::{
    FakeRunner, PAIR_ARGS, TrialInput, count_cell_rounds, find_last_verdict, get_alternating_value,
    parse_run, simulate_slow_subject,
};
use crate::support::{create_default_host, plan_on_host, plan_run};

#[test]
fn paces_only_citable_runs_over_one_minute() {
    let args = "task/chain task/await --runtime one,two";
    let paced_plan = plan_run(&format!("{args} --budget 2m"));
    let paced = FakeRunner::new(simulate_slow_subject).summarize_plan(&paced_plan);
    assert_eq!(paced.list_warnings(), []);
    assert_eq!(count_cell_rounds(&paced), [[10; 2]; 2]);
    for results in &paced.cases {
        assert!((60.0..61.0).contains(&results.get_time_span_seconds().unwrap()));
    }
    let unpaced = FakeRunner::new(simulate_slow_subject).summarize_plan(&plan_run(args));
    assert!(unpaced.elapsed_seconds < 2.0);
    assert_eq!(unpaced.list_warnings(), [RunWarning::ShortTimeSpan]);
}

#[test]
fn paces_rounds_after_first_interim_analysis() {
    let script = |trial: &TrialInput| match trial.subject_name {
        "two" => Value(get_alternating_value(trial)),
        _ => Value(100.0),
    };
    let run = FakeRunner::new(script).execute_plan(&plan_run(&format!("{PAIR_ARGS} --budget 5m")));
    let intervals = (run.trials.iter())
        .filter(|trial| trial.subject == "two")
        .tuple_windows()
        .map(|(previous, next)| next.elapsed_seconds - previous.elapsed_seconds)
        .collect_vec();
    assert_eq!(intervals.len(), 191);
    assert!(
        intervals.iter().all(|&seconds| seconds > 0.49),
        "{intervals:?}"
    );
}

#[test]
fn stores_one_trial_per_subject_together_for_each_round() {
    let plan = plan_run("task/chain --runtime one,two,few");
    let run = FakeRunner::new(simulate_slow_subject).execute_plan(&plan);
    assert_eq!(run.trials.len(), 30);
    for (round, trials) in run.trials.chunks(3).enumerate() {
        assert!(trials.iter().all(|trial| trial.round == round));
        assert!(trials.iter().map(|trial| &trial.subject).all_unique());
        assert!(trials.iter().map(|trial| trial.elapsed_seconds).all_equal());
    }
}

#[test]
fn withdraws_verdicts_when_aa_test_finds_difference() {
    let plan = plan_run(&format!("{PAIR_ARGS} --budget 2m"));
    let valid = FakeRunner::new(simulate_slow_subject).summarize_plan(&plan);
    assert_eq!(valid.aa_comparison.unwrap().verdict, Some(Verdict::Tie));
    assert_eq!(find_last_verdict(&valid), Some(Verdict::Worse));
    let biased_script = |trial: &TrialInput| match trial.subject_name {
        "one#2" => Value(120.0),
        _ => simulate_slow_subject(trial),
    };
    let invalid = FakeRunner::new(biased_script).summarize_plan(&plan);
    assert_eq!(find_last_verdict(&invalid), None);
    assert_eq!(invalid.list_warnings(), [RunWarning::FailedAaTest]);
}

#[test]
fn stores_design_that_changes_during_round() {
    let mut runner = FakeRunner::new(simulate_slow_subject);
    runner.conflict_round = Some(3);
    let text = runner.record_run(&plan_run(PAIR_ARGS));
    let design_indices = text
        .lines()
        .positions(|line| line.starts_with(r#"{"design""#));
    // The second design precedes the trials of its round.
    assert_eq!(design_indices.collect_vec(), [1, 2 + 3 * 2]);
    let design = parse_run(&text).plan.cases.remove(0).design.unwrap();
    assert_eq!(
        design.sequential_reason,
        Some(SequentialReason::StartConflict)
    );
}

#[test]
fn ends_run_without_failing_cells_when_trial_exceeds_budget() {
    let mut runner = FakeRunner::new(|_| Delayed {
        value: 100.0,
        extra_seconds: 16.0,
    });
    let plan = plan_run(&format!("{PAIR_ARGS} --budget 2s"));
    let (text, has_timed_out) = runner.resume_run(&serde_json::to_string(&plan).unwrap());
    let summary = Summary::from_run(&parse_run(&text));
    assert!(has_timed_out.unwrap() && !summary.partial);
    assert_eq!(runner.trial_count, 1);
    assert!(
        summary
            .iter_statuses()
            .all(|status| matches!(status, CellStatus::Invalid(..)))
    );
    assert!(summary.list_warnings().contains(&RunWarning::TooFewRounds));
}

#[test]
fn excludes_cpu_lock_waits_from_budget() {
    let mut runner = FakeRunner::new(simulate_slow_subject);
    runner.wait_seconds = 100.0;
    let summary = runner.summarize_plan(&plan_run(&format!("{PAIR_ARGS} --budget 2s")));
    assert_eq!(count_cell_rounds(&summary), [[10, 10]]);
}

#[test]
fn runs_enough_rounds_for_verdicts_with_32_subjects() {
    let format_args = |subject_count: usize| {
        let duplicates = "one,".repeat(subject_count - 1);
        format!("task/chain --quick --runtime {duplicates}two,")
    };
    let mut runner = FakeRunner::new(simulate_slow_subject);
    let summary = runner.summarize_plan(&plan_run(&format_args(32)));
    assert_eq!(count_cell_rounds(&summary), [[8; 32]]);
    assert_eq!(runner.pilot_count, 1);
    assert_eq!(find_last_verdict(&summary), Some(Verdict::Worse));
    assert!(plan_on_host(create_default_host(), &format_args(33)).is_err());
}

#[test]
fn chooses_sweep_rates_during_run_and_keeps_them_on_resume() {
    let plan = plan_run("net/echo --set rate=sweep --runtime one,two --rounds 1");
    assert!(plan.cases.len() == 1 && plan.cases[0].is_sweep_placeholder);
    let list_rates = |text: &str| {
        let cases = parse_run(text).plan.cases;
        cases.iter().map(|case| case.rate.unwrap()).collect_vec()
    };
    let script = |trial: &TrialInput| {
        Value(if trial.subject_name == "two" {
            1e5
        } else {
            5e4
        })
    };
    let text = FakeRunner::new(script).record_run(&plan);
    assert_eq!(list_rates(&text), [2e4, 4e4, 6e4, 8e4, 9.5e4, 1.1e5]);
    assert_eq!(parse_run(&text).trials.len(), 12);
    let plan_and_sweep = text.lines().take(2).join("\n");
    let (resumed_text, _) = FakeRunner::new(|_| Value(3e4)).resume_run(&plan_and_sweep);
    assert_eq!(list_rates(&resumed_text), list_rates(&text));
}
