//! A faulty trial fails its own cell with the reason, and no other cell.

use libtest_mimic::Trial;

use crate::support::{
    CsvRow, assert_contains, assert_omits, assert_snapshot_without_numbers, assert_verified,
    collect_tests,
};
use crate::{ONE_ROUND, create_sandbox, run_one_round};

const LOG_CASE: &str = "mixed/log --set connections=2 --set duration=20ms";

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        detects_hang,
        detects_job_faults,
        detects_adapter_that_skips_work,
        detects_lost_log_writes,
        full_log_disk_stops_run,
        isolates_trial_from_stdout_and_environment,
        reports_rejected_connection_task_as_unsupported,
        reports_missing_main_future_as_unsupported,
        suite_keys_do_not_shadow_job_parameters,
    ]
}

/// Runs two rounds of `case`. Asserts that `healthy_runtime` completes both rounds and that
/// `faulty_runtime` fails. Returns the failed cell.
#[track_caller]
fn run_with_failing_subject(case: &str, healthy_runtime: &str, faulty_runtime: &str) -> CsvRow {
    // A run stops once fewer than two subjects remain.
    let selection =
        format!("{case} --runtime {healthy_runtime},{faulty_runtime},{healthy_runtime}");
    let args = format!(
        "run {selection} --quick --rounds 2 --trial-time 1ms --workers 1 --budget 1h --out out"
    );
    let output = create_sandbox().run_runoff(&args).expect_exit_code(1);
    let [healthy, faulty, _] = <[CsvRow; 3]>::try_from(output.read_cells()).unwrap();
    assert_eq!(healthy["rounds"], "2", "{healthy:?}");
    assert_verified(&[healthy]);
    assert_eq!(
        [&faulty["status"], &faulty["value"]],
        ["failed", ""],
        "{faulty:?}"
    );
    assert_omits(&output.read_output_file("run.jsonl"), "someone");
    faulty
}

fn run_faulty_job(fault: &str) -> CsvRow {
    run_with_failing_subject(&format!("test/faulty --set fault={fault}"), "tokio", "smol")
}

/// This fault has its own test because it waits for a timeout.
fn detects_hang() {
    assert_snapshot_without_numbers("hang", &run_faulty_job("hang")["reason"]);
}

fn detects_job_faults() {
    for (fault, reason_part) in [
        ("abort", "signal: 6"),
        ("panic", "cannot open data.bin at <address>"),
        ("checksum", "wrong checksum"),
        ("count", "wrong count"),
        ("return", "returned"),
    ] {
        assert_contains(&run_faulty_job(fault)["reason"], reason_part);
    }
}

fn detects_adapter_that_skips_work() {
    let mut reasons = String::new();
    for (fault, case) in [
        ("lazy_tasks", "task/spawn"),
        (
            "early_timers",
            "time/lateness --set delay=10ms --set sleeps=20",
        ),
        ("early_timers", "task/idle --set tasks=100"),
        ("none", "task/yield --set tasks=2"),
        ("none", "task/blocking"),
        ("none", "fs/write-random --set file_size=1MiB"),
        ("none", "fs/read-random --set file_size=1MiB"),
    ] {
        let cell = run_with_failing_subject(case, "smol", &format!("faulty:fault={fault}"));
        reasons += &format!("{}: {}\n", cell["job"], cell["reason"]);
    }
    assert_snapshot_without_numbers("skipped_work", &reasons);
}

fn detects_lost_log_writes() {
    let output = run_one_round(&format!("{LOG_CASE} --runtime faulty")).expect_exit_code(1);
    assert_snapshot_without_numbers("lost_log_writes", &output.read_cells()[0]["reason"]);
}

fn full_log_disk_stops_run() {
    // The run needs enough requests to fill the disk, also on a busy machine.
    let case = LOG_CASE.replace("20ms", "500ms");
    let output = run_one_round(&format!(
        "{case} --runtime faulty:fault=full_disk --budget 1h"
    ))
    .expect_exit_code(2);
    assert_contains(&output.stderr, "log: No space left");
}

fn isolates_trial_from_stdout_and_environment() {
    let args = format!(
        "run test/faulty --set fault=stdout --set fault=environment --runtime smol --workers 1 {ONE_ROUND}"
    );
    let output = create_sandbox()
        .with_variable("SMOL_THREADS", "9")
        .run_runoff(&args);
    assert_verified(&output.expect_exit_code(0).read_cells());
}

#[track_caller]
fn assert_unsupported(selection: &str, reason_part: &str) {
    let cell = &run_one_round(&format!("{selection} --workers 1")).read_cells()[0];
    assert_eq!(cell["status"], "unsupported", "{cell:?}");
    assert_contains(&cell["reason"], reason_part);
}

fn reports_rejected_connection_task_as_unsupported() {
    assert_unsupported(
        "net/echo --set connections=4 --runtime faulty:fault=spawn_error",
        "task limit reached",
    );
}

fn reports_missing_main_future_as_unsupported() {
    assert_unsupported(
        "task/spawn --set spawner=main --runtime faulty",
        "run_as_main",
    );
}

fn suite_keys_do_not_shadow_job_parameters() {
    let sandbox = create_sandbox();
    sandbox.write_file(
        "suite.toml",
        "[[case]]\njob = 'test/faulty'\nbodies = 3\nchallenge = 2",
    );
    let output = sandbox
        .run_runoff("run --suite suite.toml --dry-run")
        .expect_exit_code(0);
    assert_contains(&output.stdout, "bodies=3 challenge=2");
}
