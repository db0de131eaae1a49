//! Recovery from disturbed trials, pauses, machine faults and subject failures.

use anyhow::anyhow;
use itertools::Itertools;
use runoff_harness::InfrastructureError;
use runoff_results::{CellStatus, Run, Summary, Verdict, metric};
use runoff_workload::Unsupported;

use crate::fake_runner::FakeResult::{Error, Paused, Throttled};
use crate::fake_runner::{
    FakeRunner, PAIR_ARGS, TrialInput, count_cell_rounds, find_last_verdict, parse_run,
    simulate_slow_subject,
};
use crate::support::plan_run;

fn count_repeated_trials(run: &Run) -> usize {
    run.trials.iter().filter(|trial| trial.attempt > 0).count()
}

#[test]
fn replaces_disturbed_round_with_its_repetition() {
    let script = |trial: &TrialInput| match trial.index {
        6 | 7 => Throttled(9e9),
        _ => simulate_slow_subject(trial),
    };
    let run = FakeRunner::new(script).execute_plan(&plan_run(PAIR_ARGS));
    assert!(
        run.trials[8..10]
            .iter()
            .all(|trial| (trial.round, trial.attempt) == (3, 1))
    );
    assert_eq!(count_repeated_trials(&run), 2);
    assert_eq!(run.trials.len(), 22);
    let summary = Summary::from_run(&run);
    for cell in &summary.cases[0].cells {
        let (_, value) = cell.list_round_values(metric::TIME_PER_OP)[3];
        assert!(value <= 200.0);
    }
    assert_eq!(find_last_verdict(&summary), Some(Verdict::Worse));
}

#[test]
fn limits_repetitions_to_one_in_four_rounds() {
    let run_throttled =
        |args: &str| FakeRunner::new(|_| Throttled(100.0)).execute_plan(&plan_run(args));
    let run = run_throttled(PAIR_ARGS);
    assert_eq!(count_repeated_trials(&run), 2 * (1 + 10 / 4));
    assert_eq!(
        Summary::from_run(&run).cases[0].cells[0]
            .iter_disturbances()
            .count(),
        10
    );
    assert_eq!(
        count_repeated_trials(&run_throttled(&format!("{PAIR_ARGS} --quick"))),
        0
    );
}

#[test]
fn repeats_only_paused_round_regardless_of_trial_result() {
    for has_timed_out in [false, true] {
        let script = |trial: &TrialInput| match trial.index {
            7 if has_timed_out => Paused(Err(anyhow!("the trial timed out"))),
            7 => Paused(Ok(9e9)),
            _ => simulate_slow_subject(trial),
        };
        let mut runner = FakeRunner::new(script);
        let run = runner.execute_plan(&plan_run(&format!("{PAIR_ARGS} --quick")));
        // The paused attempt is discarded before it is stored.
        assert_eq!(run.trials.len(), 16);
        assert_eq!(runner.trial_count, 18);
        assert_eq!(
            find_last_verdict(&Summary::from_run(&run)),
            Some(Verdict::Worse)
        );
    }
}

#[test]
fn stops_run_when_every_trial_is_paused() {
    let plan_line = serde_json::to_string(&plan_run(PAIR_ARGS)).unwrap();
    let (text, result) = FakeRunner::new(|_| Paused(Ok(1.0))).resume_run(&plan_line);
    assert!(result.unwrap_err().to_string().contains("paused"));
    assert!(parse_run(&text).partial);
}

#[test]
fn keeps_run_resumable_with_all_trials_after_machine_fault() {
    let fault_constructors: [fn() -> anyhow::Error; 2] = [
        || InfrastructureError::Machine("the disk is full".into()).into(),
        || Unsupported("io_uring is disabled".into()).into(),
    ];
    let plan = plan_run(PAIR_ARGS);
    let plan_line = serde_json::to_string(&plan).unwrap();
    for create_fault in fault_constructors {
        let persistent_fault = |trial: &TrialInput| match trial.index {
            9.. => Error(create_fault()),
            _ => simulate_slow_subject(trial),
        };
        let (text, result) = FakeRunner::new(persistent_fault).resume_run(&plan_line);
        assert!(format!("{:#}", result.unwrap_err()).contains(&create_fault().to_string()));
        let stopped = Summary::from_run(&parse_run(&text));
        assert!(stopped.partial && stopped.trial_count == 8);
        assert!(
            stopped
                .iter_statuses()
                .all(|status| status == CellStatus::Ok)
        );
        let (resumed_text, _) = FakeRunner::new(simulate_slow_subject).resume_run(&text);
        let resumed = Summary::from_run(&parse_run(&resumed_text));
        assert_eq!(find_last_verdict(&resumed), Some(Verdict::Worse));
        assert!(!resumed.partial);

        let transient_fault = |trial: &TrialInput| match trial.index {
            9 => Error(create_fault()),
            _ => simulate_slow_subject(trial),
        };
        let summary = FakeRunner::new(transient_fault).summarize_plan(&plan);
        assert_eq!(count_cell_rounds(&summary), [[10, 10]]);
    }
}

#[test]
fn stops_only_failed_subject() {
    let script = |trial: &TrialInput| match (trial.subject_name, trial.round) {
        ("few", 5) => Error(anyhow!("wrong checksum")),
        _ => simulate_slow_subject(trial),
    };
    let summary =
        FakeRunner::new(script).summarize_plan(&plan_run("task/chain --runtime one,few,two"));
    let failed = CellStatus::Failed("wrong checksum".into());
    assert_eq!(
        summary.iter_statuses().collect_vec(),
        [CellStatus::Ok, failed, CellStatus::Ok]
    );
    assert_eq!(find_last_verdict(&summary), Some(Verdict::Worse));
}

#[test]
fn ends_run_in_which_every_trial_fails() {
    for args in [
        "task/spawn --workers 1 --challenge",
        "net/echo --set rate=sweep",
        "net/echo --set rate=50%",
    ] {
        let plan = plan_run(&format!("{args} --runtime one,two:tuned"));
        let summary = FakeRunner::new(|_| Error(anyhow!("crashed"))).summarize_plan(&plan);
        assert!(!summary.partial, "{args}");
        assert_eq!(
            summary.iter_statuses().next(),
            Some(CellStatus::Failed("crashed".into()))
        );
        assert_eq!(count_cell_rounds(&summary), [[0, 0]], "{args}");
    }
}
