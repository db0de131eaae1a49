//! `cargo bench`, through the executables of the real bench targets.

use std::fs::{self, File};
use std::process::Command;

use libtest_mimic::Trial;

use crate::artifacts::{WORKSPACE_ROOT, find_executable};
use crate::support::{
    CommandOutput, Sandbox, assert_contains, assert_omits, assert_verified, collect_tests,
    list_available_runtimes,
};

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        runs_criterion_then_paired_rounds,
        filter_with_runtime_runs_only_criterion,
        criterion_writes_to_resolved_target_directory,
        accepts_parameters_and_suites,
        applies_quick_budget_only_to_filtered_cases,
        list_prints_selected_ids_and_measures_nothing,
        rejects_filter_without_match,
        produces_verdict_and_resumable_run_with_cargo_command,
    ]
}

/// A sandbox for the bench target `target`. It holds a cargo workspace, so that the bench writes nothing
/// to the checkout.
fn create_bench_sandbox(target: &str) -> Sandbox {
    let sandbox = Sandbox::new(find_executable("bench", target));
    sandbox.write_file("Cargo.toml", "[workspace]\nmembers = ['package']");
    sandbox.write_file("package/Cargo.toml", "[package]\nname = 'package'");
    sandbox.write_file("package/src/lib.rs", "");
    let criterion_directory = sandbox.resolve_path("criterion");
    sandbox
        .with_variable("CARGO", env!("CARGO"))
        .with_variable("CRITERION_HOME", criterion_directory)
}

/// Runs `command` as cargo runs a bench target: in its package's directory, with `--bench` last. Both
/// streams are returned as `stdout`, which preserves their order.
fn run_bench_command(sandbox: &Sandbox, mut command: Command) -> CommandOutput {
    let log_file = File::create(sandbox.resolve_path("output.log")).unwrap();
    command
        .arg("--bench")
        .current_dir(sandbox.resolve_path("package"));
    command
        .stdout(log_file.try_clone().unwrap())
        .stderr(log_file);
    let mut output = sandbox.run_command(&mut command);
    output.stdout = sandbox.read_file("output.log");
    output
}

pub fn run_bench(target: &str, args: &str) -> CommandOutput {
    let sandbox = create_bench_sandbox(target);
    run_bench_command(&sandbox, sandbox.create_runoff_command(args))
}

/// Moves the only run directory under `reports` to `out`.
fn move_report_to_out(sandbox: &Sandbox) {
    assert_eq!(sandbox.count_files("reports"), 1);
    let entry = fs::read_dir(sandbox.resolve_path("reports"))
        .unwrap()
        .next()
        .unwrap();
    fs::rename(entry.unwrap().path(), sandbox.resolve_path("out")).unwrap();
}

fn runs_criterion_then_paired_rounds() {
    let case = "own/scatter workers=1";
    let output = run_bench("scatter", "--quick --rounds 2 --trial-time 1ms").expect_exit_code(0);
    let (criterion_output, rounds_output) = output
        .stdout
        .split_once("Part 2 of 2")
        .expect(&output.stdout);
    assert_contains(criterion_output, "own/scatter/smol/workers=1");
    assert_eq!(
        criterion_output.matches("time:").count(),
        list_available_runtimes().len()
    );
    assert_contains(rounds_output, "index.html");

    move_report_to_out(&output.sandbox);
    assert_contains(&output.read_output_file("index.html"), case);
    let cells = output.read_cells();
    assert_verified(&cells);
    for cell in &cells {
        assert_eq!([&cell["case"], &cell["baseline"]], [case, "tokio"]);
    }
    for runtime in list_available_runtimes() {
        assert!(output.read_metric(runtime, "time_per_op") > 0.0);
    }
}

fn filter_with_runtime_runs_only_criterion() {
    let output = run_bench("runtimes", "task/chain/smol --quick").expect_exit_code(0);
    assert_eq!(
        output.stdout.matches("time:").count(),
        1,
        "{}",
        output.stdout
    );
    assert_omits(&output.stdout, "tokio");
    assert!(!output.sandbox.has_file("reports"));
}

/// A relative `CARGO_TARGET_DIR` starts at cargo's directory. `PWD` is unset if no shell started cargo.
fn criterion_writes_to_resolved_target_directory() {
    for (shell_directory, target_directory) in [
        (Some("package/src"), "package/src/relative"),
        (None, "relative"),
    ] {
        let sandbox = create_bench_sandbox("runtimes");
        fs::create_dir(sandbox.resolve_path(target_directory)).unwrap();
        let mut command = sandbox.create_runoff_command("task/chain/smol --quick");
        command.env_remove("CRITERION_HOME").env_remove("PWD");
        command.envs(shell_directory.map(|directory| ("PWD", sandbox.resolve_path(directory))));
        command
            .env("CARGO_TARGET_DIR", "relative")
            .env("CARGO_BUILD_BUILD_DIR", "intermediates");
        run_bench_command(&sandbox, command).expect_exit_code(0);
        assert!(
            sandbox.has_file(&format!("{target_directory}/criterion/task_chain/smol")),
            "{target_directory}"
        );
    }
}

fn accepts_parameters_and_suites() {
    let suite_option = format!("'--suite={WORKSPACE_ROOT}/examples/suites/storage.toml'");
    for (args, expected_prefix) in [
        (
            "task/spawn/smol --set size=1KiB",
            "task/spawn/smol/size=1KiB,workers=1",
        ),
        (&suite_option, "fs/"),
    ] {
        let output = run_bench("runtimes", &format!("{args} --list")).expect_exit_code(0);
        assert!(
            output.stdout.starts_with(expected_prefix),
            "{}",
            output.stdout
        );
    }
    let output = run_bench("runtimes", "task/spawn --set taks=5").expect_exit_code(2);
    assert_contains(&output.stdout, "`tasks`");
}

fn applies_quick_budget_only_to_filtered_cases() {
    let output = run_bench("scatter", "own/scatter/smol --quick --list").expect_exit_code(0);
    assert_eq!(
        output.stdout.trim(),
        "own/scatter/smol/workers=1: benchmark"
    );
}

fn list_prints_selected_ids_and_measures_nothing() {
    let output = run_bench("runtimes", "task/spawn/smol --list").expect_exit_code(0);
    assert_contains(&output.stdout, "task/spawn/smol/workers=1: benchmark");
    let mut ids = output.stdout.lines().filter(|line| !line.is_empty());
    assert!(
        ids.all(|id| id.starts_with("task/spawn/smol/")),
        "{}",
        output.stdout
    );
    assert!(!output.sandbox.has_file("reports"));
}

fn rejects_filter_without_match() {
    assert_contains(
        &run_bench("runtimes", "task/spwan --quick")
            .expect_exit_code(2)
            .stdout,
        "task/spawn",
    );
}

/// A verdict needs 10 rounds, so this test has only two subjects.
fn produces_verdict_and_resumable_run_with_cargo_command() {
    let args = "own/scatter --quick --rounds 12 --runtime smol,tokio --set shards=2";
    let output = run_bench("scatter", args).expect_exit_code(0);
    move_report_to_out(&output.sandbox);
    let cells = output.read_cells();
    assert_verified(&cells);
    // A busy machine can make a cell invalid, and a verdict requires two valid cells.
    if cells.iter().all(|cell| cell["status"] == "ok") {
        for cell in &cells {
            let is_baseline = cell["runtime"] == cell["baseline"];
            assert_eq!(cell["verdict"].is_empty(), is_baseline, "{cell:?}");
        }
    }

    let sandbox = output.sandbox;
    // 8 rounds remain.
    sandbox.truncate_after_trials(16);
    let run = sandbox
        .run_runoff("run --resume --out out")
        .expect_exit_code(0)
        .read_run();
    assert!(!run.partial);
    let expected = "cargo bench own/scatter -- --set shards=2 --workers 1 --runtime smol,tokio --rounds 12 --quick";
    assert_eq!(run.plan.cases[0].command, expected);
}
