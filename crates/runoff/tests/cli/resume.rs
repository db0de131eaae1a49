//! `--resume` completes a partial run with its stored plan, and concurrent runs share the CPU lock.

use std::fs::{self, File};
use std::process;

use libtest_mimic::Trial;

use crate::fixtures::{
    ONE_ROUND, create_fake_sandbox, create_sandbox, extract_resume_command, run_fake_runoff,
};
use crate::processes::list_allowed_cpus;
use crate::support::{
    Sandbox, assert_contains, assert_snapshot, assert_snapshot_without_numbers, collect_tests,
    wait_until,
};

const RUN_ARGS: &str = "run task/chain task/await --set depth=50 --runtime smol,tokio,smol";
const QUICK_OPTIONS: &str = "--quick --out out";
const CELL_COUNT: usize = 6;
/// Every comparison on the fake runner is decided at the first analysis.
const QUICK_ROUND_COUNT: usize = 8;

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        completes_run_truncated_at_any_offset,
        rejects_different_build_machine_or_selection,
        keeps_finished_trials_on_full_disk,
        resumes_after_data_file_write_error,
        rejects_different_scratch_disk_or_lower_limit,
        recovers_from_power_failure,
        waits_for_cpu_lock_and_names_holder,
    ]
}

/// Resumes the partial run of [`RUN_ARGS`] with `args`, and asserts that it is then complete.
#[track_caller]
fn assert_resume_completes(sandbox: &Sandbox, args: &str) {
    let partial_run = runoff_results::Run::from_directory(&sandbox.resolve_path("out")).unwrap();
    assert!(partial_run.partial);
    let output = sandbox
        .run_runoff(&format!("{args} --resume --out out"))
        .expect_exit_code(0);
    let complete_run = output.read_run();
    assert!(!complete_run.partial);
    let mut expected_plan = partial_run.plan;
    for (case, complete_case) in expected_plan.cases.iter_mut().zip(&complete_run.plan.cases) {
        case.design = case.design.take().or(complete_case.design.clone());
    }
    assert_eq!(complete_run.plan, expected_plan);
    assert!(complete_run.trials.starts_with(&partial_run.trials));
    let cells = output.read_cells();
    assert_eq!(cells.len(), CELL_COUNT);
    for cell in cells {
        assert_eq!(cell["rounds"], QUICK_ROUND_COUNT.to_string());
        assert!(
            cell["runtime"] == "smol" || cell["ratio_rounds"] == cell["rounds"],
            "{cell:?}"
        );
    }
}

fn create_complete_run() -> Sandbox {
    run_fake_runoff(&format!("{RUN_ARGS} {QUICK_OPTIONS}"))
        .expect_exit_code(0)
        .sandbox
}

fn completes_run_truncated_at_any_offset() {
    let sandbox = create_complete_run();
    let text = sandbox.read_file("out/run.jsonl");
    let line_ends: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    for (length, args) in [
        (line_ends[0] + 1, "run"),
        (line_ends[2] + 30, RUN_ARGS),
        (line_ends[40], "run"),
        (line_ends[line_ends.len() - 2] + 4, "run"),
    ] {
        sandbox.write_file("out/run.jsonl", &text[..length]);
        assert_resume_completes(&sandbox, args);
    }
    let complete_text = sandbox.read_file("out/run.jsonl");
    sandbox
        .run_runoff("run --resume --out out")
        .expect_exit_code(0);
    assert_eq!(sandbox.read_file("out/run.jsonl"), complete_text);
}

fn rejects_different_build_machine_or_selection() {
    let sandbox = create_complete_run();
    sandbox.truncate_run_file(1);
    let plan_line = sandbox.read_file("out/run.jsonl");
    let mut transcript = sandbox.expect_rejection("run task/spawn --resume --out out");
    for field in ["binary_hash", "kernel"] {
        let prefix = format!("\"{field}\":\"");
        sandbox.write_file(
            "out/run.jsonl",
            plan_line.replace(&prefix, &format!("{prefix}0")),
        );
        transcript += &format!("With a different {field}:\n");
        transcript += &sandbox.expect_rejection("run --resume --out out");
    }
    assert_snapshot("resume_mismatch", &transcript);
}

/// A file size limit fails a write in the middle of a line, as a full disk does.
fn keeps_finished_trials_on_full_disk() {
    let sandbox = create_complete_run();
    let max_block_count = sandbox.read_file("out/run.jsonl").len() * 3 / 4 / 512;
    fs::remove_dir_all(sandbox.resolve_path("out")).unwrap();
    let setup = format!("ulimit -f {max_block_count} && trap '' XFSZ");
    let output = sandbox.run_runoff_after(&setup, &format!("{RUN_ARGS} {QUICK_OPTIONS}"));
    let output = output.expect_exit_code(2);
    assert_contains(&output.stderr, "--resume");
    assert!(!output.read_run().trials.is_empty());
    assert_resume_completes(&sandbox, "run");
}

fn resumes_after_data_file_write_error() {
    let sandbox = create_sandbox();
    let args = format!("run fs/read-random --set file_size=1MiB --runtime smol {ONE_ROUND}");
    let output = sandbox
        .run_runoff_after("ulimit -f 1024 && trap '' XFSZ", &args)
        .expect_exit_code(2);
    assert_contains(&output.stderr, "--scratch");
    assert!(output.read_run().partial);
    let resumed = sandbox
        .run_shell(extract_resume_command(&output.stderr))
        .expect_exit_code(0);
    assert_eq!(resumed.read_cells()[0]["rounds"], "1");
}

fn rejects_different_scratch_disk_or_lower_limit() {
    let sandbox = create_fake_sandbox();
    let cases =
        "net/idle fs/read-random --set connections=300 --set file_size=1MiB --set rate=1000";
    let options = "--runtime smol --workers 1 --rounds 2 --oversubscribe";
    sandbox
        .run_runoff(&format!("run {cases} {options} {QUICK_OPTIONS}"))
        .expect_exit_code(0);
    sandbox.truncate_run_file(3);
    let args = "run --resume --out out";
    let mut transcript = sandbox.expect_rejection(&format!("{args} --scratch /dev/shm"));
    transcript += &sandbox.expect_rejection(&format!("{args} --seed 2"));

    let run_file = sandbox.read_file("out/run.jsonl");
    let output = sandbox
        .run_runoff_after("ulimit -n 256", args)
        .expect_exit_code(2);
    assert_eq!(sandbox.read_file("out/run.jsonl"), run_file);
    transcript += &output.format_transcript(args);
    assert_snapshot_without_numbers("resume_changed_resources", &transcript);
}

/// A power failure can leave NUL bytes at the end of the run file, or an empty file.
fn recovers_from_power_failure() {
    let sandbox = create_complete_run();
    sandbox.truncate_run_file(30);
    let damaged_text = sandbox.read_file("out/run.jsonl") + "{\"tri" + &"\0".repeat(4096);
    sandbox.write_file("out/run.jsonl", damaged_text);
    assert_resume_completes(&sandbox, "run");

    for resume_flag in ["", "--resume"] {
        fs::remove_dir_all(sandbox.resolve_path("out")).unwrap();
        sandbox.write_file("out/run.jsonl", "");
        assert_snapshot(
            "resume_empty_file",
            &sandbox.expect_rejection("run --resume --out out"),
        );
        let output = sandbox.run_runoff(&format!("{RUN_ARGS} {QUICK_OPTIONS} {resume_flag}"));
        let trials = output.expect_exit_code(0).read_run().trials;
        assert_eq!(trials.len(), CELL_COUNT * QUICK_ROUND_COUNT);
    }
}

fn waits_for_cpu_lock_and_names_holder() {
    let cpu = list_allowed_cpus()[0];
    let sandbox = create_sandbox().with_variable("RUNOFF_LOCK_DIRECTORY", "locks");
    sandbox.write_file(&format!("locks/cpu{cpu}"), "");
    let lock_file = File::open(sandbox.resolve_path(&format!("locks/cpu{cpu}"))).unwrap();
    lock_file.lock().unwrap();

    let args = format!("run task/chain --runtime smol --cpus {cpu} {ONE_ROUND}");
    let mut command = sandbox.create_runoff_command(&args);
    let child = command
        .stderr(File::create(sandbox.resolve_path("stderr")).unwrap())
        .spawn()
        .unwrap();
    let holder = format!("process {} (", process::id());
    wait_until("the message that names the lock's holder", || {
        sandbox.read_file("stderr").contains(&holder)
    });
    assert_eq!(sandbox.read_file("out/run.jsonl").lines().count(), 1);

    lock_file.unlock().unwrap();
    assert_eq!(
        sandbox
            .wait_for_output(child)
            .expect_exit_code(0)
            .read_run()
            .trials
            .len(),
        1
    );
}
