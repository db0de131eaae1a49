//! Runs with restricted system calls, resource limits, privileges or CPUs.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use libtest_mimic::Trial;
use nix::libc;

use crate::fixtures::{ONE_ROUND, create_sandbox, run_fake_runoff, run_runoff};
use crate::processes::{list_allowed_cpus, list_children, list_proc_entries};
use crate::support::{
    Sandbox, assert_contains, assert_verified, can_run_runtime, collect_tests, has_io_uring,
    has_two_cpus, measure_with_retries, run_with_denied_syscall, wait_until,
};

/// The user id and the group id of `nobody`.
const UNPRIVILEGED_ID: u32 = 65534;

pub fn list_tests() -> Vec<Trial> {
    collect_tests![
        reports_denied_io_uring_as_unsupported,
        reports_low_locked_memory_limit if has_io_uring,
        rejects_case_beyond_descriptor_limit,
        unprivileged_user_on_one_cpu_gets_values_or_reasons,
        pins_blocking_pool_apart_from_worker if can_pin_pool_separately,
    ]
}

fn reports_denied_io_uring_as_unsupported() {
    let [with_other_runtimes, alone] =
        run_with_denied_syscall(libc::SYS_io_uring_setup, Vec::new(), libc::EPERM, || {
            ["glommio,smol,compio:driver=polling", "glommio"].map(|runtimes| {
                run_runoff(&format!(
                    "run task/spawn --workers 1 --runtime {runtimes} {ONE_ROUND}"
                ))
            })
        });
    let cells = with_other_runtimes.expect_exit_code(0).read_cells();
    assert_eq!(cells[0]["status"], "unsupported");
    assert!(
        !has_io_uring() || cells[0]["reason"].contains("seccomp=unconfined"),
        "{:?}",
        cells[0]
    );
    assert!(
        cells[1..].iter().all(|cell| !cell["value"].is_empty()),
        "{cells:?}"
    );
    alone.expect_exit_code(1);
}

fn reports_low_locked_memory_limit() {
    let args = format!("run task/spawn --workers 1 --runtime glommio {ONE_ROUND}");
    let cells = create_sandbox()
        .run_runoff_after("ulimit -l 64", &args)
        .read_cells();
    assert_eq!(cells[0]["status"], "unsupported");
    assert_contains(&cells[0]["reason"], "ulimit -l");
}

fn rejects_case_beyond_descriptor_limit() {
    let args = "run net/echo --set connections=1000 --oversubscribe";
    let output = create_sandbox()
        .run_runoff_after("ulimit -n 256", args)
        .expect_exit_code(2);
    assert_contains(&output.stderr, "1032 file descriptors");
    assert_contains(&output.stderr, "256");
}

/// Root is exempt from the limit on locked memory, which other users commonly reach.
fn unprivileged_user_on_one_cpu_gets_values_or_reasons() {
    // That user may have no access to the target directory.
    let directory = tempfile::tempdir().unwrap();
    let executable = directory.path().join("runoff");
    let sandbox = Sandbox::from_directory(directory, executable);
    let mut copy_command = sandbox.create_shell_command("cp \"$0\" runoff && chmod 777 . runoff");
    sandbox
        .run_command(copy_command.arg(env!("CARGO_BIN_EXE_runoff")))
        .expect_exit_code(0);

    let cases =
        "task/chain fs/read-random net/echo --set file_size=1MiB --set cache=direct --set depth=4";
    let options = ONE_ROUND.replace(
        "--oversubscribe",
        &format!("--cpus {}", list_allowed_cpus()[0]),
    );
    let mut command = sandbox.create_runoff_command(&format!("run {cases} {options}"));
    if nix::unistd::geteuid().is_root() {
        command.uid(UNPRIVILEGED_ID).gid(UNPRIVILEGED_ID);
    }
    for cell in sandbox
        .run_command(&mut command)
        .expect_exit_code(0)
        .read_cells()
    {
        let causes = ["load generator", "io_uring", "ulimit -l", "--scratch"];
        if !causes.iter().any(|cause| cell["reason"].contains(cause)) {
            assert_ne!(cell["job"], "net/echo", "{cell:?}");
            assert_verified(&[cell]);
        }
    }
}

const OFFLOAD_CASE: &str = "mixed/starvation --set neighbour=offloads";

fn can_pin_pool_separately() -> bool {
    has_two_cpus() && {
        let plan = run_fake_runoff(&format!("run {OFFLOAD_CASE} {ONE_ROUND}"))
            .read_run()
            .plan;
        plan.cases[0]
            .cpus
            .pool
            .as_ref()
            .is_some_and(|cpus| !cpus.is_empty())
    }
}

/// Runs one round of `selection`, and counts the distinct CPU affinities of its trials' threads.
fn count_thread_affinities(selection: &str) -> usize {
    let sandbox = create_sandbox();
    let mut child = sandbox.spawn_runoff(&format!(
        "run {selection} --quick --rounds 1 --budget 1h --out out"
    ));
    let mut affinities = BTreeSet::new();
    wait_until("the run to exit", || {
        for trial_pid in list_children(child.id()) {
            let thread_directories = list_proc_entries(trial_pid, "task");
            // A trial sets its affinity before it starts the runtime, whose first thread is its third.
            if thread_directories.len() < 3 {
                continue;
            }
            for directory in thread_directories {
                let status = fs::read_to_string(directory.join("status")).unwrap_or_default();
                let line = status
                    .lines()
                    .find(|line| line.starts_with("Cpus_allowed_list:"));
                affinities.extend(line.map(String::from));
            }
        }
        child.try_wait().unwrap().is_some()
    });
    sandbox.wait_for_output(child).expect_exit_code(0);
    affinities.len()
}

/// On a busy machine, polling can miss the threads of a short trial. Only a count that is too low is
/// therefore retried.
fn pins_blocking_pool_apart_from_worker() {
    let offload_case = format!("{OFFLOAD_CASE} --set duration");
    let file_case = "fs/write-sync --trial-time";
    for (case, runtime, expected_count) in [
        (&*offload_case, "tokio", 2),
        (file_case, "smol", 2),
        (file_case, "threads", 1),
        (file_case, "monoio", 2),
    ] {
        if !can_run_runtime(runtime) {
            continue;
        }
        let affinity_count = measure_with_retries(
            Duration::from_millis(200),
            |duration| count_thread_affinities(&format!("{case}={duration:?} --runtime {runtime}")),
            |&affinity_count| affinity_count >= expected_count,
        );
        assert_eq!(affinity_count, expected_count, "{runtime}");
    }
}
