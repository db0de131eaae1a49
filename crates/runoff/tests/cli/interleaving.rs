//! Which subjects take turns in slices, and why the trials of the others run one after another.

use std::time::Duration;

use itertools::Itertools;
use libtest_mimic::Trial;
use runoff_results::{SequentialReason, TrialDesign, TrialOutcome};

use crate::external_servers::format_slow_servers;
use crate::fixtures::http_server::{SERVER_COMMAND, create_server_sandbox, list_server_pids};
use crate::fixtures::run_runoff;
use crate::support::{CommandOutput, assert_verified, collect_tests, measure_with_retries};

const RUN_OPTIONS: &str = "--workers 1 --budget 1h --oversubscribe --out out";

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        reports_recurring_stall_in_tail_latency,
        runs_spinning_server_sequentially,
        detects_spinning_program_whose_trial_is_one_batch,
        runs_servers_with_exclusive_lock_sequentially,
        keeps_failure_beside_start_conflict,
        reuses_slow_servers_that_are_interleaved,
        interleaves_subjects_that_write_files,
        interleaves_protocol_1_programs,
        checks_sample_length_in_process_of_control,
        precedes_slices_with_ramp,
    ]
}

fn read_design(output: &CommandOutput) -> TrialDesign {
    output.read_run().plan.cases[0].design.clone().unwrap()
}

/// Runs the servers `a` and `b`, each with its entry of `server_options`.
fn run_two_servers(server_options: [&str; 2], options: &str) -> CommandOutput {
    let [first, second] = server_options;
    let servers =
        format!("--server 'a={SERVER_COMMAND} {first}' --server 'b={SERVER_COMMAND} {second}'");
    let load = "--set connections=2 --set warm_up=1ms";
    create_server_sandbox()
        .run_runoff(&format!("run {servers} {load} {options} {RUN_OPTIONS}"))
        .expect_exit_code(0)
}

/// Runs one program for each of `program_args`. Their names are `p0`, `p1` and so on.
fn run_programs(program_args: &[&str], options: &str) -> CommandOutput {
    let programs = (program_args.iter().enumerate())
        .map(|(index, args)| format!("--program 'p{index}=test-program {args}'"))
        .join(" ");
    let names = (0..program_args.len())
        .map(|index| format!("p{index}"))
        .join(",");
    run_runoff(&format!(
        "run task/spawn --set tasks=1 {programs} --runtime {names} --quick --rounds 1 {options} {RUN_OPTIONS}"
    ))
}

/// Calls `run` with increasing slice times until the design has `expected_reason`.
#[track_caller]
fn run_until_reason(
    expected_reason: Option<SequentialReason>,
    run: impl Fn(Duration) -> CommandOutput,
) -> CommandOutput {
    measure_with_retries(Duration::from_millis(10), run, |output| {
        read_design(output).sequential_reason == expected_reason
    })
}

/// A trial of 50 ms would end before the first stall. The stalls of an overloaded machine can hide those of
/// the server from one pilot, but not from every attempt. Four lengthened trials have the 1000 requests that
/// p99 needs.
fn reports_recurring_stall_in_tail_latency() {
    let output = run_until_reason(Some(SequentialReason::RecurringStall), |_| {
        run_two_servers(
            ["stall_period_ms=600 stall_ms=100", ""],
            "--set rate=400 --set duration=50ms --rounds 4",
        )
    });
    let design = read_design(&output);
    let stall = design.stall.as_ref().unwrap();
    assert!(
        design.compute_trial_seconds() > stall.period_seconds,
        "{design:?}"
    );
    assert!(design.observation.unwrap().age_seconds >= 2.0, "{design:?}");
    assert!(output.read_metric("a", "p99") >= 50e6, "{}", output.stdout);
}

/// At a fixed rate the limit is a fraction of the server's own CPU time, whatever its share of the machine.
fn runs_spinning_server_sequentially() {
    let output = run_until_reason(Some(SequentialReason::BusyWhileWaiting), |slice_time| {
        let duration = 10 * slice_time;
        let options = format!(
            "--quick --rounds 1 --set rate=1000 --set duration={duration:?} --slice-time {slice_time:?}"
        );
        run_two_servers(["", "spin"], &options)
    });
    assert_eq!(read_design(&output).slice_count, 1);
    assert_verified(&output.read_cells());
}

fn detects_spinning_program_whose_trial_is_one_batch() {
    let output = run_until_reason(Some(SequentialReason::BusyWhileWaiting), |_| {
        run_programs(&["long-batch", "long-batch spin"], "--trial-time 1ms").expect_exit_code(0)
    });
    assert_verified(&output.read_cells());
}

fn runs_servers_with_exclusive_lock_sequentially() {
    let options = "--quick --rounds 1 --set duration=40ms --slice-time 10ms";
    let output = run_two_servers(["exclusive"; 2], options);
    assert_eq!(
        read_design(&output).sequential_reason,
        Some(SequentialReason::StartConflict)
    );
    let cells = output.read_cells();
    assert_eq!(cells.len(), 2);
    assert_verified(&cells);
}

/// Each process serves all three rounds.
fn reuses_slow_servers_that_are_interleaved() {
    let output = run_until_reason(None, |slice_time| {
        let lengths = format!(
            "--set duration={:?} --slice-time {slice_time:?}",
            4 * slice_time
        );
        let load = "--set connections=1 --set warm_up=1ms";
        let options = format!("--quick --rounds 3 {RUN_OPTIONS}");
        create_server_sandbox()
            .run_runoff(&format!(
                "run {} {load} {lengths} {options}",
                format_slow_servers("")
            ))
            .expect_exit_code(0)
    });
    assert_verified(&output.read_cells());
    assert_eq!(list_server_pids(output.sandbox.directory()).len(), 4);
}

fn keeps_failure_beside_start_conflict() {
    let output = run_programs(&["exclusive", "exclusive", "fail-once"], "--trial-time 1ms")
        .expect_exit_code(1);
    assert_eq!(
        read_design(&output).sequential_reason,
        Some(SequentialReason::StartConflict)
    );
    let cells = output.read_cells();
    assert_verified(&cells[..2]);
    assert_eq!(cells[2]["reason"], "intermittent failure");
}

/// Each job verifies the content of its files, which a subject that shared them would overwrite.
fn interleaves_subjects_that_write_files() {
    for (case, duration_option) in [
        (
            "fs/write-random --set file_size=256KiB --set depth=2 --set cache=warm",
            "--trial-time ",
        ),
        (
            "mixed/log --set sync=none --set connections=4 --set rate=0",
            "--set duration=",
        ),
    ] {
        let output = run_until_reason(None, |slice_time| {
            let duration = 4 * slice_time;
            let lengths = format!("{duration_option}{duration:?} --slice-time {slice_time:?}");
            run_runoff(&format!(
                "run {case} --runtime tokio,smol --quick --rounds 1 {lengths} {RUN_OPTIONS}"
            ))
            .expect_exit_code(0)
        });
        assert!(read_design(&output).slice_count >= 4, "{case}");
        let cells = output.read_cells();
        assert_eq!(cells.len(), 2);
        assert_verified(&cells);
    }
}

fn interleaves_protocol_1_programs() {
    let output = run_until_reason(None, |slice_time| {
        let options = format!(
            "--trial-time {:?} --slice-time {slice_time:?}",
            10 * slice_time
        );
        run_programs(&["log-samples"; 2], &options).expect_exit_code(0)
    });
    assert_verified(&output.read_cells());
    // A process that runs alone has one sequence of consecutive samples. Calibration and warm-up account for
    // at most two sequences of an interleaved process.
    let samples = output.sandbox.read_file("samples");
    let sequence_counts = samples.lines().dedup().counts();
    let interleaved_counts = sequence_counts.values().filter(|&&count| count > 2);
    assert!(interleaved_counts.count() >= 2, "{sequence_counts:?}");
    // In a fixed order, no process would have two consecutive turns.
    let mut last_turns = samples.lines().rev().take(20).tuple_windows();
    assert!(
        last_turns.any(|(later, earlier)| later == earlier),
        "{samples}"
    );
}

fn checks_sample_length_in_process_of_control() {
    let count_processes = |output: &CommandOutput| {
        let samples = output.sandbox.read_file("samples");
        samples.lines().unique().count()
    };
    // A round that is repeated starts further processes.
    let output = measure_with_retries(
        Duration::from_millis(10),
        |slice_time| {
            let options = format!(
                "--challenge --trial-time {:?} --slice-time {slice_time:?}",
                2 * slice_time
            );
            run_programs(&["log-samples"; 2], &options).expect_exit_code(0)
        },
        // Each program has one process for the check of its clock, and one for the round.
        |output| count_processes(output) == 4,
    );
    let trials = output.read_run().trials;
    let long_trials = trials
        .iter()
        .filter(|trial| trial.case.ends_with("checked for length"));
    let succeeded = long_trials.map(|trial| matches!(trial.outcome, TrialOutcome::Ok { .. }));
    assert_eq!(succeeded.collect_vec(), [true, true]);
}

/// Without a ramp, smol loses a quarter of its throughput, and uses up to 6% more CPU time at a fixed rate.
fn precedes_slices_with_ramp() {
    let count_ramps = |options: &str| {
        let case = "net/echo --set connections=2 --set duration=40ms --runtime tokio,smol";
        let output = run_runoff(&format!(
            "run {case} {options} --quick --rounds 1 --verbose {RUN_OPTIONS}"
        ));
        output.stderr.matches("preceded by a ramp").count()
    };
    assert!(count_ramps("--slice-time 10ms") >= 8);
    assert_eq!(count_ramps("--slice-time 40ms"), 2);
    assert!(count_ramps("--set rate=1000 --slice-time 10ms") >= 8);
    assert_eq!(count_ramps("--set rate=1000 --slice-time 40ms"), 0);
}
