//! Further rounds for a finished run.

use runoff_results::{RunExtension, Summary, Verdict, parse_time};

use crate::fake_runner::{
    FakeResult, FakeRunner, PAIR_ARGS, TrialInput, count_cell_rounds, find_last_verdict,
    get_alternating_value, parse_run, simulate_slow_subject,
};
use crate::support::plan_run;

/// Returns an extension of all cases and subjects of the run file that contains `text`.
pub fn create_extension(text: &str, budget: &str) -> RunExtension {
    RunExtension {
        elapsed_seconds: parse_run(text).elapsed_seconds,
        budget: parse_time(budget).unwrap(),
        cases: Vec::new(),
        subjects: Vec::new(),
        enforces_time_span: false,
        aa_test: None,
    }
}

/// A script in which `two` is decided at the first analysis, and no other subject ever is.
fn simulate_undecided_subjects(trial: &TrialInput) -> FakeResult {
    match trial.subject_name {
        "one" | "two" => simulate_slow_subject(trial),
        _ => FakeResult::Value(get_alternating_value(trial)),
    }
}

#[test]
fn extends_only_selected_undecided_comparisons_beyond_round_limit() {
    for round_limit in [12, 3] {
        let plan = plan_run(&format!(
            "task/await task/chain --runtime one,two,few,rigid --rounds {round_limit}"
        ));
        let text = FakeRunner::new(simulate_undecided_subjects).record_run(&plan);
        let original_counts = count_cell_rounds(&Summary::from_run(&parse_run(&text)));
        let extension = RunExtension {
            cases: vec![plan.cases[1].name.clone()],
            subjects: vec!["two".into(), "few".into()],
            ..create_extension(&text, "5s")
        };
        let end_seconds = extension.elapsed_seconds + 5.0;
        let run =
            parse_run(&FakeRunner::new(simulate_undecided_subjects).extend_run(&text, extension));
        let counts = count_cell_rounds(&Summary::from_run(&run));
        assert_eq!(
            counts,
            [
                original_counts[0].clone(),
                vec![64, 10, 64, original_counts[1][3]]
            ]
        );
        assert!(run.elapsed_seconds <= end_seconds && !run.partial);
        assert_eq!(run.earlier_ids, [parse_run(&text).id]);
    }
}

#[test]
fn gives_no_rounds_to_decided_run_with_undecided_aa_test() {
    let text = FakeRunner::new(simulate_undecided_subjects)
        .record_run(&plan_run(&format!("{PAIR_ARGS} --budget 2m")));
    let mut runner = FakeRunner::new(simulate_undecided_subjects);
    runner.extend_run(&text, create_extension(&text, "1m"));
    assert_eq!(runner.trial_count, 0);
}

#[test]
fn makes_short_run_citable() {
    for options in ["", "--rounds 3", "--rounds 10", "--budget 1s"] {
        let plan = plan_run(&format!("task/await {PAIR_ARGS} {options}"));
        let text = FakeRunner::new(simulate_slow_subject).record_run(&plan);
        assert_ne!(Summary::from_run(&parse_run(&text)).list_warnings(), []);
        let extension = RunExtension {
            enforces_time_span: true,
            aa_test: plan_run(&format!("{PAIR_ARGS} --budget 2m")).aa_test,
            ..create_extension(&text, "2m")
        };
        let extended_text = FakeRunner::new(simulate_slow_subject).extend_run(&text, extension);
        let summary = Summary::from_run(&parse_run(&extended_text));
        assert_eq!(summary.list_warnings(), [], "{options}");
        assert_eq!(find_last_verdict(&summary), Some(Verdict::Worse));
    }
}
