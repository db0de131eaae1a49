//! A run file that is truncated after any line loses at most one round, and gets no duplicate trial.

use itertools::Itertools;
use runoff_results::{Run, Summary};

use crate::extension::create_extension;
use crate::fake_runner::{
    FakeResult, FakeRunner, TrialInput, count_cell_rounds, get_alternating_value, parse_run,
};
use crate::support::plan_run;

fn create_runner() -> FakeRunner<'static> {
    FakeRunner::new(|trial: &TrialInput| {
        let tuned_settings = trial.case.tuned_settings.get(trial.subject_name);
        FakeResult::Value(match trial.subject.runtime.as_str() {
            _ if tuned_settings.is_some_and(|settings| settings == "level=2") => 7e3,
            "few" => 100.0 * get_alternating_value(trial),
            _ => 1e4,
        })
    })
}

/// Lists the case, subject and round of each trial that no later attempt replaces.
fn list_trial_keys(run: &Run) -> Vec<(&str, &str, usize)> {
    let keys = run
        .trials
        .iter()
        .map(|trial| (&*trial.case, &*trial.subject, trial.round));
    keys.sorted().dedup().collect()
}

/// Resumes `text` after each of its lines from `first_line_count` on. The reader rejects duplicate trials.
fn assert_resumes_from_every_line(text: &str, first_line_count: usize) {
    let expected = parse_run(text);
    let expected_counts = count_cell_rounds(&Summary::from_run(&expected));
    let lines = text.split_inclusive('\n').collect_vec();
    for line_count in first_line_count..lines.len() {
        let (resumed_text, has_timed_out) =
            create_runner().resume_run(&lines[..line_count].concat());
        assert!(!has_timed_out.unwrap());
        let run = parse_run(&resumed_text);
        assert_eq!(run.plan, expected.plan, "{line_count} lines");
        assert_eq!(
            list_trial_keys(&run),
            list_trial_keys(&expected),
            "{line_count} lines"
        );
        assert_eq!(count_cell_rounds(&Summary::from_run(&run)), expected_counts);
        let repeated_trials = run.trials.iter().filter(|trial| trial.attempt > 0);
        assert!(
            repeated_trials
                .map(|trial| (trial.round, trial.elapsed_seconds))
                .all_equal()
        );
    }
}

#[test]
fn resumes_run_with_checks_and_tuning() {
    for options in [
        "--runtime one,two --challenge",
        "--runtime one:tuned,two:tuned",
    ] {
        let plan = plan_run(&format!("task/spawn --workers 1 --rounds 10 {options}"));
        assert_resumes_from_every_line(&create_runner().record_run(&plan), 1);
    }
}

#[test]
fn resumes_run_with_sweep_and_percentages() {
    for rates in ["--set rate=sweep", "--set rate=20% --set rate=50%"] {
        let plan = plan_run(&format!("net/echo --runtime one,two --rounds 2 {rates}"));
        assert_resumes_from_every_line(&create_runner().record_run(&plan), 1);
    }
}

#[test]
fn resumes_extension() {
    let text = create_runner().record_run(&plan_run("task/chain --runtime one,two,few --rounds 3"));
    // The budget ends between two analyses, so a repeated round does not change the last of them.
    let extended_text = create_runner().extend_run(&text, create_extension(&text, "2400ms"));
    assert_resumes_from_every_line(&extended_text, text.lines().count() + 1);
}
