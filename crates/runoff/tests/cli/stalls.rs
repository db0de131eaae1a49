//! A server, a load generator or a mock backend that is stopped under load shows in the metrics.
//!
//! A stall starts only once the load process is running, and lasts at least [`STALL_DURATION`]. A busy
//! machine can lengthen it, so every bound is a lower bound.

use std::collections::{HashMap, HashSet};
use std::time::Duration;
use std::{fs, thread};

use libtest_mimic::Trial;
use nix::sys::signal::Signal;

use crate::fixtures::create_sandbox;
use crate::load::assert_invalid;
use crate::processes::{
    count_sockets, find_descendants, list_proc_entries, send_signal, split_stat_fields,
};
use crate::support::{CommandOutput, assert_contains, assert_omits, collect_tests, wait_until};

/// `--quick` would disable the repeat of a disturbed round.
const RUN_OPTIONS: &str = "--workers 1 --rounds 1 --budget 1h --oversubscribe --out out";
const STALL_DURATION: Duration = Duration::from_millis(300);
/// The tail latency that a stall must cause.
const MIN_TAIL_LATENCY_NS: f64 = 150e6;
/// An increase of two clock ticks proves that a thread ran for at least one.
const MIN_RUNNING_TICKS: u64 = 2;

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        stopped_generator_disturbs_trial_and_its_repeat,
        stopped_server_raises_tail_latency_with_few_connections,
        stopped_backend_invalidates_cell,
    ]
}

struct ThreadStat {
    is_stopped: bool,
    cpu_ticks: u64,
}

fn read_thread_stats(pid: u32) -> Vec<ThreadStat> {
    const USER_TIME_INDEX: usize = 11;
    const SYSTEM_TIME_INDEX: usize = 12;
    let stats = list_proc_entries(pid, "task")
        .into_iter()
        .filter_map(|directory| {
            let stat = fs::read_to_string(directory.join("stat")).ok()?;
            let fields = split_stat_fields(&stat)?;
            let parse_field = |index: usize| fields[index].parse::<u64>().ok();
            Some(ThreadStat {
                is_stopped: ["T", "Z"].contains(&fields[0]),
                cpu_ticks: parse_field(USER_TIME_INDEX)? + parse_field(SYSTEM_TIME_INDEX)?,
            })
        });
    stats.collect()
}

/// The number of `write` calls of a process. Sending on a socket does not count.
fn count_writes(pid: u32) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/io")).ok()?;
    text.lines()
        .find_map(|line| line.strip_prefix("syscw: ")?.parse().ok())
}

fn stall_process(pid: u32) {
    send_signal(&[pid], Signal::SIGSTOP);
    wait_until("the process to stop", || {
        read_thread_stats(pid)
            .iter()
            .all(|thread| thread.is_stopped)
    });
    thread::sleep(STALL_DURATION);
    send_signal(&[pid], Signal::SIGCONT);
}

/// Runs `case` on smol, and stalls the child with the argument `subcommand` once in each period of load.
/// Also returns the number of processes that it stalled.
///
/// The load process writes one response after each period. A period is under way when it has run since then
/// for [`MIN_RUNNING_TICKS`] with at least `min_socket_count` sockets open.
fn run_with_stalls(
    subcommand: &str,
    min_socket_count: usize,
    case: &str,
) -> (CommandOutput, usize) {
    let sandbox = create_sandbox();
    let mut child = sandbox.spawn_runoff(&format!("run {case} --runtime smol {RUN_OPTIONS}"));
    let mut initial_ticks = HashMap::new();
    let mut handled_periods = HashSet::new();
    let mut stalled_pids = HashSet::new();
    wait_until("the run to exit", || {
        let load_pids = find_descendants(child.id(), "__load").into_iter();
        for load_pid in load_pids.filter(|&pid| count_sockets(pid) >= min_socket_count) {
            let period = (load_pid, count_writes(load_pid));
            let threads = read_thread_stats(load_pid);
            let ticks: u64 = threads.iter().map(|thread| thread.cpu_ticks).sum();
            if ticks >= *initial_ticks.entry(period).or_insert(ticks) + MIN_RUNNING_TICKS
                && handled_periods.insert(period)
                && let Some(&pid) = find_descendants(child.id(), subcommand).first()
            {
                stall_process(pid);
                stalled_pids.insert(pid);
            }
        }
        child.try_wait().unwrap().is_some()
    });
    (
        sandbox.wait_for_output(child).expect_exit_code(0),
        stalled_pids.len(),
    )
}

fn stopped_server_raises_tail_latency_with_few_connections() {
    let case = "net/echo --set rate=1000 --set duration=2s --set connections=2";
    let (output, _) = run_with_stalls("__trial", 2, case);
    assert!(
        output.read_metric("smol", "p99") >= MIN_TAIL_LATENCY_NS,
        "{}",
        output.stdout
    );
}

/// A delay counts against the generator only if the request has a free connection, so there are many.
fn stopped_generator_disturbs_trial_and_its_repeat() {
    let case = "net/echo --set rate=300 --set duration=1s --set connections=200";
    let (output, stalled_count) = run_with_stalls("__load", 200, case);
    // A late generator invalidates the latencies, and not the CPU time per request.
    let rows = output.read_summary();
    let find_row = |metric: &str| rows.iter().find(|row| row["metric"] == metric).unwrap();
    assert_eq!(find_row("p50")["status"], "invalid");
    assert_contains(&find_row("p50")["reason"], "send delay");
    assert_omits(&find_row("cpu_per_op")["reason"], "send delay");
    assert!(
        output.read_metric("smol", "send_delay") >= MIN_TAIL_LATENCY_NS,
        "{}",
        output.stdout
    );
    let trials = output.read_run().trials;
    assert!(stalled_count >= 2, "{stalled_count}");
    assert_eq!(
        trials.iter().map(|trial| trial.attempt).collect::<Vec<_>>(),
        [0, 1]
    );
    assert_eq!(output.read_metric("smol", "repeated_slices"), 1.0);
    assert!(trials.iter().all(|trial| trial.get_disturbance().is_some()));
}

fn stopped_backend_invalidates_cell() {
    let case = "scenario/crawl --set sites=400 --set limit=20 --set delay=50ms --set timeout=2s";
    let (output, _) = run_with_stalls("__load", 10, case);
    assert_invalid(&output, "lateness");
    assert!(
        output.read_metric("smol", "back_end_delay") >= MIN_TAIL_LATENCY_NS,
        "{}",
        output.stdout
    );
}
