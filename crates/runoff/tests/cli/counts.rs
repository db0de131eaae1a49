//! The counting trial, on jobs whose numbers of system calls and allocations follow from their code.

use libtest_mimic::Trial;
use runoff_results::metric::ALLOCATIONS_PER_OP;

use crate::fixtures::{run_one_round, run_runoff};
use crate::support::{CommandOutput, collect_tests};

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        counts_one_syscall_per_read,
        counts_one_allocation_per_task,
        quick_run_has_no_counting_trial,
        censors_count_that_includes_blocking_syscalls,
        excludes_contention_caused_by_counting,
        excludes_syscalls_that_pin_pool_threads,
    ]
}

fn run_with_counting(selection: &str) -> CommandOutput {
    run_runoff(&format!(
        "run {selection} --rounds 1 --trial-time 20ms --workers 1 --out out"
    ))
    .expect_exit_code(0)
}

fn counts_one_syscall_per_read() {
    let run =
        run_with_counting("fs/read-random --set depth=1 --set file_size=1MiB --runtime threads")
            .read_run();
    let calls = &run.counts[0].syscalls;
    assert!((calls["pread64"] - 1.0).abs() < 1e-3, "{calls:?}");
}

fn counts_one_allocation_per_task() {
    let subjects = ["tokio-local", "tokio-local:allocator=mimalloc"];
    let output = run_with_counting(&format!("task/spawn --runtime {}", subjects.join(",")));
    for subject in subjects {
        assert!((output.read_metric(subject, "allocations_per_op") - 1.0).abs() < 0.02);
        assert!(output.read_metric(subject, "allocated_bytes_per_op") >= 128.0);
        assert!(output.read_metric(subject, "syscalls_per_op") < 0.1);
        assert!(output.read_metric(subject, "faults_per_op") < 1.0);
    }
}

fn quick_run_has_no_counting_trial() {
    assert!(
        run_one_round("task/spawn --runtime smol --workers 1")
            .read_run()
            .counts
            .is_empty()
    );
}

fn censors_count_that_includes_blocking_syscalls() {
    let case = "net/http --set rate=500 --set duration=200ms --set connections=2 --oversubscribe";
    let output = run_with_counting(&format!("{case} --runtime tokio,threads"));
    let mut rows = output.read_summary();
    rows.retain(|row| row["metric"] == "syscalls_per_op");
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| &row["bound"])),
        ["at_least", ""]
    );
    let syscall_count = output.read_metric("threads", "syscalls_per_op");
    assert!((syscall_count - 2.0).abs() < 0.1, "{syscall_count}");
}

fn excludes_contention_caused_by_counting() {
    let subject = "tokio:blocking_threads=4";
    let output = run_with_counting(&format!(
        "fs/read-random --set file_size=1MiB --runtime {subject}"
    ));
    assert!(!output.read_run().counts[0].syscalls.contains_key("futex"));
    let syscall_count = output.read_metric(subject, "syscalls_per_op");
    assert!((1.0..3.0).contains(&syscall_count), "{syscall_count}");
}

fn excludes_syscalls_that_pin_pool_threads() {
    let run = run_with_counting("task/blocking --set depth=16 --runtime tokio").read_run();
    let counts = &run.counts[0];
    assert!(
        !counts.syscalls.contains_key("sched_setaffinity"),
        "{counts:?}"
    );
    assert!(counts.metrics[&ALLOCATIONS_PER_OP] >= 1.0, "{counts:?}");
}
