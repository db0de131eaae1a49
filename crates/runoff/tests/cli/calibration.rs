//! `runoff calibrate`: its findings on the fake runner, and its injected regressions in real trials.

use libtest_mimic::Trial;
use runoff_results::metric::{CPU_PER_OP, MAX};
use runoff_results::{MetricName, Run, RunPlan, TrialOutcome};
use serde_json::json;

use crate::fixtures::{
    create_scripted_sandbox, create_switchable_sandbox, run_fake_runoff, use_fake_runner,
};
use crate::support::{assert_snapshot, collect_tests, has_two_cpus};

const THROUGHPUT_ARGS: &str = "calibrate --runtime smol --workers 1 --copies 3 --quick --out out";
const LATENCY_ARGS: &str = "calibrate --latency --runtime smol --copies 2 --quick --out out";

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        reports_false_verdicts_and_smallest_detected_difference,
        reports_detected_stalls if has_two_cpus,
        trials_perform_extra_work,
        trials_of_stalling_copies_are_stopped if has_two_cpus,
    ]
}

/// In the second script, one of the three identical copies is twice as slow. Two of their three pairs
/// then have a false verdict, and no extra work is detected against that copy.
fn reports_false_verdicts_and_smallest_detected_difference() {
    let mut transcript = String::new();
    for script in [json!({}), json!({"smol+0%#3": {"primary": 2000}})] {
        let output = create_scripted_sandbox(script.clone())
            .run_runoff(THROUGHPUT_ARGS)
            .expect_exit_code(0);
        transcript += &format!("Script: {script}\n{}\n", output.stdout);
    }
    assert_snapshot("calibration", &transcript);
}

fn reports_detected_stalls() {
    assert_snapshot(
        "latency_calibration",
        &run_fake_runoff(LATENCY_ARGS).expect_exit_code(0).stdout,
    );
}

/// Takes the plan of `args` from a run on the fake runner, and runs `round_count` real rounds of it after
/// `edit_plan` has changed it. `calibrate` has no option for so short a run.
fn run_shortened_calibration(args: &str, round_count: usize, edit_plan: fn(&mut RunPlan)) -> Run {
    let sandbox = create_switchable_sandbox();
    let output = use_fake_runner(&sandbox, json!({})).run_runoff(args);
    let mut plan = output.expect_exit_code(0).read_run().plan;
    edit_plan(&mut plan);
    plan.cases[0].subjects = plan
        .subjects
        .iter()
        .map(|subject| subject.name.clone())
        .collect();
    plan.cases[0].max_rounds = round_count;
    plan.cases[0].design = None;
    sandbox.write_file(
        "out/run.jsonl",
        serde_json::to_string(&plan).unwrap() + "\n",
    );
    sandbox
        .run_runoff("run --resume --out out")
        .expect_exit_code(0)
        .read_run()
}

/// The value of `metric` in each trial of the subjects whose name contains `name_part`.
fn collect_trial_values(run: &Run, name_part: &str, metric: MetricName) -> Vec<f64> {
    let trials = run
        .trials
        .iter()
        .filter(|trial| trial.subject.contains(name_part));
    let values = trials.map(|trial| match &trial.outcome {
        TrialOutcome::Ok { metrics, .. } => metrics[&metric],
        outcome => panic!("{outcome:?}"),
    });
    values.collect()
}

fn trials_perform_extra_work() {
    let run = run_shortened_calibration(THROUGHPUT_ARGS, 3, |plan| {
        plan.subjects
            .retain(|subject| ["smol+0%#1", "smol+50%#1"].contains(&&*subject.name));
        assert_eq!(plan.subjects[1].extra_work, 0.5);
        // Ten times the work exceeds any difference in CPU time that other processes can cause.
        plan.subjects[1].extra_work = 9.0;
    });
    let [baseline_ns, slowed_ns] = ["+0%", "+50%"].map(|name_part| {
        collect_trial_values(&run, name_part, CPU_PER_OP)
            .into_iter()
            .reduce(f64::min)
            .unwrap()
    });
    assert!(
        slowed_ns > 4.0 * baseline_ns,
        "{slowed_ns} ns and {baseline_ns} ns"
    );
}

/// A stall lasts 5 ms, and a busy machine can only increase the maximum latency.
fn trials_of_stalling_copies_are_stopped() {
    let run = run_shortened_calibration(LATENCY_ARGS, 12, |plan| {
        plan.subjects.retain(|subject| subject.has_injected_stalls)
    });
    let max_latencies_ns = collect_trial_values(&run, "stalls", MAX);
    let stalled_count = max_latencies_ns
        .iter()
        .filter(|&&latency_ns| latency_ns > 4e6)
        .count();
    // A run stops after 4 rounds if a busy machine has made both subjects invalid.
    assert!(max_latencies_ns.len() >= 8, "{max_latencies_ns:?}");
    // A stall may overlap the start or the end of a trial.
    assert!(
        4 * stalled_count >= 3 * max_latencies_ns.len(),
        "{max_latencies_ns:?}"
    );
}
