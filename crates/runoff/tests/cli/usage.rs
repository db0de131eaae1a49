//! Help, dry runs, the small subcommands, and the rejection of bad input before anything is written.

use libtest_mimic::Trial;

use crate::fixtures::{ONE_ROUND, create_sandbox, run_fake_runoff, run_one_round, run_runoff};
use crate::support::{
    assert_contains, assert_omits, assert_snapshot, assert_snapshot_without_numbers, collect_tests,
};

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        prints_help_for_every_subcommand,
        rejects_bad_arguments,
        rejects_arguments_beyond_machine_limits,
        rejects_bad_job_parameters,
        rejects_bad_subjects,
        rejects_unusable_environment,
        rejects_existing_output_directory,
        dry_run_lists_cases_and_writes_nothing,
        doctor_reports_every_topic,
        trial_prints_primary_metric,
        verbose_flag_enables_debug_lines_of_pilot,
        completions_include_flags,
    ]
}

/// Asserts that each of `arg_lists` exits with code 2 and writes no file. Returns the transcripts.
#[track_caller]
pub fn collect_rejections(arg_lists: &[impl AsRef<str>]) -> String {
    let sandbox = create_sandbox();
    let mut transcript = String::new();
    for args in arg_lists.iter().map(AsRef::as_ref) {
        transcript += &sandbox.expect_rejection(args);
        assert_eq!(sandbox.count_files("."), 0, "`{args}` wrote a file");
    }
    transcript
}

fn prints_help_for_every_subcommand() {
    let subcommands = "run list report cite compare serve init trial doctor calibrate completions";
    // The width of the help would otherwise follow the terminal.
    let sandbox = create_sandbox().with_variable("COLUMNS", "100");
    let mut transcript = String::new();
    for subcommand in [""].into_iter().chain(subcommands.split(' ')) {
        let args = format!("{subcommand} --help");
        transcript += &sandbox
            .run_runoff(&args)
            .expect_exit_code(0)
            .format_transcript(args.trim());
    }
    assert_snapshot("help", &transcript);
}

fn rejects_bad_arguments() {
    let transcript = collect_rejections(&[
        "run task/spwan",
        "run task/spawn --margin 0.05",
        "run task/spawn --budget 5",
        "run --suite none.toml",
        "run task/idle --shard 2/2",
        "run --shard 0/2",
        "run task/spawn --out /dev/null/x",
        "run task/spawn --scratch /dev/null/x",
        "report nowhere",
        "serve task/spawn",
    ]);
    assert_snapshot("bad_arguments", &transcript);
}

fn rejects_arguments_beyond_machine_limits() {
    let transcript = collect_rejections(&[
        "run task/spawn --workers 0",
        "run task/spawn --workers 9999",
        "run task/spawn --cpus 99999",
        "run net/echo --set duration=9min --workers 1 --runtime smol --oversubscribe",
    ]);
    assert_snapshot_without_numbers("arguments_beyond_machine_limits", &transcript);
}

fn rejects_bad_job_parameters() {
    let selections = [
        "task/spawn --set task=5",
        "task/spawn --set tasks",
        "task/spawn --set tasks=1,000",
        "task/spawn --set size=2KiB",
        "task/idle --set size=2KiB",
        "fs/read-random --set size=5KiB",
        "mixed/service --set hot=4",
        "mixed/service --set delay=20ms",
        "mixed/service --set cpu=100ms",
        "mixed/service --set cpu=100ms --set rate=0",
        "mixed/service --set delay=0s --set calls=32 --set timeout=100us",
        "scenario/crawl --set delay=0s --set timeout=1ms",
    ];
    let arg_lists =
        selections.map(|selection| format!("run {selection} --workers 1 --oversubscribe"));
    assert_snapshot("bad_job_parameters", &collect_rejections(&arg_lists));
}

fn rejects_bad_subjects() {
    let subjects = [
        "tokio,smoll",
        ",",
        "tokio:events=1",
        "tokio:allocator=jemalloc",
        "tokio:alocator=system",
        "tokio:tuned=no",
        "tokio@1.50",
        "threads@1.0.0",
        "tokio@mine",
        "tokio --against /bin/true",
    ];
    let arg_lists = subjects.map(|subject| format!("run task/chain --runtime {subject}"));
    assert_snapshot("bad_subjects", &collect_rejections(&arg_lists));
}

fn rejects_unusable_environment() {
    let without_python = create_sandbox().with_variable("PATH", "");
    let transcript = without_python.expect_rejection("run task/spawn --runtime asyncio");
    assert_contains(&transcript, "python3");

    let with_preload = create_sandbox().with_variable("LD_PRELOAD", "libm.so.6");
    let transcript = transcript + &with_preload.expect_rejection("run task/idle");
    assert_snapshot("unusable_environment", &transcript);
}

fn rejects_existing_output_directory() {
    let output = run_fake_runoff(&format!("run task/chain --runtime smol {ONE_ROUND}"));
    let transcript = output
        .expect_exit_code(0)
        .sandbox
        .expect_rejection("run task/spawn --out out");
    assert_snapshot("existing_output_directory", &transcript);
}

fn dry_run_lists_cases_and_writes_nothing() {
    let args = "run task/spawn task/yield --set tasks=5 --set tasks=2k --workers 1 \
        --runtime tokio,smol,rayon --dry-run";
    let output = run_runoff(args).expect_exit_code(0);
    assert_eq!(output.sandbox.count_files("."), 0);
    assert_snapshot("dry_run", &output.format_transcript(args));
}

fn verbose_flag_enables_debug_lines_of_pilot() {
    let selection = "task/spawn --runtime smol --workers 1";
    let stderr = run_one_round(&format!("{selection} -v")).stderr;
    for expected in [": pilot", "] calibration: ", ": the trials follow "] {
        let has_line = (stderr.lines())
            .any(|line| line.starts_with("[DEBUG runoff") && line.contains(expected));
        assert!(has_line, "{expected}: {stderr}");
    }
    assert_omits(&run_one_round(selection).stderr, "DEBUG");
}

fn doctor_reports_every_topic() {
    let output = run_runoff("doctor").expect_exit_code(0);
    for topic in [
        "CPUs",
        "SMT",
        "Quota",
        "Governor",
        "io_uring",
        "Descriptors",
    ] {
        assert_contains(&output.stdout, topic);
    }
}

fn trial_prints_primary_metric() {
    let output = run_runoff("trial task/spawn --runtime smol --trial-time 5ms");
    assert_contains(&output.expect_exit_code(0).stdout, "time_per_op");
}

fn completions_include_flags() {
    assert_contains(
        &run_runoff("completions bash").expect_exit_code(0).stdout,
        "--fail-on",
    );
}
