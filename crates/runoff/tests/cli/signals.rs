//! Runs that are paused, interrupted, killed or hung up on.

use std::io::{BufRead, BufReader};
use std::thread;
use std::time::Duration;

use libtest_mimic::Trial;
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::fixtures::create_sandbox;
use crate::processes::{is_running, list_children, list_proc_entries, send_signal};
use crate::programs::format_comparison_args;
use crate::support::{CommandOutput, assert_contains, collect_tests, wait_for_value, wait_until};

/// Longer than the timeout of a trial, and than the `--budget` of [`run_with_blocked_trial`].
const PAUSE_DURATION: Duration = Duration::from_secs(11);

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        sigstop_counts_against_neither_timeout_nor_budget,
        freeze_counts_against_neither_timeout_nor_budget,
        sighup_ends_run_unless_under_nohup,
        server_under_nohup_survives_sighup,
        sigint_writes_partial_report_without_failed_cells,
        sigkill_keeps_finished_trials_and_leaves_no_process,
    ]
}

/// Starts three rounds behind the command `wrapper`. Calls `action` with the run's process id while a
/// trial is blocked, after another trial has been stored.
fn run_with_blocked_trial(wrapper: &str, action: impl FnOnce(u32)) -> CommandOutput {
    let sandbox = create_sandbox();
    let args = format_comparison_args("block");
    let line = format!(
        "exec {wrapper} \"$RUNOFF\" {args} --budget 10s --rounds 3 --trial-time 1ms --out out"
    );
    let child = sandbox.create_shell_command(&line).spawn().unwrap();
    wait_until("a blocked trial", || sandbox.has_file("blocked"));
    action(child.id());
    sandbox.write_file("release", "");
    sandbox.wait_for_output(child)
}

#[track_caller]
fn assert_completes_after_pause(pause_run: impl FnOnce(u32)) {
    let output = run_with_blocked_trial("", pause_run).expect_exit_code(0);
    assert_eq!(
        output.read_column("rounds"),
        ["3", "3"],
        "{}",
        output.stdout
    );
}

fn sigstop_counts_against_neither_timeout_nor_budget() {
    assert_completes_after_pause(|run_pid| {
        let pids = [list_children(run_pid), vec![run_pid]].concat();
        send_signal(&pids, Signal::SIGSTOP);
        thread::sleep(PAUSE_DURATION);
        send_signal(&pids, Signal::SIGCONT);
    });
}

/// ptrace stops a process without any signal, as `docker pause` and a system suspend do.
fn freeze_counts_against_neither_timeout_nor_budget() {
    assert_completes_after_pause(|run_pid| {
        let mut thread_ids = Vec::new();
        for directory in list_proc_entries(run_pid, "task") {
            let name = directory.file_name().unwrap().to_str().unwrap();
            let thread_id = Pid::from_raw(name.parse().unwrap());
            ptrace::seize(thread_id, ptrace::Options::empty()).unwrap();
            ptrace::interrupt(thread_id).unwrap();
            waitpid(thread_id, Some(WaitPidFlag::__WALL)).unwrap();
            thread_ids.push(thread_id);
        }
        thread::sleep(PAUSE_DURATION);
        for thread_id in thread_ids {
            ptrace::detach(thread_id, None).unwrap();
        }
    });
}

fn sighup_ends_run_unless_under_nohup() {
    let send_sighup = |run_pid| send_signal(&[run_pid], Signal::SIGHUP);
    assert!(
        run_with_blocked_trial("", send_sighup)
            .expect_exit_code(130)
            .read_run()
            .partial
    );
    assert!(
        !run_with_blocked_trial("nohup", send_sighup)
            .expect_exit_code(0)
            .read_run()
            .partial
    );
}

fn server_under_nohup_survives_sighup() {
    let sandbox = create_sandbox();
    let line = "exec nohup \"$RUNOFF\" serve net/echo --runtime smol";
    let mut server = sandbox.create_shell_command(line).spawn().unwrap();
    let mut stdout_lines = BufReader::new(server.stdout.take().unwrap()).lines();
    stdout_lines.next().unwrap().unwrap();
    send_signal(&[server.id()], Signal::SIGHUP);
    thread::sleep(Duration::from_secs(1));
    let exit_status = server.try_wait().unwrap();
    server.kill().unwrap();
    server.wait().unwrap();
    assert_eq!(exit_status, None);
}

/// Sends `signal` to a run that has stored a trial, while servers and load generators run the next.
/// Asserts that those exit, and that the run file keeps the stored trial.
fn terminate_run(signal: Signal) -> CommandOutput {
    let sandbox = create_sandbox();
    let case = "net/echo --set duration=300ms --set rate=1000 --set connections=2 --workers 1";
    let child = sandbox.spawn_runoff(&format!(
        "run {case} --runtime smol,tokio --quick --oversubscribe --out out"
    ));
    wait_until("a stored trial", || {
        !sandbox.list_trial_line_indices().is_empty()
    });
    let child_pids = wait_for_value("a server and a load generator", || {
        Some(list_children(child.id())).filter(|pids| pids.len() >= 2)
    });
    send_signal(&[child.id()], signal);
    let output = sandbox.wait_for_output(child);
    wait_until("the children to exit", || {
        !child_pids.iter().copied().any(is_running)
    });
    let run = output.read_run();
    assert!(run.partial && !run.trials.is_empty());
    output
}

fn sigint_writes_partial_report_without_failed_cells() {
    let output = terminate_run(Signal::SIGINT).expect_exit_code(130);
    assert_contains(&output.read_output_file("index.html"), "partial");
    assert!(!output.read_column("status").contains(&"failed".into()));
}

fn sigkill_keeps_finished_trials_and_leaves_no_process() {
    assert_eq!(terminate_run(Signal::SIGKILL).exit_code, None);
}
