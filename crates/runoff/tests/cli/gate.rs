//! The output and the exit codes of `--fail-on`, also after a resume.

use std::fs;

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::fixtures::{create_fake_sandbox, create_scripted_sandbox, write_filtered_build};
use crate::support::{CommandOutput, assert_contains, assert_snapshot, collect_tests};

const GATE_OPTIONS: &str = "--quick --workers 1 --oversubscribe --fail-on worse --out out";
const TWO_RUNTIMES: &str = "task/chain --runtime tokio,smol";
#[cfg(target_os = "linux")]
const TWO_SERVERS: &str = "--server healthy=./server --server faulty=./server --set connections=1";

pub fn list_tests() -> Vec<Trial> {
    let mut tests = collect_tests![
        passes_without_confirmation_rounds,
        fails_on_failed_cell,
        resume_keeps_gate_and_confirmation_rounds,
        is_undecided_without_comparison,
        lists_job_missing_from_other_build_as_new,
    ];
    #[cfg(target_os = "linux")]
    tests.extend(collect_tests![
        trips_on_failed_requests,
        is_undecided_on_empty_responses
    ]);
    tests
}

fn run_gate(selection: &str, script: Value) -> CommandOutput {
    create_scripted_sandbox(script).run_runoff(&format!("run {selection} {GATE_OPTIONS}"))
}

/// The end of stdout, after the last path of a report. The summary before that depends on the machine.
fn extract_gate_report(output: &CommandOutput) -> &str {
    let (_, after_report_path) = output
        .stdout
        .rsplit_once("index.html\n")
        .expect(&output.stdout);
    after_report_path.trim()
}

fn passes_without_confirmation_rounds() {
    let output = run_gate(TWO_RUNTIMES, json!({"smol": {"primary": 500}})).expect_exit_code(0);
    assert!(!output.sandbox.has_file("out/confirm"));
    assert_snapshot("gate_passed", extract_gate_report(&output));
}

fn fails_on_failed_cell() {
    let output = run_gate(TWO_RUNTIMES, json!({"smol": {"error": "scripted failure"}}));
    assert_snapshot(
        "gate_failed_cell",
        extract_gate_report(&output.expect_exit_code(1)),
    );
}

fn resume_keeps_gate_and_confirmation_rounds() {
    const CONFIRMATION_FILE: &str = "out/confirm/run.jsonl";
    let output = run_gate(TWO_RUNTIMES, json!({"smol": {"primary": 3000}})).expect_exit_code(1);
    let sandbox = &output.sandbox;
    let resume_run = || {
        let resumed = sandbox
            .run_runoff("run --resume --out out")
            .expect_exit_code(1);
        assert_eq!(extract_gate_report(&resumed), extract_gate_report(&output));
    };
    let confirmation = sandbox.read_file(CONFIRMATION_FILE);
    resume_run();
    assert_eq!(sandbox.read_file(CONFIRMATION_FILE), confirmation);

    let prefix: String = confirmation.split_inclusive('\n').take(12).collect();
    sandbox.write_file(CONFIRMATION_FILE, &prefix);
    let rejection = sandbox.expect_rejection("run --resume --out out/confirm");
    resume_run();
    assert!(sandbox.read_file(CONFIRMATION_FILE).starts_with(&prefix));

    fs::remove_dir_all(sandbox.resolve_path("out/confirm")).unwrap();
    sandbox.truncate_run_file(8);
    resume_run();
    assert_snapshot("gate_tripped", &(rejection + extract_gate_report(&output)));
}

fn is_undecided_without_comparison() {
    let mut transcript = String::new();
    for selection in [
        "task/chain --runtime tokio,rayon",
        "task/chain --runtime rayon,tokio",
        "task/chain --runtime rayon,rayon",
        "task/chain --runtime tokio",
        "scenario/kitchen --set mode=sequential --set unit=1ms --runtime tokio,smol",
    ] {
        let output = run_gate(selection, json!({})).expect_exit_code(3);
        transcript += &format!("{selection}\n{}\n\n", extract_gate_report(&output));
    }
    assert_snapshot("gate_without_comparison", &transcript);
}

fn lists_job_missing_from_other_build_as_new() {
    let sandbox = create_fake_sandbox();
    write_filtered_build(
        &sandbox,
        "other",
        "__describe",
        r#"forward | sed 's|"task/chain",||'"#,
    );
    let output = sandbox.run_runoff(&format!(
        "run task/chain --runtime smol --against other {GATE_OPTIONS}"
    ));
    assert_snapshot(
        "gate_new_job",
        extract_gate_report(&output.expect_exit_code(3)),
    );
}

#[cfg(target_os = "linux")]
fn trips_on_failed_requests() {
    let selection = format!("{TWO_SERVERS} --set rate=1k");
    let script = json!({"healthy": {"missed": 0}, "faulty": {"missed": 0.25}});
    let output = run_gate(&selection, script).expect_exit_code(1);
    let export = output
        .sandbox
        .run_runoff("report out --export markdown")
        .expect_exit_code(0);
    assert!(
        export.stdout.starts_with("**Gate tripped"),
        "{}",
        export.stdout
    );
    assert_contains(&export.stdout, "missed: worse");
    assert_snapshot("gate_failed_requests", extract_gate_report(&output));
}

#[cfg(target_os = "linux")]
fn is_undecided_on_empty_responses() {
    let script = json!({"healthy": {"response_size": 4}, "faulty": {"response_size": 0}});
    let output = run_gate(TWO_SERVERS, script).expect_exit_code(3);
    assert_snapshot("gate_empty_responses", extract_gate_report(&output));
}
