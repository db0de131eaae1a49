//! Suite files, shards, and the subcommands that read stored runs.

use std::fs;

use libtest_mimic::Trial;

use crate::artifacts::WORKSPACE_ROOT;
use crate::fixtures::{create_fake_sandbox, create_sandbox, run_runoff};
use crate::support::{assert_contains, collect_tests};

pub fn list_tests() -> Vec<Trial> {
    let mut tests = collect_tests![
        init_writes_valid_suite_and_never_overwrites,
        plans_every_example_suite,
        shards_partition_cases_and_keep_sweeps_together,
        report_merges_shards_and_other_subcommands_read_them,
        duplicate_case_keeps_sensitivity_check,
    ];
    #[cfg(target_os = "linux")]
    tests.extend(collect_tests![
        case_overrides_suite_bodies,
        shares_large_body_between_cases
    ]);
    tests
}

fn init_writes_valid_suite_and_never_overwrites() {
    let output = run_runoff("init").expect_exit_code(0);
    let dry_run = output
        .sandbox
        .run_runoff("run --suite runoff.toml --dry-run")
        .expect_exit_code(0);
    assert_contains(&dry_run.stdout, "rate=2000");
    assert_contains(&dry_run.stdout, "capacity");
    // On a machine with too few cores, `init` omits the case with two workers and prints a warning.
    let has_warning = output.stdout.trim().lines().count() > 1;
    assert_ne!(has_warning, dry_run.stdout.contains("workers=2"));
    output.sandbox.expect_rejection("init");
}

fn plans_every_example_suite() {
    let sandbox = create_sandbox();
    for entry in fs::read_dir(format!("{WORKSPACE_ROOT}/examples/suites")).unwrap() {
        let mut command = sandbox.create_runoff_command("run --dry-run --suite");
        let output = sandbox
            .run_command(command.arg(entry.unwrap().path()))
            .expect_exit_code(0);
        assert_contains(&output.stdout, " workers=");
    }
}

fn list_case_names(selection: &str) -> Vec<String> {
    let output = run_runoff(&format!("run {selection} --dry-run")).expect_exit_code(0);
    output
        .stdout
        .lines()
        .filter(|line| line.contains(" workers="))
        .map(String::from)
        .collect()
}

fn shards_partition_cases_and_keep_sweeps_together() {
    let shards = [1, 2, 3].map(|index| list_case_names(&format!("--suite full --shard {index}/3")));
    let mut sharded_names = shards.concat();
    let mut expected_names = list_case_names("--suite full");
    sharded_names.sort();
    expected_names.sort();
    assert_eq!(sharded_names, expected_names);
    let has_sweep = |names: &&Vec<String>| {
        names
            .iter()
            .any(|name| name.starts_with("cpu/matmul grain=1ms"))
    };
    assert_eq!(shards.iter().filter(has_sweep).count(), 1);
}

fn report_merges_shards_and_other_subcommands_read_them() {
    let sandbox = create_fake_sandbox();
    for index in [1, 2] {
        let options = format!("--runtime smol,tokio --shard {index}/2 --quick --out shard{index}");
        sandbox
            .run_runoff(&format!("run task/chain task/await {options}"))
            .expect_exit_code(0);
    }
    let output = sandbox
        .run_runoff("report shard1 shard2 --out out")
        .expect_exit_code(0);
    let page = output.read_output_file("index.html");
    for job in ["task-chain", "task-await"] {
        assert_eq!(
            page.matches(&format!("id=\"case-{job}-workers-1\""))
                .count(),
            1,
            "{job}"
        );
    }
    for (args, expected) in [
        ("cite shard1 task/chain --baseline tokio", "not citable"),
        ("report shard1 --export go", "Benchmark"),
        ("compare shard1 shard1", "task/chain"),
    ] {
        assert_contains(
            &sandbox.run_runoff(args).expect_exit_code(0).stdout,
            expected,
        );
    }
    assert_contains(&sandbox.expect_rejection("cite shard1 net/"), "task/chain");
}

/// Runs one round of the suite `text` on the fake runner, and returns the cases of its plan.
fn plan_suite(text: &str) -> Vec<runoff_results::PlannedCase> {
    let sandbox = create_fake_sandbox();
    sandbox.write_file("suite.toml", text);
    let output = sandbox.run_runoff("run --suite suite.toml --rounds 1 --oversubscribe --out out");
    output.expect_exit_code(0).read_run().plan.cases
}

#[cfg(target_os = "linux")]
fn case_overrides_suite_bodies() {
    let case = "[[case]]\njob = 'net/echo'\nworkers = 1\nduration = '10ms'\n";
    for (suite_key, case_value, expected) in [
        ("", "shared", [true, false]),
        ("bodies = 'shared'", "all", [false, true]),
    ] {
        let cases = plan_suite(&format!(
            "{suite_key}\n{case}connections = 1\n{case}connections = 2\nbodies = '{case_value}'"
        ));
        let has_native_body = cases
            .iter()
            .map(|case| case.subjects.iter().any(|name| name.ends_with("native")));
        assert_eq!(Vec::from_iter(has_native_body), expected);
    }
}

fn duplicate_case_keeps_sensitivity_check() {
    let grid = "[[case]]\njob = 'task/spawn'\nworkers = 1\ntasks = [10, 20]\n";
    let duplicate = "[[case]]\njob = 'task/spawn'\nworkers = 1\ntasks = 20\nchallenge = true\n";
    for suite in [[grid, duplicate], [duplicate, grid]] {
        let cases = plan_suite(&suite.concat());
        assert_eq!(cases.len(), 2);
        let checked_cases = cases
            .iter()
            .filter(|case| !case.sensitivity_factors.is_empty());
        assert_eq!(
            Vec::from_iter(checked_cases.map(|case| &case.name)),
            ["task/spawn tasks=20 workers=1"]
        );
    }
}

/// A copy of the 16 MiB body for each of 300 cases would exceed the 2 GB limit on address space.
#[cfg(target_os = "linux")]
fn shares_large_body_between_cases() {
    let sandbox = create_sandbox();
    sandbox.write_file("body", vec![b' '; 16 << 20]);
    let format_case = |status| {
        format!(
            "[[case]]\njob = 'web/custom'\nbody = '@body'\nconnections = 1\nstatus = {status}\n"
        )
    };
    sandbox.write_file(
        "suite.toml",
        (200..500).map(format_case).collect::<String>(),
    );
    let output = sandbox.run_runoff_after(
        "ulimit -v 2000000",
        "run --suite suite.toml --server a=./server --dry-run",
    );
    assert_contains(&output.expect_exit_code(0).stdout, "300 cases");
}
